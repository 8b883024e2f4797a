// How large the engine's pages, steps and cache are, for a model on a device.

import { DTYPES } from '../../base/dtype.js';
import { formatBytes } from '../../base/errors.js';
import { PackedMatrix } from '../../index.js';
import type { Network } from '../models/network.js';
import { weightBytesOf } from '../weights/weights.js';
import type { Limits } from './scheduler.js';

export interface Sizing extends Limits {
  readonly pageBytes: number;
  readonly firstPages: number;
  /** What `maxCacheBytes` allows, or Infinity. */
  readonly mostPages: number;
  /** Whether the cache grows to keep prefixes, and not only for running sequences. */
  readonly keepsPrefixes: boolean;
  /** Roughly what the largest step's temporaries take. The cache leaves room for them. */
  readonly stepBytes: number;
  /**
   * The most steps in flight. A GPU needs enough to stay busy while the host pauses, but each delays a new request, and is
   * wasted on a row that has stopped.
   */
  readonly ahead: number;
}

/** A page holds a whole tile of attention's keys, which can then be loaded in bulk. A short context gets smaller pages. */
const PAGE_TOKENS = 128;
const LEAST_PAGES_IN_CONTEXT = 8;
const SLOTS = 256;
const FIRST_TOKENS = 8192;
const FIRST_BYTES = 2 ** 28;
const LARGE_CARD_BYTES = 2 ** 35;

const STEPS = {
  cpu: { stepTokens: 512, mixedTokens: 128, ahead: 2 },
  smallCard: { stepTokens: 2048, mixedTokens: 512, ahead: 6 },
  largeCard: { stepTokens: 8192, mixedTokens: 2048, ahead: 6 },
} as const;

type Sized = Pick<Network, 'config' | 'weights'>;

const cachedBytesOf = ({ config, weights }: Sized): number =>
  2 * config.layers * config.kvHeads * config.headSize * DTYPES[config.cacheDType ?? weights.dtype].bytes;

/** A `draft` model's keys and values are in the same pages. */
export function sizingOf(model: Sized, maxCacheBytes?: number, draft?: Sized): Sizing {
  const { config, weights } = model;
  const { heads, headSize, hidden, intermediate, vocabulary, context, experts } = config;
  const { kind, memoryBytes } = weights.embedding.device.info;
  const { bytes } = DTYPES[weights.dtype];
  const steps = kind === 'cpu' ? STEPS.cpu : memoryBytes < LARGE_CARD_BYTES ? STEPS.smallCard : STEPS.largeCard;
  const pageTokens = Math.min(PAGE_TOKENS, 2 ** Math.max(0, Math.floor(Math.log2(context / LEAST_PAGES_IN_CONTEXT))));
  const pageBytes = pageTokens * (cachedBytesOf(model) + (draft ? cachedBytesOf(draft) : 0) + DTYPES.i32.bytes);
  const mostPages = Math.floor((maxCacheBytes ?? Infinity) / pageBytes);
  if (mostPages * pageTokens < 2) {
    throw new RangeError(
      `maxCacheBytes is ${maxCacheBytes}, but this model needs ${pageBytes} (${formatBytes(pageBytes)}) for ` +
        `each page of ${pageTokens} tokens.`,
    );
  }
  const first = Math.min(FIRST_TOKENS / pageTokens, Math.min(FIRST_BYTES, memoryBytes / 100) / pageBytes, mostPages);
  const widest = Math.max(3 * intermediate, experts ? experts.active * (3 * experts.width + hidden) : 0);
  const tokenBytes = bytes * (widest + 8 * heads * headSize) + 12 * hidden;
  // A step's temporaries may take a sixteenth of the device. Weights are quantised to save memory, so beside those they take less.
  const isPacked = Object.values(weights.layers[0] as object).some(({ weight }) => weight instanceof PackedMatrix);
  const besideWeights = isPacked ? Math.max(weightBytesOf(weights) / 8, steps.mixedTokens * tokenBytes) : Infinity;
  const mostTokens = Math.min(memoryBytes / 16, besideWeights) / tokenBytes;
  const stepTokens = Math.min(steps.stepTokens, 2 ** Math.max(0, Math.floor(Math.log2(mostTokens))));
  return {
    ...{ stepTokens, mixedTokens: Math.min(steps.mixedTokens, stepTokens), ahead: steps.ahead },
    ...{ pageTokens, pageBytes, mostPages, slots: SLOTS, firstPages: Math.max(1, Math.floor(first)) },
    recomputeAfter: config.attention[0].rope?.long?.after,
    draftContext: draft?.config.context,
    keepsPrefixes: maxCacheBytes !== undefined,
    stepBytes: Math.min(stepTokens * tokenBytes + 12 * SLOTS * vocabulary, Math.floor(memoryBytes / 8)),
  };
}
