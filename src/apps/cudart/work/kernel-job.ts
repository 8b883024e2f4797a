// Runs one launch, and passes what it did to the checker, the page protection and the program.

import { PtxLaunch } from '../../../check/ptx/launch.js';
import type { Footprint, PtxFault } from '../../../check/ptx/outcome.js';
import type { Kind } from '../../../check/report/kinds.js';
import type { AddressSpace, SourceLine } from '../../../kernel/ptx/types.js';
import { CudaError, type ErrorName } from '../errors.js';
import { wordAt } from '../host/connection.js';
import type { Origin } from '../host/stacks.js';
import type { Allocation } from '../memory/allocation.js';
import { exchangeRegistered } from '../memory/registered.js';
import type { Problem } from '../report/findings.js';
import type { Touch } from '../report/order-log.js';
import { shortPath } from '../report/source-lines.js';
import type { Runtime } from '../runtime.js';
import type { Stream } from './streams.js';
import type { Job, Progress, Task } from './task.js';
import type { KernelWork } from './work.js';

type Fault = PtxFault<Allocation>;

/** The error that each fault gives if it ends the launch, and its finding. Those with none are the program's to see. */
const FAULTS: Readonly<Record<Fault['kind'], [error: ErrorName, kind?: Kind, fix?: string]>> = {
  'out-of-bounds': ['IllegalAddress', 'out-of-bounds', 'Check the index against the size, and the pointer itself.'],
  'use-after-free': ['IllegalAddress', 'use-after-free', 'Make the free wait for this launch, or follow it.'],
  misaligned: ['MisalignedAddress', 'misaligned-access', 'Align the address, or use narrower accesses.'],
  'invalid-free': ['LaunchFailure', 'double-free', 'Free only what malloc in a kernel gave, and only once.'],
  deadlock: ['LaunchFailure', 'deadlock', 'Have every thread that a barrier waits for reach that same barrier.'],
  'stack-overflow': ['IllegalAddress'],
  assert: ['Assert'],
  trap: ['LaunchFailure'],
};
const MODES = { reads: 'read', writes: 'write', updates: 'accumulate' } as const;

const lineText = (at: SourceLine | undefined): string | undefined => at?.file && `${shortPath(at.file)}:${at.line}`;

function touchesOf(footprint: Footprint<Allocation>): Touch[] {
  return (['reads', 'writes', 'updates'] as const)
    .filter((touch) => footprint[touch].length > 0)
    .map((touch) => ({
      allocation: footprint.allocation,
      mode: MODES[touch],
      bounds: footprint[touch],
      lineAt: (offset) => lineText(footprint.lineOf(touch, offset)),
    }));
}

export class KernelJob implements Job {
  readonly given: Allocation[] = [];
  readonly #runtime: Runtime;
  readonly #task: Task;
  readonly #stream: Stream;
  readonly #work: KernelWork;
  readonly #origin: Origin;
  readonly #inOrder: (run: () => void) => void;
  readonly #registered = new Set<Allocation>();
  #launch: PtxLaunch<Allocation> | undefined;
  /** Another device's memory that the kernel reached for without peer access. */
  #foreign: Allocation | undefined;

  constructor(runtime: Runtime, task: Task, stream: Stream, work: KernelWork, origin: Origin) {
    this.#runtime = runtime;
    this.#task = task;
    this.#stream = stream;
    this.#work = work;
    this.#origin = { ...origin, name: work.kernel.name };
    this.#inOrder = runtime.log.reserve();
    for (let at = 0; at + 8 <= work.parameters.length; at += 8) {
      const allocation = runtime.space.nearest(wordAt(work.parameters, at));
      if (allocation === undefined) continue;
      this.given.push(allocation);
      runtime.protection.expose(allocation);
      const shared = runtime.space.sharedView(allocation.base, allocation.bytes);
      if (shared) runtime.protection.exposeTargets(shared.length, () => shared);
    }
    runtime.protection.kernelQueued();
  }

