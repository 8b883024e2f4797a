// Time and peak memory of `freshet check` on traces of several shapes, at two sizes. Prints JSON.
// Arguments choose shapes by name. The status is 1 if a target is missed.

import { spawnSync } from 'node:child_process';
import { closeSync, mkdtempSync, openSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const MAIN = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const REPORT_USAGE =
  'data:text/javascript,process.on("exit", () => console.error(JSON.stringify(process.resourceUsage())))';
const COMMANDS = 1_000_000;
const ROUNDS = 3;
const TARGETS = { seconds: 10, peakMegabytes: 1000, growth: 12 };

function seeded() {
  let state = 1;
  return (bound) => {
    state = (state * 48271) % 2147483647;
    return state % bound;
  };
}

const kernel = (stream, accesses) => ({ op: 'kernel', stream: `s${stream}`, name: 'step', at: 'a.cu:12', ...accesses });
const slice = (buffer, offset, bytes) => ({ buffer, offset, bytes });

function* handOver(from, to, event) {
  yield { op: 'record', stream: `s${from}`, event };
  yield { op: 'wait', stream: `s${to}`, event };
}

/** Every stream has a buffer, reads the weights, and waits for streams picked at random, each time by a new event. */
function* gossip(streams, random) {
  yield { op: 'alloc', buffer: 'weights', bytes: 4096 };
  yield { op: 'host', writes: ['weights'] };
  for (let stream = 0; stream < streams; stream++) yield { op: 'alloc', buffer: `b${stream}`, bytes: 4096 };
  for (let round = 0; ; round++) {
    const stream = random(streams);
    yield* handOver(random(streams), stream, `e${round}`);
    yield kernel(stream, { reads: ['weights'], writes: [`b${stream}`] });
  }
}

/** Each `ops` is endless, and is cut at the size being measured. */
const SHAPES = {
  manyBuffers: {
    streams: 4,
    *ops() {
      for (let index = 0; ; index++) {
        yield { op: 'alloc', buffer: `b${index}`, bytes: 4096, stream: `s${index % 4}` };
        yield kernel(index % 4, { reads: index < 4 ? [] : [`b${index - 4}`], writes: [`b${index}`] });
      }
    },
  },
  manyRanges: {
    streams: 1,
    *ops(random) {
      yield { op: 'alloc', buffer: 'x', bytes: 2 ** 40 };
      for (;;) yield kernel(0, { writes: [slice('x', 512 * random(2 ** 30), 1 + random(256))] });
    },
  },
  manyRangesReadWhole: {
    streams: 4,
    *ops(random) {
      yield { op: 'alloc', buffer: 'x', bytes: 2 ** 30 };
      yield { op: 'memset', stream: 's0', to: 'x' };
      for (let round = 0; ; round++) {
        for (let pair = 0; pair < 4; pair++) {
          yield kernel(round % 4, { writes: [slice('x', 64 * random(2 ** 24), 32)] });
          yield kernel(round % 4, { reads: ['x'] });
        }
        yield* handOver(round % 4, (round + 1) % 4, 'turn');
      }
    },
  },
  manyStreams: {
    streams: 10_000,
    *ops(random) {
      yield { op: 'alloc', buffer: 'x', bytes: 4096 };
      for (;;) {
        const fork = random(10_000);
        yield* handOver(0, fork, 'forked');
        yield kernel(fork, { writes: ['x'] });
        yield* handOver(fork, 0, 'joined');
      }
    },
  },
  manyStreamsAllToAll: { streams: 256, ops: (random) => gossip(256, random) },
  manyEvents: { streams: 16, ops: (random) => gossip(16, random) },
  manyFindings: {
    streams: 2,
    status: 1,
    *ops() {
      yield { op: 'alloc', buffer: 'x', bytes: 4096 };
      for (let index = 0; ; index++) yield kernel(index % 2, { writes: ['x'] });
    },
  },
  manyReplays: {
    streams: 2,
    *ops() {
      yield { op: 'alloc', buffer: 'x', bytes: 4096 };
      yield { op: 'memset', stream: 's0', to: 'x' };
      yield { op: 'begin-capture', stream: 's0', graph: 'g' };
      for (let index = 0; index < 8; index++) yield kernel(0, { accumulates: ['x'] });
      yield { op: 'end-capture', stream: 's0' };
      for (let index = 0; ; index++) yield { op: 'launch-graph', stream: `s${index % 2}`, graph: 'g' };
    },
  },
};

function writeTrace(path, shape, commands) {
  const streams = Array.from({ length: shape.streams }, (_, index) => [`s${index}`, { kind: 'nonblocking' }]);
  const file = openSync(path, 'w');
  const ops = shape.ops(seeded());
  writeFileSync(file, `{"version": 1, "streams": ${JSON.stringify(Object.fromEntries(streams))}, "ops": [\n`);
  for (let written = 0; written < commands; written += 1000) {
    const lines = Array.from({ length: 1000 }, () => JSON.stringify(ops.next().value));
    writeFileSync(file, `${written > 0 ? ',\n' : ''}${lines.join(',\n')}`);
  }
  writeFileSync(file, '\n]}\n');
  closeSync(file);
}

function measure(path, shape, commands) {
  writeTrace(path, shape, commands);
  const runs = Array.from({ length: ROUNDS }, () => {
    const startedAt = performance.now();
    const args = ['--import', REPORT_USAGE, MAIN, 'check', path, '--json'];
    const { status, stderr } = spawnSync(process.execPath, args, { maxBuffer: 2 ** 30 });
    if (status !== (shape.status ?? 0)) throw new Error(`The check ended with status ${status}: ${stderr}`);
    return { ms: performance.now() - startedAt, kilobytes: JSON.parse(stderr).maxRSS };
  });
  return {
    commands,
    fileMegabytes: Math.round(statSync(path).size / 1e6),
    seconds: Math.round(runs.map(({ ms }) => ms).sort((a, b) => a - b)[ROUNDS >> 1]) / 1000,
    peakMegabytes: Math.round((Math.max(...runs.map(({ kilobytes }) => kilobytes)) * 1024) / 1e6),
  };
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SHAPES);
const unknown = names.find((name) => !Object.hasOwn(SHAPES, name));
if (unknown) throw new Error(`There is no shape "${unknown}". The shapes are ${Object.keys(SHAPES).join(', ')}.`);
const folder = mkdtempSync(join(tmpdir(), 'freshet-bench-'));
const shapes = {};
try {
  for (const name of names) {
    const [small, large] = [COMMANDS / 10, COMMANDS].map((size) => measure(join(folder, 'x.json'), SHAPES[name], size));
    const growth = Number((large.seconds / small.seconds).toFixed(1));
    const met = Object.entries(TARGETS).every(([key, most]) => ({ ...large, growth })[key] <= most);
    shapes[name] = { small, large, growth, met };
    if (!met) process.exitCode = 1;
  }
} finally {
  rmSync(folder, { recursive: true });
}
console.log(JSON.stringify({ node: process.versions.node, targets: TARGETS, shapes }));
