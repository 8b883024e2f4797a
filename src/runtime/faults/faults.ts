// Follows faults forward through commands as they retire, and sees that none goes unreported.

import { DeviceFault, type DeviceLost, type FaultDetails } from '../../base/errors.js';
import { allNodes, Kind, Mode } from '../../command/command.js';
import type { DeviceInfo, Failure } from '../../command/protocol.js';
import type { BoundStep } from '../graph/graph.js';
import type { Command } from '../order/stream-state.js';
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

/** A fault can spread to other devices, and be seen there. */
const origins = new WeakMap<Error, Faults>();

export class Faults {
  readonly listeners = new Set<FaultListener>();
  readonly device: DeviceInfo;
  readonly #failures = new Map<number, Failure[]>();
  /** The launches whose loops were ended, and the faults in their inputs that were the reason. */
  readonly #stopped = new WeakMap<Command, readonly DeviceFault[]>();
  /** The fault that each failure has been raised as. */
  readonly #raised = new WeakMap<Failure, DeviceFault>();
  /** The first unseen faults, and then the rest, which are only counted. */
  readonly #unseen = new Set<DeviceFault>();
  #counted = new WeakSet<Error>();
  #dropped = 0;
  #suspectUpTo = 0;
  #loss: DeviceLost | undefined;

  constructor(device: DeviceInfo) {
    this.device = device;
  }

  note(number: number, failure: Failure): void {
    const failures = this.#failures.get(number);
    if (failures) failures.push(failure);
    else this.#failures.set(number, [failure]);
  }

  /** Whether the loops of this launch are to be ended now, for a fault in what it reads. They are then marked with that. */
  stop(command: Command): boolean {
    const faults = command.accesses.filter(({ mode }) => mode & Mode.Read).flatMap(faultsIn);
    if (faults.length === 0 || this.#stopped.has(command)) return false;
    this.#stopped.set(command, this.#union(faults));
    return true;
  }

  /** Whether a launch that is under way has failed, or was given spoiled data. */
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

  /** Has a command fail with what went wrong on another device. */
  inherit({ number }: Command, error: Error): void {
    const failure: Failure = { cause: 'error', message: `it needs another device, and ${error.message}` };
    if (error instanceof DeviceFault) this.#raised.set(failure, error);
    this.note(number, failure);
  }

  /** The loss of the device must be seen too. */
  lose(error: DeviceLost): void {
    if (!this.#tell(error)) this.#loss = error;
  }

  /** Any kernel that is unfinished, up to this number, may have faulted unrecorded. */
  suspect(upTo: number): void {
    this.#suspectUpTo = upTo;
  }

  /** Marks what the command spoiled. Gives the faults that it depends on, if there are any. */
  settle(command: Command): readonly DeviceFault[] | undefined {
    const { accesses, subject } = command;
    let affected = this.#failures.size > 0 || command.number <= this.#suspectUpTo;
    for (let i = 0; i < accesses.length && !affected; i++) affected = accesses[i].memory.marks !== undefined;
    if (!affected) return undefined;
    const failures = this.#failures.get(command.number) ?? [];
    this.#failures.delete(command.number);
    if (subject?.type !== 'graph' || failures.some((failure) => failure.node === undefined)) {
      return this.#settleStep(command, failures[0], command);
    }
    const walk = (endedBy: readonly DeviceFault[]): DeviceFault[] =>
      subject.steps.flatMap((step) => {
        // Which of a body's steps ran is not known, so a branch or a loop stands or falls as one.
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
    // A failure ends every loop, those listed before it too.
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
    const canFault =
      subject?.type === 'kernel' ? subject.program.sites.length > 0 : kind === Kind.Branch || kind === Kind.Loop;
    const failure = reported ?? (canFault && command.number <= this.#suspectUpTo ? OVERFLOW : undefined);
    const readAt = accesses.flatMap(({ mode }, i) => (mode & Mode.Read ? [i] : []));
    // The last of these is the command itself, which may write nothing.
    const whole = [...accesses.keys(), -1].filter((i) => i < 0 || accesses[i].mode & Mode.Write);
    const flows = (step.flows ?? whole.map((to) => ({ from: readAt, to, checked: true }))).map(
      ({ from, to, checked }) => ({
        target: accesses[to],
        checked,
        faults: from.flatMap((i) => faultsIn(accesses[i])),
      }),
    );
    const checking = flows.filter(({ checked }) => checked);
    const failedFlows = failure?.cause === 'check' && checking.length > 0 ? checking : flows;
    // A check that fails on spoiled input is a consequence, and is not reported by itself.
    if (
      failure &&
      (failedFlows.some(({ faults }) => faults.length === 0) ||
        failure.unbacked !== undefined ||
        this.#raised.has(failure))
    ) {
      // All that touches a block without memory fails with the one fault of that block.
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

  /** Past the bound, a fault that is still unseen stands for those that do not fit. */
  #union(faults: DeviceFault[]): DeviceFault[] {
    const distinct = [...new Set(faults)];
    if (distinct.length <= MOST_FAULTS) return distinct;
    const unseen = distinct.filter((fault) => this.#unseen.has(fault) || this.#counted.has(fault));
    const kept = [...new Set([distinct[0], ...unseen])];
    this.see(kept.splice(MOST_FAULTS));
    return kept;
  }

  /** Says whether there is a listener. They run later, so that what they enqueue or throw cannot disturb the walk. */
  #tell(error: DeviceFault | DeviceLost): boolean {
    for (const listener of this.listeners) queueMicrotask(() => listener(error));
    return this.listeners.size > 0;
  }

  /** `told`: the program has had the cause already, as a rejection. */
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
