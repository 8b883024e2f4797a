// What is made of a journal: gaps and their causes, overlap, the table and the trace.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { Row, Stall } from '../../dist/command/journal.js';
import { loadDevices } from '../../dist/profile/load.js';
import { summaryLines } from '../../dist/profile/summary.js';
import { traceOf } from '../../dist/profile/trace.js';
import { folderOf, seeded } from '../io/scratch.js';
import { TestJournal } from './journals.js';

const load = async (journal) => (await loadDevices(journal.close())).devices[0];
const gapsOf = ({ gaps }) => gaps.map(({ start, end, cause }) => [start, end, cause]);

test('each part of a gap gets its cause, and the device is idle for the cause of the stream that runs next', async () => {
  const made = new TestJournal();
  const [work, host] = [made.plain('work'), made.plain('host callback', 'host')];
  made.journal.add(Row.Stall, 0, Stall.Compiler, 100, 400);
  made.span(0, work, 500, 600, { arrived: 100, submitted: 450 });
  made.journal.add(Row.Stall, 0, Stall.Memory, 700, 800);
  const awaited = made.span(0, work, 900, 1200, { arrived: 750, submitted: 900 });
  made.wait(1, 0, awaited);
  made.span(1, work, 1230, 1300, { arrived: 1000, submitted: 1010 });
  made.span(1, host, 1300, 1500);
  made.span(1, work, 1510, 1600, { arrived: 1000, submitted: 1508 });
  const { tracks, waits, activity } = await load(made);
  assert.deepEqual(gapsOf(tracks[0]), [
    [100, 400, 'compiler'],
    [400, 450, 'submission'],
    [450, 500, 'device'],
    [600, 700, 'program'],
    [700, 800, 'memory'],
    [800, 900, 'submission'],
  ]);
  assert.deepEqual(gapsOf(tracks[1]), [
    [1000, 1200, 'stream'],
    [1200, 1230, 'device'],
    [1500, 1510, 'submission'],
  ]);
  assert.deepEqual(
    waits.map(({ from, to }) => [from.stream, from.end, to.stream, to.start]),
    [[0, 1200, 1, 1230]],
  );
  assert.equal(activity.busyUs, 100 + 300 + 70 + 90);
  assert.deepEqual(activity.idleUs, {
    compiler: 300,
    submission: 160,
    device: 80,
    program: 100,
    memory: 100,
    callback: 200,
  });
});

