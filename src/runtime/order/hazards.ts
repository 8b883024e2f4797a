// Turns what the CPU device finds inside commands into the checker's findings, as the commands retire.

import { getOrInsert } from '../../base/containers/memoise.js';
import { explainKernelHazard, locationOf, type ThreadSite } from '../../check/kernel/finding.js';
import type { KernelFinding, Site } from '../../check/report/finding.js';
import { quoted } from '../../check/report/quoting.js';
import type { TraceSink } from '../../check/session.js';
import { allNodes } from '../../command/command.js';
import type { CommandHazard } from '../../command/hazard.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { fallbackLaunchOf, programOf } from '../faults/culprit.js';
import type { BoundStep } from '../graph/graph.js';
import type { Allocation } from '../memory/memory.js';
import type { Command } from './stream-state.js';

/** The op of the trace that stands for a command, or for a step of its graph. */
interface Traced {
  readonly site: Site;
  /** The checker has a finding for that op already. */
  readonly found: boolean;
}

export class Hazards {
  readonly #sink: TraceSink;
  readonly #device: DeviceInfo;
  readonly #nameOf: (memory: Allocation) => string | undefined;
  /**
   * Each command's traced ops, indexed by the step's place in its graph. A command that is not a graph has one, at 0.
   */
  readonly #ops = new WeakMap<Command, Traced[]>();
  readonly #waiting = new Map<number, { readonly node?: number; readonly hazard: CommandHazard }[]>();

  constructor(sink: TraceSink, device: DeviceInfo, nameOf: (memory: Allocation) => string | undefined) {
    this.#sink = sink;
    this.#device = device;
    this.#nameOf = nameOf;
  }

  traced(command: Command, step: number, traced: Traced): void {
    getOrInsert(this.#ops, command, () => [])[step] = traced;
  }

  note(number: number, node: number | undefined, hazards: readonly CommandHazard[]): void {
    for (const hazard of hazards) getOrInsert(this.#waiting, number, () => []).push({ node, hazard });
  }

  /**
   * `faulted` says that the command depends on a fault. Its hazards may then be mere consequences, so they are dropped.
   */
  flush(command: Command, faulted: boolean): void {
    const waiting = this.#waiting.get(command.number);
    if (!this.#waiting.delete(command.number) || faulted) return;
    const { subject, accesses } = command;
    const graph = subject?.type === 'graph' ? subject : undefined;
    for (const { node = 0, hazard } of waiting ?? []) {
      const outermost = graph?.steps.findIndex((step) => allNodes([step]).some(({ id }) => id === node)) ?? 0;
      const traced = this.#ops.get(command)?.[outermost];
      if (traced) this.#report(graph?.bind(graph.allSteps[node], accesses) ?? command, traced, hazard);
    }
  }

  #report({ subject, accesses }: BoundStep, { site, found }: Traced, hazard: CommandHazard): void {
    if (hazard.kind === 'too-large') {
      const where = site.at ? `, at ${site.at},` : '';
      console.error(
        `freshet: the launch of ${site.name}${where} outgrew the race check, so only its start was checked.`,
      );
      return;
    }
    const part = hazard.kind === 'unwritten-operand' ? undefined : hazard.part;
    const launch = part === undefined ? undefined : fallbackLaunchOf(subject, this.#device, part);
    const array = launch && hazard.argument !== undefined ? launch.arrays[hazard.argument] : hazard.argument;
    const use = typeof array === 'number' ? accesses[array] : undefined;
    const buffer = (use && this.#nameOf(use.memory)) ?? null;
    if (hazard.kind !== 'unwritten-operand') {
      const program = programOf(subject, this.#device, part);
      if (program === undefined) return;
      const problem = explainKernelHazard(program, hazard);
      const inLaunch = (one: ThreadSite): KernelFinding['access'] => ({ ...site, at: locationOf(one), ...one });
      const [access, earlier] = [inLaunch(problem.access), problem.earlier && inLaunch(problem.earlier)];
      this.#sink.report({ ...problem, buffer, op: site.op, launch: site, access, earlier, allocation: null });
    } else if (use && buffer && !found) {
      this.#sink.report({
        kind: 'uninitialized-read',
        buffer,
        op: site.op,
        message: `a read of ${quoted(buffer)} includes bytes that were never written, the first at offset ${use.offset + hazard.offset}`,
        access: { ...site, mode: 'read', offset: use.offset, bytes: use.bytes },
        earlier: null,
        allocation: null,
        fix: 'Have the kernel that fills it write every element, make it with zeros(), or read a view of the part that is written.',
      });
    }
  }
}
