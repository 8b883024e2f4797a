// The hazards of a PTX kernel as users see them, in CUDA's words.

import type { AccessMode, KernelHazard, KernelProblem, ThreadAccess, ThreadSite } from '../../command/hazard.js';
import type { Translation } from '../../kernel/ptx/machine.js';

const ACTIONS: Readonly<Record<AccessMode, string>> = {
  read: 'reads it',
  write: 'writes it',
  atomic: 'uses it in an atomic or volatile access',
};

/** Memory by the name that a message gives it, and an offset into that. */
export type Element = readonly [name: string, offset: number];

/** The last name in a mangled one, such as `tile` in `_ZZ6kernelPfE4tile`. */
function shortName(mangled: string): string {
  for (const { 1: digits, index } of mangled.startsWith('_Z') ? mangled.matchAll(/(?=([1-9]\d*))/g) : []) {
    const name = mangled
      .slice(index + digits.length)
      .replace(/(_\d|E)$/, (it) => (mangled.length - index - digits.length > Number(digits) ? '' : it));
    if (name.length === Number(digits)) return name;
  }
  return mangled;
}

export function sharedElement({ sharedOffsets }: Translation, offset: number): Element {
  const [variable, start] = [...sharedOffsets].findLast(([, start]) => start <= offset) ?? [];
  return variable ? [`shared ${shortName(variable.name)}`, offset - (start as number)] : ['shared memory', offset];
}

/**
 * CUB reads past what it has written to shared memory, and ignores what it gets. In the scratch memory of cooperative
 * groups, all lanes store one value and then count on a shuffle for order.
 */
export function isMeant({ libraries, reservedStart, dynamicStart }: Translation, hazard: KernelHazard): boolean {
  const { argument, index, access, other } = hazard;
  if (argument !== undefined || index === undefined) return false;
  if (index >= reservedStart && index < dynamicStart) return true;
  if (other === undefined) return libraries[access.origin] !== undefined;
  return libraries[access.origin] === 'groups' && libraries[other.origin] === 'groups';
}

function raceFix({ access, other = access, scope }: KernelHazard): string {
  if (access.mode === 'atomic' && other.mode === 'atomic')
    return 'An atomic whose scope is a block is not atomic for other blocks. Use one with the scope of the device.';
  if (access.origin === other.origin)
    return 'Let one thread update each element, or use an atomic. If they take turns, put __syncthreads() between the turns.';
  if (scope === 'warp')
    return 'The lanes of a warp need not run in step. Put __syncwarp() or __syncthreads() between the two accesses, or make both atomic.';
  if (scope === 'block') return 'Put __syncthreads() between the two accesses, or make both atomic.';
  return 'Blocks run in any order. Use two launches or a grid sync, or make both accesses atomic. To signal through an atomic, the first thread needs __threadfence() before it, and the second __threadfence() after it sees it.';
}

function wording(hazard: KernelHazard, element: string): [message: string, fix: string] {
  switch (hazard.kind) {
    case 'same-value-race':
      return [`two threads race to store the same value in ${element}`, 'Let one thread write it, or use an atomic.'];
    case 'uninitialized-read':
      return [
        `${element} is read, but nothing has written it`,
        hazard.argument === undefined
          ? 'Shared memory starts with arbitrary contents. Write it first, with __syncthreads() before other threads read it.'
          : 'Fresh memory has arbitrary contents. Write it or fill it first.',
      ];
    case 'divergent-warp':
      return [
        'some lanes in the mask of a warp operation never come to it',
        'Make the call outside the condition that parts the lanes, or give it a mask of those that take part.',
      ];
    default:
      return [`two threads race on ${element}`, raceFix(hazard)];
  }
}

export function explain(
  kernel: string,
  { origins }: Translation,
  hazard: KernelHazard,
  element?: Element,
): KernelProblem {
  const siteOf = ({ origin, thread, block, mode }: ThreadAccess, otherwise: string): ThreadSite => {
    const { file, line, text } = origins[origin];
    return { kernel, file, line, text, thread, block, mode, action: mode ? ACTIONS[mode] : otherwise };
  };
  const [message, fix] = wording(hazard, `byte ${element?.[1]} of ${element?.[0]}`);
  return {
    kind: hazard.kind,
    kernel,
    array: element?.[0] ?? null,
    index: element?.[1] ?? null,
    message,
    access: siteOf(hazard.access, 'makes the call'),
    earlier: hazard.other ? siteOf(hazard.other, 'does not') : null,
    fix,
  };
}
