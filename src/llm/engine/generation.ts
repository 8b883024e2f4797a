// One call of `generateBatch`: it gives its rows to the engine, turns their tokens into text, and decides when each ends.

import type { Grammars, Matcher } from '../grammar/grammars.js';
import type { Logprobs } from '../sampling/logprobs.js';
import type { TextStream } from '../tokenizer/text-stream.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import type { Engine } from './engine.js';
import type { Request } from './request.js';
import { type Reader, Sequence } from './sequence.js';
import { StopStrings } from './stop-strings.js';

export interface Piece extends Partial<Logprobs> {
  /** The prompt that this continues. */
  readonly row: number;
  readonly token: number;
  /**
   * What the token adds to the row's text. It is empty for a stop token, until a character is whole, and while the text might be
   * the start of a stop string.
   */
  readonly text: string;
  /** Set on a row's last piece. */
  readonly finish: 'stop' | 'length' | undefined;
}

interface Usage {
  promptTokens: number;
  /** The prompts' tokens that came from the prefix cache. */
  cachedTokens: number;
  outputTokens: number;
}

export interface Generation extends AsyncGenerator<Piece, void> {
  /** Summed over the rows. It counts the pieces that have been delivered. */
  readonly usage: Readonly<Usage>;
}

/** What a model lends to its generations. */
interface Services {
  readonly engine: Engine;
  readonly tokenizer: Tokenizer | undefined;
  readonly grammars: () => Grammars;
}

interface Row {
  readonly sequence: Sequence;
  readonly text: TextStream | undefined;
  readonly stops: StopStrings | undefined;
  readonly matcher: Matcher | undefined;
}

/** A generation is paused when it has this many unread pieces for each row, until they have all been read. */
const UNREAD_PER_ROW = 64;

class Rows implements Reader {
  paused = false;
  readonly #engine: Engine;
  readonly #usage: Usage;
  readonly #stopTokens: ReadonlySet<number>;
  readonly #rows: Row[];
  #going: number;
  #queue: Piece[] = [];
  #failure: { readonly error: unknown } | undefined;
  #wake: (() => void) | undefined;

  constructor({ engine, tokenizer }: Services, request: Request, usage: Usage, matcherOf: () => Matcher | undefined) {
    const { prompts, maxTokens, context, sampling, stopStrings } = request;
    this.#engine = engine;
    this.#usage = usage;
    this.#stopTokens = new Set(request.stopTokens);
    this.#going = prompts.length;
    this.#rows = prompts.map((prompt, row) => ({
      sequence: new Sequence(this, row, prompt, Math.min(maxTokens, context - prompt.length), sampling),
      text: tokenizer?.decoder(prompt),
      stops: stopStrings.length > 0 ? new StopStrings(stopStrings) : undefined,
      matcher: matcherOf(),
    }));
  }

  start(): void {
    for (const row of this.#rows) {
      this.#askForMask(row, undefined);
      this.#engine.add(row.sequence);
      this.#usage.promptTokens += row.sequence.promptLength;
    }
  }

  /** The pieces that have arrived, or none once every row has ended. Those from before a failure come before its error. */
  async take(): Promise<Piece[]> {
    while (this.#queue.length === 0 && this.#going > 0) {
      if (this.paused) this.#engine.wake();
      this.paused = false;
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    if (this.#queue.length === 0 && this.#failure) throw this.#failure.error;
    return this.#queue.splice(0);
  }

  receive(sequence: Sequence, token: number, logprobs: Logprobs | undefined): void {
    const row = this.#rows[sequence.row];
    const { tokens, promptLength, mostTokens } = sequence;
    const isStop = this.#stopTokens.has(token);
    const isLast = isStop || tokens.length === mostTokens;
    const added = (isStop ? '' : (row.text?.push(token) ?? '')) + (isLast ? (row.text?.flush() ?? '') : '');
    const text = row.stops?.push(added, isLast) ?? added;
    const finish = isStop || row.stops?.found ? 'stop' : isLast ? 'length' : undefined;
    if (tokens.length === promptLength + 1) this.#usage.cachedTokens += sequence.cachedTokens ?? 0;
    if (finish) this.#end(row);
    else this.#askForMask(row, token);
    this.#queue.push({ row: sequence.row, token, text, finish, ...logprobs });
    if (this.#queue.length >= UNREAD_PER_ROW * this.#rows.length) this.paused = true;
    this.#wake?.();
  }

  /** Ends the rows that are still going, if there are any. */
  fail(error: unknown): void {
    if (this.#going === 0) return;
    this.#failure = { error };
    for (const row of this.#rows) this.#end(row);
    this.#wake?.();
  }

  #end({ sequence, matcher }: Row): void {
    if (sequence.ended) return;
    this.#going--;
    this.#engine.end(sequence);
    matcher?.free();
  }

  /** Only this row waits for its mask. Steps go on without it. */
  #askForMask({ sequence, matcher }: Row, token: number | undefined): void {
    if (matcher === undefined) return;
    sequence.mask = 'awaited';
    matcher.next(token).then(
      (mask) => {
        sequence.mask = mask;
        this.#engine.wake();
      },
      (error) => sequence.ended || this.fail(error),
    );
  }
}

async function* pieces(services: Services, encode: () => Promise<Request>, usage: Usage): AsyncGenerator<Piece, void> {
  const request = await encode();
  const { schemaJson, stopTokens, signal } = request;
  if (services.engine.freed) throw new Error('This model is used after free().');
  const grammar =
    schemaJson === undefined ? undefined : await services.grammars().compile(schemaJson, stopTokens, signal);
  let rows: Rows | undefined;
  const end = (): void => {
    rows?.fail(signal?.reason);
    grammar?.free();
  };
  const check = (): void => {
    signal?.throwIfAborted();
    if (services.engine.freed) throw new Error('The model was freed while this generation was running.');
  };
  signal?.addEventListener('abort', end);
  try {
    check();
    rows = new Rows(services, request, usage, () => grammar?.matcher());
    rows.start();
    for (let some = await rows.take(); some.length > 0; some = await rows.take()) {
      for (const piece of some) {
        check();
        usage.outputTokens++;
        yield piece;
      }
    }
  } finally {
    signal?.removeEventListener('abort', end);
    end();
  }
}

export function generation(services: Services, encode: () => Promise<Request>): Generation {
  const usage = { promptTokens: 0, cachedTokens: 0, outputTokens: 0 };
  return Object.assign(pieces(services, encode, usage), { usage });
}
