// The special registers, such as %tid.x and %clock64.

import { split } from '../arithmetic/words.js';
import { RESERVED_REGISTER } from '../layout.js';
import { Special } from '../machine.js';
import type { Words, Writer } from './writer.js';

const LANE = '(t.index & 31)';
const special = (index: number): string => `m.specials[${index}]`;

const SCALARS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    WARP_SZ: '32',
    '%laneid': LANE,
    '%warpid': '(t.index >> 5)',
    '%nwarpid': '64',
    '%smid': '0',
    '%nsmid': '1',
    '%gridid': '1',
    '%lanemask_eq': `(1 << ${LANE})`,
    '%lanemask_lt': `(~(-1 << ${LANE}))`,
    '%lanemask_le': `(~(-2 << ${LANE}))`,
    '%lanemask_ge': `(-1 << ${LANE})`,
    '%lanemask_gt': `(-2 << ${LANE})`,
    '%dynamic_smem_size': special(Special.DynamicSharedBytes),
    // Cooperative groups find the grid's workspace in these two.
    '%envreg1': special(Special.Workspace),
    '%envreg2': '0',
    // Each block is a cluster of its own.
    '%cluster_ctarank': '0',
    '%cluster_nctarank': '1',
    '%is_explicit_cluster': 'false',
  }),
);

const VECTORS: ReadonlyMap<string, (axis: number) => string> = new Map<string, (axis: number) => string>([
  ['%tid', (axis) => `t.${'xyz'[axis]}`],
  ['%ntid', (axis) => special(Special.BlockSize + axis)],
  ['%ctaid', (axis) => special(Special.Block + axis)],
  ['%nctaid', (axis) => special(Special.GridSize + axis)],
  ['%clusterid', (axis) => special(Special.Block + axis)],
  ['%nclusterid', (axis) => special(Special.GridSize + axis)],
  ['%cluster_ctaid', () => '0'],
  ['%cluster_nctaid', () => '1'],
]);

/** The clock runs at 1 GHz, so it counts as the timer does. */
const TIMERS = /^%(clock(64|_hi)?|globaltimer(_lo|_hi)?)$/;

export function specialRegister(w: Writer, name: string): Words {
  if (TIMERS.test(name)) {
    w.pause('t.polling');
    w.emit(`x3 = ${w.call(split, 'm.time()')};`);
    return name.endsWith('_hi') ? ['high[0]'] : ['x3', 'high[0]'];
  }
  if (name === RESERVED_REGISTER) return [`${w.unit.layout.reservedStart}`];
  if (name === '%total_smem_size') return [`(${w.unit.layout.dynamicStart} + ${special(Special.DynamicSharedBytes)})`];
  const [, vector, axis] = /^(.*)\.([xyz])$/.exec(name) ?? [];
  const word = SCALARS.get(name) ?? VECTORS.get(vector)?.('xyz'.indexOf(axis));
  if (word === undefined) throw w.refusal(name, `The PTX register ${name} is not supported`);
  return [word];
}
