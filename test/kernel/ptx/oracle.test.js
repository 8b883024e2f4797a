// Races and footprints of seeded PTX with accesses of mixed widths, against vector clocks and a record for each byte.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { seeded, sweep } from '../../support/random.js';
import { range } from '../data.js';
import { outcomeOf } from './launch.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? sweep(400));
const [BLOCKS, BLOCK, BYTES] = [2, 96, 48];
/** The threads that make accesses: three lanes of one warp, and one of each other. */
const ACTORS = [0, 1, 2, 32, 64];
const MEETINGS = [
  { text: 'bar.sync 0', members: () => true },
  { text: 'bar.sync 1, 64', members: (l) => l < 64, guard: 'setp.lt.u32 p, l, 64' },
  { text: 'bar.sync 2, 64', members: (l) => l >= 32, guard: 'setp.ge.u32 p, l, 32' },
  { text: 'bar.warp.sync -1', members: (l) => l < 32, guard: 'setp.lt.u32 p, l, 32' },
  { text: 'bar.warp.sync 3', members: (l) => l < 2, guard: 'setp.lt.u32 p, l, 2' },
  { text: 'bar.warp.sync 6', members: (l) => l === 1 || l === 2, guard: 'sub.u32 %r1, l, 1; setp.lt.u32 p, %r1, 2' },
];
const TYPES = { 1: 'u8', 2: 'u16', 4: 'u32', 8: 'v2.u32', 16: 'v4.u32' };

function randomLine({ below, pick, chance }) {
  if (chance(0.4)) return pick(MEETINGS);
  const op = pick(['ld', 'ld', 'st', 'st', 'red']);
  const bytes = op === 'red' ? 4 : pick([1, 2, 4, 8, 16]);
  const [space, block, thread] = [pick(['global', 'shared']), chance(0.1) ? 1 : 0, pick(ACTORS)];
  return { op, space, block, thread, bytes, at: bytes * below(BYTES / bytes) };
}

function textOf({ text, guard, op, space, block, thread, bytes, at }, i) {
  if (text) return guard ? `${guard}; @p ${text};` : `${text};`;
  const address = `[${space === 'shared' ? 's' : 'x'}+${at}]`;
  const value = bytes > 4 ? `{${range(bytes / 4, () => '%r2')}}` : '%r2';
  const access =
    op === 'ld'
      ? `ld.${space}.${TYPES[bytes]} ${value}, ${address}`
      : `${op}.${space}.${op === 'red' ? 'add.' : ''}${TYPES[bytes]} ${address}, ${value}`;
  return `.loc 1 ${i + 1} 0\n setp.eq.u32 p, l, ${thread}; setp.eq.and.u32 p, b, ${block}, p; @p ${access};`;
}

/** The pairs of lines that race. Each actor's clock has the lines that it follows. */
function racesOf(lines) {
  const known = new Map(range(BLOCKS, (block) => ACTORS.map((thread) => [`${block} ${thread}`, new Set()])).flat());
  const races = new Set();
  for (const [i, line] of lines.entries()) {
    for (let block = 0; line.members && block < BLOCKS; block++) {
      const keys = ACTORS.filter(line.members).map((thread) => `${block} ${thread}`);
      const all = keys.flatMap((key) => [...known.get(key)]);
      for (const key of keys) known.set(key, new Set(all));
    }
    if (line.members) continue;
    const before = known.get(`${line.block} ${line.thread}`);
    for (const [j, other] of lines.slice(0, i).entries()) {
      const sameMemory = other.space === line.space && (line.space === 'global' || other.block === line.block);
      const overlaps = sameMemory && other.at < line.at + line.bytes && line.at < other.at + other.bytes;
      if (overlaps && !before.has(j) && (other.op !== line.op || line.op === 'st')) races.add(`${j + 1} ${i + 1}`);
    }
    before.add(i);
  }
  return races;
}

/** For a kernel with no race, in which the order of the lines is an order that could happen. */
function footprintOf(lines) {
  const sets = { reads: new Set(), writes: new Set(), updates: new Set() };
  for (const { op, at, bytes } of lines.filter(({ space }) => space === 'global')) {
    for (const byte of range(bytes, (k) => at + k).filter((it) => !sets.writes.has(it)))
      if (op !== 'ld' || !sets.updates.has(byte)) sets[{ ld: 'reads', st: 'writes', red: 'updates' }[op]].add(byte);
  }
  const boundsOf = (set) => range(BYTES + 1, (byte) => byte).filter((byte) => set.has(byte) !== set.has(byte - 1));
  return Object.values(sets).map(boundsOf);
}

test('a kernel has a race just when the oracle finds one, and otherwise has the footprint of its lines', () => {
  for (let seed = 0; seed < SEEDS; seed++) {
    const random = seeded(seed);
    let [sound, racy] = [[], []];
    for (let tries = 0; tries < 40; tries++) {
      const longer = sound.toSpliced(random.below(sound.length + 1), 0, randomLine(random));
      if (racesOf(longer).size === 0) sound = longer;
      else racy = longer;
    }
    for (const lines of [sound, racy]) {
      const shape = { blocks: BLOCKS, block: BLOCK, seed: seed % 2 ? seed : undefined };
      const { problems, footprints, faults } = outcomeOf(lines.map(textOf).join('\n'), shape);
      const found = problems
        .filter(({ earlier }) => earlier)
        .map(({ access, earlier }) => [access.line, earlier.line].sort((a, b) => a - b).join(' '));
      const expected = racesOf(lines);
      const about = `seed ${seed}: expected [${[...expected]}], and found [${found}]`;
      assert.deepEqual(
        [found.length > 0, found.filter((it) => !expected.has(it)), faults],
        [expected.size > 0, [], []],
        about,
      );
      const { reads = [], writes = [], updates = [] } = footprints[0] ?? {};
      if (lines === sound) assert.deepEqual([reads, writes, updates], footprintOf(lines), about);
    }
  }
});
