// Follows faults forward through commands as they retire, and sees that none goes unreported.

import { DeviceFault, type DeviceLost } from '../base/errors.js';
import { type Access, Kind, Mode } from '../command/command.js';
import type { DeviceInfo, Failure } from '../command/protocol.js';
import { faultOf, setStack } from './fault-text.js';
import { clearMarks, faultsIn, setMarks } from './marks.js';
import type { Allocation } from './memory.js';
import type { Command, Subject } from './queue.js';

/** Bounds the faults that one range remembers, and the unseen ones that are kept. */
const MOST_FAULTS = 64;
const OVERFLOW: Failure = {
  cause: 'error',
  message: 'too many kernels faulted at once for the log to hold, and this one may be among them',
};

interface Step {
  readonly kind: Kind;
  readonly subject: Subject | undefined;
  readonly accesses: readonly Access<Allocation>[];
}

export class Faults {
  readonly listeners = new Set<(fault: DeviceFault) => void>();
  readonly #device: DeviceInfo;
  readonly #failures = new Map<number, Failure[]>();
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
    for (const [node, step] of subject.steps.entries()) {
      const bound = step.accesses.map((access) => {
        const slot = accesses[access.memory];
        return { ...access, memory: slot.memory, offset: slot.offset + access.offset };
      });
      const failure = failures.find((candidate) => candidate.node === node);
      this.#settleStep({ ...step, accesses: bound }, failure, command);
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

  #settleStep(step: Step, reported: Failure | undefined, command: Command): readonly DeviceFault[] | undefined {
    const { kind, subject, accesses } = step;
    const canFault = subject?.type === 'kernel' && subject.program.sites.length > 0;
    const failure = reported ?? (canFault && command.number <= this.#suspectUpTo ? OVERFLOW : undefined);
    let faults = this.#union(accesses.filter(({ mode }) => mode & Mode.Read).flatMap(faultsIn));
    // A check that fails on spoiled input is a consequence, and is not reported by itself.
    if (failure && (faults.length === 0 || failure.cause === 'memory')) {
      const unbacked = accesses.find(({ memory }) => memory.block.fault)?.memory.block.fault;
      const fault =
        (failure.cause === 'memory' && unbacked) || this.#raise(faultOf(this.#device, kind, subject, failure), command);
      if (kind === Kind.Allocate) accesses[0].memory.block.fault = fault;
      faults = this.#union([...faults, fault]);
    }
    for (const access of accesses) {
      if (access.mode === Mode.Overwrite) clearMarks(access);
      if (faults.length > 0 && access.mode & Mode.Write)
        setMarks(access, this.#union([...faultsIn(access), ...faults]));
    }
    return faults.length > 0 ? faults : undefined;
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

  #raise(fault: DeviceFault, command: Command): DeviceFault {
    setStack(fault, command.stack);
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
