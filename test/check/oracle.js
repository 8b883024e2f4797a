// The findings of a well-formed trace by brute force: every step, every edge and every byte. It imports nothing.

const KINDS = [
  'double-free',
  'use-after-free',
  'use-before-alloc',
  'read-after-write',
  'write-after-write',
  'write-after-read',
  'uninitialized-read',
  'implicit-sync',
];
export const ALL_KINDS = [...KINDS, 'sync-in-capture', 'unjoined-capture'];

/** Steps in the order made. Each holds the set of its ancestors, as bits, by explicit edges and by all. */
function makeSteps({ streams, ops }, findings) {
  const steps = [];
  const latest = new Map();
  const records = new Map();
  const graphs = new Map();
  const allocs = new Map(ops.filter(({ op }) => op === 'alloc').map((op) => [op.buffer, op]));
  let host;
  let capture;

  const kindOf = (stream) => (Object.hasOwn(streams, stream) ? streams[stream].kind : 'legacy');
  const deviceOf = (stream) =>
    kindOf(stream) === 'legacy' ? +(stream.split(':')[1] ?? 0) : (streams[stream].device ?? 0);
  const memoryOf = (range) => allocs.get(range.buffer ?? range).memory ?? 'device';
  const latestOn = (device, kind) =>
    [...latest]
      .filter(([name]) => deviceOf(name) === device && (!kind || kindOf(name) === kind))
      .map(([, step]) => step);

  function add(index, does, explicit, implicit = []) {
    const step = { index, does, bit: 1n << BigInt(steps.length), explicit: 0n, all: 0n };
    for (const before of explicit) if (before) step.explicit |= before.bit | before.explicit;
    for (const before of [...explicit, ...implicit]) if (before) step.all |= before.bit | before.all;
    steps.push(step);
    return step;
  }

  function onHost(index, does, explicit = [], implicit = []) {
    host = add(index, does, [host, ...explicit], implicit);
  }

  function onStream(stream, index, does, explicit = []) {
    const partner = { legacy: 'blocking', blocking: 'legacy' }[kindOf(stream)];
    const step = add(
      index,
      does,
      [latest.get(stream), host, ...explicit],
      partner && latestOn(deviceOf(stream), partner),
    );
    latest.set(stream, step);
    return step;
  }

  /** What each of an op's steps does. */
  function effects(op) {
    if (op.op === 'copy') return [{ reads: [op.from] }, { writes: [op.to] }];
    if (op.op === 'memset') return [{ writes: [op.to] }];
    if (op.op === 'alloc' || op.op === 'free') return [{ [op.op]: op.buffer }];
    const { reads = [], writes = [], accumulates = [] } = op;
    return [{ reads: [...reads, ...accumulates], writes: [...writes, ...accumulates] }];
  }

  function isRefused(op) {
    const capturing = [...(capture?.last.keys() ?? [])];
    const onCapturing = capturing.includes(op.stream);
    const onLegacy = op.stream !== undefined && kindOf(op.stream) === 'legacy';
    const record = records.get(op.event);
    if (capture && ['alloc', 'free'].includes(op.op) && !op.stream && memoryOf(op.buffer) !== 'pageable') return true;
    if (op.op === 'sync' && (onCapturing || capturing.some((name) => deviceOf(name) === op.device))) return true;
    if (op.op === 'copy' && op.sync && onCapturing) return true;
    if (onLegacy && capturing.some((name) => kindOf(name) === 'blocking' && deviceOf(name) === deviceOf(op.stream))) {
      return true;
    }
    if (op.op === 'sync') return record?.capture !== undefined;
    if (op.op !== 'wait' || record === undefined) return false;
    return record.capture ? record.capture !== capture || onLegacy : onCapturing;
  }

  function store(op) {
    const awaited = op.op === 'wait' ? records.get(op.event)?.node : undefined;
    const node = { op, after: [capture.last.get(op.stream), awaited].filter(Boolean) };
    capture.nodes.push(node);
    capture.last.set(op.stream, node);
    if (op.op === 'record') records.set(op.event, { capture, node });
  }

  function endCapture(index) {
    const joined = new Set(capture.nodes.filter(({ op }) => op.stream === capture.origin));
    for (const node of joined) for (const before of node.after) joined.add(before);
    if (capture.nodes.some((node) => !joined.has(node) && !['record', 'wait'].includes(node.op.op))) {
      findings.push({ kind: 'unjoined-capture', buffer: null, op: index });
    }
    capture = undefined;
  }

  function launch({ stream, graph: name }, index) {
    const graph = graphs.get(name);
    const start = onStream(stream, index, {}, [graph.end]);
    const made = new Map();
    for (const node of graph.nodes) {
      let after = node.after.map((before) => made.get(before));
      for (const does of effects(node.op)) after = [add(index, does, [start, ...after])];
      made.set(node, after[0]);
    }
    graph.end = onStream(stream, index, {}, [...made.values()]);
  }

  function copy(op, index) {
    const [read, write] = effects(op).map((does) => onStream(op.stream, index, does));
    const route = `${memoryOf(op.from)} to ${memoryOf(op.to)}`;
    const awaited = route === 'pageable to device' ? read : write;
    if (op.sync && route !== 'device to device') onHost(index, {}, [awaited]);
    if (!op.sync && route.includes('pageable')) onHost(index, {}, [], [awaited]);
  }

  function run(op, index) {
    const [does] = effects(op);
    const recorded = [records.get(op.event)?.step];
    if (op.op === 'copy') copy(op, index);
    else if (op.op === 'launch-graph') launch(op, index);
    else if (op.op === 'record') records.set(op.event, { step: onStream(op.stream, index, {}) });
    else if (op.op === 'sync' && op.stream) onHost(index, {}, [onStream(op.stream, index, {})]);
    else if (op.op === 'sync') onHost(index, {}, op.event ? recorded : latestOn(op.device));
    else if (op.stream) onStream(op.stream, index, does, recorded);
    else if (op.op === 'free' && memoryOf(op.buffer) !== 'pageable' && !allocs.get(op.buffer).stream) {
      onHost(index, does, [], latestOn(allocs.get(op.buffer).device ?? 0));
    } else onHost(index, does);
  }

  for (const [index, op] of ops.entries()) {
    if (op.op === 'begin-capture') {
      capture = { origin: op.stream, nodes: [], last: new Map([[op.stream, undefined]]) };
      graphs.set(op.graph, capture);
    } else if (op.op === 'end-capture') endCapture(index);
    else if (isRefused(op)) {
      findings.push({ kind: 'sync-in-capture', buffer: null, op: index });
      if (['alloc', 'free'].includes(op.op) && !op.stream) run(op, index);
    } else if (capture?.last.has(op.stream)) store(op);
    else if (capture && op.op === 'wait' && records.get(op.event)?.capture === capture) store(op);
    else run(op, index);
  }
  return { steps, allocs };
}

