// Reads the headers of a GGUF file, or of all the parts of a split one, off the event loop.

import { once } from 'node:events';
import { startThread } from '../../base/system/thread.js';
import { InputError, printable } from '../errors.js';

export interface GgufTensor {
  readonly name: string;
  /** Its last axis is the contiguous one. */
  readonly shape: readonly number[];
  /** As GGML names it, such as Q4_K. */
  readonly type: string;
  /** In bytes from the start of the file. */
  readonly begin: number;
}

export interface GgufHeader {
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly tensors: readonly GgufTensor[];
  /** The size of the file. */
  readonly bytes: number;
}

export type Answer = { readonly headers: GgufHeader[] } | { readonly refusal: string };

const PART = /-\d{5}-of-(\d{5})\.gguf$/;

export function cutShort(path: string, bytes: number, where: string): InputError {
  return new InputError(`${printable(path)} is cut short: it ends after ${bytes} bytes, ${where}. Download it again.`);
}

/** The names of all the parts of the file that this is, or is a part of. The first has the metadata. */
export function partsOf(name: string): string[] {
  const total = PART.exec(name)?.[1];
  if (!Number(total)) return [name];
  return Array.from({ length: Number(total) }, (_, part) =>
    name.replace(PART, `-${String(part + 1).padStart(5, '0')}-of-${total}.gguf`),
  );
}

/** The metadata lacks lists as long as a tokenizer's. */
export async function readHeaders(paths: readonly string[], signal?: AbortSignal): Promise<GgufHeader[]> {
  const thread = startThread(new URL('./thread.js', import.meta.url), { workerData: paths });
  try {
    const [answer] = (await once(thread, 'message', { signal })) as [Answer];
    if ('refusal' in answer) throw new InputError(answer.refusal);
    return answer.headers;
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  } finally {
    await thread.terminate();
  }
}
