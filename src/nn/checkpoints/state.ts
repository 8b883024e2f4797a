// Copies the named tensors of a tree of layers, optimisers and generators to the host and back.

import { scope, type Tensor } from '../../index.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import type { StoredTensor } from '../../io/safetensors.js';
import { storedFrom } from '../../io/safetensors-values.js';
import { inventoryOf } from './inventory.js';

export type Named = ReadonlyMap<string, Tensor>;
export type Stored = ReadonlyMap<string, StoredTensor>;

/** Each tensor under its path, joined by dots, for a tree that holds nothing else on the device. */
export function namedTensors(tree: unknown): Named {
  return inventoryOf(tree).tensors;
}

/** The values at this call. Rejects with `DeviceFault` if a fault has marked any. */
export async function snapshot(named: Named, onNotFinite?: (name: string) => Error): Promise<Stored> {
  const reads = await Promise.all([...named.values()].map((tensor) => tensor.read()));
  const stored = new Map<string, StoredTensor>();
  for (const [index, [name, tensor]] of [...named].entries())
    stored.set(name, await storedFrom(tensor, reads[index], onNotFinite && (() => onNotFinite(name))));
  return stored;
}

/** Throws unless `stored`, which came from `path`, has every name with the right type and shape. */
export function checkFit(path: string, named: Named, stored: Stored): void {
  const missing = [...named.keys()].filter((name) => !stored.has(name));
  if (missing.length > 0)
    throw new InputError(`${printable(path)} lacks ${quoteList(missing)}. Is it from another model?`);
  const show = ({ dtype, shape }: Omit<StoredTensor, 'data'>): string => `${dtype} [${shape.join(', ')}]`;
  for (const [name, tensor] of named) {
    const saved = stored.get(name) as StoredTensor;
    tensor.checkWritable(`Tensor ${quote(name)}`);
    if (show(saved) === show(tensor)) continue;
    throw new InputError(
      `${printable(path)} has ${quote(name)} as ${show(saved)}, not ${show(tensor)}. Is it from another model?`,
    );
  }
}

/** Assigns nothing unless all of it fits. */
export async function restore(path: string, named: Named, stored: Stored): Promise<void> {
  checkFit(path, named, stored);
  for (const [name, tensor] of named) {
    const { data } = stored.get(name) as StoredTensor;
    const { stream, dtype, size, shape } = tensor;
    const dense = tensor.contiguous ? undefined : scope(() => stream.empty(dtype, size).asTensor(shape));
    try {
      await stream.write(dense ?? tensor, Buffer.from(data.buffer, data.byteOffset, data.byteLength));
      if (dense) tensor.assign(dense);
    } finally {
      dense?.free();
    }
  }
}
