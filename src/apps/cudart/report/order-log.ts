// Feeds the ordering checker in the program's order. A kernel's accesses are known only once it has run, so it
// reserves its place, and all that comes later waits behind that.

import { Fifo } from '../../../base/containers/fifo.js';
import { Checker } from '../../../check/engine/checker.js';
import type { Access, Hazard, Mode, Source } from '../../../check/engine/model.js';
import type { KernelProblem, ThreadSite } from '../../../check/kernel/finding.js';
import type { Bounds } from '../../../check/kernel/ranges.js';
import { explain, type OpFinding, type Site } from '../../../check/report/finding.js';
import type { Op, Range, StreamDeclaration } from '../../../check/trace/trace.js';
import type { Origin } from '../host/stacks.js';
import type { Allocation, MemoryKind } from '../memory/allocation.js';
import type { Findings, Problem } from './findings.js';
import { shortPath } from './source-lines.js';

export interface Touch {
  readonly allocation: Allocation;
  readonly mode: 'read' | 'write' | 'accumulate';
  /** Offsets into the allocation. */
  readonly bounds: Bounds;
  /** The line of a kernel that made an access there. */
  readonly lineAt?: (offset?: number) => string | undefined;
}

type KernelLine = (buffer: string, mode: Mode, offset: number) => string | undefined;

interface Fed {
  readonly origin: Origin;
  kernelLine?: KernelLine;
  /** What it allocates. The checker takes managed and registered memory for pinned. */
  memory?: MemoryKind;
}

export class OrderLog {
  /** Some work was cut short, so what it would have written is unknown. */
  partial = false;
  readonly #pid: number;
  readonly #findings: Findings;
  readonly #hazards: Hazard[] = [];
  readonly #checker = new Checker((hazard) => this.#hazards.push(hazard));
  readonly #waiting = new Fifo<{ run: (() => void) | undefined }>();
  readonly #fed = new WeakMap<Source, Fed>();
  readonly #declared = new WeakSet<Allocation>();

  constructor(pid: number, findings: Findings) {
    this.#pid = pid;
    this.#findings = findings;
  }

