// Freshet's own convolution, for machines without cuDNN: each pass is a matrix product whose operands are never built.

import type { DType } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import type { KernelDefinition } from '../../command/command.js';
import type { Convolution } from '../../command/library-calls.js';
import { generatedKernel } from '../../kernel/kernel.js';
import { DEPTH, launchOf, MULTIPLY_TILES, PITCH, type StandIn, THREADS, TILE, tileMemory } from './matmul.js';

const SIZES = [
  ...['m', 'n', 'k', 'inputs', 'outputs', 'groupInputs', 'groupOutputs', 'height', 'width', 'tapsY', 'tapsX'],
  ...['resultY', 'resultX', 'strideY', 'strideX', 'padY', 'padX', 'dilationY', 'dilationX'],
] as const;

/** Unless NVRTC knows that divisors are positive, it spends minutes on the guards of so many divisions. */
const declare = (name: string): string =>
  `const ${name} = Math.max(${name.startsWith('pad') ? 0 : 1}, t.index(${name}64));`;

/** Statements that name the digits of an index, given from the slowest. The first needs no length. */
function split(index: string, first: string, ...digits: (readonly [name: string, length: string])[]): string {
  const lines: string[] = [];
  let rest = index;
  for (const [name, length] of digits.toReversed()) {
    lines.push(
      `const ${name}Rest = Math.trunc(${rest} / ${length});`,
      `const ${name} = ${rest} - ${name}Rest * ${length};`,
    );
    rest = `${name}Rest`;
  }
  return [...lines, `const ${first} = ${rest};`].join(' ');
}

/** One element of a matrix, at `row` and `column` of the product and `depth` along its sum. */
interface Element {
  readonly names: string;
  /** Where this fails, the element is padding. */
  readonly exists?: string;
  readonly at: string;
  /** Which index neighbouring threads should step along, so that they read neighbouring memory. */
  readonly alongDepth?: boolean;
}

function matrices({ pass, channelsLast }: Convolution): Record<'a' | 'b' | 'c', Element> {
  const at = (item: string, channel: string, channels: string, y: string, rows: string, x: string, columns: string) =>
    channelsLast
      ? `((${item} * ${rows} + ${y}) * ${columns} + ${x}) * ${channels} + ${channel}`
      : `((${item} * ${channels} + ${channel}) * ${rows} + ${y}) * ${columns} + ${x}`;
  const taps = (index: string, channel: string, channels: string): string =>
    channelsLast
      ? split(index, 'ty', ['tx', 'tapsX'], [channel, channels])
      : split(index, channel, ['ty', 'tapsY'], ['tx', 'tapsX']);
  const resultPixel = (index: string): string => split(index, 'item', ['oy', 'resultY'], ['ox', 'resultX']);
  const imagePixel = split('row', 'item', ['iy', 'height'], ['ix', 'width']);
  const output = '(group * groupOutputs + output)';
  const x = at('item', '(group * groupInputs + input)', 'inputs', 'iy', 'height', 'ix', 'width');
  const y = at('item', output, 'outputs', 'oy', 'resultY', 'ox', 'resultX');
  const patch = (pixel: string, tap: string, alongDepth: boolean): Element => ({
    names: `${resultPixel(pixel)} ${taps(tap, 'input', 'groupInputs')}
      const iy = oy * strideY - padY + ty * dilationY; const ix = ox * strideX - padX + tx * dilationX;`,
    exists: 'iy >= 0 && iy < height && ix >= 0 && ix < width',
    at: x,
    alongDepth,
  });
  const ofResult = (pixel: string): Element => ({ names: `${resultPixel(pixel)} const output = column;`, at: y });
  const filter = (tap: string, length: string): Element => ({
    names: 'const output = column;',
    at: `${output} * ${length} + ${tap}`,
    alongDepth: true,
  });
  if (pass === 'forward')
    return { a: patch('row', 'depth', channelsLast), b: filter('depth', 'k'), c: ofResult('row') };
  if (pass === 'weight') {
    return {
      a: patch('depth', 'row', !channelsLast),
      b: { ...ofResult('depth'), alongDepth: !channelsLast },
      c: filter('row', 'm'),
    };
  }
  const tap = taps('depth', 'output', 'groupOutputs');
  return {
    a: {
      names: `${imagePixel} ${tap}
        const sy = iy + padY - ty * dilationY; const oy = Math.trunc(sy / strideY);
        const sx = ix + padX - tx * dilationX; const ox = Math.trunc(sx / strideX);`,
      exists: 'sy >= 0 && sx >= 0 && oy * strideY === sy && ox * strideX === sx && oy < resultY && ox < resultX',
      at: y,
      alongDepth: channelsLast,
    },
    b: { names: tap, at: at(output, 'column', 'groupInputs', 'ty', 'tapsY', 'tx', 'tapsX') },
    c: { names: `${imagePixel} const input = column;`, at: x },
  };
}

