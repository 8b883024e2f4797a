// The body of a function: its instructions, with the scopes in which their names are found.

import { memoiseWeakly } from '../../../base/containers/memoise.js';
import { UnsupportedPtx } from '../types.js';
import { type Declarations, parseVariables, type Routine, SPACES, type Variable } from './declarations.js';
import { type Place, Places } from './places.js';
import { Tokens } from './tokens.js';
import { type Literal, parseLiteral, startsLiteral, TYPES, type Type } from './values.js';

export interface Register {
  readonly kind: 'register';
  readonly type: Type;
}

export interface Label {
  readonly kind: 'label';
  /** The instruction that follows it. */
  readonly at: number;
  /** For a `.branchtargets` table. */
  readonly targets?: readonly string[];
}

export type Named = Register | Label | Variable | Routine;

export type Operand =
  | Literal
  | { readonly kind: 'name'; readonly name: string; readonly offset: number; readonly negated: boolean }
  | { readonly kind: 'address'; readonly base: Operand; readonly offset: number }
  /** A vector, a call's arguments, or two results with a bar between them. */
  | { readonly kind: 'vector' | 'arguments' | 'pair'; readonly items: readonly Operand[] };

export interface Instruction {
  /** With its modifiers, as in `ld.global.f32`. */
  readonly opcode: string;
  readonly guard: Operand | undefined;
  readonly operands: readonly Operand[];
  readonly scope: Scope;
  readonly place: Place | undefined;
  /** Its line in the PTX, and its text. */
  readonly line: number;
  readonly text: string;
}

export interface Body {
  readonly instructions: readonly Instruction[];
  readonly labels: readonly Label[];
  /** Those that it declares, in any scope. */
  readonly variables: readonly Variable[];
}

export class Scope {
  readonly names = new Map<string, Named>();
  /** The types of numbered registers, such as `%r<9>`, by their prefix. */
  readonly families = new Map<string, Type>();
  readonly #outer: Pick<ReadonlyMap<string, Named>, 'get'>;

  constructor(outer: Pick<ReadonlyMap<string, Named>, 'get'>) {
    this.#outer = outer;
  }

  get(name: string): Named | undefined {
    const known = this.names.get(name);
    if (known) return known;
    const type = this.families.size > 0 ? this.families.get(name.replace(/\d+$/, '')) : undefined;
    if (type === undefined || !/\d$/.test(name)) return this.#outer.get(name);
    const register: Register = { kind: 'register', type };
    this.names.set(name, register);
    return register;
  }
}

function parseOffset(tokens: Tokens): number {
  let offset = 0;
  while (tokens.accept('+') || tokens.next === '-') offset += tokens.count();
  return offset;
}

function parseOperand(tokens: Tokens): Operand {
  if (tokens.accept('{')) return { kind: 'vector', items: tokens.list('}', () => parseOperand(tokens)) };
  if (tokens.accept('(')) return { kind: 'arguments', items: tokens.list(')', () => parseOperand(tokens)) };
  if (tokens.accept('[')) {
    const base: Operand = startsLiteral(tokens)
      ? parseLiteral(tokens)
      : { kind: 'name', name: tokens.take(), offset: 0, negated: false };
    const offset = parseOffset(tokens);
    // Only textures, surfaces and tensor maps have more here, and their instructions are refused by name.
    tokens.skipPast(']');
    return { kind: 'address', base, offset };
  }
  if (startsLiteral(tokens)) return parseLiteral(tokens);
  const negated = tokens.accept('!');
  return { kind: 'name', name: tokens.take(), offset: parseOffset(tokens), negated };
}

function parseRegisters(tokens: Tokens, scope: Scope): void {
  const type = TYPES.get(tokens.next.slice(1));
  if (type === undefined) throw tokens.error('the type of a scalar register');
  tokens.take();
  tokens.list(';', () => {
    const name = tokens.take();
    if (!tokens.accept('<')) return scope.names.set(name, { kind: 'register', type });
    tokens.skipPast('>');
    return scope.families.set(name, type);
  });
}

function parseBody({ text, symbols, files }: Declarations, routine: Routine): Body {
  const { name, body, parameters, results } = routine;
  if (body === undefined) throw new UnsupportedPtx(name, `The PTX declares ${name}, but does not define it.`);
  const tokens = new Tokens(text, body.start, body.line);
  const [instructions, labels, variables]: [Instruction[], Label[], Variable[]] = [[], [], []];
  const places = new Places(files);
  const scopes = [new Scope(symbols)];
  for (const variable of [...parameters, ...results]) scopes[0].names.set(variable.name, variable);
  tokens.expect('{');
  for (let scope = scopes.at(-1); scope; scope = scopes.at(-1)) {
    if (tokens.accept('{')) scopes.push(new Scope(scope));
    else if (tokens.accept('}')) scopes.pop();
    else if (tokens.accept('.reg')) parseRegisters(tokens, scope);
    else if (tokens.accept('.loc')) places.read(tokens);
    else if (tokens.accept('.pragma')) tokens.skipPast(';');
    else if (SPACES.includes(tokens.next)) {
      for (const variable of parseVariables(tokens)) {
        scope.names.set(variable.name, variable);
        variables.push(variable);
      }
    } else if (!tokens.accept(';')) {
      const { start, line } = tokens;
      const guard = tokens.accept('@') ? parseOperand(tokens) : undefined;
      let opcode = tokens.take();
      if (tokens.accept(':')) {
        const targets = tokens.accept('.branchtargets') ? tokens.list(';', () => tokens.take()) : undefined;
        if (tokens.accept('.callprototype') || tokens.accept('.calltargets')) tokens.skipPast(';');
        const label: Label = { kind: 'label', at: instructions.length, targets };
        scope.names.set(opcode, label);
        labels.push(label);
        continue;
      }
      while (tokens.next.startsWith('.')) opcode += tokens.take();
      const operands: Operand[] = [];
      while (tokens.next !== ';') {
        if (operands.length > 0) tokens.expect(',');
        const first = parseOperand(tokens);
        operands.push(tokens.accept('|') ? { kind: 'pair', items: [first, parseOperand(tokens)] } : first);
      }
      instructions.push({ opcode, guard, operands, scope, place: places.current, line, text: tokens.since(start) });
    }
  }
  return { instructions, labels, variables };
}

const bodiesOf = memoiseWeakly((module: Declarations) => memoiseWeakly((it: Routine) => parseBody(module, it)));

export const bodyOf = (module: Declarations, routine: Routine): Body => bodiesOf(module)(routine);

/** Each name that the operands mention. */
export function* namesIn(operands: readonly Operand[]): Generator<string> {
  for (const operand of operands) {
    if (operand.kind === 'name') yield operand.name;
    else if (operand.kind === 'address') yield* namesIn([operand.base]);
    else if (operand.kind !== 'literal') yield* namesIn(operand.items);
  }
}
