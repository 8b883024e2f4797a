// Reads the regular expression of a `pattern` or a `format`, and gives the language of the strings that it finds a match in.

import { getOrInsert } from '../../base/containers/memoise.js';
import { type CharacterSet, EVERY_CHARACTER, type Language, type Languages } from './languages.js';
import type { Range } from './rules.js';

/** Gives the language of a part of a pattern followed by `rest`. */
type Part = (languages: Languages, rest: Language) => Language;

export interface Pattern {
  readonly expression: RegExp;
  languageIn(languages: Languages): Language;
}

const ATOM = /\[(?:\\.|[^\]\\])*\]|\\(?:[pPu]\{[^}]*\}|u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|x\w\w|c\w|.)|./suy;
const GROUP = /\((?:\?(?:[:=!]|<[^=!>][^>]*>))?/y;
const QUANTIFIER = /(?:([*+?])|\{(\d+)(,?)(\d*)\})\??/y;
const UNSUPPORTED = /\\[bBk1-9]|\(\?<[=!]|\(\?[a-z-]/y;

let planes: string[] | undefined;

/** The characters that one atom matches, found by running it over all of Unicode. */
function charactersOf(atom: string): CharacterSet {
  if (/^[^.\ud800-\udfff]$/u.test(atom)) return [[atom.codePointAt(0) as number, atom.codePointAt(0) as number]];
  planes ??= EVERY_CHARACTER.map(([first, last]) => {
    const chunks = Array.from({ length: (last + 1 - first) / 2048 }, (_, chunk) => first + chunk * 2048);
    return chunks.map((start) => String.fromCodePoint(...Array.from({ length: 2048 }, (_, at) => start + at))).join('');
  });
  const runs = planes.flatMap((plane) => plane.match(new RegExp(`(?:${atom}){1,4096}`, 'gu')) ?? []);
  const ranges: Range[] = [];
  for (const run of runs) {
    const [first, last] = [run, [...run.slice(-2)].at(-1)].map((text) => text?.codePointAt(0) as number);
    ranges.push([ranges.at(-1)?.[1] === first - 1 ? (ranges.pop() as Range)[0] : first, last]);
  }
  return ranges;
}

function repeated(part: Part, least: number, most: number): Part {
  return (languages, rest) => {
    let language = most === Infinity ? languages.loop((again) => part(languages, again), rest) : rest;
    for (let count = least; count < most && most < Infinity; count++)
      language = languages.or(rest, part(languages, language));
    for (let count = 0; count < least; count++) language = part(languages, language);
    return language;
  };
}

/** `source` is known to be valid. */
function parse(source: string, sets: Map<string, CharacterSet>): Part {
  let at = 0;
  const take = (token: RegExp): RegExpExecArray | null => {
    token.lastIndex = at;
    const found = token.exec(source);
    at += found?.[0].length ?? 0;
    return found;
  };
  const term = (): Part => {
    const refused = take(UNSUPPORTED);
    if (refused) throw new SyntaxError(`${refused[0]} is not supported`);
    const [opening] = take(GROUP) ?? [];
    if (opening) {
      const inner = alternatives();
      at++;
      if (opening === '(?=') return (all, rest) => all.and(inner(all, all.anything), rest);
      if (opening === '(?!') return (all, rest) => all.and(all.not(inner(all, all.anything)), rest);
      return inner;
    }
    const [atom] = take(ATOM) as RegExpExecArray;
    if (atom === '^') return (all, rest) => all.atStart(rest);
    if (atom === '$') return (all, rest) => all.and(all.empty, rest);
    const set = getOrInsert(sets, atom, () => charactersOf(atom));
    return (all, rest) => all.character(set, rest);
  };
  const sequence = (): Part => {
    const parts: Part[] = [];
    while (at < source.length && !'|)'.includes(source[at])) {
      const part = term();
      const [quantifier, sign, least, comma, most] = take(QUANTIFIER) ?? [];
      if (!quantifier) parts.push(part);
      else if (sign) parts.push(repeated(part, sign === '+' ? 1 : 0, sign === '?' ? 1 : Infinity));
      else parts.push(repeated(part, Number(least), Number(comma ? most || Infinity : least)));
    }
    return (all, rest) => parts.reduceRight((language, part) => part(all, language), rest);
  };
  const alternatives = (): Part => {
    const parts = [sequence()];
    while (take(/\|/y)) parts.push(sequence());
    return (all, rest) => all.or(...parts.map((part) => part(all, rest)));
  };
  return alternatives();
}

/** Rewrites two things that most dialects allow and JavaScript's Unicode mode does not: `\_` and the like, and `[\w-.]`. */
function strictForm(source: string): string {
  return source.replace(/\\[dsw]-|\\./gis, (found) => {
    if (found.length === 3) return `${found.slice(0, 2)}\\x2d`;
    return /[ -/:-@[-`{-~]/.test(found[1]) ? `\\x${found.charCodeAt(1).toString(16)}` : found;
  });
}

/** Throws a SyntaxError for a pattern that is bad or unsupported. `sets` remembers the atoms that earlier patterns had. */
export function readPattern(written: string, sets: Map<string, CharacterSet>): Pattern {
  const source = strictForm(written);
  const expression = new RegExp(source, 'u');
  const part = parse(source, sets);
  let language: Language | undefined;
  const languageIn = (all: Languages): Language => {
    if (language) return language;
    const match = part(all, all.anything);
    // A match may start anywhere, unless every alternative is anchored.
    const isAnchored = (match.kind === 'or' ? match.parts : [match]).every(({ kind }) => kind === 'atStart');
    language = isAnchored ? match : all.loop((again) => all.character(EVERY_CHARACTER, again), match);
    return language;
  };
  return { expression, languageIn };
}
