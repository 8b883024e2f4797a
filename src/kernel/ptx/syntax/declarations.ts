// The top level of a module: its variables, and its functions with their bodies left unread.

import type { Triple } from '../../abi.js';
import { type PtxVariable, UnsupportedPtx } from '../types.js';
import { Tokens } from './tokens.js';
import { bitsOf, parseLiteral, startsLiteral, TYPES, type Type } from './values.js';

/** An address in an initialiser. With `byte`, only that byte of it is stored. */
export interface Relocation {
  readonly at: number;
  readonly bytes: number;
  readonly symbol: string;
  readonly offset: number;
  readonly byte: number;
}

export interface Variable extends Omit<PtxVariable, 'space'> {
  readonly kind: 'variable';
  readonly space: 'global' | 'const' | 'shared' | 'local' | 'param';
  /** For shared memory this means dynamic, and otherwise that another module defines it. */
  readonly external: boolean;
  /** The first of its bytes. The rest are zero. */
  readonly initial: readonly number[];
  readonly relocations: readonly Relocation[];
}

export interface Routine {
  readonly kind: 'routine';
  readonly name: string;
  readonly entry: boolean;
  readonly parameters: readonly Variable[];
  readonly results: readonly Variable[];
  /** The numbers after directives such as `.maxntid`. */
  readonly directives: ReadonlyMap<string, Triple>;
  /** Where its opening brace is. Undefined if it is only declared. */
  readonly body: { readonly start: number; readonly line: number } | undefined;
}

export interface Declarations {
  readonly text: string;
  readonly target: number;
  readonly symbols: ReadonlyMap<string, Variable | Routine>;
  readonly files: ReadonlyMap<number, string>;
}

export const SPACES: readonly string[] = ['.global', '.const', '.shared', '.local', '.param'];
const LINKAGES = ['.visible', '.extern', '.weak', '.common'];
const OPAQUE = ['texref', 'samplerref', 'surfref'];

function parseAddress(tokens: Tokens): Pick<Relocation, 'symbol' | 'offset'> {
  const generic = tokens.accept('generic');
  if (generic) tokens.expect('(');
  const symbol = tokens.take();
  if (generic) tokens.expect(')');
  return { symbol, offset: tokens.accept('+') || tokens.next === '-' ? tokens.count() : 0 };
}

function parseInitialiser(tokens: Tokens, type: Type, initial: number[], relocations: Relocation[]): void {
  if (tokens.accept('{')) {
    tokens.list('}', () => parseInitialiser(tokens, type, initial, relocations));
    return;
  }
  const [at, bytes] = [initial.length, type.bits / 8];
  let value = startsLiteral(tokens) ? bitsOf(parseLiteral(tokens), type) : undefined;
  if (value === undefined) relocations.push({ at, bytes, byte: 0, ...parseAddress(tokens) });
  else if (tokens.accept('(')) {
    // A mask such as 0xFF00(symbol) picks one byte of an address, for a packed struct.
    relocations.push({ at, bytes: 1, byte: value.toString(16).length / 2 - 1, ...parseAddress(tokens) });
    tokens.expect(')');
    value = 0n;
  }
  for (let byte = 0; byte < bytes; byte++) initial.push(Number(((value ?? 0n) >> BigInt(8 * byte)) & 0xffn));
}

/** From the state space on. `several` takes further names after commas. */
export function parseVariables(tokens: Tokens, external = false, several = true): Variable[] {
  if (!SPACES.includes(tokens.next)) throw tokens.error('a state space');
  const space = tokens.take().slice(1) as Variable['space'];
  let [type, align, lanes, managed, pointer] = [TYPES.get('b64') as Type, 0, 1, false, false];
  while (tokens.next.startsWith('.')) {
    const word = tokens.take().slice(1);
    if (word === 'attribute') {
      const { start } = tokens;
      tokens.skipPast(')');
      managed = tokens.since(start).includes('.managed');
    } else if (word === 'align') {
      // After .ptr, the alignment is that of what it points to.
      const count = tokens.count();
      if (!pointer) align = count;
    } else if (/^v\d$/.test(word)) lanes = Number(word[1]);
    else if (word === 'ptr') pointer = true;
    else if (TYPES.has(word)) type = TYPES.get(word) as Type;
    else if (!pointer && !OPAQUE.includes(word)) throw tokens.error(`a type in place of .${word}`);
  }
  const width = Math.ceil(type.bits / 8) * lanes;
  const variables: Variable[] = [];
  do {
    const name = tokens.take();
    let bytes = width;
    while (tokens.accept('[')) {
      bytes *= tokens.next === ']' ? 0 : tokens.count();
      tokens.expect(']');
    }
    const [initial, relocations]: [number[], Relocation[]] = [[], []];
    if (tokens.accept('=')) parseInitialiser(tokens, type, initial, relocations);
    bytes = Math.max(bytes, initial.length);
    align ||= width;
    variables.push({ kind: 'variable', name, space, managed, bytes, align, external, initial, relocations });
  } while (several && tokens.accept(','));
  return variables;
}

