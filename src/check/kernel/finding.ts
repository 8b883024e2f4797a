// A hazard inside a kernel as users see it: both threads, both lines, the element, and the change that would fix it.

import type { AccessMode, KernelHazard, KernelProblem, ThreadAccess, ThreadSite } from '../../command/hazard.js';
import type { Program } from '../../kernel/ir.js';
import { usageOf } from './usage.js';

export type { KernelProblem, ThreadSite };

const VERBS: Readonly<Record<AccessMode, string>> = {
  read: 'reads it',
  write: 'writes it',
  atomic: 'uses it in an atomic',
};
const MEANT = 'If the race is meant, give the kernel { allowRaces: true }.';

function siteOf({ origins }: Program, access: ThreadAccess, action?: string): ThreadSite {
  const { origin, thread, block, mode = 'read', copy } = access;
  const { kernel, file, line, text, early } = origins[origin];
  if (early) action ??= 'loads it in a tile';
  action ??= copy ? `starts a t.copy ${mode === 'read' ? 'from' : 'into'} it` : VERBS[mode];
  return { kernel, file, line, text: text.trim(), thread, block, action, mode: access.mode };
}

function raceFix(program: Program, { access, other = access, scope }: KernelHazard): string {
  if (program.origins[access.origin].early) {
    return 'A tile is loaded ahead of the statements before it, even of a barrier. Write the elements in an earlier launch, or read them with subscripts.';
  }
  const samePlace = access.origin === other.origin;
  if (samePlace && access.mode !== other.mode) {
    return 'Update it with an atomic such as t.atomicAdd, or combine the values with t.blockSum and let one thread write.';
  }
  if (samePlace && access.mode === 'write') {
    const barrier =
      scope === 'warp' || scope === 'block'
        ? ' If they write in different turns of a loop, put t.barrier() between.'
        : '';
    return `Let one thread write each element, or use an atomic such as t.atomicMax or t.atomicStore.${barrier}`;
  }
  if (scope === 'warp' || scope === 'block') {
    const inWarp = scope === 'warp' ? ' If only lanes of one warp share the element, t.warpBarrier() is enough.' : '';
    return `Put t.barrier() between the two accesses, or make both atomic.${inWarp}`;
  }
  if (scope === 'launch') {
    return 'A child follows only what its launching thread had done, or had waited for. Finish the access before t.launch, or make both atomic.';
  }
  const signal =
    'the first thread needs t.fence() before the atomic that signals, and the second t.fence() after the one that sees it';
  return usageOf(program).usesClocks
    ? `To pass data between blocks, ${signal}. Otherwise use two launches, or make both accesses atomic.`
    : 'Blocks run in any order, and t.barrier() joins only one. Use two launches, write to another array, put t.gridBarrier() between the accesses, or make both atomic.';
}

function wording(program: Program, hazard: KernelHazard, element: string): [message: string, fix: string] {
  switch (hazard.kind) {
    case 'data-race':
      return [`two threads race on ${element}`, `${raceFix(program, hazard)} ${MEANT}`];
    case 'same-value-race':
      return [
        `two threads race to store the same value in ${element}`,
        `Let one thread write it, or use t.atomicStore. ${MEANT}`,
      ];
    case 'unfinished-copy':
      return [
        `${element} is used while a t.copy may still be running`,
        'Put t.barrier() between the copy and this access.',
      ];
    case 'uninitialized-read':
      return [
        `${element} is read, but nothing has written it`,
        hazard.argument === undefined
          ? 'Shared memory starts with arbitrary contents. Write the element first, with t.barrier() before other threads read it.'
          : 'A buffer from empty() starts with arbitrary contents. Write the element first, or make the buffer with zeros().',
      ];
    case 'divergent-warp':
      return hazard.unequal
        ? [
            'the lanes of a warp give a tile operation different starts or strides',
            'Work them out from t.warp and t.block, and not from the lane.',
          ]
        : [
            'some lanes miss an operation that needs their whole warp',
            'Make the call outside the condition or the loop that parts the lanes, and have idle lanes pass a value that changes nothing.',
          ];
  }
}

export function explainKernelHazard(program: Program, hazard: KernelHazard): KernelProblem {
  if (hazard.explained) return hazard.explained;
  const { kind, access, other, index = null, unequal } = hazard;
  const { kernel, array } = program.origins[access.origin];
  const name = array === '' ? 'a shared array' : array;
  const [message, fix] = wording(program, hazard, array ? `${array}[${index}]` : `element ${index} of ${name}`);
  const [here, there] =
    kind !== 'divergent-warp' ? [] : unequal ? ['makes the call', 'gives others'] : ['makes the call', 'does not'];
  return {
    kind,
    kernel,
    array: index === null ? null : (array ?? null),
    index,
    message,
    access: siteOf(program, access, here),
    earlier: other ? siteOf(program, other, there) : null,
    fix,
  };
}

export function locationOf({ file, line }: Pick<ThreadSite, 'file' | 'line'>): string {
  return file === undefined ? `line ${line} of its source` : `${file}:${line}`;
}

/** The lines that follow the message. `launch` says which launch it was. */
export function detailsOf({ kernel, access, earlier, fix }: KernelProblem, launch?: string): string[] {
  const describe = (label: string, site: ThreadSite): string[] => [
    `  ${label.padEnd(12)}thread [${site.thread}] of block [${site.block}]` +
      `${site.kernel === kernel ? '' : ` of kernel ${site.kernel}`} ${site.action}, at ${locationOf(site)}`,
    `${' '.repeat(16)}${site.text}`,
  ];
  return [
    ...describe('here:', access),
    ...(earlier ? describe('other:', earlier) : []),
    ...(launch ? [`  launch:     ${launch}`] : []),
    `  fix:        ${fix}`,
  ];
}
