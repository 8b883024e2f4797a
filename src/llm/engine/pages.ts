// The host's account of the KV cache's pages: who uses each, and which token prefixes they hold for reuse.

export class Page {
  readonly index: number;
  users = 0;
  /** Set once the page is in the prefix tree, where it holds these tokens after those of its ancestors. */
  parent: Page | undefined;
  tokens: readonly number[] = [];
  readonly children = new Set<Page>();

  constructor(index: number) {
    this.index = index;
  }
}

/** The child of a page that starts with the most of some tokens, and how many that is. */
export interface Match {
  readonly page: Page;
  readonly count: number;
}

export class PagePool {
  readonly pageTokens: number;
  /** The root of the prefix tree, which is not a real page. Tokens are compared, not hashed, so a match is never wrong. */
  readonly root = new Page(-1);
  readonly #empty: number[] = [];
  /** Pages in the tree that nobody uses, the least recently used first. Each comes before its parent. */
  readonly #reusable = new Set<Page>();
  #size = 0;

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

  growTo(size: number): void {
    for (; this.#size < size; this.#size++) this.#empty.push(this.#size);
  }

  /** Compares the children of `parent` with `tokens` from index `start` up to `end`. */
  match(parent: Page, tokens: readonly number[], start: number, end: number): Match | undefined {
    const wanted = Math.min(this.pageTokens, end - start);
    let best: Match | undefined;
    for (const page of parent.children) {
      const most = Math.min(wanted, page.tokens.length);
      let count = 0;
      while (count < most && page.tokens[count] === tokens[start + count]) count++;
      if (count > (best?.count ?? 0)) best = { page, count };
      if (count === wanted) break;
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
    page.parent = parent;
    page.tokens = tokens;
    parent.children.add(page);
    return page;
  }

  evictAll(): void {
    while (this.#reusable.size > 0) this.#empty.push(this.#evict());
  }

  #evict(): number {
    const [page] = this.#reusable;
    this.#reusable.delete(page);
    page.parent?.children.delete(page);
    return page.index;
  }
}
