// Follows faults forward through commands as they retire, and sees that none goes unreported.

import { DeviceFault, type DeviceLost } from '../base/errors.js';
import { allNodes, Kind, Mode } from '../command/command.js';
import type { DeviceInfo, Failure } from '../command/protocol.js';
import { faultOf, setStack } from './fault-text.js';
import type { BoundStep } from './graph.js';
import { clearMarks, faultsIn, setMarks } from './marks.js';
import type { Command } from './queue.js';

/** Bounds the faults that one range remembers, and the unseen ones that are kept. */
const MOST_FAULTS = 64;
const OVERFLOW: Failure = {
  cause: 'error',
  message: 'too many kernels faulted at once for the log to hold, and this one may be among them',
};

export class Faults {
  readonly listeners = new Set<(fault: DeviceFault) => void>();
  readonly #device: DeviceInfo;
  readonly #failures = new Map<number, Failure[]>();
  /** Faults that were raised while their commands still ran. */
  readonly #early = new WeakMap<Failure, DeviceFault>();
  /** The first unseen faults, and then the rest, which are only counted. */
  readonly #unseen = new Set<DeviceFault>();
  #counted = new WeakSet<Error>();
  #dropped = 0;
  #suspectUpTo = 0;
  #loss: DeviceLost | undefined;

  constructor(device: DeviceInfo) {
    this.#device = device;
  }

  note(number: number, failure: Failure): void {
    const failures = this.#failures.get(number);
    if (failures) failures.push(failure);
    else this.#failures.set(number, [failure]);
  }

  /** Whether a launch that is under way has failed, or was given spoiled data. */
  isSpoiled({ number, accesses }: Command): boolean {
    return (
      this.#failures.has(number) || accesses.some((access) => access.mode & Mode.Read && faultsIn(access).length > 0)
    );
  }

  /** Reports a failure without waiting for its command to retire. */
  raiseNow(command: Command, failure: Failure): DeviceFault {
    const fault = this.#raise(faultOf(this.#device, command.kind, command.subject, failure), command, false);
    this.#early.set(failure, fault);
    this.note(command.number, failure);
    return fault;
  }

  /** The loss of the device must be seen too. */
  lose(error: DeviceLost): void {
    this.#loss = error;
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
    // Any failure ends every loop, wherever it was, so those are raised first.
    const loops = subject.allSteps.some(({ kind }) => kind === Kind.Loop);
    const raised = failures.map((failure) => {
      const step = subject.allSteps[failure.node as number];
      if (!loops && subject.steps.includes(step)) return undefined;
      const fault = this.#raise(
        faultOf(this.#device, step.kind, step.subject, failure),
        command,
        failure.cause === 'host',
      );
      this.#early.set(failure, fault);
      return fault;
    });
    for (const step of subject.steps) {
      const inside = allNodes([step]);
      const ends = inside.some(({ kind }) => kind === Kind.Loop);
      // Which of a body's steps ran is not known, so a branch or a loop stands or falls as one.
      const given = step.bodies
        ? raised.filter((_, i) => ends || inside.some(({ id }) => id === failures[i].node))
        : [];
      const failure = step.bodies ? undefined : failures.find(({ node }) => node === step.id);
      this.#settleStep(
        subject.bind(step, accesses),
        failure,
        command,
        given.filter((fault) => fault !== undefined),
      );
    }
    if (subject.arenaBytes > 0) clearMarks(accesses[accesses.length - 1]);
    return undefined;
  }

  see(errors: readonly Error[]): void {
    for (const error of errors) {
      if (error === this.#loss) this.#loss = undefined;
      this.#unseen.delete(error as DeviceFault);
      if (this.#counted.delete(error)) this.#dropped--;
    }
  }

  /** The first fault that nobody has seen, saying how many more there are. All then count as seen. */
  takeUnseen(): Error | undefined {
    const loss = this.#loss;
    this.#loss = undefined;
    let [first]: (DeviceFault | undefined)[] = [...this.#unseen];
    const more = this.#unseen.size - 1 + this.#dropped;
    if (this.#dropped > 0)
      first ??= new DeviceFault(`A command failed on ${this.#device.name}, and nothing read its result.`);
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
        faults: [...from.flatMap((i) => faultsIn(accesses[i])), ...given],
      }),
    );
    const checking = flows.filter(({ checked }) => checked);
    const struck = failure?.cause === 'check' && checking.length > 0 ? checking : flows;
    // A check that fails on spoiled input is a consequence, and is not reported by itself.
    if (
      failure &&
      (struck.some(({ faults }) => faults.length === 0) || failure.unbacked !== undefined || this.#early.has(failure))
    ) {
      // All that touches a block without memory fails with the one fault of that block.
      const block = accesses.find(({ memory }) => memory.blockId === failure.unbacked)?.memory.block;
      const fault =
        block?.fault ??
        this.#early.get(failure) ??
        this.#raise(faultOf(this.#device, kind, subject, failure), command, failure.cause === 'host');
      if (block) block.fault = fault;
      for (const { faults } of struck) faults.push(fault);
    }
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

  /** `told`: the program has had the cause already, as a rejection. */
  #raise(fault: DeviceFault, command: Command, told: boolean): DeviceFault {
    setStack(fault, command.stack);
    if (told) return fault;
    // Listeners run later, so that what they enqueue or throw cannot disturb the walk.
    for (const listener of this.listeners) queueMicrotask(() => listener(fault));
    if (this.listeners.size > 0) return fault;
    if (this.#unseen.size < MOST_FAULTS) {
      this.#unseen.add(fault);
    } else {
      this.#counted.add(fault);
      this.#dropped++;
    }
    return fault;
  }
}
