// The fallback convolution, for machines without cuDNN. Each pass is an implicit matmul over arrays whose channels come
// last: the matrix of patches is gathered a tile at a time, and is never built.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType } from '../../base/dtype.js';
import { divisor, roundUp } from '../../base/numbers.js';
import type { Fallback } from '../../command/fallback.js';
import type { Convolution } from '../../command/library-calls.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { RUN_BYTES } from '../../kernel/tiles.js';
import { Launches, type Place, quotient, type Sizes, sizedKernel } from './launches.js';
import {
  addSplit,
  loadText,
  type Operand,
  PARTS,
  PRODUCT_SIZES,
  type ProductText,
  productSizes,
  productText,
  viewText,
} from './product.js';
import { rearrange } from './rearrange.js';
import { chooseTiling, type Tile } from './tiling.js';

interface Form extends Pick<Convolution, 'dtype' | 'tf32' | 'pass'> {
  readonly tile: Tile;
  /** How many channels lie together, in the image and in the result, up to 128 bytes of them. */
  readonly runs: readonly [inputs: number, outputs: number];
  /** Each patch is one pixel, and each pixel is a patch, so that the image is the matrix itself. */
  readonly pointwise: boolean;
  /**
   * How the input's gradient meets a stride. With `phases`, each remainder of a pixel's place by the stride is a matmul
   * of its own, over only the taps that reach it. With `tests`, every tap is tried.
   */
  readonly strides: 'none' | 'phases' | 'tests';
  /** Each step of the input's gradient is within one tap, so that its filters are a plain tile. */
  readonly wholeTaps: boolean;
  /** There are too many pixels to divide by a multiplication. */
  readonly huge: boolean;
  readonly isSplit: boolean;
}

/** `inputs` and `outputs` are a group's. */
function geometry(
  { groups, image, window, result, stride, padding, dilation }: Convolution,
  inputs: number,
  outputs: number,
): Sizes {
  const divisors = {
    inputs,
    outputs,
    height: image[0],
    width: image[1],
    tapsX: window[1],
    resultY: result[0],
    resultX: result[1],
  };
  return {
    ...Object.assign(
      {},
      ...Object.entries({ ...divisors, strideY: stride[0], strideX: stride[1] }).map((it) => divisor(...it)),
    ),
    ...{
      padY: padding[0],
      padX: padding[1],
      dilationY: dilation[0],
      dilationX: dilation[1],
      tapsY: window[0],
      taps: window[0] * window[1],
    },
    ...{ allInputs: groups * inputs, allOutputs: groups * outputs },
  };
}

