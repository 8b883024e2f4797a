// Loads a model together with its draft, once the two are known to have one vocabulary.

import { describe } from '../../base/errors.js';
import type { Device } from '../../index.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { type EncoderParts, type Found, freeParts, type LoadOptions, loadParts, type Parts } from '../load.js';
import type { TokenTexts } from '../tokenizer/token-texts.js';

export type DraftParts = Parts | 'lookup';

/** Models of one family pad their vocabularies to sizes that differ by up to this much. */
const MOST_PADDING = 1024;

/** Tokens that show nothing in either are left out, since fine-tuning often gives spare ones a use. */
function differenceOf(ours: TokenTexts, theirs: TokenTexts): string | undefined {
  for (let token = 0; token < Math.min(ours.starts.length, theirs.starts.length) - 1; token++) {
    const [own, other] = [ours, theirs].map(({ joined, starts }) => joined.slice(starts[token], starts[token + 1]));
    if (own && other && own !== other) return `its token ${token} is ${quote(other)}, and the model's is ${quote(own)}`;
  }
  return undefined;
}

/** Without both tokenizers, only the sizes can be compared. */
async function vocabularyProblem(model: Found, draft: Found): Promise<string | undefined> {
  const [own, other] = [model, draft].map(({ config }) => config.vocabulary);
  const sizes = own === other ? undefined : `it has ${other} tokens, and the model has ${own}`;
  if (Math.abs(own - other) > MOST_PADDING) return sizes;
  const [ours, theirs] = await Promise.all(
    [model, draft].map(async ({ readTokenizer }) => {
      const tokenizer = await readTokenizer();
      tokenizer?.free();
      return tokenizer?.texts;
    }),
  );
  return ours && theirs ? differenceOf(ours, theirs) : sizes;
}

/** A draft that does not suit is refused before the weights of either are read. */
export async function loadWithDraft(
  gpu: Device,
  source: string,
  options: LoadOptions,
): Promise<{ parts: Parts | EncoderParts; draft: DraftParts | undefined }> {
  let draft: DraftParts | undefined;
  async function loadDraft(model: Found): Promise<undefined> {
    const { draft: name, dtype, quantize, signal, onProgress } = options;
    if (name === undefined) return;
    if (model.config.encoder) throw new InputError(`${printable(source)} is an encoder, so it can have no draft.`);
    const check = async (found: Found): Promise<Pick<LoadOptions, 'quantize'>> => {
      if (found.config.encoder)
        throw new InputError(`The draft ${printable(name)} is an encoder, and cannot generate.`);
      const problem = await vocabularyProblem(model, found);
      if (problem === undefined) return { quantize: found.isQuantised ? undefined : quantize };
      throw new InputError(
        `The draft ${printable(name)} has another vocabulary than ${printable(source)}: ${problem}. ` +
          'Name a smaller model of the same family, or "lookup".',
      );
    };
    draft = name === 'lookup' ? name : ((await loadParts(gpu, name, { dtype, signal, onProgress }, check)) as Parts);
    if (typeof draft === 'object') draft.tokenizer?.free();
  }
  if (options?.draft !== undefined && (typeof options.draft !== 'string' || options.draft === ''))
    throw new TypeError(`draft is "lookup", or the folder or name of a model, not ${describe(options.draft)}.`);
  try {
    return { parts: await loadParts(gpu, source, options, loadDraft), draft };
  } catch (error) {
    if (typeof draft === 'object') freeParts(draft);
    throw error;
  }
}