/** Each block makes a 64 × 64 tile of one group's product, and each thread 4 × 4 of that. */
function source(call: Convolution): string {
  const { a, b, c } = matrices(call);
  const load = (array: string, index: string, first: string, end: string, element: Element): string => `{
        const place = (${element.alongDepth ? 'at >> 4' : 'at'}) & 63;
        const step = (${element.alongDepth ? 'at' : 'at >> 6'}) & 15;
        const ${index} = ${first} + place;
        const depth = start + step;
        if (${index} < ${end} && depth < k) {
          ${element.names}
          ${array}Tile[step * ${PITCH} + place] = ${element.exists ? `${element.exists} ? ` : ''}${array}[${element.at}]${element.exists ? ' : 0' : ''};
        } else {
          ${array}Tile[step * ${PITCH} + place] = 0;
        }
      }`;
  return `({ a, b, c, ${SIZES.map((name) => `${name}: ${name}64`).join(', ')} }, t) => {
  ${SIZES.map(declare).join('\n  ')}
  ${tileMemory(call.dtype === 'f64' ? 'f64' : 'f32', 'group')}
  for (let start = t.index(0); start < k; start += ${DEPTH}) {
    for (let at = t.local.x; at < ${TILE * DEPTH}; at += ${THREADS}) {
      ${load('a', 'row', 'top', 'm', a)}
      ${load('b', 'column', 'left', 'n', b)}
    }
    ${MULTIPLY_TILES}
  }
  for (let i = 0; i < 4; i++) {
    for (let j = 0; j < 4; j++) {
      const row = top + y + i;
      const column = left + x + j;
      if (row < m && column < n) {
        ${c.names}
        c[${c.at}] = sums[i * 4 + j];
      }
    }
  }
}`;
}

const kernels = new Map<`${DType} ${string}`, KernelDefinition>();

function kernelFor(call: Convolution): KernelDefinition {
  const key = `${call.dtype} ${call.pass} ${call.channelsLast}` as const;
  let definition = kernels.get(key);
  if (definition === undefined) {
    const array = `${call.dtype}[]` as const;
    const schema = { a: array, b: array, c: array, ...Object.fromEntries(SIZES.map((name) => [name, 'i64' as const])) };
    const options = { name: `convolution_${call.pass}`, block: THREADS, whole: ['c'] };
    definition = { type: 'kernel', program: generatedKernel(schema, source(call), options).program };
    kernels.set(key, definition);
  }
  return definition;
}

export function tiledConvolution(call: Convolution): StandIn {
  const { batch, inputs, outputs, groups, image, window, result, stride, padding, dilation } = call;
  const [groupInputs, groupOutputs] = [inputs / groups, outputs / groups];
  const [imagePixels, resultPixels] = [image, result].map(([rows, columns]) => batch * rows * columns);
  const taps = window[0] * window[1];
  const [m, n, k] = {
    forward: [resultPixels, groupOutputs, groupInputs * taps],
    input: [imagePixels, groupInputs, groupOutputs * taps],
    weight: [groupInputs * taps, groupOutputs, resultPixels],
  }[call.pass];
  const padded = [0, 1].map((axis) => image[axis] + 2 * padding[axis] + stride[axis] + dilation[axis] * window[axis]);
  const reach = Math.max(imagePixels * inputs, resultPixels * outputs, outputs * groupInputs * taps, ...padded);
  const values = launchOf(groups * Math.ceil(m / TILE) * Math.ceil(n / TILE), reach);
  const sizes = [m, n, k, inputs, outputs, groupInputs, groupOutputs, image, window, result, stride, padding, dilation];
  for (const size of sizes.flat()) pushBits(values, 'i64', size, 'A size');
  return { kernel: kernelFor(call), values };
}
