// The fallback convolution, for machines without cuDNN. Each pass is an implicit matmul, whose operands are never
// built.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf } from '../../base/dtype.js';
import type { Fallback } from '../../command/fallback.js';
import type { Convolution } from '../../command/library-calls.js';
import { DEPTH, launchOf, MULTIPLY_TILES, PITCH, THREADS, TILE, tiledKernel, tileMemory } from './matmul.js';

/** What a kernel is compiled for. The sizes are its arguments. */
type Form = Pick<Convolution, 'dtype' | 'pass' | 'channelsLast'>;

const SIZES = [
  ...['m', 'n', 'k', 'inputs', 'outputs', 'groupInputs', 'groupOutputs', 'height', 'width', 'tapsY', 'tapsX'],
  ...['resultY', 'resultX', 'strideY', 'strideX', 'padY', 'padX', 'dilationY', 'dilationX'],
] as const;

/** Unless NVRTC knows that divisors are positive, it spends minutes on the guards of so many divisions. */
const declare = (name: string): string =>
  `const ${name} = Math.max(${name.startsWith('pad') ? 0 : 1}, t.index(${name}64));`;

/**
 * Returns statements that split an index into named digits, most significant first. The first digit needs no length.
 */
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

/** Source text for one element of a matrix, in terms of the matmul's `row` and `column`, and `depth` along k. */
interface Element {
  readonly names: string;
  /** A condition that is false where the element is padding. */
  readonly exists?: string;
  readonly at: string;
  /** Whether neighbouring threads should step along k, so that their loads coalesce. */
  readonly alongDepth?: boolean;
}

function matrices({ pass, channelsLast }: Form): Record<'a' | 'b' | 'c', Element> {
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

/** Each block computes a 64 × 64 tile of one group's matmul, and each thread computes 4 × 4 elements of it. */
function source(form: Form): string {
  const { a, b, c } = matrices(form);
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
  ${tileMemory(accumulatorOf(form.dtype), 'group')}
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

const kernelFor = memoise((form: Form) =>
  tiledKernel(`convolution_${form.pass}`, form.dtype, ['a', 'b', 'c'], SIZES, source(form)),
);

export function tiledConvolution(call: Convolution): Fallback {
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
  const sizes = [m, n, k, inputs, outputs, groupInputs, groupOutputs, image, window, result, stride, padding, dilation];
  const values = launchOf(groups * Math.ceil(m / TILE) * Math.ceil(n / TILE), reach, sizes.flat());
  const kernel = kernelFor({ dtype: call.dtype, pass: call.pass, channelsLast: call.channelsLast });
  return { scratchBytes: 0, launches: [{ kernel, values, arrays: [0, 1, 2] }] };
}
