// Propagates faults through commands as they retire, and makes sure that every fault is reported.

import { getOrInsert } from '../../base/containers/memoise.js';
import { DeviceFault, type DeviceLost, type FaultDetails } from '../../base/errors.js';
import { allNodes, Kind, Mode } from '../../command/command.js';
import type { DeviceInfo, Failure } from '../../command/protocol.js';
import type { BoundStep } from '../graph/graph.js';
import type { Command } from '../order/stream-state.js';
import { givenKernelsOf } from './culprit.js';
import { faultOf, setStack } from './fault-text.js';
import { clearMarks, faultsIn, setMarks } from './marks.js';

/** Bounds the faults that one range remembers, and the unseen ones that are kept. */
const MOST_FAULTS = 64;
const OVERFLOW: Failure = {
  cause: 'error',
  message: 'too many kernels faulted at once for the log to hold, and this one may be among them',
};

/** A `DeviceLost` has none of a fault's details. */
export type FaultListener = (fault: DeviceFault | (DeviceLost & FaultDetails)) => void;

/** The `Faults` that raised each fault. A fault can spread to another device, and be seen there. */
const origins = new WeakMap<Error, Faults>();

export class Faults {
  readonly listeners = new Set<FaultListener>();
  readonly device: DeviceInfo;
  readonly #failures = new Map<number, Failure[]>();
  /** The graph launches whose loops were stopped, each with the faults in its inputs that were the reason. */
  readonly #stopped = new WeakMap<Command, readonly DeviceFault[]>();
  /** The fault that each failure has been raised as. */
  readonly #raised = new WeakMap<Failure, DeviceFault>();
  /** The first `MOST_FAULTS` faults that the program has not seen. Any further ones are only counted. */
  readonly #unseen = new Set<DeviceFault>();
  #counted = new WeakSet<Error>();
  #dropped = 0;
  #suspectUpTo = 0;
  #loss: DeviceLost | undefined;

  constructor(device: DeviceInfo) {
    this.device = device;
  }

