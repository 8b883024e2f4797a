import assert from 'node:assert/strict';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { compile, concat, kernel, valueAndGrad } from 'freshet';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { tunedDevices } from '../support/devices.js';

const [, gpu] = (await tunedDevices()).at(-1);

/** From the OCP's specification of 8-bit floats. `last` has the bits of the largest finite value. */
const FORMATS = [
  { dtype: 'f8_e4m3', fractionBits: 3, bias: 7, last: 0x7e, overflow: 448 },
  { dtype: 'f8_e5m2', fractionBits: 2, bias: 15, last: 0x7b, overflow: Infinity },
];

for (const { dtype, fractionBits, bias, last, overflow } of FORMATS) {
  const valueAt = (bits) => {
    const [exponent, fraction] = [bits >> fractionBits, (bits % 2 ** fractionBits) / 2 ** fractionBits];
    return exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
  };
  const held = (bits) => (bits > last ? overflow : valueAt(bits));

  test(`${dtype}: the host and kernels round to the nearest even value`, async () => {
    const cases = [1e-30, 0, 1e5, overflow, 3e38, overflow, Infinity, overflow, NaN, NaN];
    for (let bits = 0; bits <= last; bits++) {
      const middle = (valueAt(bits) + valueAt(bits + 1)) / 2;
      cases.push(valueAt(bits), held(bits), middle, held(bits + (bits % 2)));
      cases.push(middle * (1 - 2 ** -23), held(bits), middle * (1 + 2 ** -23), held(bits + 1));
    }
    const column = (at) => Float32Array.from(cases.flatMap((value, i) => (i % 2 === at ? [value, -value] : [])));
    const [given, expected] = [column(0), [...column(1)]];
    assert.deepEqual([...(await gpu.tensor(given, { dtype }).read())], expected);
    assert.deepEqual([...(await gpu.tensor(given).cast(dtype).read())], expected);
    assert.deepEqual([...(await gpu.tensor(given, { dtype }).cast('f32').read())], expected);
  });

  test(`${dtype}: kernels read every bit pattern, and move 16 elements at once`, async () => {
    const all = kernel(
      { bits: 'u8[]', packed: `${dtype}[]`, y: 'f32[]' },
      ({ bits, packed, y }, t, { DTYPE }) => {
        const at = 16 * t.global.x;
        const values = t.array('f32', 16);
        for (let i = 0; i < 16; i++) values[i] = t.bitcast(bits[at + i], DTYPE);
        t.store(packed, at, values);
        t.store(y, at, t.load(packed, at, 16));
      },
      { constants: { DTYPE: dtype } },
    );
    const y = gpu.zeros([256]);
    gpu.main.launch(all, { threads: 16 }, { bits: gpu.arange(256).cast('u8'), packed: gpu.zeros([256], dtype), y });
    const sizes = Array.from({ length: 128 }, (_, bits) => (bits <= last ? valueAt(bits) : NaN));
    if (overflow === Infinity) sizes[last + 1] = Infinity;
    assert.deepEqual([...(await y.read())], [...sizes, ...sizes.map((size) => -size)]);
  });

  test(`${dtype}: arithmetic and gradients give f32, and moves keep the type`, async () => {
    const x = gpu.tensor([448, 384, -0.125, 3], { dtype }).reshape([2, 2]);
    const ids = gpu.tensor([1, 0], { dtype: 'i32' });
    const image = (x) => x.reshape([1, 1, 2, 2]);
    for (const [type, op] of [
      ['f32', (x) => x.mul(1000).add(x)],
      ['f32', (x) => x.sum()],
      ['f32', (x) => x.cumsum()],
      ['f32', (x) => x.softmax()],
      ['f32', (x) => image(x).avgPool2d(2)],
      ['f32', (x) => image(x).conv2d(image(x))],
      ['f32', compile((x) => x.mul(x).mean(0))],
      ['f32', (x) => valueAndGrad((x) => x.transpose(0, 1).mul(1e-9).sum())(x)[1]],
      ['f32', (x) => x.gelu()],
      ['f32', (x) => valueAndGrad((x) => x.gelu().sum())(x)[1]],
      ['bool', (x) => x.lt(449)],
      ['i32', (x) => x.argmax(0)],
      [dtype, (x) => concat([x.gather(ids), x.transpose(0, 1)], 0).tril()],
      [dtype, (x) => x.min(1)],
      [dtype, (x) => x.sort().values],
      [dtype, (x) => image(x).maxPool2d(2, { padding: 1 })],
    ]) {
      const found = op(x);
      assert.equal(found.dtype, type, String(op));
      assert.deepEqual(await found.read(), await op(x.cast('f32')).read(), String(op));
    }
    assert.equal(x.mul(x.cast('bf16')).dtype, 'bf16');
    assert.equal(await x.flatten().format(), `${dtype}[4] [   448,    384, -0.125,      3]`);
  });
}

test('safetensors files hold fp8 under the names and in the bits that PyTorch uses', async (t) => {
  const folder = await mkdtemp(join(tmpdir(), 'freshet-'));
  t.after(() => rm(folder, { recursive: true }));
  const path = join(folder, 'fp8.safetensors');
  const tensors = Object.fromEntries(FORMATS.map(({ dtype }) => [dtype, gpu.tensor([1, -448], { dtype })]));
  await writeSafetensors(path, { tensors });
  const bytes = await readFile(path);
  assert.match(bytes.toString('latin1'), /"F8_E4M3".*"F8_E5M2"/);
  assert.deepEqual([...bytes.subarray(-4)], [0x38, 0xfe, 0x3c, 0xdf]);
  for (const [dtype, read] of (await readSafetensors(path)).tensors) {
    assert.deepEqual(read, { dtype, shape: [2], data: new Float32Array([1, -448]) });
  }
});
