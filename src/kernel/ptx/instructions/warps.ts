// The operations among the lanes of a warp: shuffles, votes, matches and reductions.

import { memoise } from '../../../base/containers/memoise.js';
import { lowestBit } from '../arithmetic/bits.js';
import type { Collective, Lane } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import { B32, PRED, typeNamed } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { type Combine, combineWords } from './atomics.js';
import type { Family } from './table.js';

const has = (mask: number, lane: number): boolean => ((mask >>> lane) & 1) !== 0;

/** The lanes in the mask for which the test holds. */
function ballot(lanes: readonly Lane[], mask: number, test: (lane: Lane) => boolean): number {
  let votes = 0;
  for (let i = 0; i < 32; i++) if (has(mask, i) && test(lanes[i])) votes |= 1 << i;
  return votes;
}

function giveAll(lanes: readonly Lane[], mask: number, result: number, flag: boolean): void {
  for (let i = 0; i < 32; i++) {
    if (!has(mask, i)) continue;
    lanes[i].result = result;
    lanes[i].flag = flag;
  }
}

const shuffleFor = memoise(
  (mode: 'up' | 'down' | 'bfly' | 'idx'): Collective =>
    (lanes, mask) => {
      for (let i = 0; i < 32; i++) {
        if (!has(mask, i)) continue;
        const lane = lanes[i];
        const [by, segment] = [lane.b & 31, (lane.c >> 8) & 31];
        const bound = (i & segment) | (lane.c & 31 & ~segment);
        const from =
          mode === 'up'
            ? i - by
            : mode === 'down'
              ? i + by
              : mode === 'bfly'
                ? i ^ by
                : (i & segment) | (by & ~segment);
        lane.flag = mode === 'up' ? from >= bound : from <= bound;
        // What comes from a lane that takes no part is undefined.
        lane.result = !lane.flag ? lane.a : has(mask, from) ? lanes[from].a : 0;
      }
    },
);

const voteFor = memoise(
  (mode: 'all' | 'any' | 'uni' | 'ballot'): Collective =>
    (lanes, mask) => {
      const votes = ballot(lanes, mask, ({ a }) => a !== 0);
      giveAll(lanes, mask, votes, mode === 'any' ? votes !== 0 : votes === mask || (mode === 'uni' && votes === 0));
    },
);

const matchFor = memoise(
  (mode: 'any' | 'all'): Collective =>
    (lanes, mask) => {
      for (let left = mask; left !== 0; ) {
        const first = lanes[lowestBit(left)];
        const same = ballot(lanes, left, ({ a, b }) => a === first.a && b === first.b);
        giveAll(lanes, same, mode === 'any' || same === mask ? same : 0, same === mask);
        left &= ~same;
      }
    },
);

const REDUCTIONS = ['add', 'min', 'max', 'and', 'or', 'xor'] as const;

const reductionFor = memoise((operation: (typeof REDUCTIONS)[number], type: string): Collective => {
  const combine = combineWords(operation, typeNamed(type)) as Combine;
  return (lanes, mask) => {
    let total = lanes[lowestBit(mask)].a;
    for (let i = lowestBit(mask) + 1; i < 32; i++) if (has(mask, i)) total = combine(total, lanes[i].a);
    giveAll(lanes, mask, total, false);
  };
});

const ELECT: Collective = (lanes, mask) => {
  giveAll(lanes, mask, lowestBit(mask), false);
  lanes[lowestBit(mask)].flag = true;
};

/** Takes part in an operation, with these as the lane's operands. The last of the instruction's is the mask. */
function join(w: Writer, operation: Collective, words: Words): void {
  w.need('sync');
  for (const [i, word] of words.entries()) w.emit(`t.${'abc'[i]} = ${word};`);
  w.emit(`m.collective(${w.site}, ${w.word(w.operands.at(-1))}, ${w.use(operation)});`);
  w.pause();
}

function takeResults(w: Writer): void {
  const [value, flag]: readonly (Operand | undefined)[] = w.items(w.operands[0]);
  w.write(value, B32, ['t.result']);
  if (flag) w.write(flag, PRED, ['t.flag']);
}

export const WARPS: Family = {
  shfl(w) {
    join(w, shuffleFor(w.need('up', 'down', 'bfly', 'idx')), w.sources(w.type(), 3).flat());
    takeResults(w);
  },
  vote(w) {
    const mode = w.need('all', 'any', 'uni', 'ballot');
    join(w, voteFor(mode), [`${w.word(w.operands[1], PRED)} ? 1 : 0`]);
    w.result(w.type(), mode === 'ballot' ? 't.result' : 't.flag');
  },
  match(w) {
    const [[low, high = '0']] = w.sources(w.type(), 1);
    join(w, matchFor(w.need('any', 'all')), [low, high]);
    takeResults(w);
  },
  redux(w) {
    join(w, reductionFor(w.need(...REDUCTIONS), w.need('u32', 's32', 'b32')), [w.word(w.operands[1])]);
    takeResults(w);
  },
  elect(w) {
    join(w, ELECT, []);
    takeResults(w);
  },
  activemask(w) {
    w.emit(`m.converge(${w.site});`);
    w.pause();
    w.result(w.type(), 't.result');
  },
};
