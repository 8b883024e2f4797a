import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile, rawKernel } from 'freshet';
import { needsNvrtc } from '../../kernel/ptx/nvrtc.js';
import { device } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';

const gpu = await device();
const onCpu = gpu.kind === 'cpu';
const SOURCE = `// Not this one: __global__ void other()
extern "C" __global__ void __launch_bounds__(64) axpy(float a, const float* x, float* y, long long n) {
  if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x] + EXTRA;
}`;
const SCHEMA = { a: 'f32', x: 'f32[]', y: 'f32[]', n: 'i64' };
const OPTIONS = { accesses: { x: 'read', y: 'readwrite' }, constants: { EXTRA: 0 } };
const axpy = rawKernel(SCHEMA, SOURCE, OPTIONS);
const ONE = { blocks: 1, block: 32 };

test('mistakes in the declaration throw at once', () => {
  assert.equal(axpy.name, 'axpy');
  assert.throws(() => rawKernel(SCHEMA, SOURCE, { accesses: { x: 'read' } }), /needs accesses\.y/);
  assert.throws(() => rawKernel(SCHEMA, SOURCE, { accesses: { ...OPTIONS.accesses, z: 'read' } }), /names z/);
  assert.throws(() => rawKernel({}, '__global__ void a() {} __global__ void b() {}', {}), /found "a", "b"/);
  assert.throws(() => axpy.with({ EXTRA: '1); evil(' }), /finite number or a boolean/);
  assert.throws(() => axpy.with({ OTHER: 1 }), /no constant OTHER/);
  assert.throws(() => gpu.main.launch(axpy, { threads: 1 }, {}), /is raw, so launch it with/);
});

describe('once compiled', needsNvrtc, () => {
  test('it is ordered by its declared accesses, eagerly and in a graph', async () => {
    const [a, b] = [gpu.stream(), gpu.stream()];
    const [x, y] = [a.tensor([1, 2]), b.tensor([10, 20])];
    b.launch(axpy, ONE, { a: 2, x, y, n: 2 });
    const step = compile((by) => gpu.main.launch(axpy.with({ EXTRA: 100 }), ONE, { a: by, x, y, n: 2 }));
    step(1);
    step(3);
    assert.deepEqual([...(await a.download(y))], [216, 232]);
  });

  async function assertFails(kernel, message) {
    await assert.rejects(gpu.prepare(kernel), message);
    const y = gpu.zeros([1]);
    gpu.main.launch(kernel, ONE, { a: 1, x: y, y, n: 1 });
    await assert.rejects(y.read(), { name: 'DeviceFault', kernel: 'axpy', message });
  }

  test("an error has the compiler's log, or says that the function is missing", async () => {
    const [misspelt, mangled] = [SOURCE.replace('a * x', 'b * x'), SOURCE.replace('extern "C"', '')];
    await assertFails(
      rawKernel(SCHEMA, misspelt, OPTIONS),
      /kernel\.(cu|hip)[(:]3\b.*("b" is undefined|identifier 'b')/,
    );
    await assertFails(rawKernel(SCHEMA, mangled, OPTIONS), /no extern "C" __global__ function axpy/);
  });

  const skip = gpu.kind === 'hip' && "HIP does not tell the sizes of a kernel's parameters";
  test('an error says how the schema disagrees', { skip }, () =>
    assertFails(
      rawKernel({ ...SCHEMA, n: 'i32' }, SOURCE, OPTIONS),
      /have \[4, 8, 8, 8\] bytes, but those of its schema have \[4, 8, 8, 4\]/,
    ),
  );

  const losesDevice = { skip: onCpu && 'a wild pointer does not lose the CPU device' };
  test('a wild pointer rejects every pending promise', losesDevice, async () => {
    const { status, stdout, stderr } = await runProgram(`
      import { open, rawKernel } from 'freshet';
      const gpu = await open();
      const wild = rawKernel({ y: 'f32[]' }, 'extern "C" __global__ void wild(float* y) { y[1ll << 40] = 1; }', { accesses: { y: 'write' } });
      await gpu.prepare(wild);
      const [a, b] = [gpu.stream(), gpu.stream()];
      const y = a.zeros('f32', 1);
      a.launch(wild, { blocks: 1, block: 1 }, { y });
      const event = a.record();
      b.wait(event);
      const results = await Promise.allSettled([a.download(y), b.finished(), b.callback(() => {}), event.finished()]);
      console.log(results.map(({ reason }) => reason?.name).join());
      try { a.zeros('f32', 1); } catch (error) { console.log(error.name); }
      await gpu.close();
    `);
    assert.deepEqual([stdout, status], ['DeviceLost,DeviceLost,DeviceLost,DeviceLost\nDeviceLost', 0], stderr);
  });

  test('a wild pointer rejects a read while the program keeps asking about memory', losesDevice, async () => {
    const { status, stdout, stderr } = await runProgram(`
      import { open, rawKernel } from 'freshet';
      const gpu = await open();
      const wild = rawKernel({ y: 'f32[]' }, 'extern "C" __global__ void wild(float* y) { y[1ll << 40] = 1; }', { accesses: { y: 'write' } });
      await gpu.prepare(wild);
      const y = gpu.main.zeros('f32', 1);
      await gpu.main.download(y);
      gpu.main.launch(wild, { blocks: 1, block: 1 }, { y });
      const monitor = async () => {
        for (const end = Date.now() + 100_000; Date.now() < end; ) await gpu.memory();
      };
      const results = await Promise.allSettled([gpu.main.download(y), monitor()]);
      console.log(results.map(({ reason }) => reason?.name).join());
      await gpu.close();
    `);
    assert.deepEqual([stdout, status], ['DeviceLost,DeviceLost', 0], stderr);
  });
});
