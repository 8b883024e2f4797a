// Lowers a kernel's text to typed statements, repeating until every variable's type has settled.

import { KernelError } from '../error.js';
import type { Parameters } from '../schema.js';
import { Builder, type Meaning, type Namespace, NOTHING, type Routine } from './builder.js';
import { enter, frameFor, inline } from './calls.js';
import { threadNamespace } from './intrinsics/intrinsics.js';
import { MATH, NUMBER } from './intrinsics/math.js';
import { type Definition, textOf } from './source/definition.js';
import { resolveScopes } from './source/scopes.js';
import { Refusal, Source } from './source/source.js';
import { checkAliases } from './types/aliases.js';
import { choosePrecision } from './types/precision.js';
import { Inferred, Slots } from './types/slots.js';
import { widenSubscripts } from './types/subscripts.js';
import { literal } from './types/types.js';
import { argumentsOf } from './values/arguments.js';
import { layOut } from './values/columns.js';
import { narrowTables, tableOf } from './values/tables.js';

/** Each pass propagates a type forward through any number of variables, but backward through only one. */
const MOST_PASSES = 64;

function namespace(name: string, members: ReadonlyMap<string, Meaning>): Namespace {
  return { kind: 'namespace', name, members };
}

const STANDARD: ReadonlyMap<string, Meaning> = new Map([
  ['Math', namespace('Math', MATH)],
  ['Number', namespace('Number', NUMBER)],
  ['Infinity', literal(Infinity)],
  ['NaN', literal(NaN)],
  ['undefined', NOTHING],
]);

export function parseRoutine({ name, callers = [] }: Definition, text: string): Routine {
  const source = new Source(name, text, callers);
  return { source, scopes: resolveScopes(source) };
}

function environment(definition: Definition): Map<string, Meaning> {
  const members = new Map<string, Meaning>();
  for (const [name, value] of Object.entries(definition.constants ?? {})) {
    try {
      if (typeof value === 'object') members.set(name, tableOf(layOut(name, value)));
      else members.set(name, typeof value === 'string' ? { kind: 'string', value } : literal(value));
    } catch (error) {
      throw error instanceof Refusal ? new KernelError(definition.name, `Constant ${name}: ${error.message}`) : error;
    }
  }
  for (const [name, helper] of Object.entries(definition.helpers ?? {})) {
    // Parsed when first called, so that kernels can share a large set of helpers cheaply.
    let parsed: Routine | undefined;
    members.set(name, {
      kind: 'helper',
      inline(builder, call, args, wantsResult) {
        parsed ??= parseRoutine(definition, textOf(helper));
        return inline(builder, name, parsed, call, args, wantsResult);
      },
    });
  }
  for (const [name, program] of Object.entries(definition.kernels ?? {}))
    members.set(name, { kind: 'kernel', program });
  return members;
}

export function lower(definition: Definition, { declared, form }: Parameters): Builder {
  const routine = parseRoutine(definition, definition.text);
  const extra = routine.source.node.params[3];
  if (extra) throw routine.source.error(extra.start, 'A kernel takes at most three parameters: (args, t, env).');

  const env = environment(definition);
  const globals = new Map([...STANDARD, ...env]);
  const parameters = [threadNamespace(definition.promises ?? {}), namespace('the helpers and constants', env)];

  const [inferred, slots] = [new Inferred(), new Slots()];
  for (let pass = 0; pass < MOST_PASSES; pass++) {
    const builder = new Builder(globals, slots);
    builder.frame = frameFor(builder, routine, inferred, [], false);
    const args = argumentsOf(builder, declared, form, routine.source.node);
    enter(builder, routine, inferred, [args, ...parameters], false);
    if (!slots.settle()) continue;
    checkAliases(builder);
    choosePrecision(builder, declared);
    if (builder.hasProduct) widenSubscripts(builder);
    narrowTables(builder);
    return builder;
  }
  const problem = `Its variables' types have not settled in ${MOST_PASSES} passes. Start each from a cast, as in t.f32(0).`;
  throw new KernelError(definition.name, problem);
}
