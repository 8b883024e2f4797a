// The names of the files in a model's folder, and the reading of its small ones.

import { open, readFile, stat } from 'node:fs/promises';
import { formatBytes, messageOf } from '../base/errors.js';
import { isObject } from '../base/json.js';
import { decodeText } from '../base/text.js';
import { fileError, InputError, printable, rethrowReading } from '../io/errors.js';
import { refuseLfsPointer } from '../io/lfs.js';

export const FILES = {
  config: 'config.json',
  generation: 'generation_config.json',
  weights: 'model.safetensors',
  index: 'model.safetensors.index.json',
  adapterConfig: 'adapter_config.json',
  adapterWeights: 'adapter_model.safetensors',
  tokenizer: 'tokenizer.json',
  tokenizerConfig: 'tokenizer_config.json',
  specialTokens: 'special_tokens_map.json',
  chatTemplate: 'chat_template.jinja',
  toolTemplate: 'additional_chat_templates/tool_use.jinja',
  modules: 'modules.json',
  transformerModule: 'sentence_bert_config.json',
  sentenceConfig: 'config_sentence_transformers.json',
} as const;

export const TOKENIZER_FILES = [
  FILES.tokenizerConfig,
  FILES.specialTokens,
  FILES.chatTemplate,
  FILES.toolTemplate,
  FILES.tokenizer,
];

export type JsonObject = Readonly<Record<string, unknown>>;

/** Real tokenizer files are at most a quarter of this size. */
const MAX_TEXT_BYTES = 128 << 20;

/** A file's size, or undefined if it is absent. Anything but a file is refused, since a pipe would never end. */
export async function sizeOfFile(path: string): Promise<number | undefined> {
  try {
    const found = await stat(path);
    if (!found.isFile()) throw new InputError(`Cannot read ${printable(path)}: it is a folder or a device.`);
    return found.size;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw fileError('read', path, error);
  }
}

/** By its name, or else by how it starts, since Ollama keeps models under their hashes. */
export async function isGgufFile(path: string): Promise<boolean> {
  if (!(await stat(path).catch(() => undefined))?.isFile()) return false;
  const file = await open(path).catch(rethrowReading(path));
  try {
    return path.endsWith('.gguf') || (await file.read(Buffer.alloc(4), 0, 4, 0)).buffer.toString() === 'GGUF';
  } finally {
    await file.close();
  }
}

/** Undefined if the file is absent. */
export async function readText(path: string): Promise<string | undefined> {
  const size = await sizeOfFile(path);
  if (size === undefined) return undefined;
  if (size > MAX_TEXT_BYTES) {
    throw new InputError(
      `${printable(path)} has ${formatBytes(size)}, past the limit of ${formatBytes(MAX_TEXT_BYTES)}. Check the file.`,
    );
  }
  const bytes = await readFile(path).catch(rethrowReading(path));
  refuseLfsPointer(path, bytes);
  return [...decodeText(bytes)].join('');
}

/**
 * Python's json module writes Infinity and NaN without quotes, which is not JSON. They are read as strings, so they
 * cause an error only if an option that is used holds one.
 */
function parsePythonJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return JSON.parse(
      text.replace(/"(?:[^"\\]|\\.)*"|(-?Infinity|NaN)/g, (found, bare) => (bare ? `"${bare}"` : found)),
    );
  }
}

/** Undefined if the file is absent. */
export async function readJsonValue(path: string): Promise<unknown> {
  const text = await readText(path);
  if (text === undefined) return undefined;
  try {
    return parsePythonJson(text);
  } catch (error) {
    throw new InputError(
      `${printable(path)} is not JSON: ${printable(messageOf(error))}. Mend it, or download it again.`,
    );
  }
}

/** Undefined if the file is absent. */
export async function readJson(path: string): Promise<JsonObject | undefined> {
  const value = await readJsonValue(path);
  if (value === undefined || isObject(value)) return value;
  throw new InputError(`${printable(path)} is not a JSON object. Mend it, or download it again.`);
}
