import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile, DeviceFault } from 'freshet';
import { tunedDevices, withEnvironment } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertMatches, Reference } from '../../support/reference.js';

const random = seeded(1);
const make = (...shape) => Reference.random(shape, random);
const list = async (tensor) => [...(await tensor.read())];

async function checkProducts(gpu) {
  const cases = [
    [
      [1, 1],
      [1, 1],
    ],
    [
      [5, 3],
      [3, 7],
    ],
    [
      [70, 33],
      [33, 130],
    ],
    [
      [3, 4, 5],
      [5, 2],
    ],
    [
      [2, 1, 4, 5],
      [3, 5, 6],
    ],
    [
      [4, 1],
      [1, 9],
    ],
    [
      [1, 9],
      [9, 1],
    ],
  ];
  for (const [left, right] of cases) {
    const [a, b] = [make(...left), make(...right)];
    await assertMatches(a.to(gpu).matmul(b.to(gpu)), a.matmul(b), 1e-5, `${left} by ${right}`);
    const [x, y] = [a, b].map((one) => one.transpose().to(gpu).transpose());
    await assertMatches(x.matmul(y), a.matmul(b), 1e-5, `${left} by ${right}, transposed`);
  }
}

for (const [name, gpu] of await tunedDevices()) {
  describe(name, () => {
    test('elementwise ops match the reference, with tensors and with numbers', async () => {
      const [a, b] = [make(3, 1, 5), make(4, 5)];
      const checks = [];
      for (const op of ['add', 'sub', 'mul', 'div', 'maximum', 'minimum', 'eq', 'ne', 'lt', 'le', 'gt', 'ge']) {
        checks.push(assertMatches(a.to(gpu)[op](b.to(gpu)), a[op](b), 1e-6, op));
        checks.push(assertMatches(a.to(gpu)[op](0.75), a[op](0.75), 1e-6, `${op} number`));
      }
      for (const op of ['neg', 'square', 'abs', 'relu', 'sqrt', 'exp', 'log', 'tanh', 'sigmoid']) {
        checks.push(assertMatches(a.to(gpu)[op](), a[op](), 1e-6, op));
      }
      checks.push(assertMatches(a.to(gpu).pow(b.to(gpu)), a.pow(b), 1e-5, 'pow'));
      checks.push(assertMatches(a.to(gpu).gt(0).where(b.to(gpu), 7), a.gt(0).where(b, 7), 0, 'where'));
      await Promise.all(checks);
    });

    test('wide loads serve broadcasts, transposes and views that start off a boundary', async () => {
      const [a, row, column] = [make(128, 96), make(96), make(128, 1)];
      await assertMatches(a.to(gpu).add(row.to(gpu)).mul(column.to(gpu)), a.add(row).mul(column));
      await assertMatches(a.transpose().to(gpu).transpose().sub(a.to(gpu)), a.sub(a));
      const shifted = gpu.main
        .upload(Float32Array.from([9, ...a.data]))
        .view(1)
        .asTensor([128, 96]);
      await assertMatches(shifted.square(), a.square());
      await assertMatches(shifted.sum(1), a.sum(1));
      await assertMatches(compile((x) => x.square())(shifted), a.square());
    });

    test('reductions over every layout of rows and columns', async () => {
      const cases = [
        [[7], undefined],
        [[3, 1000], 1],
        [[1000, 3], 0],
        [[300, 40], 0],
        [[300, 40], 1],
        [
          [4, 5, 6],
          [0, 2],
        ],
        [[4, 5, 6], 1],
        [[70001], 0],
        [[2, 40000], 1],
        [[20000, 5], 0],
        [[5, 1], 1],
      ];
      await Promise.all(
        cases.flatMap(([shape, axis]) => {
          const x = make(...shape);
          const ops = ['sum', 'mean', 'max', ...(Array.isArray(axis) ? ['min'] : ['argmax'])];
          return ops.map((op) =>
            assertMatches(
              x.to(gpu)[op](axis),
              x[op](axis),
              op === 'argmax' ? 0 : 1e-5,
              `${op} of ${shape} over ${axis}`,
            ),
          );
        }),
      );
      const x = make(4, 5, 6);
      await assertMatches(x.to(gpu).sum(-2, { keepDims: true }), x.sum(1, { keepDims: true }));
    });

    test('a long sum keeps its precision', async () => {
      assert.ok(
        Math.abs(
          (await gpu
            .full([1 << 22], 0.1)
            .mean()
            .item()) - 0.1,
        ) < 1e-6,
      );
    });

    test('NaN wins in max and argmax, and the first of equals wins in argmax', async () => {
      const x = gpu.tensor([
        [1, Number.NaN, 9],
        [4, 4, 2],
        [-Infinity, -Infinity, -Infinity],
      ]);
      assert.deepEqual(await list(x.max(1)), [Number.NaN, 4, -Infinity]);
      assert.deepEqual(await list(x.argmax(1)), [1, 0, 0]);
      assert.deepEqual(await list(x.relu()), [1, Number.NaN, 9, 4, 4, 2, 0, 0, 0]);
    });

    test('softmax and cross-entropy, with logits that would overflow', async () => {
      for (const [shape, axis] of [
        [[6, 10], 1],
        [[6, 10], 0],
        [[3, 2000], 1],
        [[2, 3, 4], 1],
      ]) {
        const x = make(...shape)
          .mul(8)
          .add(1000)
          .zip(Math.fround);
        await assertMatches(x.to(gpu).softmax(axis), x.softmax(axis));
        await assertMatches(x.to(gpu).logSoftmax(axis), x.logSoftmax(axis));
      }
      const [x, labels] = [make(50, 7).mul(20).zip(Math.fround), Reference.from([50], () => random.below(7))];
      for (const dtype of ['i32', 'u8', 'i64'])
        await assertMatches(x.to(gpu).crossEntropy(labels.to(gpu, dtype)), x.crossEntropy(labels));
      assert.equal(
        await gpu
          .tensor([[0, -Infinity]])
          .crossEntropy(gpu.tensor([0], { dtype: 'i32' }))
          .item(),
        0,
      );
    });

    test('a label or a row out of range is a fault that names it', async () => {
      const x = make(2, 3).to(gpu);
      for (const bad of [3, -1]) {
        const indices = gpu.tensor([0, bad], { dtype: 'i32' });
        await assert.rejects(x.crossEntropy(indices).item(), {
          name: 'DeviceFault',
          index: bad,
          bound: 3,
          message: /label/,
        });
        await assert.rejects(x.gather(indices).read(), {
          name: 'DeviceFault',
          index: bad,
          bound: 2,
          message: /row index/,
        });
      }
      await assert.rejects(x.gather(gpu.tensor([2n ** 32n])).read(), DeviceFault);
    });

    test('gather takes rows by indices of any shape', async () => {
      const [table, rows] = [make(9, 2, 4), Reference.from([3, 5], () => random.below(9))];
      await assertMatches(table.to(gpu).gather(rows.to(gpu, 'i32')), table.gather(rows), 0);
      await assertMatches(
        table.to(gpu).transpose(0, 2).gather(gpu.tensor(3n)),
        table.transpose(0, 2).gather(new Reference([], [3])),
        0,
      );
    });

    test('matmul, with batches and transposes', () => checkProducts(gpu));

    test('matmul of vectors, integers, halves and doubles', async () => {
      const [m, v] = [
        gpu.tensor([
          [1, 2],
          [3, 4],
        ]),
        gpu.tensor([5, 6]),
      ];
      assert.deepEqual([await list(m.matmul(v)), await list(v.matmul(m)), v.matmul(v).shape], [[17, 39], [23, 34], []]);
      for (const dtype of ['i32', 'f16', 'bf16', 'f64']) {
        const product = m.cast(dtype).matmul(m.cast(dtype));
        assert.deepEqual([product.dtype, await list(product)], [dtype, [7, 10, 15, 22]]);
      }
    });

    test('f32 means f32: a product keeps bits that tf32 would drop', async () => {
      const x = gpu.full([256, 256], 1 + 2 ** -12);
      const identity = gpu.arange(256).reshape([256, 1]).eq(gpu.arange(256)).cast('f32');
      assert.equal(await x.matmul(identity).min().item(), 1 + 2 ** -12);
    });

    test('dtypes meet as documented', async () => {
      const of = (dtype) => gpu.tensor([3], { dtype });
      const cases = [
        ['u8', 'i8', 'i16'],
        ['u32', 'i32', 'i64'],
        ['i64', 'f16', 'f16'],
        ['f16', 'bf16', 'f32'],
        ['f32', 'f64', 'f64'],
        ['bool', 'u8', 'u8'],
        ['bool', 'bool', 'i32'],
      ];
      for (const [a, b, expected] of cases) assert.equal(of(a).add(of(b)).dtype, expected, `${a} + ${b}`);
      assert.deepEqual(
        [of('i32').add(1).dtype, of('i32').add(0.5).dtype, of('f16').add(0.5).dtype],
        ['i32', 'f32', 'f16'],
      );
      assert.deepEqual(
        [await of('i32').div(2).item(), await of('u8').mul(100).item(), await of('i32').pow(5).item()],
        [1.5, 44, 243],
      );
      assert.deepEqual(await list(gpu.tensor([2n ** 60n]).add(1)), [2n ** 60n + 1n]);
      assert.equal(await gpu.full([1000], true, 'bool').sum().item(), 1000);
      assert.equal(await gpu.full([5000], 1, 'f16').sum().item(), 5000);
      assert.throws(() => of('u8').add(300), /300, which u8 cannot hold/);
    });

    test('a number need not fit the type of the tensor that it scales or is compared with', async () => {
      const half = gpu.tensor([2 ** -10, 0], { dtype: 'f16' });
      assert.deepEqual(
        [await list(half.mul(65536)), await list(half.mul(65536).div(2 ** 17))],
        [
          [64, 0],
          [2 ** -11, 0],
        ],
      );
      assert.deepEqual(await list(gpu.tensor([255], { dtype: 'u8' }).lt(256)), [1]);
      assert.deepEqual(await list(gpu.tensor([2 ** 24 + 1], { dtype: 'i32' }).gt(2 ** 24 + 0.5)), [1]);
    });

    test('empty tensors', async () => {
      const sum = gpu.zeros([0, 3]).add(gpu.zeros([0, 3]));
      assert.deepEqual(
        [sum.shape, await list(sum), await list(sum.sum(0)), await sum.sum().item()],
        [[0, 3], [], [0, 0, 0], 0],
      );
      assert.deepEqual(await list(sum.transpose().matmul(sum)), new Array(9).fill(0));
      assert.deepEqual(await list(sum.softmax()), []);
      assert.ok(Number.isNaN(await sum.mean().item()));
      assert.throws(() => sum.max(0), /nothing to choose from/);
    });

    test('more rows or products than a grid has along y or z', async () => {
      const sums = gpu.full([65536, 2], 1).sum(1);
      assert.ok((await sums.read()).every((value) => value === 2));
      const ones = gpu.full([65536, 2, 2], 1);
      const products = await ones.matmul(ones).read();
      assert.equal(products.length, 65536 * 4);
      assert.ok(products.every((value) => value === 2));
    });

    test('offsets past 32 bits', { skip: gpu.kind === 'cpu' && 'the CPU device has 4 GiB in all' }, async () => {
      for (const rows of [65537, 32769]) {
        const buffer = gpu.main.zeros('u8', rows * 65536);
        gpu.main.fill(buffer.view((rows - 1) * 65536, 1), 7);
        const table = buffer.asTensor([rows, 65536]);
        const last = gpu.tensor([rows - 1], { dtype: 'i32' });
        for (const row of [table.gather(last), compile((x, i) => x.gather(i))(table, last)]) {
          assert.deepEqual([...(await row.read()).subarray(0, 2)], [7, 0]);
        }
        assert.equal(await table.sum().item(), 7);
        table.free();
        buffer.free();
      }
    });

    test('assign writes in place, through views and from overlapping memory', async () => {
      const x = gpu.tensor([
        [1, 2],
        [3, 4],
      ]);
      const before = x.read();
      x.assign(x.transpose());
      assert.deepEqual(
        [[...(await before)], await list(x)],
        [
          [1, 2, 3, 4],
          [1, 3, 2, 4],
        ],
      );
      x.transpose().assign(gpu.tensor([5, 6], { dtype: 'i32' }));
      assert.deepEqual(await list(x), [5, 5, 6, 6]);
      assert.deepEqual(await list(x.assign(0.5)), [0.5, 0.5, 0.5, 0.5]);
    });

    test('mistakes throw at the call, and name the shapes', () => {
      const [a, b] = [gpu.zeros([2, 3]), gpu.zeros([4])];
      assert.throws(() => a.add(b), /add: the shapes \[2, 3\] and \[4\] do not broadcast/);
      assert.throws(() => a.matmul(a), /\[2, 3\] by \[2, 3\]/);
      assert.throws(() => a.reshape([4, -1]), /6 elements of \[2, 3\] do not make \[4, -1\]/);
      assert.throws(() => a.sum(2), /no axis 2/);
      assert.throws(() => a.assign(b), /does not fit/);
      assert.throws(() => a.crossEntropy(b), /need labels of shape \[2\]/);
      assert.throws(() => a.gather(b), /must be integers/);
      assert.throws(() => a.item(), /needs one element/);
      assert.throws(() => a.add([1, 2, 3]), /tensors or numbers, not an Array/);
      assert.throws(() => a + 1, /value is on the device/);
      assert.throws(() => gpu.tensor([[1, 2], [3]]), /data\[1\] has 1 elements, where an array of 2/);
      assert.throws(() => gpu.tensor([1, '2']), /data\[1\] is "2"/);
      assert.throws(() => gpu.tensor([1, 2], { shape: [3] }), /has 3 elements, but the data has 2/);
      b.free();
      for (const use of [() => b.neg(), () => a.add(b), () => b.read(), () => b.reshape([2, 2]), () => b.assign(1)]) {
        assert.throws(use, /after free\(\)/);
      }
    });
  });
}

test("matmul by Freshet's own kernel", () => withEnvironment({ FRESHET_BLAS: '0' }, checkProducts));
