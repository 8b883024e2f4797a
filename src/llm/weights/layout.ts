// Matches a checkpoint's tensors to its config, and says where on the device each of their rows belongs.

import { showShape } from '../../base/shape.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import type { ModelConfig } from '../models/config.js';
import type { Checkpoint, Stored } from './checkpoint.js';
import type { Norm, Projection, WeightDType, Weights } from './weights.js';

/** Where a stored tensor goes in a target: its row `r` becomes row `firstRow + rowStep * r`. */
export interface Part {
  readonly stored: Stored & { readonly dtype: WeightDType };
  readonly firstRow: number;
  readonly rowStep: number;
  /** If not zero, `r` is first renumbered within its head, so that the two halves of the head interleave. */
  readonly headSize: number;
  /** Stored with its rows as columns. */
  readonly transposed: boolean;
}

/** A tensor to make on the device: a matrix in the model's dtype, or a vector in f32. */
export interface Target {
  readonly shape: readonly [rows: number] | readonly [rows: number, columns: number];
  /** The rows past these are padding. */
  readonly filledRows: number;
  readonly parts: readonly Part[];
}

export interface Layout<Tree = Omit<Weights<Target>, 'dtype'>> {
  readonly targets: readonly Target[];
  readonly tree: Tree;
}

/** A stored projection, and where its rows go in a fused one. */
interface Piece extends Partial<Omit<Part, 'stored'>> {
  readonly name: string;
  readonly rows: number;
}

/** The side of a tensor-core tile. */
const ROW_MULTIPLE = 16;
const HEAD = 'lm_head';
/** Older versions of transformers saved these constants beside the weights. */
const CONSTANT = /\.attn\.(masked_)?bias$|\.rotary_emb\.inv_freq$/;

const padded = (rows: number): number => Math.ceil(rows / ROW_MULTIPLE) * ROW_MULTIPLE;

export class Planner {
  readonly targets: Target[] = [];
  readonly #checkpoint: Checkpoint;
  readonly #prefix: string;
  readonly #used = new Set<Stored>();

  /** Names may come with the `prefix` or without. */
  constructor(checkpoint: Checkpoint, prefix: string) {
    this.#checkpoint = checkpoint;
    this.#prefix = prefix;
  }

  find(name: string): Stored | undefined {
    const { tensors } = this.#checkpoint;
    // The first BERT checkpoints have TensorFlow's names for a norm's weights.
    const older = name.replace(/(?<=LayerNorm\.)\w+$/, (key) => (key === 'weight' ? 'gamma' : 'beta'));
    return [name, older].map((key) => tensors.get(this.#prefix + key) ?? tensors.get(key)).find(Boolean);
  }

  table(name: string, rows: number, columns: number, allRows: number): Target {
    return this.#target([allRows, columns], rows, [this.#part(`${name}.weight`, [rows, columns])]);
  }

  norm(name: string, { hidden, norm }: ModelConfig): Norm<Target> {
    const vector = (key: string): Target => this.#target([hidden], hidden, [this.#part(`${name}.${key}`, [hidden])]);
    return { scale: vector('weight'), shift: norm === 'layer' ? vector('bias') : undefined };
  }

  projection(pieces: readonly Piece[], inputs: number, biased: boolean, isPadded = true): Projection<Target> {
    const outputs = pieces.reduce((sum, { rows }) => sum + rows, 0);
    const allRows = isPadded ? padded(outputs) : outputs;
    const weights = pieces.map(({ name, rows, ...place }) =>
      this.#part(`${name}.weight`, place.transposed ? [inputs, rows] : [rows, inputs], place),
    );
    const biases = (): Part[] =>
      pieces.map(({ name, rows, ...place }) => this.#part(`${name}.bias`, [rows], { ...place, transposed: false }));
    return {
      weight: this.#target([allRows, inputs], outputs, weights),
      bias: biased ? this.#target([allRows], outputs, biases()) : undefined,
      outputs,
    };
  }

  /** Tensors whose names match `unneeded` may be left over. */
  refuseUnused(unneeded = CONSTANT): void {
    const unused = [...this.#checkpoint.tensors.values()].filter(
      (stored) => !this.#used.has(stored) && !unneeded.test(stored.name),
    );
    if (unused.length === 0) return;
    const names = unused.map(({ name }) => name);
    throw this.#mismatch(`the model has no place for ${quoteList(names, 3)}`);
  }

  #target(shape: Target['shape'], filledRows: number, parts: readonly Part[]): Target {
    const target = { shape, filledRows, parts };
    this.targets.push(target);
    return target;
  }

  #part(name: string, shape: readonly number[], place: Partial<Part> = {}): Part {
    const stored = this.find(name);
    if (stored === undefined) {
      throw this.#mismatch(`tensor ${quote(name.startsWith(HEAD) ? name : this.#prefix + name)} is missing`);
    }
    const where = `tensor ${quote(stored.name)} in ${quote(stored.file)}`;
    const { dtype } = stored;
    if (dtype !== 'f32' && dtype !== 'f16' && dtype !== 'bf16') {
      throw new InputError(
        `${printable(this.#checkpoint.folder)}: ${where} is ${dtype}. Convert it to bf16, f16 or f32.`,
      );
    }
    if (stored.shape.join() !== shape.join()) {
      throw this.#mismatch(`${where} has the shape [${stored.shape.slice(0, 8).join(', ')}], not ${showShape(shape)}`);
    }
    this.#used.add(stored);
    return { stored: { ...stored, dtype }, firstRow: 0, rowStep: 1, headSize: 0, transposed: false, ...place };
  }

  #mismatch(reason: string): InputError {
    return new InputError(
      `The weights in ${printable(this.#checkpoint.folder)} do not match its config.json: ${reason}. ` +
        'Use the config that they were saved with.',
    );
  }
}