export function oracle(trace) {
  const findings = [];
  const { steps, allocs } = makeSteps(trace, findings);
  const buffers = new Map([...allocs].map(([name, { bytes }]) => [name, { name, size: bytes, state: 'unmade' }]));
  const worst = new Map();

  function charge(step, buffer, kind) {
    const key = `${step.index} ${buffer.name}`;
    if (worst.has(key) && KINDS.indexOf(worst.get(key).kind) <= KINDS.indexOf(kind)) return;
    worst.set(key, { kind, buffer: buffer.name, op: step.index });
  }

  function compare(step, buffer, earlier, kind) {
    if (earlier && !(step.explicit & earlier.bit))
      charge(step, buffer, step.all & earlier.bit ? 'implicit-sync' : kind);
  }

  function judge(step, { buffer, cells }, how) {
    if (buffer.state === 'freed') return charge(step, buffer, how === 'free' ? 'double-free' : 'use-after-free');
    if (buffer.state === 'unmade') return charge(step, buffer, 'use-before-alloc');
    compare(step, buffer, buffer.alloc, 'use-before-alloc');
    for (const { writer, readers } of cells) {
      if (how === 'read' && !writer) charge(step, buffer, 'uninitialized-read');
      compare(step, buffer, writer, how === 'free' ? 'use-after-free' : `${how}-after-write`);
      if (how === 'read') continue;
      for (const reader of readers)
        compare(step, buffer, reader, how === 'free' ? 'use-after-free' : 'write-after-read');
    }
  }

  function locate(range) {
    const buffer = buffers.get(range.buffer ?? range);
    const { offset = 0, bytes = buffer.size } = range;
    return { buffer, bytes, cells: buffer.state === 'live' ? buffer.cells.slice(offset, offset + bytes) : [] };
  }

  for (const step of steps) {
    const { alloc, free } = step.does;
    const [reads, writes] = [step.does.reads, step.does.writes].map((ranges = []) =>
      ranges.map(locate).filter(({ bytes }) => bytes > 0),
    );
    for (const range of reads) judge(step, range, 'read');
    for (const range of writes) judge(step, range, 'write');
    for (const cell of reads.flatMap(({ cells }) => cells)) cell.readers.push(step);
    for (const cell of writes.flatMap(({ cells }) => cells)) Object.assign(cell, { writer: step, readers: [] });
    if (alloc) {
      const cells = Array.from({ length: buffers.get(alloc).size }, () => ({ writer: undefined, readers: [] }));
      Object.assign(buffers.get(alloc), { state: 'live', alloc: step, cells });
    }
    if (free) {
      judge(step, locate(free), 'free');
      if (buffers.get(free).state === 'live') buffers.get(free).state = 'freed';
    }
  }
  return [...findings, ...worst.values()];
}