function parseRoutine(tokens: Tokens): Routine {
  const entry = tokens.take() === '.entry';
  const signature = (): Variable[] =>
    tokens.accept('(') ? tokens.list(')', () => parseVariables(tokens, false, false)[0]) : [];
  const results = signature();
  const name = tokens.take();
  const parameters = signature();
  const directives = new Map<string, Triple>();
  while (tokens.next.startsWith('.')) {
    const directive = tokens.take();
    const counts: number[] = [];
    if (directive === '.pragma') tokens.skipPast(';');
    else if (startsLiteral(tokens)) {
      do counts.push(tokens.count());
      while (tokens.accept(','));
    }
    directives.set(directive, [counts[0] ?? 1, counts[1] ?? 1, counts[2] ?? 1]);
  }
  const body = tokens.next === '{' ? { start: tokens.start, line: tokens.line } : undefined;
  if (body) tokens.skipBraces();
  else tokens.expect(';');
  return { kind: 'routine', name, entry, parameters, results, directives, body };
}

/** nvcc writes each byte of a character outside ASCII as an octal escape. */
function unquote(literal: string): string {
  const decode = (run: string): string =>
    new TextDecoder().decode(Uint8Array.from(run.split('\\').slice(1), (digits) => Number.parseInt(digits, 8)));
  return literal.slice(1, -1).replace(/(?:\\[0-7]{3})+|\\(.)/g, (run, plain?: string) => plain ?? decode(run));
}

export function parseDeclarations(text: string): Declarations {
  const tokens = new Tokens(text);
  const symbols = new Map<string, Variable | Routine>();
  const files = new Map<number, string>();
  let target = 0;
  tokens.expect('.version');
  tokens.take();
  while (tokens.next !== '' && tokens.next !== '\0') {
    const external = tokens.next === '.extern';
    if (LINKAGES.includes(tokens.next)) tokens.take();
    if (tokens.next === '.entry' || tokens.next === '.func') {
      const routine = parseRoutine(tokens);
      if (routine.body || !symbols.has(routine.name)) symbols.set(routine.name, routine);
    } else if (SPACES.includes(tokens.next)) {
      for (const it of parseVariables(tokens, external))
        if (!external || !symbols.has(it.name)) symbols.set(it.name, it);
      tokens.expect(';');
    } else if (tokens.accept('.target')) {
      do target ||= Number(/^sm_(\d+)/.exec(tokens.next)?.[1] ?? 0);
      while (tokens.take() && tokens.accept(','));
    } else if (tokens.accept('.address_size')) {
      if (tokens.count() !== 64) throw new UnsupportedPtx('.address_size', 'PTX must have 64-bit addresses.');
    } else if (tokens.accept('.file')) {
      files.set(tokens.count(), unquote(tokens.take()));
      while (tokens.accept(',')) tokens.take();
    } else if (tokens.accept('.section')) {
      while (tokens.next !== '{') tokens.take();
      tokens.skipBraces();
    } else if (tokens.accept('.alias')) {
      const [alias, original] = tokens.list(';', () => tokens.take());
      const routine = symbols.get(original);
      if (routine) symbols.set(alias, routine);
    } else if (tokens.accept('.pragma')) tokens.skipPast(';');
    else throw tokens.error('a declaration');
  }
  return { text, target, symbols, files };
}
