// The epilogues of the projections, which handle two adjacent outputs at a time. The same code runs at the end of the
// fused matmul kernel, and in a kernel of its own after a library's matmul.

import type { Kernel, Thread } from '../../index.js';
import type { ModelConfig } from '../models/config.js';
import type { WeightDType } from '../weights/weights.js';

export type Numbers = { [index: number]: number; readonly length: number };
export type Arrays = Readonly<Record<string, Numbers>> & Readonly<Record<'pageTokens' | 'epsilon', number>>;
export type Fixed = Readonly<Record<string, number>>;

export interface Epilogue {
  readonly schema: Kernel['schema'];
  readonly constants: Readonly<Record<string, number | boolean>>;
  /**
   * Loads everything that `finish` needs into `held`. The fused kernel does this while the weights are still loading.
   */
  gather(a: Arrays, t: Thread, c: Fixed, token: number, column: number, held: Numbers): void;
  /**
   * Writes the outputs `x` and `y`. Returns their share of the token's sum of squares, if the next RMSNorm needs it.
   */
  finish(a: Arrays, t: Thread, c: Fixed, token: number, column: number, x: number, y: number, held: Numbers): number;
}

/** The compile-time parameters of an epilogue. */
export type EpilogueForm =
  | ({ readonly kind: 'attention'; readonly rotates: boolean } & Pick<ModelConfig, 'heads' | 'kvHeads' | 'headSize'>)
  /** With `prepares`, it also applies the next RMSNorm, except for the division by the root mean square. */
  | { readonly kind: 'residual'; readonly prepares: boolean }
  | { readonly kind: 'activation'; readonly activation: ModelConfig['activation'] }
  | { readonly kind: 'logits' };

export interface ProjectionForm {
  readonly dtype: WeightDType;
  readonly epilogue: EpilogueForm;
  readonly OUTPUTS: number;
  readonly BIASED: boolean;
}

const NOTHING: Epilogue['gather'] = () => {};

/** Applies the rotary embedding to queries and keys, and writes keys and values to the KV cache. */
function attention(
  dtype: WeightDType,
  { heads, kvHeads, headSize, rotates }: EpilogueForm & { kind: 'attention' },
): Epilogue {
  const array = `${dtype}[]` as const;
  return {
    schema: {
      positions: 'i32[]',
      pages: 'i32[]',
      frequencies: 'f32[]',
      pageTokens: 'i32',
      queries: array,
      keys: array,
      values: array,
    },
    constants: {
      SIZE: headSize,
      KV_HEADS: kvHeads,
      QUERIES: heads * headSize,
      KEYS: kvHeads * headSize,
      ROTATES: rotates,
    },
    gather: (a, t, c, token, column, held) => {
      const position = a.positions[token];
      held[0] = position < 0 ? -1 : position % a.pageTokens;
      held[3] = a.pages[token];
      held[1] = 1;
      if (c.ROTATES) {
        const angle = column < c.QUERIES + c.KEYS ? t.f32(position) * a.frequencies[(column % c.SIZE) >> 1] : 0;
        held[1] = Math.cos(angle);
        held[2] = Math.sin(angle);
      }
    },
    finish: (a, t, c, token, column, x, y, held) => {
      const place = t.i32(held[0]);
      const turned = [x * held[1] - y * held[2], x * held[2] + y * held[1]];
      for (let e = 0; e < 2; e++) {
        const past = column + e - c.QUERIES;
        if (past < 0) a.queries[token * c.QUERIES + column + e] = turned[e];
        else if (place >= 0 && past < 2 * c.KEYS) {
          const head = t.index(t.i32(held[3])) * c.KV_HEADS + Math.trunc((past % c.KEYS) / c.SIZE);
          const at = (head * a.pageTokens + place) * c.SIZE + (past % c.SIZE);
          if (past < c.KEYS) a.keys[at] = turned[e];
          else a.values[at] = turned[e];
        }
      }
      return 0;
    },
  };
}

function residual(dtype: WeightDType, prepares: boolean): Epilogue {
  return {
    schema: { residual: 'f32[]', ...(prepares && { nextScale: 'f32[]', next: `${dtype}[]`, nextSquares: 'f32[]' }) },
    constants: {},
    gather: (a, _t, c, token, column, held) => {
      for (let e = 0; e < 2; e++) {
        if (column + e < c.OUTPUTS) held[e] = a.residual[token * c.OUTPUTS + column + e];
        if (c.PREPARES) if (column + e < c.OUTPUTS) held[2 + e] = a.nextScale[column + e];
      }
    },
    finish: (a, _t, c, token, column, x, y, held) => {
      const sums = [held[0] + x, held[1] + y];
      for (let e = 0; e < 2; e++) {
        if (column + e < c.OUTPUTS) a.residual[token * c.OUTPUTS + column + e] = sums[e];
        if (c.PREPARES) if (column + e < c.OUTPUTS) a.next[token * c.OUTPUTS + column + e] = sums[e] * held[2 + e];
      }
      return sums[0] * sums[0] + sums[1] * sums[1];
    },
  };
}

function activation(dtype: WeightDType, name: ModelConfig['activation']): Epilogue {
  return {
    schema: { out: `${dtype}[]` },
    constants: { GATED: name === 'swiglu', EXACT: name === 'gelu' },
    gather: NOTHING,
    finish: (a, t, c, token, column, x, y) => {
      if (c.GATED) a.out[(token * c.OUTPUTS + column) >> 1] = (x / (1 + Math.exp(-x))) * y;
      else {
        for (let e = 0; e < 2; e++) {
          const z = e === 0 ? x : y;
          const slope = c.EXACT
            ? t.erf(z * Math.SQRT1_2)
            : Math.tanh(Math.sqrt(2 / Math.PI) * (z + 0.044715 * z * z * z));
          if (column + e < c.OUTPUTS) a.out[token * c.OUTPUTS + column + e] = 0.5 * z * (1 + slope);
        }
      }
      return 0;
    },
  };
}

const LOGITS: Epilogue = {
  schema: { out: 'f32[]' },
  constants: {},
  gather: NOTHING,
  finish: (a, _t, c, token, column, x, y) => {
    a.out[token * c.OUTPUTS + column] = x;
    if (column + 1 < c.OUTPUTS) a.out[token * c.OUTPUTS + column + 1] = y;
    return 0;
  },
};

export function epilogueOf(dtype: WeightDType, form: EpilogueForm): Epilogue {
  if (form.kind === 'attention') return attention(dtype, form);
  if (form.kind === 'residual') return residual(dtype, form.prepares);
  return form.kind === 'activation' ? activation(dtype, form.activation) : LOGITS;
}
