// Seeded random traces that are well formed and otherwise careless.

import { seeded } from '../io/scratch.js';

/** `weights` gives how often each of the `makers` below is used, in place of the usual mix. */
export function randomTrace(seed, { length = 50, streamCount = 4, bufferBytes = 8, weights } = {}) {
  const { next, below, pick } = seeded(seed);
  const chance = (share) => next() < share;
  const devices = 1 + below(2);
  const streams = {};
  for (let index = 1 + below(streamCount); index > 0; index--) {
    streams[`s${index}`] = { kind: pick(['blocking', 'nonblocking']), device: below(devices) };
  }
  const declared = Object.keys(streams);
  const legacy = chance(0.6) ? ['default', 'default:1'].slice(0, devices) : [];
  const ops = [];
  const buffers = [];
  const graphs = [];
  let capture;

  const stream = () => pick(capture && chance(0.6) ? capture.reached : [...declared, ...legacy]);
  const event = () => `e${below(3)}`;
  const recent = () => pick(buffers.slice(-3));
  const part = ({ buffer, bytes: size }, bytes) => ({ buffer, offset: below(size - bytes + 1), bytes });
  const extent = (most) => (chance(0.9) ? Math.min(most, below(5)) : below(most + 1));
  const range = (buffer = recent()) => (chance(2 / bufferBytes) ? buffer.buffer : part(buffer, extent(buffer.bytes)));
  const ranges = () => Array.from({ length: below(3) }, () => range());

  function wait(waiter, name) {
    ops.push({ op: 'wait', stream: waiter, event: name });
    if (capture && declared.includes(waiter)) capture.reached.push(waiter);
  }

  function handOver(from, to, name = event()) {
    ops.push({ op: 'record', stream: from, event: name });
    wait(to, name);
  }

  const makers = {
    alloc() {
      const memory = pick(['device', 'device', undefined, 'pinned', 'pageable']);
      const onDevice = memory !== 'pinned' && memory !== 'pageable';
      const place = onDevice && chance(0.5) ? { stream: stream() } : { device: pick([undefined, below(devices)]) };
      const op = { op: 'alloc', buffer: `b${buffers.length}`, bytes: chance(0.03) ? 0 : bufferBytes, memory, ...place };
      ops.push(op);
      buffers.push({ ...op, onDevice });
      if (chance(0.7)) ops.push({ op: op.stream ? 'kernel' : 'host', stream: op.stream, writes: [op.buffer] });
    },
    free() {
      const { buffer, onDevice } = pick(buffers.slice(-5));
      ops.push({ op: 'free', buffer, stream: onDevice && chance(0.5) ? stream() : undefined });
      if (chance(0.5)) makers.alloc();
    },
    kernel() {
      const accumulates = chance(0.2) ? ranges() : undefined;
      ops.push({ op: 'kernel', stream: stream(), reads: ranges(), writes: chance(0.5) ? ranges() : [], accumulates });
    },
    copy() {
      const [from, to] = [recent(), recent()];
      const bytes = extent(Math.min(from.bytes, to.bytes));
      const sync = pick([true, false, undefined]);
      ops.push({ op: 'copy', stream: stream(), from: part(from, bytes), to: part(to, bytes), sync });
    },
    memset: () => ops.push({ op: 'memset', stream: stream(), to: range() }),
    host: () => ops.push({ op: 'host', reads: ranges(), writes: chance(0.5) ? ranges() : undefined }),
    record: () => ops.push({ op: 'record', stream: stream(), event: event() }),
    wait: () => wait(stream(), event()),
    handOver: () => handOver(stream(), pick([...declared, ...legacy])),
    sync: () =>
      ops.push({ op: 'sync', ...pick([{ stream: stream() }, { event: event() }, { device: below(devices) }]) }),
    capture() {
      if (capture === undefined) {
        const origin = pick(declared);
        capture = { origin, graph: `g${graphs.length}`, reached: [origin] };
        ops.push({ op: 'begin-capture', stream: origin, graph: capture.graph });
        if (chance(0.7)) handOver(origin, pick(declared));
        return;
      }
      if (chance(0.6)) for (const fork of new Set(capture.reached)) handOver(fork, capture.origin);
      ops.push({ op: 'end-capture', stream: capture.origin });
      graphs.push(capture.graph);
      capture = undefined;
      makers.launch();
    },
    launch() {
      const on = pick([...declared, ...legacy]);
      if (graphs.length === 0 || capture?.reached.includes(on)) return;
      ops.push({ op: 'launch-graph', stream: on, graph: pick(graphs) });
    },
  };

  const usual = { alloc: 2, free: 1, kernel: 8, copy: 3, memset: 1, host: 1, record: 1, wait: 1, launch: 2 };
  const mix = weights ?? { ...usual, handOver: pick([2, 10]), sync: pick([1, 5]), capture: pick([0, 2, 3]) };
  const choices = Object.entries(mix).flatMap(([name, weight]) => Array(weight).fill(makers[name]));
  makers.alloc();
  while (ops.length < length) pick(choices)();
  return { version: 1, streams, ops };
}