type LayerPlan = Layout['tree']['layers'][number];

function llamaLayer(planner: Planner, config: ModelConfig, index: number): LayerPlan {
  const { hidden, heads, kvHeads, headSize, intermediate, biases } = config;
  const [queries, keys] = [heads * headSize, kvHeads * headSize];
  const at = `layers.${index}`;
  const qkv = [
    { name: `${at}.self_attn.q_proj`, rows: queries, headSize },
    { name: `${at}.self_attn.k_proj`, rows: keys, headSize, firstRow: queries },
    { name: `${at}.self_attn.v_proj`, rows: keys, firstRow: queries + keys },
  ];
  const up = [
    { name: `${at}.mlp.gate_proj`, rows: intermediate, rowStep: 2 },
    { name: `${at}.mlp.up_proj`, rows: intermediate, rowStep: 2, firstRow: 1 },
  ];
  return {
    attentionNorm: planner.norm(`${at}.input_layernorm`, config),
    qkv: planner.projection(qkv, hidden, biases.qkv),
    output: planner.projection([{ name: `${at}.self_attn.o_proj`, rows: hidden }], queries, biases.output),
    mlpNorm: planner.norm(`${at}.post_attention_layernorm`, config),
    up: planner.projection(up, hidden, biases.mlp),
    down: planner.projection([{ name: `${at}.mlp.down_proj`, rows: hidden }], intermediate, biases.mlp),
  };
}

function gpt2Layer(planner: Planner, config: ModelConfig, index: number): LayerPlan {
  const { hidden, intermediate } = config;
  const conv1d = (name: string, rows: number, inputs: number): Projection<Target> =>
    planner.projection([{ name: `h.${index}.${name}`, rows, transposed: true }], inputs, true);
  return {
    attentionNorm: planner.norm(`h.${index}.ln_1`, config),
    qkv: conv1d('attn.c_attn', 3 * hidden, hidden),
    output: conv1d('attn.c_proj', hidden, hidden),
    mlpNorm: planner.norm(`h.${index}.ln_2`, config),
    up: conv1d('mlp.c_fc', intermediate, hidden),
    down: conv1d('mlp.c_proj', hidden, intermediate),
  };
}

const GPT2 = { prefix: 'transformer.', embedding: 'wte', positions: 'wpe', finalNorm: 'ln_f', layer: gpt2Layer };
const LLAMA = {
  prefix: 'model.',
  embedding: 'embed_tokens',
  positions: undefined,
  finalNorm: 'norm',
  layer: llamaLayer,
};

/** Throws unless every tensor that the config asks for is there, with its shape, and no other. */
export function planLayout(config: ModelConfig, checkpoint: Checkpoint): Layout {
  const { vocabulary, hidden, context } = config;
  const names = config.architecture === 'gpt2' ? GPT2 : LLAMA;
  const planner = new Planner(checkpoint, names.prefix);
  const tokenTable = (name: string): Target => planner.table(name, vocabulary, hidden, padded(vocabulary));
  const [hasEmbedding, hasHead] = [names.embedding, HEAD].map((name) => planner.find(`${name}.weight`) !== undefined);
  // Tied weights are saved under either name. Saved under both they may differ, and transformers then keeps both.
  const tied = config.tied && !(hasEmbedding && hasHead);
  const embedding = tokenTable(tied && hasHead ? HEAD : names.embedding);
  const tree = {
    embedding,
    positions: names.positions === undefined ? undefined : planner.table(names.positions, context, hidden, context),
    layers: Array.from({ length: config.layers }, (_, index) => names.layer(planner, config, index)),
    finalNorm: planner.norm(names.finalNorm, config),
    head: { weight: tied ? embedding : tokenTable(HEAD), bias: undefined, outputs: vocabulary },
  };
  planner.refuseUnused();
  return { targets: planner.targets, tree };
}
