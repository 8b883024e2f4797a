// Barriers and fences.

import { Arrival } from '../machine.js';
import { PRED } from '../syntax/values.js';
import { constantIn, type Writer } from '../translate/writer.js';
import { fence, type Ordering, takeOrdering, takeSpace } from './addresses.js';
import type { Family } from './table.js';

function barrier(w: Writer): void {
  if (w.take('warp')) {
    w.need('sync');
    const mask = w.word(w.operands[0]);
    w.unit.laneBarriers ||= constantIn(mask) !== -1;
    w.emit(`m.collective(${w.site}, ${mask}, undefined);`);
    w.pause();
    return;
  }
  w.take('cta');
  w.take('aligned');
  const form = w.need('sync', 'arrive', 'red');
  const [id, threads] = form === 'red' ? w.operands.slice(1, -1) : w.operands;
  const vote = form === 'red' && w.word(w.operands.at(-1), PRED);
  const arrival = form === 'arrive' ? Arrival.Pass : Arrival.Sync;
  w.unit.usesClocks ||= threads !== undefined;
  w.emit(`m.barrier(${w.site}, ${w.word(id)}, ${threads ? w.word(threads) : 0}, ${arrival}, !!${vote});`);
  w.pause();
  if (form === 'red')
    w.result(w.type(), { popc: 't.result', and: 't.flag', or: 't.result > 0' }[w.need('popc', 'and', 'or')]);
}

function fullFence(w: Writer, ordering: Ordering | undefined): void {
  if (ordering === undefined) throw w.unsupported();
  const both = !ordering.acquires && !ordering.releases;
  for (const half of ['acquire', 'release'] as const)
    fence(w, half, both ? { ...ordering, acquires: true, releases: true } : ordering);
}

export const SYNCHRONISATION: Family = {
  bar: barrier,
  barrier,
  fence(w) {
    // Bulk copies use memory just as their thread does here, so they need no fence of their own.
    if (w.take('proxy')) {
      w.need('async');
      takeSpace(w);
    } else {
      w.take('mbarrier_init');
      fullFence(w, takeOrdering(w));
    }
  },
  membar: (w) => fullFence(w, w.take('gl') ? { acquires: true, releases: true, scope: 'gpu' } : takeOrdering(w)),
  // A sleep may be as short as nothing.
  nanosleep(w) {
    w.type();
    w.pause();
  },
  // Launches on a stream never overlap here, which is all that these ask for or allow.
  griddepcontrol: (w) => w.need('wait', 'launch_dependents'),
};
