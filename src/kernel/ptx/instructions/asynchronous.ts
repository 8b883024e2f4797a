// Asynchronous copies, and the barriers in shared memory that count them.

import { Effect } from '../../monitor.js';
import type { Update } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import { B64, PRED, U32 } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { addressOf, dropHints, KEEP, REPLACE, stage, strong, takeOrdering, takeSpace } from './addresses.js';
import type { Family } from './table.js';

const COUNT_MASK = 0xfffff;
const IN_BLOCK = { acquires: false, releases: false, scope: 'cta' } as const;
const RELEASE = { ...IN_BLOCK, releases: true } as const;
const UPDATE = Effect.Reads | Effect.Writes | Effect.Updates;
const BULK_PIECE_BYTES = 16;

/**
 * The low 20 bits of an mbarrier's words are the arrivals that are pending, and those that each phase expects. The top
 * bit is the phase's parity, and the 23 bits between count the bytes still to come. An arrival returns a copy of it all.
 */
const ADVANCE: Update = (old, [arrivals, dropped, moreBytes], next) => {
  const expected = (old[1] & COUNT_MASK) - dropped;
  const pending = (old[0] & COUNT_MASK) - arrivals;
  const bytes = (((old[0] >>> 20) | ((old[1] >>> 20) << 12)) + moreBytes) & 0x7fffff;
  const completes = pending === 0 && bytes === 0;
  next[0] = ((completes ? expected : pending) & COUNT_MASK) | (bytes << 20);
  next[1] = (expected & COUNT_MASK) | ((bytes >> 12) << 20) | ((old[1] & (1 << 31)) ^ (completes ? 1 << 31 : 0));
  return true;
};

/** `changes` are the operands of `ADVANCE`. */
function advance(w: Writer, address: Operand, changes: Words): void {
  const ordering = takeOrdering(w) ?? RELEASE;
  stage(w, changes);
  strong(w, addressOf(w, address, takeSpace(w)), 8, ordering, UPDATE, ADVANCE);
}

function memoryBarrier(w: Writer): void {
  const form = w.need('init', 'inval', 'arrive', 'arrive_drop', 'expect_tx', 'test_wait', 'try_wait', 'pending_count');
  const [first, second, third] = w.operands;
  w.need('b64');
  if (form === 'pending_count') w.result(U32, `${w.word(second)} & ${COUNT_MASK}`);
  else if (form === 'expect_tx') advance(w, first, ['0', '0', w.word(second)]);
  else if (form === 'init' || form === 'inval') {
    const count = form === 'init' ? w.word(second) : '0';
    stage(w, [count, count]);
    strong(w, addressOf(w, first, takeSpace(w)), 8, IN_BLOCK, Effect.Writes, REPLACE);
  } else if (form === 'arrive' || form === 'arrive_drop') {
    w.take('noComplete');
    const given = third ? w.word(third) : '1';
    const [count, bytes] = w.take('expect_tx') ? ['1', given] : [given, '0'];
    advance(w, second, [count, form === 'arrive_drop' ? count : '0', bytes]);
    w.result(B64, ['loaded[0]', 'loaded[1]']);
  } else {
    const phase = w.take('parity') ? `${w.word(third)} << 31` : w.read(third, B64)[1];
    const ordering = takeOrdering(w) ?? { ...IN_BLOCK, acquires: true };
    strong(w, addressOf(w, second, takeSpace(w)), 8, ordering, Effect.Reads | Effect.Observes, KEEP);
    w.result(PRED, `(loaded[1] ^ ${phase}) < 0`);
    w.pause('t.polling');
  }
}

/** A bulk copy is made at once, by the thread that starts it. */
function bulkCopy(w: Writer): void {
  if (w.take('commit_group', 'wait_group')) {
    w.take('read');
    return;
  }
  dropHints(w);
  const [toSpace, fromSpace] = [takeSpace(w), takeSpace(w)];
  const signals = w.need('mbarrier::complete_tx::bytes', 'bulk_group') !== 'bulk_group';
  if (w.take('tensor')) throw w.unsupported();
  const [to, from, size, barrier] = w.operands;
  const piece = (address: Words): string => `${w.site}, ${address} + at, ${BULK_PIECE_BYTES}`;
  w.emit(`for (let at = 0; at < ${w.word(size)}; at += ${BULK_PIECE_BYTES}) {`);
  w.emit(`m.loadWords(${piece(addressOf(w, from, fromSpace))}); stored.set(loaded);`);
  w.emit(`m.storeWords(${piece(addressOf(w, to, toSpace))}); }`);
  if (!signals) return;
  stage(w, ['0', '0', `-${w.word(size)}`]);
  strong(w, addressOf(w, barrier, 'shared'), 8, RELEASE, UPDATE, ADVANCE);
}

/** Any other copy is made as late as it may be, when its thread waits for it, so a missing wait gives a wrong result. */
function copy(w: Writer): void {
  w.need('async');
  if (w.take('bulk')) bulkCopy(w);
  else if (w.take('commit_group')) w.emit('m.commitCopies();');
  else if (w.take('wait_group')) w.emit(`m.finishCopies(${w.word(w.operands[0])});`);
  else if (w.take('wait_all')) w.emit('m.finishCopies(-1);');
  else if (w.take('mbarrier')) {
    w.need('arrive');
    w.need('b64');
    w.emit('m.finishCopies(-1);');
    advance(w, w.operands[0], [w.take('noinc') ? '1' : '0', '0', '0']);
  } else {
    const hinted = w.take('L2::cache_hint');
    dropHints(w);
    if (takeSpace(w) !== 'shared' || takeSpace(w) !== 'global') throw w.unsupported();
    const [to, from, size, partial] = hinted ? w.operands.slice(0, -1) : w.operands;
    const named = w.named(partial);
    const bytes = w.word(size);
    const skips = named?.kind === 'register' && named.type === PRED;
    const sourceBytes = skips ? `${w.word(partial, PRED)} ? 0 : ${bytes}` : w.word(partial ?? size);
    const [target] = addressOf(w, to, 'shared');
    w.emit(`m.startCopy(${w.site}, ${target}, ${addressOf(w, from, 'global')}, ${bytes}, ${sourceBytes});`);
  }
}

export const ASYNCHRONOUS: Family = { mbarrier: memoryBarrier, cp: copy };
