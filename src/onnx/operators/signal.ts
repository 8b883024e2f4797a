// Fourier transforms, windows and mel filters.

import { stack, type Tensor } from '../../index.js';
import type { Node, Operator } from '../node.js';
import { typedBy, typeOf } from './casts.js';
import { asType, axisOf, expectRank, flag, type Operators, placesAlong, rankOf, widely } from './operands.js';

const MOST_BANDS = 2 ** 16;

/** The last axis of `x` has one part if it is real, and two if it is complex. */
function transform(x: Tensor, axis: number, length: number | undefined, inverse: boolean, onesided: boolean): Tensor {
  const isReal = x.lengths[rankOf(x) - 1].equals(1);
  if (onesided && !inverse && isReal) return x.squeeze(-1).rfft(axis, { length });
  const complex = isReal ? x.pad([[0, 1]]) : x;
  if (inverse) return onesided ? complex.irfft(axis, { length }).unsqueeze(-1) : complex.ifft(axis, { length });
  const spectrum = complex.fft(axis, { length });
  return onesided ? spectrum.slice(axis, 0, spectrum.lengths[axis].div(2).add(1)) : spectrum;
}

function dft(x: Tensor, node: Node): Tensor {
  const axis = axisOf(node.opset < 20 ? node.int('axis', 1) : node.has(2) ? node.number(2) : -2, rankOf(x));
  return transform(x, axis, node.has(1) ? node.number(1) : undefined, flag(node, 'inverse'), flag(node, 'onesided'));
}

function stft(given: Tensor, node: Node): Tensor {
  // PyTorch exports a real signal without its last axis.
  const signal = rankOf(given) === 2 ? given.unsqueeze(2) : expectRank(given, 'signal', 3);
  const [step, window] = [node.number(1), node.optional(2)];
  const size = node.has(3) ? node.number(3) : Number(window?.lengths[0] ?? signal.lengths[1]);
  if (!signal.lengths[1].atLeast(size))
    throw new RangeError(`A frame of ${size} samples is longer than the signal, which has ${signal.lengths[1]}.`);
  const starts = placesAlong(node, signal.lengths[1].sub(size).div(step).add(1), 0, 2).mul(step);
  const cut = signal.take(starts.add(node.device.arange(size)), 1);
  const frames = window ? cut.mul(window.unsqueeze(1)) : cut;
  // Each frame is transformed apart, so whatever the padding holds does no harm.
  const spectra = transform(frames.padded, 2, undefined, false, flag(node, 'onesided', 1));
  return spectra.cutTo([...frames.lengths.slice(0, 2), ...spectra.shape.slice(2)]);
}

/** A sum of cosines, whose signs alternate. */
function cosineWindow(weightsOf: (node: Node) => number[]): Operator {
  return typedBy('output_datatype', (node) => {
    const size = node.number(0);
    const turn = (2 * Math.PI) / (flag(node, 'periodic', 1) ? size : size - 1);
    const angles = node.device.arange(size).cast('f64').mul(turn);
    const terms = weightsOf(node).map((weight, k) =>
      angles
        .mul(k)
        .cos()
        .mul(k % 2 === 0 ? weight : -weight),
    );
    return asType(stack(terms).sum(0), typeOf(node, 'output_datatype', 'f32'));
  });
}

function melWeightMatrix(node: Node): Tensor {
  const [bands, length, rate, lowest, highest] = [0, 1, 2, 3, 4].map((input) => node.number(input));
  if (bands > MOST_BANDS) throw new RangeError(`It has ${bands} mel bins, and the limit is ${MOST_BANDS}.`);
  const [low, high] = [lowest, highest].map((hertz) => Math.log1p(hertz / 700));
  const hertzAt = (i: number): number => 700 * Math.expm1(low + (i * (high - low)) / (bands + 2));
  const bins = Array.from({ length: bands + 2 }, (_, i) => Math.floor(((length + 1) * hertzAt(i)) / rate));
  const edges = node.device.tensor(bins);
  const [left, centre, right] = [0, 1, 2].map((i) => edges.slice(0, i, i + bands));
  const bin = placesAlong(node, Math.floor(length / 2) + 1, 0, 2);
  const slope = bin.lt(centre).where(bin.sub(left).div(centre.sub(left)), right.sub(bin).div(right.sub(centre)));
  return asType(bin.eq(centre).where(1, slope.maximum(0)), typeOf(node, 'output_datatype', 'f32'));
}

export const SIGNAL: Operators = {
  DFT: widely(dft),
  STFT: widely(stft),
  BlackmanWindow: cosineWindow(() => [0.42, 0.5, 0.08]),
  HammingWindow: cosineWindow((node) =>
    node.opset < 29 ? [25 / 46, 21 / 46] : [node.float('alpha', 0.54), node.float('beta', 0.46)],
  ),
  HannWindow: cosineWindow(() => [0.5, 0.5]),
  MelWeightMatrix: typedBy('output_datatype', melWeightMatrix),
};
