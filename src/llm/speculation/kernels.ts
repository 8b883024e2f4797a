// The kernels that follow a row's position while only the device knows it, draft from its own text, and accept drafted tokens.

import { memoise } from '../../base/containers/memoise.js';
import { type KernelArray, kernel, type Thread } from '../../index.js';
import { FIELDS } from '../sampling/settings.js';

/** Where each field is in the record of a speculating row, and the record's length. */
export const OWN = {
  OWN_SLOT: 0,
  /** The position of its newest token and that token, or -1 where only the device knows. */
  START: 1,
  TOKEN: 2,
  /** The tokens to check, with the newest. It is 0 for padding. */
  COUNT: 3,
  /** The last position that the row may compute. */
  LAST: 4,
  OWN_RECORD: 8,
} as const;

/** Among a step's sampled tokens, one that the row does not get. */
export const REJECTED = -2;
/** A lookup compares at most this many of a row's last tokens. */
export const LONGEST_MATCH = 7;
/** A match is ranked by its length, and then by its position in these low bits. */
const POSITION_BITS = 28;

const CONSTANTS = { ...FIELDS, ...OWN, REJECTED, LONGEST_MATCH, POSITION_BITS };
type Constants = typeof CONSTANTS;

/** `positions` has the position of each slot's newest token. */
function startOf(c: Constants, records: KernelArray, positions: KernelArray, row: number): number {
  const known = records[row * c.OWN_RECORD + c.START];
  return known >= 0 ? known : positions[records[row * c.OWN_RECORD + c.OWN_SLOT]];
}

/** A row that has reached its last token, while the host has yet to see that, checks none. */
function countOf(c: Constants, records: KernelArray, row: number, start: number): number {
  return Math.max(0, Math.min(records[row * c.OWN_RECORD + c.COUNT], records[row * c.OWN_RECORD + c.LAST] + 1 - start));
}

/** Where the cache has a position of a row. */
function placeOf(
  t: Thread,
  a: { table: KernelArray; columns: number; pageTokens: number },
  row: number,
  position: number,
): number {
  return (
    t.index(a.table[row * a.columns + Math.trunc(position / a.pageTokens)]) * a.pageTokens + (position % a.pageTokens)
  );
}

const PAGED = { table: 'i32[]', columns: 'i32', pageTokens: 'i32', history: 'i32[]' } as const;
/** For each row: its first position, its count, and `width` tokens, of which the first is its newest and the rest are drafted. */
const ROWS = { starts: 'i32[]', counts: 'i32[]', proposals: 'i32[]', width: 'i32' } as const;

/** Copies a step's words, which start with the rows' records, and finds where each row is. */
export const begin = memoise(() =>
  kernel(
    { given: 'i32[]', words: 'i32[]', settings: 'i32[]', positions: 'i32[]', latest: 'i32[]', ...ROWS } as const,
    (a, t, c) => {
      const row = t.i32(t.global.x);
      a.words[row] = a.given[row];
      if (row >= a.starts.length) return;
      const start = c.startOf(c, a.given, a.positions, row);
      const count = c.countOf(c, a.given, row, start);
      const token = a.given[row * c.OWN_RECORD + c.TOKEN];
      a.starts[row] = start;
      a.counts[row] = count;
      a.proposals[row * a.width] = token >= 0 ? token : a.latest[a.given[row * c.OWN_RECORD + c.OWN_SLOT]];
      for (let i = 0; i < a.width; i++) {
        if (i > 0) a.proposals[row * a.width + i] = 0;
        a.settings[(row * a.width + i) * c.RECORD + c.LENGTH] = i < count ? start + i + 1 : 0;
      }
    },
    {
      name: 'beginSpeculation',
      writes: ['words', 'settings', 'starts', 'counts', 'proposals'],
      helpers: { startOf, countOf },
      constants: CONSTANTS,
    },
  ),
);

/**
 * Lays out a pass over `span` tokens of each row, from `first` places after its newest, with a thread for each token. The model's
 * pass notes its tokens in their pages. A draft's pass needs no row's last token, since nothing is drafted after that.
 */
