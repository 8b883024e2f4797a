// Reads the post-processors of tokenizer.json, which put special tokens around a text or a pair of texts.

import type { Step } from './steps.js';

/** What the post-processors put before and after a single text. */
export function frameOf(processors: readonly Step[]): [number[], number[]] {
  const [before, after]: number[][] = [[], []];
  for (const { type, cls, sep, single, special_tokens: specials } of processors) {
    if (Array.isArray(cls) && Array.isArray(sep)) {
      before.unshift(cls[1]);
      after.push(sep[1]);
    } else if (Array.isArray(single)) {
      const idsOf = (pieces: { SpecialToken: { id: string } }[]): number[] =>
        pieces.flatMap(({ SpecialToken: { id } }) => (specials as Record<string, { ids: number[] }>)[id].ids);
      const text = single.findIndex((piece) => piece.Sequence);
      before.unshift(...idsOf(single.slice(0, text)));
      after.push(...idsOf(single.slice(text + 1)));
    } else if (type !== 'ByteLevel') throw new TypeError(`the post-processor "${type}" is not supported`);
  }
  return [before, after];
}

/** Each part is special tokens, or the index of one of the two texts. `type` is the token type of the part. */
export type PairTemplate = readonly { readonly content: readonly number[] | 0 | 1; readonly type: number }[];

type TemplatePiece = Partial<Record<'Sequence' | 'SpecialToken', { id: string; type_id: number }>>;

export function pairTemplateOf(processors: readonly Step[]): PairTemplate {
  const typed = (type: number, ...contents: PairTemplate[number]['content'][]) =>
    contents.map((content) => ({ content, type }));
  for (const { type, cls, sep, pair, special_tokens: specials } of processors) {
    if (Array.isArray(cls) && Array.isArray(sep)) {
      const [start, end] = [[cls[1]], [sep[1]]];
      if (type === 'RobertaProcessing') return typed(0, start, 0, end, end, 1, end);
      return [...typed(0, start, 0, end), ...typed(1, 1, end)];
    }
    if (!Array.isArray(pair)) continue;
    return pair.flatMap(({ Sequence: text, SpecialToken: token }: TemplatePiece) => {
      if (token) return typed(token.type_id, (specials as Record<string, { ids: number[] }>)[token.id].ids);
      return text ? typed(text.type_id, text.id === 'A' ? 0 : 1) : [];
    });
  }
  return [...typed(0, 0), ...typed(1, 1)];
}
