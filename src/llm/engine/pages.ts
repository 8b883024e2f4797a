// The host's account of the KV cache's pages: who uses each, and which token prefixes they hold for reuse.

export class Page {
  readonly index: number;
  users = 0;
  /** Whether it also has a draft model's keys and values for all its tokens. */
  isDrafted = false;
  /** Set once the page is in the prefix tree, where it holds these tokens after those of its ancestors. */
  parent: Page | undefined;
  tokens: readonly number[] = [];
  /** Sorted by their tokens. Prompts that share less than a page are all children of one root, so there can be thousands. */
  readonly children: Page[] = [];

  constructor(index: number) {
    this.index = index;
  }
}

/** The child of a page that starts with the most of some tokens, and how many that is. */
export interface Match {
  readonly page: Page;
  readonly count: number;
}

/** How many of a page's first tokens equal those of `tokens` from `start`, up to `most`. */
function commonLength(page: Page, tokens: readonly number[], start: number, most: number): number {
  const end = Math.min(most, page.tokens.length);
  let count = 0;
  while (count < end && page.tokens[count] === tokens[start + count]) count++;
  return count;
}

/** The number of children that sort before `length` tokens from `start`. */
function rankAmong({ children }: Page, tokens: readonly number[], start: number, length: number): number {
  let [low, high] = [0, children.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    const count = commonLength(children[middle], tokens, start, length);
    if (count < length && (children[middle].tokens[count] ?? -1) < tokens[start + count]) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The pool remembers this many evicted pages for each one that it has. */
const REMEMBERED = 4;

function hashOf(tokens: readonly number[]): number {
  return tokens.reduce((hash, token) => Math.imul(hash ^ token, 0x01000193), tokens.length);
}

const newRoots = (): readonly [Page, Page] => [new Page(-1), new Page(-1)];

export class PagePool {
  readonly pageTokens: number;
  /**
   * The roots of the prefix trees, which are not real pages. Tokens are compared, not hashed, so a match is never wrong. The
   * second tree is for sequences past `Limits.recomputeAfter`.
   */
  roots = newRoots();
  readonly #empty: number[] = [];
  /** Pages in the tree that nobody uses, the least recently used first. Each comes before its parent. */
  readonly #reusable = new Set<Page>();
  /** Hashes of the pages that were evicted, the oldest first. */
  readonly #evicted = new Set<number>();
  #size = 0;
  #recomputed = 0;

  constructor(pageTokens: number) {
    this.pageTokens = pageTokens;
  }

  get size(): number {
    return this.#size;
  }

  get empty(): number {
    return this.#empty.length;
  }

  get reusable(): number {
    return this.#reusable.size;
  }

  /** About how many pages were evicted and later computed again, since the pool last grew. */
  get recomputed(): number {
    return this.#recomputed;
  }

  growTo(size: number): void {
    if (size > this.#size) this.#forgetEvicted();
    for (; this.#size < size; this.#size++) this.#empty.push(this.#size);
  }

  /** Compares the children of `parent` with `tokens` from index `start` up to `end`. */
  match(parent: Page, tokens: readonly number[], start: number, end: number): Match | undefined {
    const wanted = Math.min(this.pageTokens, end - start);
    let best: Match | undefined;
    const rank = rankAmong(parent, tokens, start, wanted);
    for (const page of parent.children.slice(Math.max(0, rank - 1), rank + 1)) {
      const count = commonLength(page, tokens, start, wanted);
      if (count > (best?.count ?? 0)) best = { page, count };
    }
    return best;
  }

  /** A page to write. If none is empty, the oldest prefix is forgotten. The caller has checked that there is one. */
  take(): Page {
    const page = new Page(this.#empty.pop() ?? this.#evict());
    page.users = 1;
    return page;
  }

  hold(page: Page): void {
    page.users++;
    this.#reusable.delete(page);
  }

  /** Takes a sequence's pages in their order, and releases the last first. */
  release(pages: readonly Page[]): void {
    for (const page of pages.toReversed()) {
      if (--page.users > 0) continue;
      if (page.parent) this.#reusable.add(page);
      else this.#empty.push(page.index);
    }
  }

  /**
   * Puts a page that holds `tokens` in the tree. If the tree already has them, the caller's page is exchanged for that one.
   * Returns the page that the caller now holds.
   */
  publish(parent: Page, page: Page, tokens: readonly number[]): Page {
    const known = this.match(parent, tokens, 0, tokens.length);
    if (known?.count === tokens.length) {
      this.hold(known.page);
      this.release([page]);
      return known.page;
    }
    if (this.#evicted.delete(hashOf(tokens))) this.#recomputed++;
    page.parent = parent;
    page.tokens = tokens;
    parent.children.splice(rankAmong(parent, tokens, 0, tokens.length), 0, page);
    return page;
  }

  evictAll(): void {
    while (this.#reusable.size > 0) this.#empty.push(this.#evict());
    this.#forgetEvicted();
  }

  /** No page that exists now will be matched again, even if it is in use. */
  startAgain(): void {
    this.evictAll();
    this.roots = newRoots();
  }

  #forgetEvicted(): void {
    this.#evicted.clear();
    this.#recomputed = 0;
  }

  #evict(): number {
    const [page] = this.#reusable;
    this.#reusable.delete(page);
    page.parent?.children.splice(rankAmong(page.parent, page.tokens, 0, page.tokens.length), 1);
    this.#evicted.add(hashOf(page.tokens));
    if (this.#evicted.size > REMEMBERED * this.#size)
      this.#evicted.delete(this.#evicted.values().next().value as number);
    return page.index;
  }
}