  run(ms: number): Progress {
    this.#launch ??= this.#start();
    const ended = this.#launch.run(ms);
    this.#runtime.print(1, this.#launch.takeOutput());
    if (!ended && !this.#launch.spinning) return 'running';
    for (const allocation of this.#registered) exchangeRegistered(this.#runtime.memory, allocation);
    if (!ended) return 'spinning';
    this.#finish(false);
    return 'done';
  }

  abandon(): void {
    const { findings, failures } = this.#runtime;
    if (this.#launch && !failures.sticky) {
      const site = findings.callSite(this.#origin, 0, lineText(this.#launch.position));
      findings.notes.push(['a kernel was still running, and was checked only that far', site]);
    }
    this.#finish(true);
  }

  #start(): PtxLaunch<Allocation> {
    const { kernel, blocks, block, sharedBytes, parameters, cooperative } = this.#work;
    return new PtxLaunch(kernel.loadedOn(this.#stream.device), kernel.ptx, {
      blocks,
      block,
      dynamicSharedBytes: sharedBytes,
      parameters,
      cooperative,
      memory: this.#memory(),
      seed: this.#runtime.scheduler.seed,
      name: kernel.name,
      nameOf: ({ name }) => `"${name}"`,
    });
  }

  #memory(): AddressSpace<Allocation> {
    const { space, memory, devices, allocator } = this.#runtime;
    const { device } = this.#stream;
    return {
      find: (address) => {
        const found = space.nearest(address);
        if (found?.kind === 'registered' && !this.#registered.has(found)) {
          this.#registered.add(found);
          exchangeRegistered(memory, found);
        }
        const isForeign = found?.kind === 'device' && found.maker === 'plain' && found.device !== device;
        if (!isForeign || devices[device].peers.has(found.device)) return found;
        this.#foreign = found;
        return undefined;
      },
      allocate: (bytes) => allocator.allocateInKernel(device, bytes, this.#origin),
      free: (allocation) => allocator.freeInKernel(allocation, this.#origin),
    };
  }

  #finish(unfinished: boolean): void {
    const { protection, log, findings } = this.#runtime;
    const origin = this.#origin;
    const { footprints = [], problems = [], faults = [], outgrown = false } = this.#launch?.finish() ?? {};
    const touches = footprints.flatMap(touchesOf);
    for (const { allocation, mode, bounds } of touches) {
      protection.hold(this.#task, allocation, bounds[0], bounds[bounds.length - 1], mode !== 'read');
      protection.expose(allocation);
    }
    protection.kernelFinished();
    if (outgrown) findings.notes.push(['a launch was too large to be checked to its end', findings.callSite(origin)]);
    const found = faults.flatMap((fault) => this.#handle(fault));
    this.#inOrder(() => {
      log.touchNow(origin, this.#stream.name, touches);
      log.racesNow(origin, this.#stream.name, problems);
      for (const problem of found) log.problemNow(problem);
      log.partial ||= unfinished || faults.some(({ fatal }) => fatal);
    });
  }

  #handle(fault: Fault): Problem[] {
    const { thread, block, allocation = this.#foreign } = fault;
    const [error, kind, advice] = FAULTS[fault.kind];
    const origin = this.#origin;
    const kernelAt = lineText(fault.at);
    const message =
      fault.kind === 'assert' ? fault.message.trim() : `thread [${thread}] of block [${block}] ${fault.message}`;
    if (fault.kind === 'assert') this.#runtime.print(2, `${message}\n`);
    if (fault.fatal) {
      this.#runtime.failures.kernelFailed(new CudaError(error, message, { reported: !!kind }), origin, kernelAt);
      this.#runtime.scheduler.abandoning = true;
    }
    if (kind === undefined || advice === undefined) return [];
    const fix =
      allocation && allocation === this.#foreign
        ? `That memory is on device ${allocation.device}. Call cudaDeviceEnablePeerAccess, or copy it.`
        : advice;
    const earlier = kind === 'use-after-free' ? allocation?.freedBy : undefined;
    return [{ kind, message, fix, origin, kernelAt, earlier, allocation }];
  }
}