function operands({
  pass,
  tile,
  runs,
  pointwise,
  strides,
  wholeTaps,
  huge,
}: Form): Pick<ProductText, 'views' | 'before' | 'steps' | 'step' | 'a' | 'b'> {
  const { rows, columns, depth, stages } = tile;
  const over = (value: string, by: string): string => (huge ? `Math.trunc((${value}) / ${by})` : quotient(value, by));
  /** Statements that split an index into three digits, of which the last two have these lengths. */
  const digits = (index: string, [first, second, third]: readonly string[], middle: string, last: string): string =>
    `const ${third}Rest = ${over(index, last)}, ${third} = ${index} - ${third}Rest * ${last};
      const ${first} = ${over(`${third}Rest`, middle)}, ${second} = ${third}Rest - ${first} * ${middle};`;
  const gather = (array: string, shape: readonly number[], run: number, body: string): string =>
    `t.gatherTile(${array}, [${shape.join(', ')}], (row, column) => {\n      ${body}\n    }, { run: ${Math.min(run, shape[1] & -shape[1])}, stages: ${stages} })`;
  const inside = (value: string, end: string): string =>
    `t.u${huge ? 64 : 32}(${value}) < t.u${huge ? 64 : 32}(${end})`;
  const patches = (pixel: string, pixels: string, term: string, terms: string): string =>
    `const pixel = ${pixel} + row, term = ${term} + column;
      ${digits('pixel', ['item', 'oy', 'ox'], 'resultY', 'resultX')}
      ${digits('term', ['ty', 'tx', 'channel'], 'tapsX', 'inputs')}
      const down = ty * dilationY - padY, along = tx * dilationX - padX;
      const exists = (pixel < ${pixels}) & (term < ${terms}) & (${inside('oy * strideY + down', 'height')}) & (${inside('ox * strideX + along', 'width')});
      const corner = ((item * height + oy * strideY) * width + ox * strideX) * allInputs;
      return exists ? corner + ((down * width + along) * allInputs + matrix * inputs + channel) : -1;`;
  const matrix = (name: string, transposed: boolean, strides: Operand['strides']): Operand => {
    return { name, transposed, strides, shape: name === 'a' ? ['batch', 'm', 'k'] : ['batch', 'k', 'n'] };
  };
  const [a, b] = {
    forward: [pointwise && matrix('a', false, ['inputs', 'allInputs']), matrix('b', true, ['n * k', 'k'])],
    input: [
      pointwise && matrix('a', false, ['outputs', 'allOutputs']),
      pointwise && matrix('b', false, ['n * k', 'n']),
    ],
    weight: [matrix('a', true, ['outputs', 'allOutputs']), pointwise && matrix('b', false, ['inputs', 'allInputs'])],
  }[pass];

  const phased = strides === 'phases';
  const phaseOf = (axis: 'Y' | 'X'): string =>
    `const first${axis} = (phase${axis} + pad${axis}) % stride${axis}, count${axis} = Math.ceil((taps${axis} - first${axis}) / stride${axis});
    const shift${axis} = Math.trunc((phase${axis} + pad${axis}) / stride${axis});`;
  const before = phased
    ? `const phaseY = ${over('matrix', 'strideX')}, phaseX = matrix - phaseY * strideX; ${phaseOf('Y')} ${phaseOf('X')}
    const group = 0, terms = countY * countX * outputs;`
    : 'const group = matrix, terms = k;';
  const tapOf = (term: string): string =>
    phased
      ? `const nth = ${over(term, 'outputs')}, channel = ${term} - nth * outputs, tY = Math.trunc(nth / countX), tX = nth - tY * countX;
      const tap = (firstY + tY * strideY) * tapsX + firstX + tX * strideX;`
      : `${digits(term, ['tY', 'tX', 'channel'], 'tapsX', 'outputs')} const tap = channelRest;`;
  const source = (axis: 'Y' | 'X'): string => {
    const [at, place] = [`s${axis}`, `o${axis}`];
    return `const ${at} = ${phased ? `i${axis} + shift${axis} - t${axis}` : `i${axis} + pad${axis} - t${axis} * dilation${axis}`};
      const ${place} = ${strides === 'tests' ? over(`Math.max(${at}, 0)`, `stride${axis}`) : at};
      const meets${axis} = (${inside(place, `result${axis}`)})${strides === 'tests' ? ` & (${place} * stride${axis} === ${at})` : ''};`;
  };
  const results = `const pixel = top + row, term = start + column;
      ${digits('pixel', ['item', 'iY', 'iX'], 'height', 'width')}
      ${tapOf('term')} ${source('Y')} ${source('X')}
      const exists = (pixel < m) & (term < terms) & meetsY & meetsX;
      return exists ? ((item * resultY + oY) * resultX + oX) * allOutputs + (group * outputs + channel) : -1;`;
  const filters = `const term = start + row; ${tapOf('term')}
      return (term < terms) & (left + column < n) ? ((group * outputs + channel) * taps + tap) * inputs + left + column : -1;`;
  const [aShape, bShape] = [
    [rows, depth],
    [depth, columns],
  ];
  const gathered = {
    a:
      pass === 'input'
        ? gather('a', aShape, runs[1], results)
        : gather('a', aShape, runs[0], patches('top', 'm', 'start', 'k')),
    b: gather('b', bShape, runs[0], pass === 'input' ? filters : patches('start', 'k', 'left', 'n')),
  };
  const byTap = pass === 'input' && wholeTaps && !pointwise;
  const taps = 'const bView = t.view(b, [taps, allOutputs, inputs], { strides: [inputs, taps * inputs, 1] });';
  return {
    views: [...[a, b].flatMap((it) => (it ? viewText(it) : [])), byTap ? taps : ''].join('\n  '),
    before,
    steps: phased ? `Math.ceil(terms / ${depth})` : undefined,
    step: byTap ? tapOf('start') : undefined,
    a: a ? loadText(a, ['top', 'start'], aShape, stages) : gathered.a,
    b: byTap
      ? `t.loadTile(bView, [tap, group * outputs + channel, left], [${bShape.join(', ')}], { stages: ${stages} })`
      : b
        ? loadText(b, ['start', 'left'], bShape, stages)
        : gathered.b,
  };
}

