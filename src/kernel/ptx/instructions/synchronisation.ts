// Barriers, fences, asynchronous copies, and the barriers that live in shared memory.

import { memoise } from '../../../base/containers/memoise.js';
import { Effect } from '../../monitor.js';
import { Arrival, type Update } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import { B64, PRED, U32 } from '../syntax/values.js';
import { constantIn, type Writer } from '../translate/writer.js';
import {
  addressOf,
  dropHints,
  fence,
  KEEP,
  type Ordering,
  REPLACE,
  stage,
  strong,
  takeOrdering,
  takeSpace,
} from './addresses.js';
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

/**
 * An mbarrier's low word counts the arrivals that are pending. Its high word has those that each phase expects, under
 * the phase's parity in the top bit. The state that an arrival returns is a copy of both.
 */
const arriveFor = memoise(
  (drops: boolean): Update =>
    (old, [count], next) => {
      const [pending, high] = [old[0] - count, old[1] - (drops ? count : 0)];
      next[0] = pending === 0 ? high & 0xfffff : pending;
      next[1] = pending === 0 ? high ^ (1 << 31) : high;
      return true;
    },
);
const IN_BLOCK = { acquires: false, releases: false, scope: 'cta' } as const;

function arrive(w: Writer, address: Operand, count: string, drops: boolean): void {
  const ordering = takeOrdering(w) ?? { ...IN_BLOCK, releases: true };
  stage(w, [count]);
  const effect = Effect.Reads | Effect.Writes | Effect.Updates;
  strong(w, addressOf(w, address, takeSpace(w)), 8, ordering, effect, arriveFor(drops));
}

function memoryBarrier(w: Writer): void {
  const form = w.need('init', 'inval', 'arrive', 'arrive_drop', 'test_wait', 'try_wait', 'pending_count');
  const [first, second, third] = w.operands;
  w.need('b64');
  if (form === 'pending_count') w.result(U32, w.word(second));
  else if (form === 'init' || form === 'inval') {
    const count = form === 'init' ? w.word(second) : '0';
    stage(w, [count, count]);
    strong(w, addressOf(w, first, takeSpace(w)), 8, IN_BLOCK, Effect.Writes, REPLACE);
  } else if (form === 'arrive' || form === 'arrive_drop') {
    w.take('noComplete');
    arrive(w, second, third ? w.word(third) : '1', form === 'arrive_drop');
    w.result(B64, ['loaded[0]', 'loaded[1]']);
  } else {
    const phase = w.take('parity') ? `${w.word(third)} << 31` : w.read(third, B64)[1];
    const ordering = takeOrdering(w) ?? { ...IN_BLOCK, acquires: true };
    strong(w, addressOf(w, second, takeSpace(w)), 8, ordering, Effect.Reads | Effect.Observes, KEEP);
    w.result(PRED, `(loaded[1] ^ ${phase}) < 0`);
    w.pause('t.polling');
  }
}

/** A copy is made as late as it may be, when its thread waits for it, so a missing wait gives a wrong result. */
function copy(w: Writer): void {
  w.need('async');
  if (w.take('commit_group')) w.emit('m.commitCopies();');
  else if (w.take('wait_group')) w.emit(`m.finishCopies(${w.word(w.operands[0])});`);
  else if (w.take('wait_all')) w.emit('m.finishCopies(-1);');
  else if (w.take('mbarrier')) {
    w.need('arrive');
    w.need('b64');
    w.emit('m.finishCopies(-1);');
    arrive(w, w.operands[0], w.take('noinc') ? '1' : '0', false);
  } else {
    const hinted = w.take('L2::cache_hint');
    dropHints(w);
    if (takeSpace(w) !== 'shared' || takeSpace(w) !== 'global' || w.take('bulk')) throw w.unsupported();
    const [to, from, size, partial] = hinted ? w.operands.slice(0, -1) : w.operands;
    const named = w.named(partial);
    const bytes = w.word(size);
    const skips = named?.kind === 'register' && named.type === PRED;
    const sourceBytes = skips ? `${w.word(partial, PRED)} ? 0 : ${bytes}` : w.word(partial ?? size);
    const [target] = addressOf(w, to, 'shared');
    w.emit(`m.startCopy(${w.site}, ${target}, ${addressOf(w, from, 'global')}, ${bytes}, ${sourceBytes});`);
  }
}

export const SYNCHRONISATION: Family = {
  bar: barrier,
  barrier,
  mbarrier: memoryBarrier,
  cp: copy,
  fence: (w) => fullFence(w, takeOrdering(w)),
  membar: (w) => fullFence(w, w.take('gl') ? { ...IN_BLOCK, scope: 'gpu' } : takeOrdering(w)),
  // A sleep may be as short as nothing.
  nanosleep(w) {
    w.type();
    w.pause();
  },
  // Launches on a stream never overlap here, which is all that these ask for or allow.
  griddepcontrol: (w) => w.need('wait', 'launch_dependents'),
};
