// Says what each piece of work is, in words that a user knows it by.

import { memoiseWeakly } from '../../../base/containers/memoise.js';
import { allNodes, type Definition, Kind, type Work } from '../../../command/command.js';
import type { Label } from '../../../command/journal.js';
import { type Attention, type LibraryCall, precisionOf } from '../../../command/library-calls.js';
import type { Blocks } from '../blocks.js';

const COPIES = {
  upload: { kind: 'copy', name: 'upload' },
  download: { kind: 'copy', name: 'download' },
  device: { kind: 'copy', name: 'copy on device' },
  host: { kind: 'copy', name: 'copy in host memory' },
  peer: { kind: 'copy', name: 'copy between devices' },
} as const;

export const HOLDS = {
  callback: { kind: 'host', name: 'host callback' },
  device: { kind: 'host', name: 'shared with another device' },
  library: { kind: 'host', name: 'lent to another library' },
} as const;

const OTHERS: Partial<Record<Kind, Label>> = {
  [Kind.Fill]: { kind: 'fill', name: 'fill' },
  [Kind.Advise]: { kind: 'copy', name: 'prefetch or advice' },
};

const PASSES = { forward: 'convolution', input: 'convolution input gradient', weight: 'convolution weight gradient' };

function attentionName(call: Attention): string {
  const { pass, dtype, rows, heads, kvHeads, queries, keys, size, causal, mask } = call;
  return [
    `attention${pass === 'gradient' ? ' gradient' : ''} ${dtype} ${[rows, heads, queries, size].join('x')}`,
    ...(keys === queries ? [] : [`${keys} keys`]),
    ...(kvHeads === heads ? [] : [`${kvHeads} key heads`]),
    ...(causal ? [causal.window === undefined ? 'causal' : `window of ${causal.window}`] : []),
    ...(mask ? ['masked'] : []),
  ].join(', ');
}

function nameOf(call: LibraryCall): string {
  if (call.type === 'attention') return attentionName(call);
  if (call.type === 'collective') return call.dtype === 'u8' ? call.operation : `${call.operation} ${call.dtype}`;
  if (call.type !== 'matmul' && call.type !== 'convolution') return (call as LibraryCall).type;
  const precision = precisionOf(call);
  if (call.type === 'matmul') {
    const { batch, m, n, k, a, b, epilogue } = call;
    const left = `${m}x${k}${a.column !== 1 && k > 1 ? "'" : ''}`;
    const right = `${k}x${n}${b.column !== 1 && n > 1 ? "'" : ''}`;
    return `matmul ${precision} ${batch > 1 ? `${batch} of ` : ''}${left} @ ${right}${epilogue ? ` + ${epilogue}` : ''}`;
  }
  const { batch, inputs, outputs, image, window, stride, groups } = call;
  const input = call.channelsLast ? [batch, ...image, inputs] : [batch, inputs, ...image];
  return [
    `${PASSES[call.pass]} ${precision} ${input.join('x')}`,
    `${outputs} filters of ${window.join('x')}`,
    ...(stride.some((step) => step > 1) ? [`stride ${stride.join('x')}`] : []),
    ...(groups > 1 ? [`${groups} groups`] : []),
  ].join(', ');
}

/** Version 1 of the journal stores a matmul's epilogue under the name `ending`. */
function asStored(call: LibraryCall): LibraryCall {
  if (call.type !== 'matmul') return call;
  const { epilogue, ...rest } = call;
  return Object.assign(rest, { ending: epilogue });
}

function labelOf(definition: Definition): Label | undefined {
  switch (definition.type) {
    case 'timer':
      return undefined;
    case 'kernel':
      return { kind: 'kernel', name: definition.program.name, program: definition.program };
    case 'graph': {
      const { length } = allNodes(definition.nodes);
      return { kind: 'graph', name: `${definition.name || 'graph'} (${length} node${length === 1 ? '' : 's'})` };
    }
    default: {
      const { fallback: _, ...call } = definition;
      return { kind: call.type, name: nameOf(call), call: asStored(call) };
    }
  }
}

/** Labels work. The same sort of work always gets the same `Label` object. */
export class Labels {
  readonly #blocks: Blocks;
  readonly #definitions: ReadonlyMap<number, Definition>;
  readonly #labelOf = memoiseWeakly(labelOf);

  constructor(blocks: Blocks, definitions: ReadonlyMap<number, Definition>) {
    this.#blocks = blocks;
    this.#definitions = definitions;
  }

  /** Returns undefined for the runtime's internal work, such as reading a timer. */
  of(work: Work): Label | undefined {
    if (work.kind === Kind.Copy) return this.#copy(work);
    const definition = this.#definitions.get(work.target);
    return definition === undefined ? OTHERS[work.kind] : this.#labelOf(definition);
  }

  #copy({ accesses }: Work): Label {
    const from = this.#blocks.ownerOf(accesses[0].memory);
    const to = this.#blocks.ownerOf(accesses[1].memory);
    if (from === 'host') return to === 'host' ? COPIES.host : COPIES.upload;
    if (to === 'host') return COPIES.download;
    return from === 'peer' || to === 'peer' ? COPIES.peer : COPIES.device;
  }
}
