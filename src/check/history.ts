// Each byte's last writer and its readers since, in a B-tree of spans.
//
// Two things keep a wide access cheap in a finely cut buffer. A read is noted on the highest spans that it covers and
// is never pushed down: it counts for a byte only if it is newer than that byte's writer. And an inner span caches the
// newest writers below it.

import type { Access } from './model.js';

/** Steps in one explicit order. Whatever follows the newest access of a chain follows the rest, so that one suffices. */
export interface Chain {
  /** Scratch for `newestOfEachChain`. */
  newest: Access | undefined;
}

/** Newest first, and immutable, so that the halves of a span share it. */
interface Readers {
  readonly access: Access;
  readonly older: Readers | undefined;
  /** How many more may be added before the list is thinned. */
  readonly room: number;
}

interface Summary {
  readonly writers: readonly Access[];
  readonly written: boolean;
}

/** A span with no children has one writer throughout, at any height. */
export interface Span {
  readonly start: number;
  end: number;
  readonly height: number;
  writer: Access | undefined;
  readers: Readers | undefined;
  children: Span[] | undefined;
  summary: Summary | undefined;
}

export interface Visitor {
  writer(access: Access): void;
  reader(access: Access): void;
}

const MOST_CHILDREN = 16;

function span(start: number, end: number, height: number, writer?: Access, readers?: Readers, children?: Span[]): Span {
  return { start, end, height, writer, readers, children, summary: undefined };
}

export function blank(bytes: number): Span {
  return span(0, bytes, 0);
}

function childAt(children: readonly Span[], offset: number): number {
  let low = 0;
  for (let high = children.length - 1; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (children[middle].start <= offset) low = middle;
    else high = middle - 1;
  }
  return low;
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

function summarise(node: Span, children: readonly Span[]): Summary {
  if (node.summary) return node.summary;
  const writers: Access[] = [];
  let written = true;
  for (const child of children) {
    if (child.children) {
      const summary = summarise(child, child.children);
      for (const writer of summary.writers) writers.push(writer);
      written &&= summary.written;
    } else if (child.writer) writers.push(child.writer);
    else written = false;
  }
  node.summary = { writers: newestOfEachChain(writers), written };
  return node.summary;
}

/** Visits the rivals of a read, and returns whether all of its bytes have been written. */
export function visitWriters(node: Span, start: number, end: number, visitor: Visitor): boolean {
  const { children } = node;
  if (children === undefined) {
    if (node.writer) visitor.writer(node.writer);
    return node.writer !== undefined;
  }
  if (start <= node.start && node.end <= end) {
    const summary = summarise(node, children);
    for (const writer of summary.writers) visitor.writer(writer);
    return summary.written;
  }
  let written = true;
  for (let index = childAt(children, start); index < children.length && children[index].start < end; index++) {
    if (!visitWriters(children[index], start, end, visitor)) written = false;
  }
  return written;
}

/** Visits the rivals of a write, and returns the serial of its oldest writer, or 0 if some byte has none. */
export function visitRivals(node: Span, start: number, end: number, visitor: Visitor): number {
  const { children, writer } = node;
  let oldest = writer?.serial ?? 0;
  if (writer) visitor.writer(writer);
  if (children) {
    oldest = Number.MAX_SAFE_INTEGER;
    for (let index = childAt(children, start); index < children.length && children[index].start < end; index++) {
      oldest = Math.min(oldest, visitRivals(children[index], start, end, visitor));
    }
  }
  for (let cell = node.readers; cell && cell.access.serial > oldest; cell = cell.older) visitor.reader(cell.access);
  return oldest;
}

export function firstUnwritten(node: Span, start: number, end: number): number | undefined {
  const { children } = node;
  if (children === undefined) return node.writer ? undefined : Math.max(start, node.start);
  if (node.summary?.written) return undefined;
  for (let index = childAt(children, start); index < children.length && children[index].start < end; index++) {
    const offset = firstUnwritten(children[index], start, end);
    if (offset !== undefined) return offset;
  }
  return undefined;
}

/** Makes `offset` a boundary below `node`. If that splits the node itself, returns the right half. */
function cutBelow(node: Span, offset: number): Span | undefined {
  if (offset <= node.start || offset >= node.end) return undefined;
  const { end, height, writer, readers } = node;
  if (height === 0) {
    node.end = offset;
    return span(offset, end, 0, writer, readers);
  }
  node.children ??= [span(node.start, end, height - 1, writer)];
  node.writer = undefined;
  const { children } = node;
  const index = childAt(children, offset);
  const added = cutBelow(children[index], offset);
  if (added) children.splice(index + 1, 0, added);
  if (children.length <= MOST_CHILDREN) return undefined;
  const moved = children.splice(MOST_CHILDREN / 2);
  node.end = moved[0].start;
  node.summary = undefined;
  return span(node.end, end, height, undefined, readers, moved);
}

function cut(root: Span, offset: number): Span {
  const right = cutBelow(root, offset);
  return right ? span(0, right.end, root.height + 1, undefined, undefined, [root, right]) : root;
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

function read(node: Span, access: Access): void {
  const { children } = node;
  const { start, end } = access;
  if (children === undefined || (start <= node.start && node.end <= end)) {
    node.readers = withReader(node.readers, access);
    return;
  }
  for (let index = childAt(children, start); index < children.length && children[index].start < end; index++) {
    read(children[index], access);
  }
}

function write(node: Span, access: Access): void {
  const { children } = node;
  const { start, end } = access;
  node.summary = undefined;
  if (children === undefined || (start <= node.start && node.end <= end)) {
    node.writer = access;
    node.readers = undefined;
    node.children = undefined;
    return;
  }
  for (let index = childAt(children, start); index < children.length && children[index].start < end; index++) {
    const child = children[index];
    if (child.start >= start) {
      // Covered neighbours merge, which pays for having visited them.
      let last = index;
      while (last + 1 < children.length && children[last + 1].end <= end) last++;
      child.end = children[last].end;
      if (last > index) children.splice(index + 1, last - index);
    }
    write(child, access);
  }
}

/** Returns the new root. Accesses must be noted in the order of their serials. */
export function note(root: Span, access: Access): Span {
  const tree = cut(cut(root, access.start), access.end);
  if (access.mode === 'read') read(tree, access);
  else write(tree, access);
  return tree;
}
