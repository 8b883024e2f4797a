// A thread that holds one compiled schema, and computes the masks of its matchers with XGrammar.

import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import type * as XGrammar from '@mlc-ai/web-xgrammar';
import { messageOf } from '../../base/errors.js';
import { shownBytesOf, type TokenTexts } from '../tokenizer/token-texts.js';
import { importUmd } from '../umd.js';
import { jsonGrammar } from './json-grammar.js';
import { type Limit, leastMarkedLimit, MARKER_BYTE, MARKERS, markerBytes, StringLimits } from './string-limits.js';

export interface Setup {
  readonly texts: TokenTexts;
  readonly vocabulary: number;
}

export type Job =
  | { readonly kind: 'compile'; readonly schema: string }
  | {
      readonly kind: 'next';
      readonly matcher: number;
      readonly token: number | undefined;
      readonly stops: readonly number[];
    }
  | { readonly kind: 'free'; readonly matcher: number };

/** Each job but 'free' has one answer, in order. A refusal is the input's fault, and leaves the thread usable. */
export type Answer = { readonly mask?: Uint32Array; readonly refusal?: string };

interface Matching {
  readonly matcher: XGrammar.GrammarMatcher;
  readonly limits: StringLimits;
  /** The last mask, of tokens that are text. */
  allowed?: Uint32Array;
  isComplete?: boolean;
}

const { texts, vocabulary } = workerData as Setup;
const bytesOf = shownBytesOf(texts);
/**
 * A character for each byte, since a typed array for each token would take several times the memory. XGrammar never allows an
 * empty token, which is what a special one is here.
 */
const tokens = Array.from({ length: vocabulary }, (_, token) => {
  const bytes = bytesOf(token);
  return bytes.includes(MARKER_BYTE) ? '' : String.fromCharCode(...bytes);
});
/** XGrammar's only stop token is one past the model's, so that a compiled schema serves any stop tokens. The markers follow it. */
const END = vocabulary;
const leastMarked = leastMarkedLimit(tokens);
const longest = tokens.reduce((most, { length }) => Math.max(most, length), 0);

let library: typeof XGrammar;
let compiler: XGrammar.GrammarCompiler | undefined;
let compiled: XGrammar.CompiledGrammar | undefined;
let limits: readonly Limit[] = [];
const matchings = new Map<number, Matching>();

const has = (mask: Uint32Array, token: number): boolean => ((mask[token >> 5] >>> token) & 1) === 1;

async function startCompiler(): Promise<XGrammar.GrammarCompiler> {
  // The output of this thread is never read, so it would pile up.
  console.log = console.error = () => {};
  library = await importUmd('@mlc-ai/web-xgrammar', 'xgrammar');
  const markers = Array.from({ length: MARKERS }, (_, marker) => markerBytes(marker));
  // The binding takes bytes wherever it takes a string.
  const all = [
    ...[...tokens, ''].map((bytes) => (/^[ -~]*$/.test(bytes) ? bytes : Buffer.from(bytes, 'latin1'))),
    ...markers,
  ] as unknown as string[];
  const info = await library.TokenizerInfo.createTokenizerInfo(all, 'raw', false, all.length, [END]);
  return library.GrammarCompiler.createGrammarCompiler(info, false);
}

async function compile(schema: string): Promise<Answer> {
  compiled?.dispose();
  compiled = undefined;
  let ebnf: string;
  try {
    ({ ebnf, limits } = jsonGrammar(schema, leastMarked));
  } catch (error) {
    const isTooDeep = /call stack/.test(messageOf(error));
    return { refusal: isTooDeep ? 'The schema is too large or too deeply nested. Simplify it.' : messageOf(error) };
  }
  compiler ??= await startCompiler();
  const grammar = await library.Grammar.fromEBNF(ebnf);
  compiled = await compiler.compileGrammar(grammar);
  grammar.dispose();
  // The library takes a new handle to the vocabulary for each matcher and never frees it, so it is given one that is shared.
  const info = { getVocabSize: () => END + 1 + MARKERS } as XGrammar.TokenizerInfo;
  compiled.tokenizerInfo = () => info;
  return {};
}

async function next(id: number, token: number | undefined, stops: readonly number[]): Promise<Answer> {
  const matching = matchings.get(id) ?? {
    matcher: await library.GrammarMatcher.createGrammarMatcher(compiled as XGrammar.CompiledGrammar),
    limits: new StringLimits(tokens, longest, limits),
  };
  matchings.set(id, matching);
  if (token !== undefined && !(matching.isComplete && stops.includes(token))) {
    if (!matching.allowed || !has(matching.allowed, token) || !matching.matcher.acceptToken(token)) {
      return { refusal: `The schema does not allow the token ${token} here.` };
    }
    matching.limits.accept(token);
  }
  let wide: Uint32Array;
  const isOffered = (marker: number): boolean => has(wide, END + 1 + marker);
  for (;;) {
    wide = new Uint32Array((await matching.matcher.getNextTokenBitmask()).buffer);
    const marker = matching.limits.due(isOffered);
    if (marker < 0 || !matching.matcher.acceptToken(END + 1 + marker)) break;
  }
  const allowed = wide.slice(0, Math.ceil(vocabulary / 32));
  if (vocabulary % 32 > 0) allowed[allowed.length - 1] &= (1 << vocabulary) - 1;
  matching.limits.restrict(allowed, isOffered);
  for (const stop of stops) allowed[stop >> 5] &= ~(1 << stop);
  Object.assign(matching, { allowed, isComplete: has(wide, END) });
  const mask = allowed.slice();
  if (matching.isComplete) for (const stop of stops) mask[stop >> 5] |= 1 << stop;
  return { mask };
}

const port = parentPort as MessagePort;

async function work(job: Job): Promise<void> {
  if (job.kind === 'compile') port.postMessage(await compile(job.schema));
  else if (job.kind === 'next') port.postMessage(await next(job.matcher, job.token, job.stops));
  else {
    matchings.get(job.matcher)?.matcher.dispose();
    matchings.delete(job.matcher);
  }
}

// After a failure in WebAssembly its memory cannot be trusted. The rejection is left unhandled, which ends the thread.
let last = Promise.resolve();
port.on('message', (job: Job) => {
  last = last.then(() => work(job));
});