const INTERLEAVED = [
  'count',
  'height',
  'width',
  'runs',
  'strideY',
  'strideX',
  'phaseY',
  'phaseX',
  'pixels',
  'tapsY',
  'tapsX',
  'padY',
  'padX',
];

/** Puts the phases of an input's gradient together. A phase that no tap reaches is zero. */
const interleaving = memoise((dtype: DType, run: number) => {
  const body = `if (t.global.x >= count) return;
  const pixel = Math.trunc(t.global.x / runs), line = Math.trunc(pixel / width), item = Math.trunc(line / height);
  const y = line - item * height, x = pixel - line * width, down = Math.trunc(y / strideY), along = Math.trunc(x / strideX);
  const phase = (y - down * strideY) * strideX + x - along * strideX;
  const from = (phase * pixels + (item * phaseY + down) * phaseX + along) * runs + t.global.x - pixel * runs;
  if ((y + padY) % strideY < tapsY && (x + padX) % strideX < tapsX) t.store(c, t.global.x * ${run}, t.load(parts, from * ${run}, ${run}));
  else t.store(c, t.global.x * ${run}, t.array('${dtype}', ${run}));`;
  return sizedKernel('convolution_phases', { parts: dtype, c: dtype }, INTERLEAVED, body, 256);
});

const kernelFor = memoise((form: Form, sizes: readonly string[]) => {
  const { dtype, tf32, tile, isSplit } = form;
  const { views, ...loads } = operands(form);
  const result = isSplit ? PARTS.view : 'const cView = t.view(c, [batch, m, n], { strides: [cBatch, cRow, 1] });';
  const body = productText({
    tile,
    dtype,
    tf32,
    views: `${views}\n  ${result}`,
    ...loads,
    store: `if (end > 0) ${PARTS.store}`,
  });
  const arrays = { a: dtype, b: dtype, c: isSplit ? accumulatorOf(dtype) : dtype };
  return sizedKernel(`convolution_${form.pass}`, arrays, [...PRODUCT_SIZES, ...sizes, 'cBatch', 'cRow'], body);
});

/** One of the three arrays: [count, pixels, channels], or with the last two swapped. `width` is its padded channels. */
type Layout = readonly [count: number, pixels: number, channels: number, width: number];

