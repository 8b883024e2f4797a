// The device's part of speculation: drafts tokens, runs the model over them in one pass, and keeps those that it would have chosen.
//
// A token is the argmax of its logits plus noise that depends only on the seed, the row, the position and the token. A draft is drawn
// with the same noise, and is accepted if it is the model's own token. So the output is exactly that of plain decoding.

import type { Sliced } from '../../base/slices.js';
import { type DeviceBuffer, type Stream, scope, type Tensor, tensorsOf } from '../../index.js';
import { attention } from '../../nn/index.js';
import { attentionOf, inputsOf, widen } from '../engine/batch.js';
import type { Layers, PagedCache } from '../engine/paged-cache.js';
import type { Plan } from '../engine/plan.js';
import { empty } from '../models/append.js';
import type { Batch, Network } from '../models/network.js';
import { drawPlainly } from '../sampling/sampler.js';
import { FIELDS } from '../sampling/settings.js';
import { viewOf } from '../sampling/words.js';
import { MOST_ROWS, WIDEST } from './governor.js';
import { accept, begin, copySettings, layOut, locate, lookUp, recall } from './kernels.js';
import type { WideLayout, WidePlan } from './plan.js';

/** A smaller model with the same vocabulary, or a search of the row's own text. */
export type Draft = Network | 'lookup';

type Words = DeviceBuffer<'i32'>;

/** What all the passes of a step share. */
interface Shared {
  readonly layout: WideLayout;
  readonly words: Words;
  /** The arguments of the kernels that read rows. */
  readonly args: Record<'starts' | 'counts' | 'proposals' | 'table', Words> &
    Record<'width' | 'columns' | 'pageTokens', number> & { history: Tensor };
}

const LOOKUP_BLOCK = { parallel: 512, serial: 8 } as const;

export class Speculator {
  readonly #stream: Stream;
  readonly #network: Network;
  readonly #draft: Draft;
  readonly #cache: PagedCache;
  readonly #latest: Words;
  /** For each slot, the position of its newest token. It is kept only while the host is unsure of that. */
  readonly #positions: Words;
  readonly #proposals: Words;

  constructor(stream: Stream, network: Network, draft: Draft, cache: PagedCache, latest: Words) {
    this.#stream = stream;
    this.#network = network;
    this.#draft = draft;
    this.#cache = cache;
    this.#latest = latest;
    this.#positions = stream.zeros('i32', latest.length);
    this.#proposals = stream.zeros('i32', MOST_ROWS * WIDEST);
  }

  takeOver(other: Speculator): void {
    this.#stream.copy(this.#positions, other.#positions);
  }

