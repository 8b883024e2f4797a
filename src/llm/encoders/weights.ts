// The names of an encoder's weights in its checkpoint, and their loading.

import { join } from 'node:path';
import type { Device, Tensor } from '../../index.js';
import type { Config } from '../models/config.js';
import type { Checkpoint } from '../weights/checkpoint.js';
import { type Layout, Planner, type Target } from '../weights/layout.js';
import {
  freeWeights,
  loadLayout,
  type Norm,
  type Projection,
  type WeightDType,
  type WeightOptions,
} from '../weights/weights.js';
import type { Dense } from './pipeline.js';

export type EncoderConfig = Config & Required<Pick<Config, 'encoder' | 'pipeline'>>;

/** Projections have no rows of padding. */
interface Network<T> {
  readonly embedding: T;
  readonly positions: T;
  readonly tokenTypes: T;
  readonly embeddingNorm: Norm<T>;
  readonly layers: readonly (Record<'qkv' | 'output' | 'up' | 'down', Projection<T>> &
    Record<'attentionNorm' | 'mlpNorm', Norm<T>>)[];
  /** A reranker's two layers. */
  readonly classifier: Record<'pooler' | 'score', Projection<T>> | undefined;
}

export interface EncoderWeights extends Network<Tensor> {
  readonly dtype: WeightDType;
  /** In f32, at the index of each dense step of the pipeline. */
  readonly dense: readonly (Projection | undefined)[];
}

/** Constants that older versions of transformers saved, and the heads of other tasks. */
const UNNEEDED = /embeddings\.(position|token_type)_ids$|^(\w+\.)?pooler\.|^(cls|lm_head|classifier)\./;

function planNetwork(config: EncoderConfig, checkpoint: Checkpoint): Layout<Network<Target>> {
  const { hidden, intermediate, encoder } = config;
  const isBert = config.architecture === 'bert';
  const planner = new Planner(checkpoint, isBert ? 'bert.' : 'roberta.');
  const table = (name: string, rows: number): Target =>
    planner.table(`embeddings.${name}_embeddings`, rows, hidden, rows);
  const linear = (names: string[], rows: number, inputs: number): Projection<Target> =>
    planner.projection(
      names.map((name, at) => ({ name, rows, firstRow: at * rows })),
      inputs,
      true,
      { isPadded: false },
    );
  const layer = (at: string): Network<Target>['layers'][number] => ({
    qkv: linear(
      ['query', 'key', 'value'].map((name) => `${at}.attention.self.${name}`),
      hidden,
      hidden,
    ),
    output: linear([`${at}.attention.output.dense`], hidden, hidden),
    attentionNorm: planner.norm(`${at}.attention.output.LayerNorm`, config),
    up: linear([`${at}.intermediate.dense`], intermediate, hidden),
    down: linear([`${at}.output.dense`], hidden, intermediate),
    mlpNorm: planner.norm(`${at}.output.LayerNorm`, config),
  });
  const [pooler, score] = isBert ? ['pooler.dense', 'classifier'] : ['classifier.dense', 'classifier.out_proj'];
  const tree = {
    embedding: table('word', config.vocabulary),
    positions: table('position', encoder.positions),
    tokenTypes: table('token_type', encoder.tokenTypes),
    embeddingNorm: planner.norm('embeddings.LayerNorm', config),
    layers: Array.from({ length: config.layers }, (_, index) => layer(`encoder.layer.${index}`)),
    classifier:
      config.pipeline.task === 'rerank'
        ? { pooler: linear([pooler], hidden, hidden), score: linear([score], 1, hidden) }
        : undefined,
  };
  planner.refuseUnused(UNNEEDED);
  return { targets: planner.targets, tree };
}

function planDense({ inputs, outputs, biased }: Dense, checkpoint: Checkpoint): Layout<Projection<Target>> {
  const planner = new Planner(checkpoint, '');
  const tree = planner.projection([{ name: 'linear', rows: outputs }], inputs, biased, { isPadded: false });
  planner.refuseUnused();
  return { targets: planner.targets, tree };
}

export async function loadEncoderWeights(
  gpu: Device,
  folder: string,
  config: EncoderConfig,
  options: WeightOptions,
): Promise<EncoderWeights> {
  const loadDense = (step: Dense): Promise<Projection> =>
    loadLayout(gpu, join(folder, step.folder), (found) => planDense(step, found), {
      signal: options.signal,
      dtype: 'f32',
    });
  const dense: (Projection | undefined)[] = [];
  try {
    for (const step of config.pipeline.steps) dense.push(step.kind === 'dense' ? await loadDense(step) : undefined);
    return { ...(await loadLayout(gpu, folder, (found) => planNetwork(config, found), options)), dense };
  } catch (error) {
    freeWeights(dense);
    throw error;
  }
}