export const layOut = memoise((IS_DRAFT: boolean) =>
  kernel(
    {
      ...{ ...PAGED, ...ROWS, first: 'i32', span: 'i32', vocabulary: 'i32' },
      ...{ ids: 'i32[]', positions: 'i32[]', pages: 'i32[]', totals: 'i32[]', lengths: 'i32[]', offsets: 'i32[]' },
    } as const,
    (a, t, c) => {
      const token = t.i32(t.global.x);
      const row = Math.trunc(token / a.span);
      const i = a.first + (token % a.span);
      const start = a.starts[row];
      const count = c.IS_DRAFT ? a.counts[row] - 1 : a.counts[row];
      const isRun = count > Math.max(0, a.first);
      let isReal = isRun && i < count;
      const place = isReal ? c.placeOf(t, a, row, start + i) : 0;
      // The token before the newest may end a page that rows share, and only one of them may write it.
      for (let other = 0; i < 0 && other < row; other++)
        if (a.counts[other] > 1 && c.placeOf(t, a, other, a.starts[other] - 1) === place) isReal = false;
      let id = 0;
      if (isReal) id = i < 0 ? a.history[place] : a.proposals[row * a.width + i];
      // The two models may pad one vocabulary to different sizes.
      if (id >= a.vocabulary) id = 0;
      if (!c.IS_DRAFT) if (isReal) a.history[place] = id;
      a.ids[token] = id;
      a.positions[token] = isReal ? start + i : -1;
      a.pages[token] = t.i32(Math.trunc(place / a.pageTokens));
      a.totals[token] = start + i + 1;
      if (i > a.first) return;
      a.lengths[row] = isRun ? start + Math.min(count, a.first + a.span) : 0;
      a.offsets[row] = isRun ? start + a.first : 0;
    },
    {
      name: 'layOutPass',
      writes: ['ids', 'positions', 'pages', 'totals', 'lengths', 'offsets', ...(IS_DRAFT ? [] : ['history' as const])],
      helpers: { placeOf },
      constants: { IS_DRAFT },
    },
  ),
);

/**
 * The sampler's records for a draft's passes, as [pass, row], with a thread for each word. Each is that of the token which will check
 * the draft, so both draws get the same noise. Its slot is the draft's place among the proposals.
 */
export const copySettings = memoise(() =>
  kernel(
    { settings: 'i32[]', rows: 'i32', width: 'i32', copies: 'i32[]' },
    ({ settings, rows, width, copies }, t, c) => {
      const [record, field] = [t.i32(Math.trunc(t.global.x / c.RECORD)), t.i32(t.global.x % c.RECORD)];
      const from = (record % rows) * width + Math.trunc(record / rows);
      copies[t.global.x] = field === c.SLOT ? from + 1 : settings[from * c.RECORD + field];
    },
    { name: 'copyDraftSettings', writes: ['copies'], constants: FIELDS },
  ),
);

/**
 * Drafts what followed the latest of the longest earlier matches of a row's last tokens, with a block for each row. A draft that
 * runs into the end of the text goes on as the repetition would.
 */
export const lookUp = memoise(() =>
  kernel(
    { ...PAGED, ...ROWS },
    (a, t, c) => {
      const row = t.i32(t.block.x);
      const start = a.counts[row] > 1 ? a.starts[row] : 0;
      const newest = a.proposals[row * a.width];
      let mine = 0;
      for (let end = t.i32(t.local.x); end < start; end += t.i32(t.blockSize.x)) {
        let length = a.history[c.placeOf(t, a, row, end)] === newest ? 1 : 0;
        while (length > 0 && length < c.LONGEST_MATCH && length <= end) {
          if (a.history[c.placeOf(t, a, row, end - length)] !== a.history[c.placeOf(t, a, row, start - length)]) break;
          length++;
        }
        mine = Math.max(mine, (length << c.POSITION_BITS) | end);
      }
      const best = t.blockMax(mine) & ((1 << c.POSITION_BITS) - 1);
      const i = t.i32(t.local.x) + 1;
      if (i >= a.width || start === 0) return;
      const from = best + 1 + ((i - 1) % (start - best));
      a.proposals[row * a.width + i] = from === start ? newest : a.history[c.placeOf(t, a, row, from)];
    },
    { name: 'lookUpDrafts', writes: ['proposals'], helpers: { placeOf }, constants: CONSTANTS },
  ),
);

