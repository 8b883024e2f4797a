// Opens a GGUF file, or the parts of a split one, as a checkpoint whose tensors have the names that transformers gives them.

import { type FileHandle, open } from 'node:fs/promises';
import { basename } from 'node:path';
import { DTYPES, type DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { readInto } from '../../io/bytes.js';
import { InputError, printable, quote, rethrowReading } from '../../io/errors.js';
import { cutShort, type GgufHeader, type GgufTensor, partsOf, readHeaders } from '../../io/gguf/header.js';
import { sizeOfFile } from '../files.js';
import type { Config } from '../models/config.js';
import { type Checkpoint, MOST_SHARDS, type Stored } from '../weights/checkpoint.js';
import { BLOCKS, quantisedAs } from './blocks.js';
import { configOf, ROPE_TENSORS } from './config.js';

const FLOATS: Readonly<Record<string, DType>> = { F32: 'f32', F16: 'f16', BF16: 'bf16' };
export const GGUF_TYPES = [...Object.keys(FLOATS), ...Object.keys(BLOCKS)];

type Names = Readonly<Record<string, string>>;

/** `blk` is the list of layers, and a name with a % is a stack of experts. */
const LLAMA: Names = {
  ...{ token_embd: 'embed_tokens', output_norm: 'norm', output: 'lm_head', blk: 'layers' },
  ...{ attn_norm: 'input_layernorm', ffn_norm: 'post_attention_layernorm', attn_output: 'self_attn.o_proj' },
  ...Object.fromEntries(['q', 'k', 'v', 'qkv'].map((name) => [`attn_${name}`, `self_attn.${name}_proj`])),
  ...{ attn_q_norm: 'self_attn.q_norm', attn_k_norm: 'self_attn.k_norm', ffn_gate_inp: 'mlp.gate' },
  ...Object.fromEntries(
    ['gate', 'up', 'down'].flatMap((name) => [
      [`ffn_${name}`, `mlp.${name}_proj`],
      [`ffn_${name}_exps`, `mlp.experts.%.${name}_proj`],
    ]),
  ),
};

const NAMES: Readonly<Record<string, Names>> = {
  phi3: { ...LLAMA, ffn_up: 'mlp.gate_up_proj' },
  gemma3_text: {
    ...{ ...LLAMA, post_attention_norm: 'post_attention_layernorm' },
    ...{ ffn_norm: 'pre_feedforward_layernorm', post_ffw_norm: 'post_feedforward_layernorm' },
  },
  gpt2: {
    ...{ token_embd: 'wte', position_embd: 'wpe', output_norm: 'ln_f', output: 'lm_head', blk: 'h' },
    ...{ attn_norm: 'ln_1', attn_qkv: 'attn.c_attn', attn_output: 'attn.c_proj' },
    ...{ ffn_norm: 'ln_2', ffn_up: 'mlp.c_fc', ffn_down: 'mlp.c_proj' },
  },
};

/** The converter puts side by side the rows of these architectures' queries and keys that the rotary embedding turns together. */
const PAIRED = ['llama', 'smollm3'];

function storedAs({ name, shape, type, begin }: GgufTensor, path: string, file: FileHandle, fileBytes: number): Stored {
  const refuse = (reason: string): never => {
    throw new InputError(`${printable(path)}: tensor ${quote(name)} ${reason}`);
  };
  if (!GGUF_TYPES.includes(type)) {
    refuse(
      `is of type ${type}, which is not supported. Use a file of ${GGUF_TYPES.join(', ')}, such as a Q4_K_M or a Q8_0.`,
    );
  }
  const [block, dtype = 'u8', columns = 1] = [BLOCKS[type], FLOATS[type], shape.at(-1)];
  if (block && (columns % block.terms !== 0 || shape.length < 2))
    refuse(`has the shape [${shape}], but ${type} is for matrices with rows of whole blocks of ${block.terms}.`);
  const end = begin + (block ? (sizeOf(shape) / block.terms) * block.bytes : sizeOf(shape) * DTYPES[dtype].bytes);
  if (end > fileBytes) throw cutShort(path, fileBytes, `and tensor ${quote(name)} needs ${end}`);
  return {
    ...{ name, dtype, shape, begin, end, file: basename(path), quantised: block && quantisedAs(block, columns) },
    read: (offset, target) => readInto(path, file, begin + offset, target).catch(rethrowReading(path)),
  };
}

/** One tensor, or one for each expert. A name that is not known stays, so that the planner refuses it. */
function renamed(stored: Stored, { architecture, headSize }: Config): Stored[] {
  const names = NAMES[architecture] ?? LLAMA;
  const [, layer, own = '', kind] = /^(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)$/.exec(stored.name) ?? [];
  if (!Object.hasOwn(names, own)) return [stored];
  const name = `${layer === undefined ? '' : `${names.blk}.${layer}.`}${names[own]}.${kind}`;
  const isPaired = PAIRED.includes(architecture) && (own === 'attn_q' || own === 'attn_k');
  if (!name.includes('%')) return [{ ...stored, name, pairedHead: isPaired ? headSize : undefined }];
  const [count, ...shape] = stored.shape;
  const bytes = (stored.end - stored.begin) / count;
  return Array.from({ length: Math.min(count, stored.end - stored.begin, 1 << 16) }, (_, expert) => ({
    ...{ ...stored, shape, name: name.replace('%', `${expert}`) },
    ...{ begin: stored.begin + expert * bytes, end: stored.begin + (expert + 1) * bytes },
    read: (offset, target) => stored.read(expert * bytes + offset, target),
  }));
}

function checkParts(paths: readonly string[], headers: readonly GgufHeader[]): void {
  const [{ metadata }] = headers;
  const names = headers.flatMap(({ tensors }) => tensors.map(({ name }) => name));
  const count = metadata['split.count'] || 1;
  if (count !== paths.length) {
    throw new InputError(
      `${printable(paths[0])} is one of ${Number(count)} parts, but its name says ${paths.length}. The parts must keep names that end as -00001-of-00002.gguf does.`,
    );
  }
  const inOrder = headers.every((header, part) => (header.metadata['split.no'] ?? 0) === part);
  if (
    inOrder &&
    new Set(names).size === names.length &&
    (metadata['split.tensors.count'] ?? names.length) === names.length
  )
    return;
  throw new InputError(
    `The tensors of ${printable(paths[0])} are repeated, or its parts do not belong together. Download it again.`,
  );
}

export interface Gguf {
  readonly config: Config;
  readonly checkpoint: Checkpoint;
  readonly hasTokenizer: boolean;
  readonly isQuantised: boolean;
}

/** Every header and size is checked. The caller closes the checkpoint. */
export async function openGguf(given: string, signal?: AbortSignal): Promise<Gguf> {
  const paths = partsOf(given);
  if (paths.length > MOST_SHARDS) throw new InputError(`${printable(given)} has over ${MOST_SHARDS} parts.`);
  const files: FileHandle[] = [];
  const close = async (): Promise<void> => void (await Promise.all(files.map((file) => file.close())));
  try {
    for (const path of paths) {
      if ((await sizeOfFile(path)) === undefined)
        throw new InputError(`${printable(path)} is missing. It is one of the ${paths.length} parts of this model.`);
      files.push(await open(path).catch(rethrowReading(path)));
    }
    const headers = await readHeaders(paths, signal);
    checkParts(paths, headers);
    const all = headers.flatMap(({ tensors, bytes }, part) =>
      tensors.map((tensor) => storedAs(tensor, paths[part], files[part], bytes)),
    );
    const config = await configOf(paths[0], headers[0].metadata, new Map(all.map((stored) => [stored.name, stored])));
    const weights = all.filter(({ name }) => !ROPE_TENSORS.includes(name)).flatMap((stored) => renamed(stored, config));
    const tensors = new Map(weights.map((stored) => [stored.name, stored]));
    const hasTokenizer = !['no_vocab', 'none'].includes(String(headers[0].metadata['tokenizer.ggml.model'] ?? 'none'));
    const isQuantised = weights.some(({ quantised }) => quantised);
    return { config, hasTokenizer, isQuantised, checkpoint: { folder: paths[0], isGguf: true, tensors, close } };
  } catch (error) {
    await close();
    throw error;
  }
}
