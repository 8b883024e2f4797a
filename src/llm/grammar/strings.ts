// Grammar rules for the JSON strings of a language: each state of its automaton is a rule over the bytes of UTF-8 and of escapes.

import { type CharacterSet, includes, type Language, type Languages } from './languages.js';
import { byteIn, literal, type Range, type Rules } from './rules.js';

const HEX = '[0-9a-fA-F]';
/** The escapes of all characters past ASCII. A surrogate comes only as half of a pair. */
const UNICODE_ESCAPES = [
  `"00" [89a-fA-F] ${HEX}`,
  `"0" [1-9a-fA-F] ${HEX} ${HEX}`,
  `[1-9a-cefA-CEF] ${HEX} ${HEX} ${HEX}`,
  `[dD] [0-7] ${HEX} ${HEX}`,
  `[dD] [89abAB] ${HEX} ${HEX} "\\\\u" [dD] [c-fC-F] ${HEX} ${HEX}`,
].map((digits) => `"\\\\u" ${digits}`);
const UNESCAPED_ASCII: CharacterSet = [
  [0x20, 0x21],
  [0x23, 0x5b],
  [0x5d, 0x7f],
];
const ESCAPED = [...Array(0x20).keys(), 0x22, 0x5c];

const within = (set: CharacterSet, [low, high]: Range): Range[] =>
  set
    .map(([first, last]): Range => [Math.max(first, low), Math.min(last, high)])
    .filter(([first, last]) => first <= last);

/** Splits a range of code points until, in each part, every byte of UTF-8 has a range of its own. */
function utf8Sequences([first, last]: Range): string[] {
  const split = (end: number): string[] => [...utf8Sequences([first, end]), ...utf8Sequences([end + 1, last])];
  for (const end of [0x7ff, 0xffff]) if (first <= end && end < last) return split(end);
  for (const low of [0x3f, 0xfff, 0x3ffff]) {
    if ((first | low) === (last | low)) break;
    if ((first & low) !== 0) return split(first | low);
    if ((last & low) !== low) return split((last & ~low) - 1);
  }
  const [from, to] = [first, last].map((point) => Buffer.from(String.fromCodePoint(point)));
  return [Array.from(from, (byte, at) => byteIn([byte, to[at]])).join(' ')];
}

/** The ways to write one character of the set in a JSON string. */
export function spellingsOf(set: CharacterSet): string[] {
  const ascii = UNESCAPED_ASCII.flatMap((range) => within(set, range));
  const escapes = ESCAPED.filter((point) => includes(set, point)).map((point) =>
    JSON.stringify(String.fromCharCode(point)).slice(1, -1),
  );
  // Escapes that differ only in their last letter share an alternative.
  const stems = new Set(escapes.map((text) => text.slice(0, -1)));
  const endsOf = (stem: string): Range[] =>
    escapes
      .filter((text) => text.slice(0, -1) === stem)
      .map((text) => [text.charCodeAt(stem.length), text.charCodeAt(stem.length)]);
  const wide = within(set, [0x80, 0x10ffff]);
  const hasAllWide = String(wide) === String([0x80, 0xd7ff, 0xe000, 0x10ffff]);
  return [
    ...(ascii.length > 0 ? [byteIn(...ascii)] : []),
    ...[...stems].map((stem) => `${literal(stem)} ${byteIn(...endsOf(stem))}`),
    ...wide.flatMap(utf8Sequences),
    ...(hasAllWide ? UNICODE_ESCAPES : []),
  ];
}

/**
 * The rest of a string after its opening quote. XGrammar can decide ahead of time only the tokens that end inside a rule, so the
 * rules hold their characters inline and end with the closing quote.
 */
export function stringRule(rules: Rules, languages: Languages, start: Language): number {
  const state = (language: Language, isFirst: boolean): number => {
    const isStart = isFirst && language.kind !== 'length';
    return rules.rule(`string ${language.id} ${isStart}`, () => {
      const { mayEnd, steps } = languages.stepsOf(language, isStart);
      return [
        ...(mayEnd ? [[literal('"')]] : []),
        ...[...steps].flatMap(([next, set]) => spellingsOf(set).map((spelling) => [spelling, state(next, false)])),
      ];
    });
  };
  return state(start, true);
}