  /** Calls `run` when its turn comes. The methods that end in `Now` are for use there. */
  add(run: () => void): void {
    if (this.#waiting.length === 0) run();
    else this.#waiting.push({ run });
  }

  /** Keeps a place, for the function that is given to the result. */
  reserve(): (run: () => void) => void {
    const entry: { run: (() => void) | undefined } = { run: undefined };
    this.#waiting.push(entry);
    return (run) => {
      entry.run = run;
      while (this.#waiting.at(0)?.run) this.#waiting.shift()?.run?.();
    };
  }

  declareStream(name: string, declaration: StreamDeclaration): void {
    this.#checker.declareStream(name, declaration);
  }

  op(origin: Origin, op: Op): void {
    this.add(() => this.opNow(origin, op));
  }

  problem(problem: Problem): void {
    this.add(() => this.problemNow(problem));
  }

  forgetEvent(name: string): void {
    this.add(() => this.#checker.forgetEvent(name));
  }

  forgetBuffer(name: string): void {
    this.add(() => this.#checker.forgetBuffer(name));
  }

  allocate(origin: Origin, allocation: Allocation, stream?: string): void {
    this.add(() => this.#allocateNow(origin, allocation, stream));
  }

  free(origin: Origin, allocation: Allocation, stream?: string): void {
    this.add(() => {
      if (this.knowsNow(origin, allocation)) this.opNow(origin, { op: 'free', buffer: allocation.name, stream });
    });
  }

  problemNow(problem: Problem): void {
    this.#findings.addProblem(this.#pid, this.#checker.opCount, problem);
  }

  opNow(origin: Origin, op: Op, kernelLine?: KernelLine): Fed {
    const fed = { origin, kernelLine };
    this.#fed.set(this.#checker.feed({ ...op, name: origin.name }), fed);
    if (this.#hazards.length > 0) for (const hazard of this.#hazards.splice(0)) this.#report(hazard);
    return fed;
  }

  /** Whether the checker has seen the allocation. If it has not, that is a finding. */
  knowsNow(origin: Origin, allocation: Allocation): boolean {
    if (allocation.maker === 'heap' && !this.#declared.has(allocation))
      this.#allocateNow(allocation.origin, allocation);
    if (this.#declared.has(allocation)) return true;
    const message = `"${allocation.name}" is used before its allocation`;
    const fix = 'Allocate it first. If a graph allocates it, launch that graph first.';
    this.problemNow({ kind: 'use-before-alloc', message, fix, origin, allocation });
    return false;
  }

  /** One op that makes all these accesses, on the host if there is no stream. */
  touchNow(origin: Origin, stream: string | undefined, touches: readonly Touch[]): void {
    const ranges: Record<Touch['mode'], Range[]> = { read: [], write: [], accumulate: [] };
    for (const { allocation, mode, bounds } of touches) {
      if (!this.knowsNow(origin, allocation)) continue;
      for (let at = 0; at < bounds.length; at += 2) {
        ranges[mode].push({ buffer: allocation.name, offset: bounds[at], bytes: bounds[at + 1] - bounds[at] });
      }
    }
    const { read: reads, write: writes, accumulate: accumulates } = ranges;
    const fed = this.opNow(
      origin,
      stream === undefined ? { op: 'host', reads, writes } : { op: 'kernel', stream, reads, writes, accumulates },
      (buffer, mode, offset) =>
        touches.find((touch) => touch.allocation.name === buffer && touch.mode === mode)?.lineAt?.(offset),
    );
    fed.kernelLine = linesAlone(touches);
  }

  /** What the race check found in the launch that was fed last. */
  racesNow(origin: Origin, stream: string, problems: readonly KernelProblem[]): void {
    const op = this.#checker.opCount - 1;
    const launch: Site = { op, type: 'kernel', name: origin.name, stream };
    const siteOf = (site: ThreadSite): Omit<Site, 'mode'> & ThreadSite => {
      const file = site.file && shortPath(site.file);
      return { ...launch, ...site, file, at: file && `${file}:${site.line}` };
    };
    for (const problem of problems) {
      const { kind, kernel, access, earlier } = problem;
      this.#findings.add([kind, kernel, access.file, access.line, earlier?.line].join(), () => ({
        ...problem,
        buffer: null,
        op,
        launch: this.#findings.place(launch, origin),
        access: siteOf(access),
        earlier: earlier && siteOf(earlier),
        allocation: null,
      }));
    }
  }

  /** Memory that the host can write counts as written, as does a variable. */
  #allocateNow(origin: Origin, allocation: Allocation, stream?: string): void {
    const { name: buffer, bytes, kind, device } = allocation;
    // A graph allocates the same addresses at each launch.
    this.#checker.forgetBuffer(buffer);
    this.#declared.add(allocation);
    const memory = kind === 'device' ? kind : 'pinned';
    const place = stream === undefined ? { device } : { stream };
    this.opNow(origin, { op: 'alloc', buffer, bytes, memory, ...place }).memory = kind;
    if (kind !== 'device' || allocation.maker === 'variable') this.opNow(origin, { op: 'host', writes: [buffer] });
  }

  #report(hazard: Hazard): void {
    if (hazard.buffer === null || (this.partial && hazard.kind === 'uninitialized-read')) return;
    const { kind, buffer, access, earlier, firstUnwritten } = hazard;
    const originOf = (one: Access | undefined): Origin | undefined => one && this.#fed.get(one.step.source)?.origin;
    const lineOf = (one: Access | undefined, offset: number): string | undefined =>
      one && this.#fed.get(one.step.source)?.kernelLine?.(buffer.name, one.mode, offset);
    const offset = firstUnwritten ?? Math.max(access.start, earlier?.start ?? 0);
    const [here, there] = [lineOf(access, offset), lineOf(earlier, offset)];
    const key = [this.#pid, kind, originOf(access)?.stack.id, here, originOf(earlier)?.stack.id, there].join();
    this.#findings.add(key, () => {
      const finding = explain(hazard) as OpFinding;
      const findings = this.#findings;
      const { origin, memory = buffer.memory } = this.#fed.get(buffer.source) ?? {};
      return {
        ...finding,
        access: findings.place({ ...finding.access, kernelAt: here }, originOf(access)),
        earlier: finding.earlier && findings.place({ ...finding.earlier, kernelAt: there }, originOf(earlier)),
        allocation: finding.allocation && findings.place({ ...finding.allocation, memory }, origin),
      };
    });
  }
}

/** Keeps a line for each buffer and mode, and lets go of the rest of a launch's record. */
function linesAlone(touches: readonly Touch[]): KernelLine | undefined {
  const lines = touches.flatMap(({ allocation, mode, lineAt }) => (lineAt ? [[allocation.name, mode, lineAt()]] : []));
  return lines.length > 0 ? findIn(lines) : undefined;
}

const findIn =
  (lines: readonly (string | undefined)[][]): KernelLine =>
  (buffer, mode) =>
    lines.find((line) => line[0] === buffer && line[1] === mode)?.[2];