/**
 * A row gets its sampled tokens up to the first that differs from the draft, and the rest become `REJECTED`. To roll back is only to
 * set its position, since later steps overwrite what lies past that. NaN logits may come from a drafted token, so a row that had
 * drafts stops before them.
 */
export const accept = memoise(() =>
  kernel(
    { records: 'i32[]', proposals: 'i32[]', width: 'i32', tokens: 'i32[]', positions: 'i32[]', latest: 'i32[]' },
    ({ records, proposals, width, tokens, positions, latest }, t, c) => {
      const row = t.i32(t.global.x);
      const start = c.startOf(c, records, positions, row);
      const count = c.countOf(c, records, row, start);
      const hadDrafts = records[row * c.OWN_RECORD + c.COUNT] > 1;
      let newest = proposals[row * width];
      let taken = 0;
      for (let i = 0; i < width; i++) {
        const token = tokens[row * width + i];
        if (taken === i && i < count && proposals[row * width + i] === newest && (token >= 0 || !hadDrafts)) {
          newest = Math.max(0, token);
          taken++;
        } else tokens[row * width + i] = c.REJECTED;
      }
      const slot = records[row * c.OWN_RECORD + c.OWN_SLOT];
      positions[slot] = start + taken;
      latest[slot] = newest;
    },
    {
      name: 'acceptDrafts',
      writes: ['tokens', 'positions', 'latest'],
      helpers: { startOf, countOf },
      constants: CONSTANTS,
    },
  ),
);

/**
 * Moves single tokens of a plain step to where their rows really are, in the step's words. `unsure` is where those have three for
 * each such token: its index, its slot and its row's last position.
 */
export const locate = memoise(() =>
  kernel(
    {
      ...{ words: 'i32[]', unsure: 'i32', positions: 'i32[]', columns: 'i32', pageTokens: 'i32' },
      ...{ positionsAt: 'i32', pagesAt: 'i32', totalsAt: 'i32', lengthsAt: 'i32', tableAt: 'i32', settingsAt: 'i32' },
    } as const,
    (a, t, c) => {
      const at = a.unsure + 3 * t.global.x;
      const [token, slot, last] = [a.words[at], a.words[at + 1], a.words[at + 2]];
      const position = a.positions[slot];
      const length = position <= last ? position + 1 : 0;
      a.positions[slot] = position + 1;
      a.words[a.positionsAt + token] = length - 1;
      a.words[a.pagesAt + token] =
        a.words[a.tableAt + token * a.columns + Math.trunc(Math.min(position, last) / a.pageTokens)];
      a.words[a.totalsAt + token] = length;
      a.words[a.lengthsAt + token] = length;
      a.words[a.settingsAt + token * c.RECORD + c.LENGTH] = length;
    },
    { name: 'locateTokens', writes: ['words', 'positions'], constants: FIELDS },
  ),
);

/** The ids of tokens that the cache already has. Past a row's true length they may be any, which a later pass overwrites. */
export const recall = memoise(() =>
  kernel(
    { positions: 'i32[]', pages: 'i32[]', history: 'i32[]', pageTokens: 'i32', vocabulary: 'i32', ids: 'i32[]' },
    ({ positions, pages, history, pageTokens, vocabulary, ids }, t) => {
      const position = positions[t.global.x];
      const id = position < 0 ? 0 : history[t.index(pages[t.global.x]) * pageTokens + (position % pageTokens)];
      ids[t.global.x] = id < vocabulary ? id : 0;
    },
    { name: 'recallTokens', writes: ['ids'] },
  ),
);
