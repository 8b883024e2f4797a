// Arithmetic instructions on seeded operands, against exact arithmetic. On a GPU this checks the reference.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { seeded, sweep } from '../../support/random.js';
import { FAMILIES, widthOf } from './cases.js';
import { FORMATS, isNaNBits } from './exact.js';
import { gpu, needs, run } from './run.js';

const THREADS = Number(process.env.FRESHET_TEST_SEEDS ?? (gpu.kind === 'cpu' ? sweep(256) : 512));
const BLOCK = 32;
const MOST_SOURCES = 4;

/** Mostly edges: runs of ones and zeros, which make carries, ties and cancellations. */
function randomBits({ below, chance }, count) {
  const noise = BigInt(below(2 ** 32)) * 2n ** 32n + BigInt(below(2 ** 32));
  const power = () => 1n << BigInt(below(count + 1));
  const kinds = [
    noise,
    noise,
    noise % power(),
    noise * power(),
    power() - power(),
    power() + power(),
    BigInt(below(3)),
  ];
  const bits = kinds[below(kinds.length)];
  return BigInt.asUintN(count, chance(0.25) ? ~bits : bits);
}

function randomValue(random, type) {
  const { below, pick, chance } = random;
  if (type === 'count32') return BigInt(chance(0.8) ? below(66) : below(256));
  if (type.endsWith('x2'))
    return (randomValue(random, type.slice(0, -2)) << 16n) | randomValue(random, type.slice(0, -2));
  const bits = widthOf(type);
  if (!(type in FORMATS)) return (type[0] === 's' ? BigInt.asIntN : BigInt.asUintN)(bits, randomBits(random, bits));
  const [width, fraction] = FORMATS[type];
  const [top, bias] = [2 ** width - 1, 2 ** (width - 1) - 1];
  const near = (spread) => Math.max(0, Math.min(top, bias - spread + below(2 * spread + 1)));
  const exponent = pick([
    near(1),
    near(1),
    near(3),
    near(fraction),
    near(66),
    below(top),
    pick([0, 0, 1, top - 1, top]),
  ]);
  return (BigInt(below(2)) << BigInt(bits - 1)) | (BigInt(exponent) << BigInt(fraction)) | randomBits(random, fraction);
}

const HOLDERS = { 16: ['unsigned short', 'h'], 32: ['unsigned', 'r'], 64: ['unsigned long long', 'l'] };

function sourceOf(cases) {
  const statements = cases.map(([text, result, sources], at) => {
    const [holder, letter] = HOLDERS[widthOf(result)];
    const inputs = sources.map((type, i) => {
      const [holder, letter] = HOLDERS[widthOf(type)];
      return `"${letter}"((${holder})x[${at * MOST_SOURCES + i}])`;
    });
    return `{ ${holder} d; asm("${text}" : "=${letter}"(d) : ${inputs.join(', ')}); y[${at}] = d; }`;
  });
  return `extern "C" __global__ void each(const unsigned long long* x, unsigned long long* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    x += i * ${cases.length * MOST_SOURCES};
    y += i * ${cases.length};
    ${statements.join('\n')}
  }`;
}

function agree(actual, expected, type) {
  if (type.endsWith('x2'))
    return [0n, 16n].every((shift) =>
      agree((actual >> shift) & 0xffffn, (expected >> shift) & 0xffffn, type.slice(0, -2)),
    );
  if (type in FORMATS && isNaNBits(expected, type)) return isNaNBits(actual, type);
  return actual === BigInt.asUintN(widthOf(type), expected);
}

describe('instructions', { concurrency: true }, () => {
  for (const [seed, [family, arch, cases]] of FAMILIES.entries()) {
    test(`${cases.length} on ${family} agree with exact arithmetic`, needs(arch), async () => {
      const random = seeded(seed);
      const trials = Array.from({ length: THREADS }, () => cases).flat();
      const inputs = trials.map(([, , sources]) => sources.map((type) => randomValue(random, type)));
      const x = new BigUint64Array(trials.length * MOST_SOURCES);
      for (const [i, values] of inputs.entries()) x.set(values, i * MOST_SOURCES);
      const { y } = await run(
        sourceOf(cases),
        { blocks: THREADS / BLOCK, block: BLOCK },
        { x, y: new BigUint64Array(trials.length) },
      );
      const wrong = new Map();
      for (const [i, [text, result, , reference]] of trials.entries()) {
        const expected = reference(...inputs[i]);
        if (expected === undefined || agree(y[i], expected, result)) continue;
        const hex = (value) => value.toString(16);
        wrong.set(text, `${text} of ${inputs[i].map(hex).join(', ')} is ${hex(y[i])}, not ${hex(expected)}`);
      }
      assert.deepEqual([...wrong.values()], []);
    });
  }
});
