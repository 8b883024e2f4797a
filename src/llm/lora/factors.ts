// LoRA's factors for each linear layer that transformers has, and their place in the joined adapters of Freshet's projections.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { mix } from '../../base/numbers.js';
import { mapTensors, scope, type Tensor } from '../../index.js';
import { architectureOf, type Config } from '../models/config.js';
import { type Layout, rowsOf, type Target } from '../weights/layout.js';
import type { Adapter, Projection, Weights } from '../weights/weights.js';

/** One of the linear layers that a projection joins. */
export interface Module {
  /** Such as `layers.0.self_attn.q_proj`. */
  readonly name: string;
  readonly inputs: number;
  /** The projection's row for each of its outputs. */
  readonly rows: Int32Array;
}

/** A projection that can have an adapter, as `layers[layer][key]`. */
export interface Site {
  readonly layer: number;
  readonly key: string;
  readonly isRouter: boolean;
  readonly modules: readonly Module[];
}

/** A module's weight gains scale × b a. */
export interface Factors {
  readonly rank: number;
  readonly scale: number;
  /** [rank, inputs] */
  readonly a: Float32Array;
  /** [outputs, rank] */
  readonly b: Float32Array;
}

/** The name without the prefix that some checkpoints and classes of this architecture give it. */
export function bareName(config: Config, name: string): string {
  return name.slice(architectureOf(config).prefixes.find((prefix) => name.startsWith(prefix))?.length);
}

/** Every projection of every layer, but for stacks of experts. */
export function sitesOf(config: Config, { tree }: Layout): Site[] {
  return tree.layers.flatMap((parts, layer) =>
    Object.entries(parts as Record<string, Partial<Projection<Target>>>).flatMap(([key, { weight }]) => {
      if (weight === undefined || weight.stacked) return [];
      const modules = weight.parts.map((part) => ({
        name: bareName(config, part.stored.name).replace(/\.weight$/, ''),
        inputs: weight.shape[1] as number,
        rows: rowsOf(part),
      }));
      return { layer, key, isRouter: weight.role === undefined, modules };
    }),
  );
}

/** As in PEFT, `a` is uniform within one over the square root of the inputs and `b` is zero, so the model starts as it was. */
export function freshFactors({ inputs, rows }: Module, rank: number, scale: number, seed: number): Factors {
  const [a, bound] = [new Float32Array(rank * inputs), inputs ** -0.5];
  for (let i = 0; i < a.length; i++) a[i] = (mix(seed + Math.imul(i, 0x9e3779b9)) / 2 ** 31 - 1) * bound;
  return { rank, scale, a, b: new Float32Array(rows.length * rank) };
}

const projectionAt = ({ layers }: Weights, { layer, key }: Site): Projection =>
  (layers[layer] as Record<string, Projection>)[key];

/** A module of less than the highest rank is padded with zeros, which get no gradient. */
function joined({ weight }: Projection, parts: readonly (readonly [Module, Factors])[]): Adapter {
  const [rows, inputs] = weight.shape;
  const most = Math.max(...parts.map(([, { rank }]) => rank));
  const [a, b, scales] = [parts.length * most * inputs, rows * most, rows * parts.length].map(
    (size) => new Float32Array(size),
  );
  for (const [part, [module, factors]] of parts.entries()) {
    const { rank, scale } = factors;
    a.set(factors.a, part * most * inputs);
    for (const [output, row] of module.rows.entries()) {
      b.set(factors.b.subarray(output * rank, (output + 1) * rank), row * most);
      scales[row * parts.length + part] = scale;
    }
  }
  const upload = (data: Float32Array, height: number): Tensor =>
    weight.device.tensor(data, { shape: [height, data.length / height] });
  return scope(() => ({
    a: upload(a, parts.length * most),
    b: upload(b, rows),
    scales: upload(scales, rows).detach(),
  }));
}

/** Replaces the handles that `isChosen` picks with detached ones, so that gradients and optimisers pass over them. */
export function frozen(weights: Weights, isChosen: (tensor: Tensor) => boolean): Weights {
  const detached = new Map<Tensor, Tensor>();
  const result = mapTensors(weights, (tensor) => {
    if (isChosen(tensor) && !detached.has(tensor)) detached.set(tensor, tensor.detach());
    return detached.get(tensor) ?? tensor;
  });
  for (const tensor of detached.keys()) tensor.free();
  return result;
}

/** Gives an adapter to each projection that has factors for any of its modules. */
export async function attach(
  weights: Weights,
  sites: readonly Site[],
  factors: ReadonlyMap<string, Factors>,
): Promise<void> {
  for (const site of sites) {
    const parts = site.modules.flatMap((module) => {
      const own = factors.get(module.name);
      return own ? [[module, own] as const] : [];
    });
    const projection = projectionAt(weights, site);
    if (parts.length > 0) Object.assign(projection, { adapter: joined(projection, parts) });
    await nextTurn();
  }
}

/** The reverse of `attach`, for the modules that have a rank. The values are those at this call. */
export async function readFactors(
  weights: Weights,
  sites: readonly Site[],
  ranks: ReadonlyMap<string, number>,
): Promise<(readonly [Module, Omit<Factors, 'scale'>])[]> {
  const adapted = sites.flatMap((site) => {
    const { adapter } = projectionAt(weights, site);
    return adapter ? { site, adapter } : [];
  });
  const reads = await Promise.all(adapted.map(({ adapter: { a, b } }) => Promise.all([a.read(), b.read()])));
  const found: (readonly [Module, Omit<Factors, 'scale'>])[] = [];
  for (const [i, { site, adapter }] of adapted.entries()) {
    const [[allA, allB], most] = [reads[i] as Float32Array[], adapter.b.shape[1]];
    for (const [part, module] of site.modules.filter(({ name }) => ranks.has(name)).entries()) {
      const [{ inputs, rows }, rank] = [module, ranks.get(module.name) as number];
      const b = new Float32Array(rows.length * rank);
      for (const [output, row] of rows.entries()) b.set(allB.subarray(row * most, row * most + rank), output * rank);
      found.push([module, { rank, a: allA.subarray(part * most * inputs, (part * most + rank) * inputs), b }]);
    }
    await nextTurn();
  }
  return found;
}
