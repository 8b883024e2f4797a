// Parses and checks a command's arguments.

import { type ParseArgsConfig, parseArgs } from 'node:util';
import { InputError, quote } from '../io/errors.js';

/** A mistake on the command line, reported with a pointer to the command's help. */
export class UsageError extends InputError {
  override readonly name: string = 'UsageError';
}

/** A flag of `strings` may be given several times. */
export type Flags = Readonly<Record<string, 'string' | 'strings' | 'boolean'>>;

export interface Arguments<F extends Flags> {
  readonly flags: { readonly [Name in keyof F]?: { string: string; strings: string[]; boolean: boolean }[F[Name]] };
  readonly operands: readonly string[];
}

function parseStrictly(args: readonly string[], flags: Flags): ReturnType<typeof parseArgs<ParseArgsConfig>> {
  const options: ParseArgsConfig['options'] = {};
  for (const [name, type] of Object.entries(flags)) {
    options[name] = { type: type === 'boolean' ? type : 'string', multiple: type === 'strings' };
  }
  // Node takes a value such as -1 or "- item" only after an equals sign.
  const joined = [...args];
  for (let at = 0; at < joined.length && joined[at] !== '--'; at++) {
    const takesValue = joined[at].startsWith('--') && options[joined[at].slice(2)]?.type === 'string';
    if (takesValue && /^-[^-]/.test(joined[at + 1] ?? '')) joined.splice(at, 2, `${joined[at]}=${joined[at + 1]}`);
  }
  try {
    return parseArgs({ args: joined, options, strict: true, allowPositionals: true });
  } catch (error) {
    // Node's own messages are written for the program's author.
    const { code, message } = error as NodeJS.ErrnoException;
    const flag = /'(-.*?)(?: <value>)?'/s.exec(message)?.[1] ?? '';
    if (code === 'ERR_PARSE_ARGS_INVALID_OPTION_VALUE') {
      throw new UsageError(`${flag} ${flags[flag.slice(2)] === 'boolean' ? 'takes no' : 'needs a'} value.`);
    }
    throw new UsageError(`There is no option ${quote(flag)}. The options are --${Object.keys(flags).join(', --')}.`);
  }
}

/** Requires one operand for each of `operandNames`. Without them, any number is accepted. */
export function parseArguments<const F extends Flags>(
  args: readonly string[],
  flags: F,
  operandNames?: readonly string[],
): Arguments<F> {
  const { values, positionals } = parseStrictly(args, flags);
  const empty = Object.keys(values).find((name) => [values[name]].flat().includes(''));
  if (empty !== undefined) throw new UsageError(`--${empty} needs a value.`);
  if (operandNames && positionals.length < operandNames.length) {
    throw new UsageError(`${operandNames[positionals.length]} is missing.`);
  }
  if (operandNames && positionals.length > operandNames.length) {
    throw new UsageError(`Unexpected argument ${quote(positionals[operandNames.length])}.`);
  }
  return { flags: values as Arguments<F>['flags'], operands: positionals };
}

/** Takes out an option with a value that several commands share, and leaves the rest to the command. */
export function takeOption(args: readonly string[], name: string): { value?: string; rest: readonly string[] } {
  const at = args.findIndex((arg) => arg === '--' || arg.split('=')[0] === `--${name}`);
  if (at < 0 || args[at] === '--') return { rest: args };
  const count = args[at].includes('=') ? 1 : 2;
  const { flags } = parseArguments(args.slice(at, at + count), { [name]: 'string' });
  return { value: flags[name], ...takeOption(args.toSpliced(at, count), name) };
}

export function wholeNumber(flag: string, text: string | undefined, least: number, most: number): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new UsageError(`--${flag} takes a whole number from ${least} to ${most}, not ${quote(text)}.`);
}

export function positiveNumber(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new UsageError(`--${flag} takes a number above 0, such as 0.01 or 1e-3, not ${quote(text)}.`);
}

export function oneOf<const T extends string>(
  flag: string,
  text: string | undefined,
  choices: readonly T[],
): T | undefined {
  if (text === undefined || choices.includes(text as T)) return text as T | undefined;
  throw new UsageError(`--${flag} takes one of ${choices.join(', ')}, not ${quote(text)}.`);
}
