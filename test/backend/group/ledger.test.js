// The ledger of collectives with simulated ranks, and the device thread's wait for it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Ledger } from '../../../dist/backend/group/ledger.js';
import { Kind } from '../../../dist/command/command.js';
import { seeded } from '../../support/random.js';
import { mockServer } from '../thread/mock-server.js';

/** A post for each rank. `late` says whether a message is still on its way. */
function postsFor(size, late = () => false) {
  const boxes = Array.from({ length: size }, () => []);
  return boxes.map((box, from) => ({
    sending: false,
    send: (to, lines) => boxes[to].push({ from, lines }),
    receive: () => (late() ? undefined : box.shift()),
  }));
}

test('whatever the timing, all is verified if the ranks agree, and otherwise nothing from the difference on', () => {
  for (let seed = 1; seed <= 500; seed++) {
    const random = seeded(seed);
    const size = 2 + random.below(4);
    const scripts = Array.from({ length: size }, () => []);
    const faulty = seed % 2 === 0 ? random.below(size) : -1;
    const faultAt = random.below(20);
    /** For each rank, its calls before the one that differs. */
    let sound = scripts.map(() => Infinity);
    for (let i = 0; i < 20; i++) {
      const [from, to] = [random.below(size), random.below(size)];
      if (i === faultAt && faulty >= 0) {
        sound = scripts.map(({ length }) => length);
        const leftOut = random.below(2) === 0;
        for (const [rank, script] of scripts.entries())
          if (rank !== faulty || !leftOut) script.push({ text: rank === faulty ? 'wrong' : 'right' });
      } else if (from !== to && random.below(2) === 0) {
        scripts[from].push({ text: `${from} to ${to}`, peer: to });
        scripts[to].push({ text: `${from} to ${to}`, peer: from });
      } else {
        const text = `call ${random.below(3)}`;
        for (const script of scripts) script.push({ text });
      }
    }
    for (const script of scripts) script.push({ text: 'agree' });
    const counts = scripts.map(({ length }) => length);
    const posts = postsFor(size, () => random.below(3) === 0);
    const ledgers = posts.map((post, rank) => new Ledger(rank, size, post));
    for (let turn = 0; turn < 1000; turn++) {
      const rank = random.below(size);
      if (scripts[rank].length > 0) ledgers[rank].issue(scripts[rank].splice(0, 1 + random.below(4)));
      else ledgers[rank].poll();
    }
    for (const [rank, { verified, mismatch }] of ledgers.entries()) {
      if (faulty < 0) assert.deepEqual([verified, mismatch], [counts[rank], undefined], `seed ${seed}`);
      else assert.ok(mismatch !== undefined, `seed ${seed}`);
      // The rank that left a call out may go on to sends that match.
      if (rank !== faulty) assert.ok(verified <= sound[rank], `seed ${seed}`);
    }
  }
});

test('a ring of sends is found, whatever the timing, unless one rank receives first', () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seeded(seed);
    const ring = 3 + random.below(3);
    const size = ring + random.below(2);
    const receiver = seed % 2 === 0 ? random.below(ring) : -1;
    const scripts = Array.from({ length: size }, (_, rank) => {
      const [to, from] = [(rank + 1) % ring, (rank + ring - 1) % ring];
      const pair = [
        { text: `${rank} to ${to}`, peer: to },
        { text: `${from} to ${rank}`, peer: from },
      ];
      return [{ text: 'first' }, ...(rank >= ring ? [] : rank === receiver ? pair.reverse() : pair), { text: 'agree' }];
    });
    const ledgers = postsFor(size, () => random.below(3) === 0).map((post, rank) => new Ledger(rank, size, post));
    for (let turn = 0; turn < 400; turn++) {
      const rank = random.below(size);
      if (scripts[rank].length > 0) ledgers[rank].issue(scripts[rank].splice(0, 1 + random.below(2)));
      else ledgers[rank].poll();
    }
    for (const { verified, mismatch } of ledgers.slice(0, ring)) {
      assert.equal(verified, receiver < 0 ? 1 : 4, `seed ${seed}`);
      assert.match(mismatch ?? 'none', receiver < 0 ? /in a ring/ : /none/, `seed ${seed}`);
    }
  }
});

test('a collective starts at once, and only it and what depends on it wait to be reported', () => {
  const started = [];
  const backend = {
    info: {},
    openStream: () => ({ signalled: 0 }),
    signal: (stream, signalled) => Object.assign(stream, { signalled }),
    // Everything has run, as it would have if a library paired it with the wrong call.
    finished: ({ signalled }) => signalled,
    submit: (_, { number }) => started.push(number),
    advance: () => false,
    prepare() {},
    defineCall: () => true,
    mark() {},
    wait() {},
  };
  const { server, sink, queue, progress } = mockServer(backend);
  const [own, other] = postsFor(2);
  sink.lockstep.join({ rank: 0, size: 2 }, own);
  const definition = { type: 'collective', operation: 'allReduce', dtype: 'f32', elements: 'f32', reduction: 'sum' };
  queue.push({ type: 'define', id: 1, definition });
  server.step();
  const commands = [
    { stream: 0, kind: Kind.Fill },
    { stream: 0, kind: Kind.Library, target: 1, accesses: [{ bytes: 8 }] },
    { stream: 1, kind: Kind.Wait, target: 0, values: [2] },
    { stream: 1, kind: Kind.Copy },
    { stream: 2, kind: Kind.Wait, target: 0, values: [1] },
    { stream: 2, kind: Kind.Copy },
  ];
  for (const stream of [0, 1, 2]) server.scheduler.openStream(stream, {});
  for (const [number, command] of commands.entries())
    server.scheduler.add({ accesses: [], values: [], urgent: true, number, ...command });
  for (let i = 0; i < 3; i++) server.step();
  assert.deepEqual([started, progress], [[0, 1, 3, 5], { 0: 1, 2: 2 }]);
  other.send(0, other.receive().lines);
  server.step();
  assert.deepEqual(progress, { 0: 2, 1: 2, 2: 2 });
});