export function tiledConvolution(call: Convolution, info: DeviceInfo, given?: typeof chooseTiling): Fallback {
  const { dtype, tf32, pass, batch, groups, channelsLast, image, window, result, stride, padding, dilation } = call;
  const run = RUN_BYTES / DTYPES[dtype].bytes;
  const area = ([height, width]: readonly number[]): number => height * width;
  // An image's few channels are padded, so that its patches load in whole runs.
  const inputs = groups === 1 && info.parallel ? roundUp(call.inputs, run) : call.inputs / groups;
  const outputs = call.outputs / groups;
  const x: Layout = [batch, area(image), call.inputs, groups * inputs];
  const w: Layout = [call.outputs, area(window), call.inputs / groups, inputs];
  const y: Layout = [batch, area(result), call.outputs, call.outputs];
  const layouts = { forward: [x, w, y], input: [y, w, x], weight: [x, y, w] }[pass];
  const padded = [0, 1].map((axis) => image[axis] + 2 * padding[axis] + stride[axis] + dilation[axis] * window[axis]);
  const longest = Math.max(...layouts.map(([count, pixels, , width]) => count * pixels * width), ...padded);
  const launches = new Launches(longest);

  const isReady = ([, pixels, channels, width]: Layout): boolean =>
    channels === width && (channelsLast || pixels === 1 || channels === 1);
  const places = layouts.map(
    (layout, at): Place => (isReady(layout) ? at : launches.scratch(dtype, layout[0] * layout[1] * layout[3])),
  );
  for (const [at, layout] of layouts.slice(0, 2).entries()) {
    const [, pixels, channels] = layout;
    const strides = {
      batch: pixels * channels,
      ...(channelsLast ? { row: channels, column: 1 } : { row: 1, column: pixels }),
    };
    if (!isReady(layout)) rearrange(launches, dtype, [at, places[at]], layout, strides);
  }

  const phased = pass === 'input' && area(stride) > 1 && area(dilation) === 1 && groups === 1;
  const grid = [0, 1].map((axis) => (phased ? Math.ceil(image[axis] / stride[axis]) : image[axis])) as [number, number];
  const terms = area(window) * inputs;
  const [m, n, k] = {
    forward: [batch * area(result), outputs, terms],
    input: [batch * area(grid), inputs, area(window) * outputs],
    weight: [outputs, terms, batch * area(result)],
  }[pass];
  const product = { dtype, tf32, batch: phased ? area(stride) : groups, m, n, k };
  const pointwise = area(window) === 1 && area(stride) === 1 && padding[0] + padding[1] === 0;
  const limits = {
    gathers: pointwise ? undefined : pass === 'weight' ? 'b' : 'a',
    ...(phased && { mostSplits: 1 }),
  } as const;
  const tiling = (given ?? chooseTiling)(product, info, limits);
  const { tile, splits, blocks } = tiling;
  const runs = [inputs, outputs].map((count) => Math.min(8 * run, count & -count)) as [number, number];
  const form: Form = {
    ...{ dtype, tf32, pass, tile, runs, pointwise, huge: longest >= 2 ** 30, isSplit: splits > 1 },
    strides: phased ? 'phases' : pass === 'input' && area(stride) > 1 ? 'tests' : 'none',
    wholeTaps: pass === 'input' && outputs % tile.depth === 0,
  };
  const sizes = geometry({ ...call, image: grid }, inputs, outputs);
  const factors = pass === 'weight' ? [places[1], places[0]] : places.slice(0, 2);
  const strides = pass === 'weight' || phased ? { cBatch: m * n, cRow: n } : { cBatch: n, cRow: groups * n };
  const add = (place: Place, cRow: number): void => {
    const all = { ...productSizes(product, tiling), ...sizes, ...strides, cRow };
    launches.add(kernelFor(form, Object.keys(sizes)), blocks, [...factors, place], all);
  };
  if (phased) {
    const parts = launches.scratch(dtype, area(stride) * m * n);
    add(parts, n);
    const together = Math.min(run, runs[0]);
    const count = (batch * area(image) * inputs) / together;
    const whole = {
      height: image[0],
      width: image[1],
      runs: inputs / together,
      phaseY: grid[0],
      phaseX: grid[1],
      pixels: m,
    };
    launches.add(interleaving(dtype, together), Math.ceil(count / 256), [parts, places[2]], {
      ...sizes,
      ...whole,
      count,
    });
  } else if (form.isSplit) addSplit(launches, product, splits, { place: places[2], dtype, ...strides }, add);
  else add(places[2], strides.cRow);

  if (!isReady(layouts[2])) {
    const [count, pixels, channels, width] = layouts[2];
    const shape = channelsLast ? [count, pixels, channels, channels] : [count, channels, pixels, pixels];
    const strides = {
      batch: pixels * width,
      ...(channelsLast ? { row: width, column: 1 } : { row: 1, column: width }),
    };
    rearrange(launches, dtype, [places[2], 2], shape, strides);
  }
  return launches.fallback;
}
