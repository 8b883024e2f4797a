// Makes the error that a user sees from the device thread's report of a failure.

import { fileURLToPath } from 'node:url';
import { DeviceFault, OutOfMemory } from '../../base/errors.js';
import { detailsOf, explainKernelHazard, locationOf } from '../../check/kernel/finding.js';
import { Kind, kernelName } from '../../command/command.js';
import type { KernelHazard } from '../../command/hazard.js';
import type { DeviceInfo, Failure } from '../../command/protocol.js';
import type { Program } from '../../kernel/ir.js';
import type { Graph } from '../graph/graph.js';
import type { Subject } from '../order/stream-state.js';
import { programOf } from './culprit.js';

const OWN_FOLDERS = ['../', '../../tensor/'].flatMap((folder) => {
  const url = new URL(folder, import.meta.url);
  return [url.href, fileURLToPath(url)];
});

function checkFault(program: Program, failure: Extract<Failure, { cause: 'check' }>): DeviceFault {
  const { index, bound, thread, block } = failure;
  const { kind, argument, message, hasRow, file, line, text, kernel = program.name } = program.sites[failure.site];
  const row = hasRow ? failure.row : undefined;
  const numbers = `${hasRow ? `row ${row}, ` : ''}value ${index}, bound ${bound}`;
  const what =
    kind === 'index'
      ? `index ${index} is out of range for ${argument}, which has ${bound} elements`
      : `${message ?? 'an assertion failed'}${index || bound || hasRow ? ` (${numbers})` : ''}`;
  const where = locationOf({ file, line });
  const shown = text.trim().length > 160 ? `${text.trim().slice(0, 160)}…` : text.trim();
  return new DeviceFault(
    `In kernel ${kernel}: ${what}.\n  at ${where}, in thread [${thread}] of block [${block}]:\n    ${shown}`,
    { kernel, file, line, argument, index, bound, row, thread, block },
  );
}

function hazardFault(program: Program, hazard: KernelHazard): DeviceFault {
  const problem = explainKernelHazard(program, hazard);
  const { kernel, message, array, index, access } = problem;
  const { file, line, thread, block } = access;
  const details = { kernel, file, line, argument: array ?? undefined, index: index ?? undefined, thread, block };
  return new DeviceFault([`In kernel ${kernel}: ${message}.`, ...detailsOf(problem)].join('\n'), details);
}

function kernelsIn({ allSteps: steps }: Graph): string {
  const names = [
    ...new Set(
      steps.flatMap(({ subject }) => (subject?.type === 'kernel' ? kernelName(subject) : (subject?.type ?? []))),
    ),
  ];
  return `${names.slice(0, 8).join(', ') || 'copies and fills'}${names.length > 8 ? ` and ${names.length - 8} more` : ''}`;
}

export function faultOf(device: DeviceInfo, kind: Kind, subject: Subject | undefined, failure: Failure): DeviceFault {
  if (failure.cause === 'memory') {
    return new OutOfMemory(device.name, failure.requestedBytes, failure.usedBytes, device.memoryBytes);
  }
  if (failure.cause === 'compile') return new DeviceFault(`A recorded function did not compile: ${failure.message}`);
  if (failure.cause === 'hazard')
    return hazardFault(programOf(subject, device, failure.hazard.part) as Program, failure.hazard);
  const program = failure.cause === 'check' ? programOf(subject, device, failure.part) : undefined;
  if (failure.cause === 'check' && program) return checkFault(program, failure);
  const kernel = subject?.type === 'kernel' ? kernelName(subject) : undefined;
  const what =
    kernel !== undefined
      ? `Kernel ${kernel}`
      : failure.cause === 'host' || kind === Kind.Hold
        ? 'A host function'
        : subject?.type === 'graph'
          ? `A graph of ${kernelsIn(subject)}`
          : `The ${subject?.type ?? Kind[kind].toLowerCase()} command`;
  const why = failure.cause === 'check' ? `index ${failure.index} is out of range` : failure.message;
  return new DeviceFault(`${what} failed on ${device.name}: ${why}`, kernel === undefined ? undefined : { kernel });
}

/**
 * Returns the stack as text. Until an Error's stack is formatted, it keeps alive every `this` on the stack, and so
 * their device memory.
 */
export function captureStack(frames = 40): string {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = Math.max(limit, frames);
  const { stack = '' } = new Error();
  Error.stackTraceLimit = limit;
  return stack;
}

/** The captured frames that are not Freshet's own. */
export function userFrames(stack: string): string[] {
  return stack
    .split('\n')
    .slice(1)
    .filter((frame) => !OWN_FOLDERS.some((folder) => frame.includes(folder)));
}

/**
 * Sets a fault's stack to that of the call that enqueued the command. The stack of the code that detected the fault
 * would only mislead.
 */
export function setStack(fault: DeviceFault, stack: string | undefined): void {
  const frames = stack ? userFrames(stack) : ['    (run with FRESHET_SYNC=1 to see the call that enqueued it)'];
  fault.stack = [`${fault.name}: ${fault.message}`, ...frames].join('\n');
}