test("a row has its calls' times, its rates at the median, and what the kernel takes of the card", async () => {
  const made = new TestJournal();
  const axpy = kernel(
    { x: 'f32[]', y: 'f32[]' },
    ({ x, y }, t) => {
      y[t.global.x] += 3 * x[t.global.x];
    },
    { name: 'axpy' },
  );
  const work = made.launch(axpy, 1024, { registers: 40, localBytes: 16, sharedBytes: 512, occupancy: 0.75 });
  for (const [i, us] of [900, 4, 2, 3, 6].entries()) made.span(0, work, 1000 * i, 1000 * i + us);
  const [{ file, line, ...row }] = (await load(made)).rows;
  assert.match(readFileSync(file, 'utf8').split('\n')[line - 1], /const axpy = kernel\(/);
  assert.deepEqual(JSON.parse(JSON.stringify(row)), {
    ...{ name: 'axpy', kind: 'kernel', entry: 'k_axpy', blocks: [4, 1, 1], block: [256, 1, 1] },
    ...{ calls: 5, totalUs: 915, meanUs: 183, medianUs: 4, minUs: 2, maxUs: 900 },
    ...{ bytes: 3 * 4096, operations: 2048, precision: 'f32', estimated: true },
    ...{ bytesPerSecond: 3.072e9, operationsPerSecond: 5.12e8 },
    ...{ registers: 40, spilledBytes: 16, sharedBytes: 512, occupancy: 0.75 },
  });
});

/** Streams of commands and of graphs with overlapping nodes, at whole microseconds. Counts what runs in each. */
function randomJournal(seed, streams) {
  const { below } = seeded(seed);
  const made = new TestJournal();
  const [work, graph] = [made.plain('work'), made.graph('graph', ['a', 'b', 'c', 'd'])];
  const [commands, leaves, ends] = [new Array(4000).fill(0), new Array(4000).fill(0), []];
  const count = (counts, start, end) => {
    for (let us = start; us < end; us++) counts[us]++;
  };
  let [spans, waits] = [0, 0];
  for (let stream = 0; stream < streams; stream++) {
    let start = below(3000);
    for (let i = 0; i < 8; i++) {
      const end = start + 10 + below(30);
      const nodes = (below(2) ? [0, 1, 2, 3] : []).map((id) => [id, start + below(5), end - below(5)]);
      const source = ends.findLast((one) => one.stream !== stream && one.end <= start);
      if (source && below(3) === 0 && ++waits) made.wait(stream, source.stream, source.position);
      const arrived = Math.max(0, start - below(60));
      const position = made.span(stream, nodes.length > 0 ? graph : work, start, end, { arrived, nodes });
      count(commands, start, end);
      for (const [, from, to] of nodes.length > 0 ? nodes : [[0, start, end]]) count(leaves, from, to);
      ends.push({ stream, position, end });
      spans += 1 + nodes.length;
      start = end + below(3) * below(30);
    }
  }
  const [busyUs, overlapUs] = [commands.filter((n) => n > 0).length, leaves.filter((n) => n > 1).length];
  return { made, spans, waits, busyUs, overlapUs };
}

test('busy, idle and overlapped time agree with a count of each microsecond', async () => {
  for (let seed = 0; seed < 12; seed++) {
    const { made, busyUs, overlapUs } = randomJournal(seed, 1 + 3 * seed);
    const { activity, tracks, streams } = await load(made);
    assert.deepEqual([activity.busyUs, activity.overlapUs], [busyUs, overlapUs]);
    assert.equal(
      Object.values(activity.idleUs).reduce((a, b) => a + b, busyUs),
      activity.end - activity.start,
    );
    assert.ok(streams <= 16 ? tracks.length === streams : tracks.length < streams);
    for (const row of tracks.flatMap(({ commands, nodeRows, gaps }) => [commands, gaps, ...nodeRows]))
      assert.ok(row.every((span, i) => i === 0 || row[i - 1].end <= span.start));
  }
});

test("a trace's slices nest on named threads, and each arrow goes forward from a slice to a slice", async () => {
  const { made, spans, waits } = randomJournal(1, 24);
  made.journal.add(Row.Memory, 5, 4096);
  const { otherData, traceEvents } = JSON.parse(
    [...traceOf({ title: 'run', ...(await loadDevices(made.close())) })].join(''),
  );
  assert.equal(otherData.version, 1);
  const phase = (ph) => traceEvents.filter((event) => event.ph === ph);
  assert.equal(phase('X').filter(({ cat }) => cat !== 'idle').length, spans);
  const threads = phase('M').filter(({ name }) => name === 'thread_name');
  const slicesOf = ({ pid, tid }) => phase('X').filter((slice) => slice.pid === pid && slice.tid === tid);
  assert.equal(threads.flatMap(slicesOf).length, phase('X').length);
  for (const thread of threads) {
    const open = [];
    for (const { ts, dur } of slicesOf(thread).sort((a, b) => a.ts - b.ts || b.dur - a.dur)) {
      while (open.at(-1) <= ts) open.pop();
      assert.ok(open.length === 0 || ts + dur <= open.at(-1), `${thread.args.name} at ${ts}`);
      open.push(ts + dur);
    }
  }
  assert.ok(waits > 10);
  assert.deepEqual([new Set(phase('s').map(({ id }) => id)).size, phase('f').length], [waits, waits]);
  for (const start of phase('s')) {
    const finish = phase('f').find(({ id, cat, name }) => id === start.id && cat === start.cat && name === start.name);
    assert.ok(finish.bp === 'e' && finish.ts > start.ts);
    for (const end of [start, finish]) assert.ok(slicesOf(end).some(({ ts, dur }) => ts < end.ts && end.ts < ts + dur));
  }
  assert.deepEqual(phase('C'), [{ ph: 'C', name: 'memory', pid: 1, ts: 5, args: { bytes: 4096 } }]);
});

test('ranks on two machines are lined up by their wall clocks', async () => {
  const folder = folderOf();
  for (const header of [
    { rank: 1, host: 'two', openedUs: 50, epochUs: 1e15 + 9000 },
    { rank: 0, host: 'one', openedUs: 7000, epochUs: 1e15 },
  ]) {
    const made = new TestJournal(folder, header);
    made.span(0, made.plain('work'), header.openedUs + 10, header.openedUs + 20);
    made.close();
  }
  const { devices } = await loadDevices(folder);
  assert.deepEqual(
    devices.map(({ name, activity }) => [name, activity.start]),
    [
      ['cuda, rank 0', 10],
      ['cuda, rank 1', 2060],
    ],
  );
});

test('a journal that is cut short anywhere gives what came before, and a damaged or newer one is refused', async () => {
  const made = new TestJournal();
  const work = made.plain('work');
  for (const start of [0, 10, 20]) made.span(0, work, start, start + 5);
  const path = join(made.close(), readdirSync(made.folder)[0]);
  const whole = readFileSync(path);
  const rowBytes = 9 * 8;
  for (let length = whole.length; length >= 0; length -= 12) {
    writeFileSync(path, whole.subarray(0, length));
    const { devices } = await loadDevices(made.folder);
    assert.equal(devices[0]?.spans ?? 0, Math.max(0, 3 - Math.ceil((whole.length - length) / rowBytes)));
  }
  for (const bytes of [
    Buffer.from('this is no journal at all'),
    Buffer.from(whole).fill(0xff, whole.length - rowBytes),
  ]) {
    writeFileSync(path, bytes);
    await assert.rejects(loadDevices(made.folder), { name: 'InputError', message: /is damaged/ });
  }
  await assert.rejects(load(new TestJournal(folderOf(), { version: 3 })), /version 3, and this Freshet reads up to 2/);
});

test('parallel nodes cost what they take alone, and their graph what it takes in parallel', async () => {
  const rowsOf = async (launches, header) => {
    const made = new TestJournal(folderOf(), header);
    const step = made.graph('step', ['long', 'short', 'last']);
    for (const [i, serial] of launches.entries()) {
      const ends = serial ? [90, 100, 110] : [90, 90, 100];
      const nodes = [0, serial ? 90 : 0, ends[1]].map((start, id) => [id, 1000 * i + start, 1000 * i + ends[id]]);
      made.span(0, step, 1000 * i, 1000 * i + ends[2], { nodes, serial });
    }
    const { rows, notes } = await load(made);
    return [Object.fromEntries(rows.map((row) => [row.name, [row.totalUs, row.maxUs]])), notes.join()];
  };
  const [timed, sampled] = await rowsOf([false, true, false]);
  assert.deepEqual(timed, { step: [300, 100], long: [270, 90], short: [30, 10], last: [30, 10] });
  assert.match(sampled, /^1 launch of graphs with parallel branches ran one node at a time/);
  const [shared, estimated] = await rowsOf([false], { version: 1 });
  assert.deepEqual(shared, { step: [100, 100], long: [45, 45], short: [45, 45], last: [10, 10] });
  assert.match(estimated, /^2 calls ran only beside other nodes/);
});

test('the summary does not round a low rate to zero', async () => {
  const made = new TestJournal();
  made.span(0, made.plain('slow'), 0, 512_000);
  const lines = summaryLines({ notes: [], devices: [await load(made)] }, {});
  assert.match(lines.join('\n'), /1\.00 KiB +2\.00 kB\/s +slow/);
});
