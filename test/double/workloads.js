// Small programs that between them reach every call of the driver. Each gives its results, and those that are right.

import { compile, cond, kernel, scope, whileLoop } from 'freshet';

const axpy = kernel({ a: 'f32', x: 'f32[]', y: 'f32[]' }, ({ a, x, y }, t) => {
  y[t.global.x] += a * x[t.global.x];
});
const normalise = kernel({ x: 'f32[]', total: 'f32[]' }, ({ x, total }, t) => {
  const tile = t.shared('f32');
  tile[t.local.x] = x[t.global.x];
  t.atomicAdd(total, 0, tile[t.local.x]);
  t.gridBarrier();
  x[t.global.x] /= total[0];
});
const put = kernel({ y: 'f32[]' }, ({ y }, t) => {
  y[t.global.x] = 7;
});
const parent = kernel({ y: 'f32[]' }, ({ y }, t, { put }) => t.launch(put, { threads: 2 }, { y }), {
  kernels: { put },
});
const doubled = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
  t.storeTile(t.view(y, [1, 8]), [0, 0], 2 * t.loadTile(t.view(x, [1, 8]), [0, 0], [64, 8]));
});

const floats = (stream, ...values) => stream.upload(Float32Array.from(values));
const read = async (array) => [...(await array.stream.download(array))];

export const WORKLOADS = {
  async streams(gpu) {
    const [first, second] = [gpu.stream(), gpu.stream({ priority: 'high' })];
    const [x, y] = [floats(first, 1, 2), second.zeros('f32', 2)];
    const start = second.record({ timing: true });
    second.launch(axpy, { threads: 2 }, { a: 2, x, y });
    first.launch(axpy, { threads: 2 }, { a: 1, x: y, y: x });
    const elapsedMs = await second.record({ timing: true }).elapsedMs(start);
    const result = [...(await read(x)), elapsedMs >= 0];
    first.free();
    return [result, [3, 6, true]];
  },

  async memory(gpu) {
    const { main } = gpu;
    const filled = [
      ['u8', 3],
      ['i16', -4],
      ['f32', 0.5],
      ['f64', 0.1],
    ].map(([dtype, value]) => {
      const array = main.empty(dtype, 2);
      main.fill(array, value);
      return array;
    });
    const [pinned, unified] = [main.pinned('f32', 2), main.unified('f32', 2)];
    await pinned.access('write', (array) => array.set([8, 9]));
    unified.advise({ readMostly: true });
    main.copy(unified, pinned);
    main.prefetch(unified, 'host');
    const seen = await unified.access('read', (array) => [...array]);
    const large = main.zeros('f32', 1 << 20);
    const result = [...(await Promise.all(filled.map(read))).flat(), ...seen, ...(await read(large.view(5, 1)))];
    for (const array of [pinned, unified, large]) array.free();
    await gpu.trim(0);
    await gpu.memory();
    return [result, [3, 3, -4, -4, 0.5, 0.5, 0.1, 0.1, 8, 9, 0]];
  },

  /** More addresses than a graph keeps instances for, so that one is updated. */
  async graphs(gpu) {
    const { main } = gpu;
    const x = floats(main, 1, 2);
    const all = Array.from({ length: 10 }, () => main.empty('f32', 2));
    const record = ({ a, y }) => {
      main.fill(y, 1);
      main.launch(axpy, { threads: 2 }, { a, x, y });
      main.launch(axpy, { threads: 2 }, { a, x, y });
    };
    const graph = gpu.graph(record, { a: 0, y: all[0] });
    for (const [a, y] of all.entries()) graph.launch({ a, y });
    graph.launch({ a: 100, y: all[9] });
    const result = (await Promise.all(all.map(read))).map(([, last]) => last);
    graph.free();
    return [result, [1, 5, 9, 13, 17, 21, 25, 29, 33, 401]];
  },

  async control(gpu) {
    const collatz = compile((start) =>
      whileLoop(
        ({ n }) => n.gt(1),
        ({ n, steps }) => ({
          n: cond(
            n.mod(2).eq(0),
            () => n.div(2),
            () => n.mul(3).add(1),
          ),
          steps: steps.add(1),
        }),
        { n: start, steps: start.mul(0) },
      ),
    );
    return [await collatz(gpu.tensor(6)).steps.item(), 8];
  },

  async matmuls(gpu) {
    const a = gpu.tensor([
      [1, 2, 3],
      [4, 5, 6],
    ]);
    const layer = (x) => x.matmul(x.transpose(), { bias: gpu.tensor([-20, 1]), activation: 'relu' });
    const batched = a.reshape([2, 1, 3]).matmul(a.reshape([2, 3, 1]));
    const results = await Promise.all([layer(a), compile(layer)(a), batched].map((one) => one.read()));
    return [results.flatMap((one) => [...one]), [0, 33, 12, 78, 0, 33, 12, 78, 14, 77]];
  },

  /** Backlogs and lone launches become automatic graphs, and small downloads get a kernel and then a graph. */
  async repetition(gpu) {
    const { main } = gpu;
    const [x, y] = [floats(main, 1, 1), main.zeros('f32', 2)];
    for (let i = 0; i < 1200; i++) main.launch(axpy, { threads: 2 }, { a: i % 3, x, y });
    const seen = [];
    for (let i = 0; i < 60; i++) {
      main.launch(axpy, { threads: 2 }, { a: 1, x, y });
      seen.push((await read(y))[0]);
    }
    return [seen, Array.from({ length: 60 }, (_, i) => 1201 + i)];
  },

  async cooperation(gpu) {
    const { main } = gpu;
    const [x, total] = [floats(main, 1, 1, 2, 4), main.zeros('f32', 1)];
    main.launch(normalise, { blocks: 2, block: 2, sharedBytes: 50_000 }, { x, total });
    return [await read(x), [0.125, 0.125, 0.25, 0.5]];
  },

  async tiles({ main }) {
    const [x, y] = [floats(main, 1, 2, 3, 4, 5, 6, 7, 8), main.zeros('f32', 8)];
    main.launch(doubled, { blocks: 1 }, { x, y });
    return [await read(y), [2, 4, 6, 8, 10, 12, 14, 16]];
  },

  async children(gpu) {
    const y = gpu.main.zeros('f32', 2);
    if (gpu.kind === 'hip') gpu.main.launch(put, { threads: 2 }, { y });
    else gpu.main.launch(parent, { threads: 1 }, { y });
    return [await read(y), [7, 7]];
  },

  async faults(gpu) {
    const outOfRange = () => scope(() => gpu.ones([2]).take(gpu.tensor([5], { dtype: 'i32' })));
    const reads = [outOfRange, compile(outOfRange)].map((run) =>
      run()
        .read()
        .catch((fault) => fault.index ?? Promise.reject(fault)),
    );
    return [await Promise.all(reads), [5, 5]];
  },
};
