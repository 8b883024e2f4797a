// Matches a checkpoint's tensors to its config, and says where on the device each of their rows belongs.

import { showShape } from '../../base/shape.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import { architectureOf, type Config } from '../models/config.js';
import type { Checkpoint, Stored } from './checkpoint.js';
import type { Norm, Projection, Weights } from './weights.js';

/** Where a stored tensor goes in a target: its row `r` becomes row `firstRow + rowStep * r`. */
export interface Part {
  readonly stored: Stored;
  readonly firstRow: number;
  readonly rowStep: number;
  /** If set, `r` is first renumbered so that the two halves of the rows alternate. */
  readonly interleaved: boolean;
  /** Added to each element. */
  readonly plus: number;
  /** Stored with its rows as columns. */
  readonly transposed: boolean;
}

/** A tensor to make on the device: a matrix in the model's dtype, or a vector in f32. */
export interface Target {
  readonly shape: readonly [rows: number] | readonly [rows: number, columns: number];
  /** The rows past these are padding. */
  readonly filledRows: number;
  readonly parts: readonly Part[];
  /** What `quantize` may round it as: a layer's weights, or a row for each token. */
  readonly role?: 'linear' | 'tokens';
  /** For a stack of experts' matrices, the rows of each. */
  readonly stacked?: number;
}

type Traits = Pick<Target, 'role' | 'stacked'>;

export interface Layout<Tree = Omit<Weights<Target>, 'dtype'>> {
  readonly targets: readonly Target[];
  readonly tree: Tree;
  readonly overflowsF16?: boolean;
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

/** The target's row for each of the part's outputs, in the order that transformers has them. */
export function rowsOf({ stored, firstRow, rowStep, interleaved, transposed }: Part): Int32Array {
  const count = stored.shape[transposed ? 1 : 0];
  const alternated = (row: number): number => (2 * row < count ? 2 * row : 2 * row - count + 1);
  return new Int32Array(count).map((_, row) => firstRow + rowStep * (interleaved ? alternated(row) : row));
}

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

  table(name: string, rows: number, columns: number, allRows: number, traits: Traits = {}): Target {
    return this.#target([allRows, columns], rows, [this.#part(`${name}.weight`, [rows, columns])], traits);
  }

  norm(name: string, { hidden, norm }: Config, size = hidden): Norm<Target> {
    const plus = norm === 'rmsPlusOne' ? 1 : 0;
    const vector = (key: string): Target =>
      this.#target([size], size, [this.#part(`${name}.${key}`, [size], { plus })]);
    return { scale: vector('weight'), shift: norm === 'layer' ? vector('bias') : undefined };
  }

  projection(
    pieces: readonly Piece[],
    inputs: number,
    biased: boolean,
    { isPadded = true, ...traits }: Traits & { isPadded?: boolean } = {},
  ): Projection<Target> {
    const outputs = pieces.reduce((sum, { rows }) => sum + rows, 0);
    const allRows = isPadded ? padded(outputs) : outputs;
    const weights = pieces.map(({ name, rows, ...place }) => {
      const key = `${name}.weight`;
      const transposed = place.transposed === true && !this.#checkpoint.isGguf && !this.find(key)?.quantised;
      return this.#part(key, transposed ? [inputs, rows] : [rows, inputs], { ...place, transposed });
    });
    const biases = (): Part[] =>
      pieces.map(({ name, rows, ...place }) => this.#part(`${name}.bias`, [rows], { ...place, transposed: false }));
    return {
      weight: this.#target([allRows, inputs], outputs, weights, { role: 'linear', ...traits }),
      bias: biased ? this.#target([allRows], outputs, biases()) : undefined,
      outputs,
    };
  }

  /** Tensors whose names match `unneeded` may be left over. */
  refuseUnused(unneeded = CONSTANT): void {
    const unused = [...this.#checkpoint.tensors.values()].filter(
      (stored) => !this.#used.has(stored) && !stored.isOptional && !unneeded.test(stored.name),
    );
    if (unused.length === 0) return;
    const names = unused.map(({ name }) => name);
    throw this.#mismatch(`the model has no place for ${quoteList(names, 3)}`);
  }

  #target(shape: Target['shape'], filledRows: number, parts: readonly Part[], traits?: Traits): Target {
    const target = { shape, filledRows, parts, ...traits };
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
    if (!stored.quantised && dtype !== 'f32' && dtype !== 'f16' && dtype !== 'bf16') {
      throw new InputError(
        `${printable(this.#checkpoint.folder)}: ${where} is ${dtype}. Convert it to bf16, f16 or f32.`,
      );
    }
    if (stored.shape.join() !== shape.join()) {
      throw this.#mismatch(`${where} has the shape [${stored.shape.slice(0, 8).join(', ')}], not ${showShape(shape)}`);
    }
    this.#used.add(stored);
    return {
      stored,
      firstRow: 0,
      rowStep: 1,
      interleaved: false,
      plus: 0,
      transposed: false,
      ...place,
    };
  }

  #mismatch(reason: string): InputError {
    const { folder, isGguf } = this.#checkpoint;
    if (isGguf) return new InputError(`The weights in ${printable(folder)} do not match its metadata: ${reason}.`);
    return new InputError(
      `The weights in ${printable(folder)} do not match its config.json: ${reason}. ` +
        'Use the config that they were saved with.',
    );
  }
}

/** Throws unless every tensor that the config asks for is there, with its shape, and no other. */
export function planLayout(config: Config, checkpoint: Checkpoint): Layout {
  const { vocabulary, hidden, context } = config;
  const architecture = architectureOf(config);
  const { prefixes, names, unneeded } = architecture;
  const has = (name: string): boolean => checkpoint.tensors.has(`${name}.weight`);
  const planner = new Planner(checkpoint, prefixes.find((prefix) => has(prefix + names.finalNorm)) ?? prefixes[0]);
  const tokenTable = (name: string): Target =>
    planner.table(name, vocabulary, hidden, padded(vocabulary), { role: 'tokens' });
  const head = has(`language_model.${HEAD}`) ? `language_model.${HEAD}` : HEAD;
  const [hasEmbedding, hasHead] = [names.embedding, head].map((name) => planner.find(`${name}.weight`) !== undefined);
  // Tied weights are saved under either name. Saved under both they may differ, and transformers then keeps both.
  const tied = config.tied && !(hasEmbedding && hasHead);
  const embedding = tokenTable(tied && hasHead ? head : names.embedding);
  const tree = {
    embedding,
    positions: names.positions === undefined ? undefined : planner.table(names.positions, context, hidden, context),
    layers: Array.from({ length: config.layers }, (_, index) => architecture.planLayer(planner, config, index)),
    finalNorm: planner.norm(names.finalNorm, config),
    head: { weight: tied ? embedding : tokenTable(head), bias: undefined, outputs: vocabulary },
  };
  planner.refuseUnused(unneeded);
  return { targets: planner.targets, tree, overflowsF16: architecture.overflowsF16 };
}
