// Compiles JSON schemas to masks of tokens. Each schema has a thread to itself, so a slow or failing one affects no other.

import { formatBytes } from '../../base/errors.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import { Connection } from './connection.js';
import type { Setup } from './thread.js';

export interface Matcher {
  /**
   * The tokens that may come next, as a bit each (bit t % 32 of word t >> 5). `token` is the one chosen since the last call, and
   * undefined at the first. Stop tokens are allowed exactly where the text is complete. One call is in flight at a time.
   */
  next(token: number | undefined): Promise<Uint32Array>;
  free(): void;
}

/** A compiled schema. Its matchers outlive its `free`, and a second `free` does nothing. */
export interface Grammar {
  matcher(): Matcher;
  free(): void;
}

const LIMITS = {
  schemaBytes: 256 << 10,
  /** For compiling a schema, and for any one mask. */
  timeoutMs: 20_000,
  /** Different schemas in use at once. Further ones wait. */
  threads: 32,
  compiling: 4,
  /** Schemas that are kept while nothing uses them, and for how long. */
  cached: 8,
  idleMs: 600_000,
};

interface Entry {
  readonly schema: string;
  /** Calls of `compile` that wait for it, and its grammars and matchers that are not yet freed. */
  users: number;
  state: 'waiting' | 'compiling' | 'ready' | 'refused';
  thread?: Connection;
  readonly waiters: Set<(error?: unknown) => void>;
  idleTimer?: NodeJS.Timeout;
}

export class Grammars {
  readonly #setup: Setup;
  readonly #limits: typeof LIMITS;
  /** By schema, with the least recently used first. A refused schema stays too, so that its thread is used again. */
  readonly #entries = new Map<string, Entry>();
  #matchers = 0;
  #freed: Error | undefined;

  /** Threads and the library start at the first `compile`. */
  constructor(tokenizer: Tokenizer, vocabulary: number, limits: Partial<typeof LIMITS> = {}) {
    this.#setup = { texts: tokenizer.texts, vocabulary };
    this.#limits = { ...LIMITS, ...limits };
  }

  /** Rejects with a RangeError that names the cause for a schema that is bad, unsupported, or past the limits. */
  async compile(schemaJson: string, stopTokens: readonly number[], signal?: AbortSignal): Promise<Grammar> {
    signal?.throwIfAborted();
    if (this.#freed) throw this.#freed;
    const [bytes, most] = [Buffer.byteLength(schemaJson), this.#limits.schemaBytes];
    if (bytes > most) {
      throw new RangeError(
        `The schema has ${formatBytes(bytes)} as JSON, past the limit of ${formatBytes(most)}. Shorten it.`,
      );
    }
    const stops = stopTokens.filter((token) => token >= 0 && token < this.#setup.vocabulary);
    const entry = this.#entries.get(schemaJson) ?? {
      schema: schemaJson,
      users: 0,
      state: 'waiting',
      waiters: new Set(),
    };
    this.#entries.set(schemaJson, entry);
    if (entry.state === 'refused') entry.state = 'waiting';
    const free = this.#use(entry);
    try {
      if (entry.state !== 'ready') await this.#compiled(entry, signal);
    } catch (error) {
      free();
      throw error;
    }
    return { matcher: () => this.#matcher(entry, stops), free };
  }

  free(): void {
    this.#freed ??= new Error("A schema is used after its model's free().");
    for (const entry of this.#entries.values()) this.#drop(entry, this.#freed);
  }

  #compiled(entry: Entry, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const abort = (): void => settle(signal?.reason);
      const settle = (error?: unknown): void => {
        signal?.removeEventListener('abort', abort);
        entry.waiters.delete(settle);
        if (error === undefined) resolve();
        else reject(error);
      };
      signal?.addEventListener('abort', abort);
      entry.waiters.add(settle);
      this.#advance();
    });
  }

  #matcher(entry: Entry, stops: readonly number[]): Matcher {
    const [matcher, release, { thread }] = [this.#matchers++, this.#use(entry), entry];
    let isFreed = false;
    return {
      async next(token) {
        if (isFreed || !thread) throw new Error('A matcher is used after free().');
        return (await thread.ask({ kind: 'next', matcher, token, stops })) as Uint32Array;
      },
      free() {
        if (!isFreed) thread?.tell({ kind: 'free', matcher });
        isFreed = true;
        release();
      },
    };
  }

  /** Counts a user, and returns the function that releases it. A second release does nothing. */
  #use(entry: Entry): () => void {
    entry.users++;
    clearTimeout(entry.idleTimer);
    let isReleased = false;
    return () => {
      if (isReleased) return;
      isReleased = true;
      if (--entry.users > 0 || this.#entries.get(entry.schema) !== entry) return;
      if (entry.state === 'waiting' || entry.state === 'compiling') return this.#drop(entry);
      this.#entries.delete(entry.schema);
      this.#entries.set(entry.schema, entry);
      entry.idleTimer = setTimeout(() => this.#drop(entry), this.#limits.idleMs).unref();
      this.#advance();
    };
  }

  /** Forgets an entry, and ends its thread if it still has one. */
  #drop(entry: Entry, reason = new Error('The schema is no longer in use.')): void {
    if (this.#entries.get(entry.schema) !== entry) return;
    this.#entries.delete(entry.schema);
    clearTimeout(entry.idleTimer);
    for (const settle of entry.waiters) settle(reason);
    entry.thread?.end(reason);
  }

  /** Starts to compile the schemas that wait, as far as the limits allow, and then trims the cache. */
  #advance(): void {
    if (this.#freed) return;
    const entries = [...this.#entries.values()];
    const { cached } = this.#limits;
    const unused = entries.filter(({ users }) => users === 0);
    const idle = [
      ...unused.filter(({ state }) => state === 'refused'),
      ...unused.filter(({ state }) => state === 'ready'),
    ];
    let threads = entries.filter(({ thread }) => thread).length;
    let compiling = entries.filter(({ state }) => state === 'compiling').length;
    for (const entry of entries.filter(({ state }) => state === 'waiting')) {
      if (compiling >= this.#limits.compiling) return;
      const mustReuse = idle[0]?.state === 'refused' || idle.length >= cached || threads >= this.#limits.threads;
      if (!entry.thread && mustReuse) {
        const oldest = idle.shift();
        if (!oldest) continue;
        [entry.thread, oldest.thread] = [oldest.thread, undefined];
        this.#drop(oldest);
      } else if (!entry.thread) threads++;
      compiling++;
      void this.#compile(entry);
    }
    for (const entry of idle.slice(0, Math.max(0, idle.length - cached))) this.#drop(entry);
  }

  async #compile(entry: Entry): Promise<void> {
    entry.state = 'compiling';
    let failure: unknown;
    try {
      entry.thread ??= new Connection(this.#setup, this.#limits.timeoutMs, () => this.#dropEnded());
      await entry.thread.ask({ kind: 'compile', schema: entry.schema });
    } catch (error) {
      failure = error;
    }
    entry.state = failure ? 'refused' : 'ready';
    for (const settle of entry.waiters) settle(failure);
    if (!entry.thread) this.#drop(entry);
    this.#advance();
  }

  #dropEnded(): void {
    for (const entry of this.#entries.values()) if (entry.thread?.failure) this.#drop(entry, entry.thread.failure);
    queueMicrotask(() => this.#advance());
  }
}
