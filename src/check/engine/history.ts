// Each byte's last writer and its readers since, in a B-tree of spans.
//
// Two things keep a wide access cheap in a buffer with many small spans. First, a read is recorded on the highest spans
// that it covers and is never pushed down, so it applies to a byte only if it is newer than that byte's writer. Second,
// an inner span caches the newest writers below it.

import type { Access } from './model.js';

/**
 * Steps that are totally ordered by explicit edges. Whatever follows a chain's newest access also follows the rest, so
 * only that one is checked.
 */
export interface Chain {
  /** Scratch for `newestOfEachChain`. */
  newest: Access | undefined;
}

/** Newest first, and immutable, so that the halves of a span share it. */
interface Readers {
  readonly access: Access;
  readonly older: Readers | undefined;
  /** How many more readers may be added before the list is pruned. */
  readonly room: number;
}

interface Summary {
  /** The newest writer of each of `chains`. */
  readonly writers: Access[];
  readonly chains: Chain[];
  readonly written: boolean;
  /** False after a later write, which may have replaced some of the writers, or filled the last gap. */
  exact: boolean;
}

export interface Visitor {
  follows(access: Access): boolean;
  writer(access: Access): void;
  reader(access: Access): void;
}

/** Span `i` runs from `bounds[i]` to `bounds[i + 1]`. Spans are columns and not objects, as there may be millions. */
export class History {
  readonly height: number;
  readonly bounds: number[];
  /** For each span, either a finer history or, at any height of the tree, its single writer. */
  readonly contents: (History | Access | undefined)[];
  readers: (Readers | undefined)[] | undefined;
  summary: Summary | undefined;

  constructor(height: number, bounds: number[], contents: History['contents'], readers?: History['readers']) {
    this.height = height;
    this.bounds = bounds;
    this.contents = contents;
    this.readers = readers;
  }
}

const MOST_SPANS = 32;

export function blank(bytes: number): History {
  return new History(0, [0, bytes], [undefined]);
}