  note(number: number, failure: Failure): void {
    getOrInsert(this.#failures, number, () => []).push(failure);
  }

  /**
   * Whether this launch's loops must be stopped now, because its inputs depend on a fault. The loops' outputs are later
   * marked with that fault.
   */
  stop(command: Command): boolean {
    const faults = command.accesses.filter(({ mode }) => mode & Mode.Read).flatMap(faultsIn);
    if (faults.length === 0 || this.#stopped.has(command)) return false;
    this.#stopped.set(command, this.#union(faults));
    return true;
  }

  /** Whether a running launch has failed, or reads data that depends on a fault. */
  isFaulted({ number, accesses }: Command): boolean {
    return (
      this.#failures.has(number) || accesses.some((access) => access.mode & Mode.Read && faultsIn(access).length > 0)
    );
  }

  /** Reports a failure without waiting for its command to retire. */
  raiseNow(command: Command, failure: Failure): DeviceFault {
    const fault = this.#raise(faultOf(this.device, command.kind, command.subject, failure), command, false);
    this.#raised.set(failure, fault);
    this.note(command.number, failure);
    return fault;
  }

  /** Makes a command fail with an error from another device. */
  inherit({ number }: Command, error: Error): void {
    const failure: Failure = { cause: 'error', message: `it needs another device, and ${error.message}` };
    if (error instanceof DeviceFault) this.#raised.set(failure, error);
    this.note(number, failure);
  }

  /** Records the loss of the device, which must be reported just as a fault is. */
  lose(error: DeviceLost): void {
    if (!this.#tell(error)) this.#loss = error;
  }

  /**
   * Called when the fault log overflows. Any unfinished kernel up to this command number may have faulted without a
   * record.
   */
  suspect(upTo: number): void {
    this.#suspectUpTo = upTo;
  }

  /**
   * Marks the outputs of a retiring command that failed or read faulted data. Returns the faults that it depends on, if
   * there are any.
   */
  settle(command: Command): readonly DeviceFault[] | undefined {
    const { accesses, subject } = command;
    let affected = this.#failures.size > 0 || command.number <= this.#suspectUpTo;
    for (let i = 0; i < accesses.length && !affected; i++) affected = accesses[i].memory.marks !== undefined;
    if (!affected) return undefined;
    const failures = this.#failures.get(command.number) ?? [];
    this.#failures.delete(command.number);
    if (subject?.type !== 'graph' || failures.some((failure) => failure.node === undefined)) {
      const faults = this.#settleStep(command, failures[0], command);
      if (subject?.type === 'graph' && subject.arenaBytes > 0) clearMarks(accesses[accesses.length - 1]);
      return faults;
    }
    const walk = (endedBy: readonly DeviceFault[]): DeviceFault[] =>
      subject.steps.flatMap((step) => {
        // It is not known which steps of a body ran, so a branch or a loop succeeds or fails as a whole.
        const inside = allNodes([step]);
        const failure = failures.find(({ node }) => inside.some(({ id }) => id === node));
        const bound = { ...subject.bind(step, accesses), subject: subject.allSteps[failure?.node ?? step.id].subject };
        const faults = this.#settleStep(
          bound,
          failure,
          command,
          inside.some(({ kind }) => kind === Kind.Loop) ? endedBy : [],
        );
        return failure ? (faults ?? []) : [];
      });
    const failed = walk(this.#stopped.get(command) ?? []);
    // A failure stops every loop in the graph, including those listed before the failing step, so walk it again.
    if (subject.loops && failed.length > 0) walk([...failed, ...(this.#stopped.get(command) ?? [])]);
    if (subject.arenaBytes > 0) clearMarks(accesses[accesses.length - 1]);
    return undefined;
  }

  see(errors: readonly Error[]): void {
    for (const error of errors) {
      if (error === this.#loss) this.#loss = undefined;
      const origin = origins.get(error) ?? this;
      origin.#unseen.delete(error as DeviceFault);
      if (origin.#counted.delete(error)) origin.#dropped--;
    }
  }

  /** The first fault that nobody has seen, saying how many more there are. All then count as seen. */
  takeUnseen(): Error | undefined {
    const loss = this.#loss;
    this.#loss = undefined;
    let [first]: (DeviceFault | undefined)[] = [...this.#unseen];
    const more = this.#unseen.size - 1 + this.#dropped;
    if (this.#dropped > 0)
      first ??= new DeviceFault(`A command failed on ${this.device.name}, and nothing read its result.`);
    this.#unseen.clear();
    this.#counted = new WeakSet();
    this.#dropped = 0;
    if (first && more > 0) {
      const message = `${first.message}\n${more} more fault${more === 1 ? '' : 's'} went unseen.`;
      first.stack = first.stack?.replace(first.message, () => message);
      first.message = message;
    }
    return loss ?? first;
  }

  #settleStep(
    step: BoundStep,
    reported: Failure | undefined,
    command: Command,
    given: readonly DeviceFault[] = [],
  ): readonly DeviceFault[] | undefined {
    const { kind, subject, accesses } = step;
    const isSuspect =
      command.number <= this.#suspectUpTo &&
      (kind === Kind.Branch ||
        kind === Kind.Loop ||
        (!reported && givenKernelsOf(subject).some(({ program }) => program.sites.length > 0)));
    const failure = reported ?? (isSuspect ? OVERFLOW : undefined);
    const read = step.flows ? [] : accesses.filter(({ mode }) => mode & Mode.Read).flatMap(faultsIn);
    // Without flows, each output depends on every input. The last stands for the command itself, which may have none.
    const flows = step.flows
      ? step.flows.map(({ from, to, checked }) => ({
          target: accesses[to],
          checked,
          faults: from.flatMap((i) => faultsIn(accesses[i])),
        }))
      : [...accesses.filter(({ mode }) => mode & Mode.Write), undefined].map((target) => ({
          target,
          checked: true,
          faults: [...read],
        }));
    const checking = flows.filter(({ checked }) => checked);
    const failedFlows = failure?.cause === 'check' && checking.length > 0 ? checking : flows;
    // A check that fails on input that already depends on a fault is only a consequence, and is not reported
    // separately.
    if (
      failure &&
      (failedFlows.some(({ faults }) => faults.length === 0) ||
        failure.unbacked !== undefined ||
        this.#raised.has(failure))
    ) {
      // All the commands that touch a block with no memory share that block's one fault.
      const block = accesses.find(({ memory }) => memory.blockId === failure.unbacked)?.memory.block;
      const fault =
        block?.fault ??
        this.#raised.get(failure) ??
        this.#raise(faultOf(this.device, kind, subject, failure), command, failure.cause === 'host');
      if (block) block.fault = fault;
      if (reported) this.#raised.set(reported, fault);
      for (const { faults } of failedFlows) faults.push(fault);
    }
    for (const { faults } of flows) faults.push(...given);
    for (const access of accesses) if (access.mode === Mode.Overwrite) clearMarks(access);
    for (const { target, faults } of flows) {
      if (target && faults.length > 0) setMarks(target, this.#union([...faultsIn(target), ...faults]));
    }
    const all = this.#union(flows.flatMap(({ faults }) => faults));
    return all.length > 0 ? all : undefined;
  }

  /**
   * Merges faults, keeping at most `MOST_FAULTS`. Unseen faults are kept first, and represent those that do not fit.
   */
  #union(faults: DeviceFault[]): DeviceFault[] {
    const distinct = [...new Set(faults)];
    if (distinct.length <= MOST_FAULTS) return distinct;
    const unseen = distinct.filter((fault) => this.#unseen.has(fault) || this.#counted.has(fault));
    const kept = [...new Set([distinct[0], ...unseen])];
    this.see(kept.splice(MOST_FAULTS));
    return kept;
  }

  /**
   * Notifies the listeners, and returns whether there are any. They run in a microtask, so that what they enqueue or
   * throw cannot disturb retirement.
   */
  #tell(error: DeviceFault | DeviceLost): boolean {
    for (const listener of this.listeners) queueMicrotask(() => listener(error));
    return this.listeners.size > 0;
  }

  /** `told` says that the program has already received the cause, as a rejection. */
  #raise(fault: DeviceFault, command: Command, told: boolean): DeviceFault {
    setStack(fault, command.stack);
    origins.set(fault, this);
    if (told || this.#tell(fault)) return fault;
    if (this.#unseen.size < MOST_FAULTS) {
      this.#unseen.add(fault);
    } else {
      this.#counted.add(fault);
      this.#dropped++;
    }
    return fault;
  }
}
