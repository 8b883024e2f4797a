// The public names of `freshet/onnx`.

import { readFile } from 'node:fs/promises';
import { sizeOf } from '../base/shape.js';
import { atOnce } from '../base/slices.js';
import type { Device, HostArray, Tensor } from '../index.js';
import { lower } from './format/lower.js';
import { decoderOf } from './format/protobuf.js';
import { inlineBytes, knownOf, storedOf, unpacked } from './format/tensors.js';
import { type Context, Node } from './node.js';
import { OPERATORS } from './operators/table.js';
import { Known, MOST_KNOWN, Sequence, tensorOf, type Value } from './values.js';

/** A first, eager runner. */
export async function loadOnnx(
  device: Device,
  source: string | Uint8Array,
  { precision }: { precision?: 'tf32' } = {},
) {
  const proto = atOnce((await decoderOf('Model'))(typeof source === 'string' ? await readFile(source) : source));
  const { graph, constants } = atOnce(lower(proto));
  const missing = new Set(
    graph.nodes.flatMap((node) => (OPERATORS[node.type] ? (OPERATORS[node.type].check?.(node) ?? []) : node.type)),
  );
  if (missing.size > 0) throw new Error(`Unsupported operators: ${[...missing].join(', ')}.`);
  const weights = new Map<string, Value>();
  for (const [name, tensor] of constants) {
    const stored = storedOf(tensor);
    const [bytes, size] = [atOnce(unpacked(stored, inlineBytes(stored))), sizeOf(stored.shape)];
    if (size <= MOST_KNOWN) weights.set(name, knownOf(stored, bytes));
    else {
      const buffer = device.main.empty(stored.dtype, size);
      await device.main.write(buffer, Buffer.from(bytes));
      weights.set(name, buffer.asTensor(stored.shape));
    }
  }
  const take = (given: unknown): Value => {
    if (given === null || given === undefined) return null;
    if (Array.isArray(given)) return new Sequence(given.map(take) as Tensor[]);
    const { data, shape, dtype } = given as { data: HostArray; shape: number[]; dtype?: 'f32' };
    return data ? device.tensor(data, { shape, dtype }) : (given as Tensor);
  };
  const give = (value: Value): unknown =>
    value && (value instanceof Sequence ? value.items.map(give) : tensorOf(device, value).copy());
  const random = device.random(0);
  return {
    close(): void {},
    async run(feeds: Record<string, unknown>): Promise<Record<string, unknown>> {
      const values = new Map([...weights, ...graph.inputs.map((name) => [name, take(feeds[name])] as const)]);
      for (const node of graph.nodes) {
        const reads: Known[] = [];
        for (;;) {
          let count = 0;
          const context: Context = {
            device,
            precision,
            random,
            valueOf: (name) => values.get(name) as Value,
            once: () => undefined,
            read(tensor) {
              if (count < reads.length) return reads[count++];
              throw { tensor };
            },
          };
          try {
            const results = [OPERATORS[node.type](new Node(node, context))].flat();
            for (const [i, name] of node.outputs.entries()) values.set(name, results[i] as Value);
            break;
          } catch (error) {
            const { tensor } = error as { tensor?: Tensor };
            if (!tensor) throw error;
            reads.push(new Known(tensor.dtype, tensor.shape, await tensor.read()));
          }
        }
      }
      const names = proto.graph?.output.map(({ name }) => name) ?? [];
      return Object.fromEntries(graph.outputs.map((name, i) => [names[i], give(values.get(name) as Value)]));
    },
  };
}
