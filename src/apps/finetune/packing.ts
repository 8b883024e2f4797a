// Packs documents side by side into rows of tokens, and sets some aside to measure the loss on.

import { createHash } from 'node:crypto';
import { getOrInsert } from '../../base/containers/memoise.js';
import { permutation } from '../train/data/shuffle.js';
import type { Document } from './documents.js';

/** More tokens than this would make the held-out loss slower, and hardly more exact. */
const MOST_HELD_OUT_TOKENS = 2 ** 17;
/** With more rows than this, one that is mostly empty matters little. */
const MOST_BALANCED_ROWS = 256;

const lengthOf = (documents: readonly Document[]): number =>
  documents.reduce((sum, { tokens }) => sum + tokens.length, 0);

const partOf = ({ tokens, targets, opening }: Document, start: number, end?: number): Document => ({
  opening,
  tokens: tokens.subarray(start, end),
  targets: targets.subarray(start, end),
});

function withFirst(first: number, rest: Int32Array): Int32Array {
  const all = new Int32Array(1 + rest.length).fill(first, 0, 1);
  all.set(rest, 1);
  return all;
}

/**
 * Pieces of at most `length` tokens, each up to its last target. They are cut from the end, so a last answer has the most before it. Each
 * starts with any opening token, as all prompts do: Gemma and Llama 3 predict badly without it.
 */
function cut(document: Document, length: number): Document[] {
  const pieces: Document[] = [];
  const opening = length > 1 ? document.opening : undefined;
  for (let end = document.tokens.length; end > 0; ) {
    if (document.targets[end - 1] < 0) {
      end--;
      continue;
    }
    const lacksOpening = opening !== undefined && document.tokens[Math.max(0, end - length)] !== opening;
    const start = Math.max(0, end - length + (lacksOpening ? 1 : 0));
    const { tokens, targets } = partOf(document, start, end);
    pieces.push(
      lacksOpening ? { tokens: withFirst(opening, tokens), targets: withFirst(-1, targets) } : { tokens, targets },
    );
    end = start;
  }
  return pieces.reverse();
}

/** Each document, longest first, goes to the fullest row that has room for it. */
function bestFit(sorted: readonly Document[], length: number): Document[][] {
  const rows: Document[][] = [];
  const byRoom = new Map<number, Document[][]>();
  /** The keys of `byRoom`, in rising order. */
  const rooms: number[] = [];
  const placeOf = (size: number): number => {
    let [low, high] = [0, rooms.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (rooms[middle] < size) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  for (const document of sorted) {
    const at = placeOf(document.tokens.length);
    const open = byRoom.get(rooms[at]);
    const row = open?.pop() ?? rows[rows.push([]) - 1];
    const left = (rooms[at] ?? length) - document.tokens.length;
    if (open?.length === 0) byRoom.delete(rooms.splice(at, 1)[0]);
    row.push(document);
    if (!byRoom.has(left)) rooms.splice(placeOf(left), 0, left);
    getOrInsert(byRoom, left, () => []).push(row);
  }
  return rows;
}

/** Each document, longest first, goes to the emptiest of `count` rows. */
function balanced(sorted: readonly Document[], count: number): Document[][] {
  const rows = Array.from({ length: Math.min(count, sorted.length) }, (): Document[] => []);
  const lengths = rows.map(() => 0);
  for (const document of sorted) {
    const emptiest = lengths.indexOf(Math.min(...lengths));
    rows[emptiest].push(document);
    lengths[emptiest] += document.tokens.length;
  }
  return rows;
}

export class Rows {
  readonly count: number;
  /** That of the fullest row, so that none is padded past the data. */
  readonly length: number;
  readonly isPacked: boolean;
  readonly tokens: number;
  readonly targets: number;
  readonly #rows: readonly (readonly Document[])[];

  /** Where there are enough documents, there are at least `least` rows. */
  constructor(documents: readonly Document[], length: number, least = 1) {
    const sorted = documents.flatMap((one) => cut(one, length)).sort((a, b) => b.tokens.length - a.tokens.length);
    const tight = bestFit(sorted, length);
    const even = tight.length <= MOST_BALANCED_ROWS ? balanced(sorted, Math.max(least, tight.length)) : undefined;
    const rows = even?.every((row) => lengthOf(row) <= length) ? even : tight;
    this.#rows = rows;
    this.count = rows.length;
    this.length = rows.reduce((most, row) => Math.max(most, lengthOf(row)), 0);
    this.isPacked = rows.some((row) => row.length > 1);
    this.tokens = lengthOf(sorted);
    this.targets = this.sizeOf([...rows.keys()]).targets;
  }

  sizeOf(chosen: readonly number[]): { tokens: number; targets: number } {
    const documents = chosen.flatMap((row) => this.#rows[row]);
    let targets = 0;
    for (const document of documents) for (const target of document.targets) if (target >= 0) targets++;
    return { tokens: lengthOf(documents), targets };
  }

  /** These rows as [3, rows, length]: their tokens, their targets and their positions. A row's padding has no targets. */
  words(chosen: readonly number[]): Int32Array {
    const size = chosen.length * this.length;
    const words = new Int32Array(3 * size).fill(-1, size, 2 * size);
    for (const [i, row] of chosen.entries()) {
      let at = i * this.length;
      for (const { tokens, targets } of this.#rows[row]) {
        words.set(tokens, at);
        words.set(targets, size + at);
        for (let position = 0; position < tokens.length; position++) words[2 * size + at++] = position;
      }
    }
    return words;
  }
}

export interface Split {
  readonly train: readonly Document[];
  readonly heldOut: readonly Document[];
}

/**
 * Holds out about `share` of the tokens, in whole examples chosen by the seed. A text too long to spare gives its end instead. A
 * lone chat is not split.
 */
export function holdOut(examples: readonly (readonly Document[])[], share: number, seed: number): Split {
  const all = examples.flat();
  const wanted = Math.min(Math.ceil(share * lengthOf(all)), MOST_HELD_OUT_TOKENS);
  const heldOut: Document[] = [];
  const kept = [...examples];
  let [held, whole] = [0, 0];
  for (const index of permutation(examples.length, seed)) {
    if (held >= wanted) break;
    const [example, length] = [examples[index], lengthOf(examples[index])];
    const isLast = whole === examples.length - 1;
    if ((isLast || length > 2 * wanted) && example.length === 1 && example[0].targets.every((target) => target >= 0)) {
      const end = Math.max(1, length - (wanted - held));
      kept[index] = [partOf(example[0], 0, end)];
      heldOut.push(partOf(example[0], end));
      break;
    }
    if (isLast) break;
    kept[index] = [];
    heldOut.push(...example);
    [held, whole] = [held + length, whole + 1];
  }
  return { train: kept.flat(), heldOut };
}

export function fingerprintOf(examples: readonly (readonly Document[])[]): string {
  const hash = createHash('sha256');
  for (const { tokens, targets } of examples.flat()) hash.update(`${tokens.length} `).update(tokens).update(targets);
  return hash.digest('hex');
}