  /** Corrects the words of a plain step that follows one which speculated. */
  locate({ layout, sampling, unsure }: Plan, words: Words): void {
    if (!unsure) return;
    const sections = {
      ...{ positionsAt: layout.positions.start, pagesAt: layout.pages.start, totalsAt: layout.totals.start },
      ...{ lengthsAt: layout.lengths.start, tableAt: layout.table.start, settingsAt: sampling.settings.start },
    };
    const sizes = { columns: layout.columns, pageTokens: this.#cache.history.shape[1] };
    const args = { words, unsure: unsure.start, positions: this.#positions, ...sections, ...sizes };
    this.#stream.launch(locate(), { threads: unsure.length / 3 }, args);
  }

  /** Computes the draft model's keys and values for tokens that went by without it. */
  *catchUp({ data, layout }: Plan): Sliced<void> {
    const [stream, draft] = [this.#stream, this.#draft as Network];
    const { history } = this.#cache;
    const words = stream.upload(data);
    const inputs = scope(() => inputsOf(layout, words));
    const { ids, positions, pages } = inputs.tokens;
    const sizes = { pageTokens: history.shape[1], vocabulary: draft.config.vocabulary };
    const known = empty(stream, 'i32', ids.size);
    stream.launch(recall(), { threads: ids.size }, { positions, pages, history, ids: known, ...sizes });
    const batch = { stream, ...inputs.tokens, ids: known, ...this.#cache.draft, attend: attentionOf(layout, inputs) };
    const states = yield* draft.hiddenStates(batch, inputs.lasts);
    for (const each of [...tensorsOf(inputs), known, states, words]) each.free();
  }

  /** The model's logits after each row's newest token and after each of its drafts. It also fills in the lengths of `settings`. */
  *logits(layout: WideLayout, given: Words, settings: Words): Sliced<Tensor> {
    const [stream, draft, { history }] = [this.#stream, this.#draft, this.#cache];
    const { rows, width, columns } = layout;
    const [words, starts, counts] = [given.length, rows, rows].map((length) => stream.empty('i32', length));
    const own = { starts, counts, proposals: this.#proposals, width };
    const state = { positions: this.#positions, latest: this.#latest };
    stream.launch(begin(), { threads: words.length }, { given, words, settings, ...state, ...own });
    const args = { ...own, table: viewOf(words, layout.table), columns, pageTokens: history.shape[1], history };
    const shared = { layout, words, args };
    if (draft === 'lookup') {
      const block = LOOKUP_BLOCK[stream.device.info.parallel ? 'parallel' : 'serial'];
      stream.launch(lookUp(), { blocks: rows, block }, args);
    } else yield* this.#drawDrafts(draft, shared, settings);
    const logits = yield* this.#pass(this.#network, this.#cache.model, shared, 0, width);
    for (const each of [words, starts, counts]) each.free();
    return logits;
  }

  /** Follows the sampler, whose `tokens` it overwrites. */
  accept({ layout, chunks }: WidePlan, words: Words, tokens: Words): void {
    const state = { proposals: this.#proposals, positions: this.#positions, latest: this.#latest };
    const args = { records: viewOf(words, layout.records), width: layout.width, tokens, ...state };
    this.#stream.launch(accept(), { threads: chunks.length }, args);
  }

  *#drawDrafts(draft: Network, shared: Shared, settings: Words): Sliced<void> {
    const { rows, width } = shared.layout;
    const length = rows * FIELDS.RECORD;
    const copies = this.#stream.empty('i32', (width - 1) * length);
    this.#stream.launch(copySettings(), { threads: copies.length }, { settings, rows, width, copies });
    for (let i = 0; i < width - 1; i++) {
      // If the last step accepted all its drafts, the draft model has yet to see the token before the newest.
      const [first, span] = i === 0 ? [-1, 2] : [i, 1];
      const logits = yield* this.#pass(draft, this.#cache.draft, shared, first, span);
      drawPlainly(logits, copies.view(i * length, length), this.#proposals);
      logits.free();
    }
    copies.free();
  }

  /** The model gives the logits after each token, and a draft model those after each row's last. */
  *#pass(
    network: Network,
    layers: Layers,
    { layout, words, args }: Shared,
    first: number,
    span: number,
  ): Sliced<Tensor> {
    const stream = this.#stream;
    const { rows, columns } = layout;
    const isDraft = network !== this.#network;
    const widened = isDraft ? undefined : layout.widened;
    const [ids, positions, pages, totals] = [0, 1, 2, 3].map(() => empty(stream, 'i32', rows * span));
    const [lengths, offsets] = [0, 1].map(() => empty(stream, 'i32', rows));
    const tokens = { ids, positions, pages, totals };
    const sizes = { first, span, vocabulary: network.config.vocabulary };
    stream.launch(layOut(isDraft), { threads: rows * span }, { ...args, ...sizes, ...tokens, lengths, offsets });
    const tables = scope(() => ({
      pages: viewOf(words, widened?.table ?? layout.table).asTensor([rows, columns]),
      widened: widened && viewOf(words, widened.pages).asTensor(),
    }));
    const options = { lengths, pages: tables.pages, ...(span > 1 && { causal: true, offset: offsets }) };
    const attend: Batch['attend'] = (queries, keys, values, reach) => {
      const [k, v] = [keys, values].map((x) => (tables.widened ? widen(x, tables.widened, queries.dtype) : x));
      return attention(queries.reshape([rows, span, -1]), k, v, { ...options, ...reach }).reshape(queries.shape);
    };
    const states = yield* network.hiddenStates({ stream, ...tokens, ...layers, attend });
    const logits = scope(() =>
      network.logitsAfter(isDraft && span > 1 ? states.slice(0, span - 1, undefined, span).copy() : states),
    );
    for (const each of [...tensorsOf([tokens, tables]), lengths, offsets, states]) each.free();
    return logits;
  }
}