function spanAt({ bounds }: History, offset: number): number {
  let low = 0;
  for (let high = bounds.length - 2; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (bounds[middle] <= offset) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Whether the access overlaps this span, which must be the one that holds the access's start or a later one. */
function reaches({ bounds }: History, span: number, { end }: Access): boolean {
  return span + 1 < bounds.length && bounds[span] < end;
}

function covers({ bounds }: History, span: number, { start, end }: Access): boolean {
  return start <= bounds[span] && bounds[span + 1] <= end;
}

function newestOfEachChain(accesses: readonly Access[]): Access[] {
  for (const access of accesses) {
    const { chain } = access.step;
    if (chain.newest === undefined || chain.newest.serial < access.serial) chain.newest = access;
  }
  const kept: Access[] = [];
  for (const access of accesses) {
    if (access.step.chain.newest !== access) continue;
    access.step.chain.newest = undefined;
    kept.push(access);
  }
  return kept;
}

function summarise(node: History): Summary {
  if (node.summary?.exact) return node.summary;
  const writers: Access[] = [];
  let written = true;
  for (const content of node.contents) {
    if (content instanceof History) {
      const summary = summarise(content);
      for (const writer of summary.writers) writers.push(writer);
      written &&= summary.written;
    } else if (content) writers.push(content);
    else written = false;
  }
  const newest = newestOfEachChain(writers);
  node.summary = { writers: newest, chains: newest.map(({ step }) => step.chain), written, exact: true };
  return node.summary;
}

function visitSummary(node: History, visitor: Visitor): boolean {
  // An inexact summary can only list too many writers, so it is enough to prove that there is no race.
  if (node.summary?.written && node.summary.writers.every((writer) => visitor.follows(writer))) return true;
  const { writers, written } = summarise(node);
  for (const writer of writers) visitor.writer(writer);
  return written;
}

/** Visits the earlier writes that conflict with a read, and returns whether all of its bytes have been written. */
export function visitWriters(node: History, access: Access, visitor: Visitor): boolean {
  const { bounds, contents } = node;
  if (contents.length > 1 && access.start <= bounds[0] && bounds[contents.length] <= access.end) {
    return visitSummary(node, visitor);
  }
  let written = true;
  for (let span = spanAt(node, access.start); reaches(node, span, access); span++) {
    const content = contents[span];
    if (content instanceof History) written = visitWriters(content, access, visitor) && written;
    else if (content) visitor.writer(content);
    else written = false;
  }
  return written;
}

/**
 * Visits the earlier accesses that conflict with a write. Returns the serial of its bytes' oldest writer, or 0 if some
 * byte has none.
 */
export function visitConflicts(node: History, access: Access, visitor: Visitor): number {
  let oldest: number | undefined;
  for (let span = spanAt(node, access.start); reaches(node, span, access); span++) {
    const content = node.contents[span];
    let since = 0;
    if (content instanceof History) since = visitConflicts(content, access, visitor);
    else if (content) {
      visitor.writer(content);
      since = content.serial;
    }
    for (let cell = node.readers?.[span]; cell && cell.access.serial > since; cell = cell.older) {
      visitor.reader(cell.access);
    }
    oldest = Math.min(oldest ?? since, since);
  }
  return oldest ?? 0;
}

export function firstUnwritten(node: History, access: Access): number | undefined {
  if (node.summary?.written) return undefined;
  for (let span = spanAt(node, access.start); reaches(node, span, access); span++) {
    const content = node.contents[span];
    if (content === undefined) return Math.max(access.start, node.bounds[span]);
    const offset = content instanceof History ? firstUnwritten(content, access) : undefined;
    if (offset !== undefined) return offset;
  }
  return undefined;
}

/** Ends `span` at `offset`, and gives the rest of it `content` and the same readers. */
function divide(
  { bounds, contents, readers }: History,
  span: number,
  offset: number,
  content: History['contents'][0],
): void {
  // On lists this short, these loops are much cheaper than `splice`.
  for (let slot = bounds.length; slot > span + 1; slot--) bounds[slot] = bounds[slot - 1];
  for (let slot = contents.length; slot > span + 1; slot--) contents[slot] = contents[slot - 1];
  if (readers) for (let slot = readers.length; slot > span; slot--) readers[slot] = readers[slot - 1];
  bounds[span + 1] = offset;
  contents[span + 1] = content;
}

/** Makes `offset` a bound below `node`. If that splits the node itself, returns the right half. */
function cutBelow(node: History, offset: number): History | undefined {
  const { height, bounds, contents } = node;
  const span = spanAt(node, offset);
  if (offset === bounds[span] || offset === bounds[span + 1]) return undefined;
  const content = contents[span];
  if (height === 0) divide(node, span, offset, content);
  else {
    const child =
      content instanceof History ? content : new History(height - 1, bounds.slice(span, span + 2), [content]);
    contents[span] = child;
    const right = cutBelow(child, offset);
    if (right) divide(node, span, right.bounds[0], right);
  }
  if (contents.length <= MOST_SPANS) return undefined;
  const half = MOST_SPANS / 2;
  const right = new History(height, bounds.slice(half), contents.splice(half), node.readers?.splice(half));
  bounds.length = half + 1;
  node.summary = undefined;
  return right;
}

function cut(root: History, offset: number): History {
  const right = cutBelow(root, offset);
  if (right === undefined) return root;
  return new History(root.height + 1, [0, right.bounds[0], right.bounds[right.contents.length]], [root, right]);
}

function withReader(readers: Readers | undefined, access: Access): Readers {
  if (readers === undefined) return { access, older: undefined, room: 2 };
  if (readers.access.step.chain === access.step.chain) return { access, older: readers.older, room: readers.room };
  if (readers.room > 0) return { access, older: readers, room: readers.room - 1 };
  const all = [access];
  for (let cell: Readers | undefined = readers; cell; cell = cell.older) all.push(cell.access);
  const kept = newestOfEachChain(all);
  let older: Readers | undefined;
  for (let index = kept.length - 1; index > 0; index--) older = { access: kept[index], older, room: 0 };
  return { access, older, room: kept.length };
}

function read(node: History, access: Access): void {
  for (let span = spanAt(node, access.start); reaches(node, span, access); span++) {
    const content = node.contents[span];
    if (content instanceof History && !covers(node, span, access)) read(content, access);
    else {
      node.readers ??= node.contents.map(() => undefined);
      node.readers[span] = withReader(node.readers[span], access);
    }
  }
}

function amend(summary: Summary, writer: Access): void {
  const { chain } = writer.step;
  const index = summary.chains.indexOf(chain);
  summary.writers[index < 0 ? summary.chains.push(chain) - 1 : index] = writer;
  summary.exact = false;
}

function write(node: History, access: Access): void {
  const { bounds, contents, readers } = node;
  if (node.summary) amend(node.summary, access);
  for (let span = spanAt(node, access.start); reaches(node, span, access); span++) {
    const content = contents[span];
    if (content instanceof History && !covers(node, span, access)) {
      write(content, access);
      continue;
    }
    // Adjacent spans that the access covers are merged, which amortises the cost of visiting them.
    let next = span + 1;
    while (next < contents.length && covers(node, next, access)) next++;
    if (next > span + 1) for (const column of [bounds, contents, readers]) column?.splice(span + 1, next - span - 1);
    contents[span] = access;
    if (readers) readers[span] = undefined;
  }
}

/** Returns the new root. Accesses must be noted in the order of their serials. */
export function note(root: History, access: Access): History {
  const tree = cut(cut(root, access.start), access.end);
  if (access.mode === 'read') read(tree, access);
  else write(tree, access);
  return tree;
}
