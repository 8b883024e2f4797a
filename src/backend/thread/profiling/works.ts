// Describes each distinct piece of work in the journal, once, so that a span need only give its number.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { DeviceLost } from '../../../base/errors.js';
import { allNodes, bindNode, type GraphDefinition, Kind, Launch, Trait, type Work } from '../../../command/command.js';
import { type JournalNode, type Label, Row } from '../../../command/journal.js';
import { resourceKey, threadsPerBlock } from '../../../command/launch.js';
import type { Backend } from '../../backend.js';
import type { Catalog } from '../catalog.js';
import type { Journal } from './journal.js';
import type { Labels } from './labels.js';

/** Bounds the cache. A scalar that changes at every launch would otherwise keep every such launch alive. */
const MOST_REMEMBERED = 1 << 13;

interface Described {
  readonly id: number;
  /** The `resourceKey`s that the back end has been asked about. */
  readonly inspected: Set<string>;
}

/** A graph's own accesses are not recorded, since its nodes account for its bytes. */
const countedAccesses = ({ kind, accesses }: Work): number => (kind === Kind.Graph ? 0 : accesses.length);

function hashOf(label: number, work: Work): number {
  const { accesses, values } = work;
  let hash = label;
  for (let i = countedAccesses(work) - 1; i >= 0; i--)
    hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d) + accesses[i].bytes;
  for (let i = 0; i < values.length; i++) hash = Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d) + values[i];
  return hash & 0x3fffffff;
}

function sameSizes(a: Work, b: Work): boolean {
  if (a.values.length !== b.values.length || a.accesses.length !== b.accesses.length) return false;
  for (let i = countedAccesses(a) - 1; i >= 0; i--) if (a.accesses[i].bytes !== b.accesses[i].bytes) return false;
  for (let i = 0; i < a.values.length; i++) if (a.values[i] !== b.values[i]) return false;
  return true;
}

export class Works {
  readonly #journal: Journal;
  readonly #backend: Backend;
  readonly #catalog: Catalog;
  readonly #labels: Labels;
  readonly #described = new WeakMap<Label, Described>();
  readonly #remembered = new Map<number, { readonly id: number; readonly label: Label; readonly work: Work }>();
  #labelCount = 0;
  #workCount = 0;

  constructor(journal: Journal, backend: Backend, catalog: Catalog, labels: Labels) {
    this.#journal = journal;
    this.#backend = backend;
    this.#catalog = catalog;
    this.#labels = labels;
  }

  /** Call this only for work that has been submitted, so that inspecting its kernels does not load them. */
  idOf(label: Label, work: Work): number {
    const described = this.#describe(label, work);
    const hash = hashOf(described.id, work);
    const known = this.#remembered.get(hash);
    if (known?.label === label && sameSizes(known.work, work)) return known.id;
    if (label.program) this.#inspect(described, work);

    const { accesses, values } = work;
    const count = countedAccesses(work);
    let at = this.#journal.reserve(Row.Work, 3 + count + values.length);
    const { words } = this.#journal;
    words[at++] = described.id;
    words[at++] = count;
    words[at++] = values.length;
    for (let i = 0; i < count; i++) words[at++] = accesses[i].bytes;
    for (let i = 0; i < values.length; i++) words[at++] = values[i];
    if (this.#remembered.size === MOST_REMEMBERED) this.#remembered.clear();
    this.#remembered.set(hash, { id: this.#workCount, label, work });
    return this.#workCount++;
  }

  #describe(label: Label, work: Work): Described {
    return getOrInsert(this.#described, label, () => {
      this.#journal.note({ type: 'label', ...label, ...(label.kind === 'graph' && this.#contentsOf(work)) });
      return { id: this.#labelCount++, inspected: new Set<string>() };
    });
  }

  #contentsOf(launch: Work): Pick<Label, 'nodes' | 'decides'> {
    const definition = this.#catalog.definitions?.get(launch.target) as GraphDefinition;
    const all = allNodes(this.#backend.nodesOf?.(launch.target) ?? definition.nodes);
    const nodes = all.flatMap((node): JournalNode[] => {
      const work = { ...node, ...bindNode(node, launch) };
      const label = this.#labels.of(work);
      if (label === undefined) return [];
      const described = this.#describe(label, work);
      if (label.program) this.#inspect(described, work);
      const { id, values, scalars } = node;
      return [{ id, label: described.id, bytes: node.accesses.map(({ bytes }) => bytes), values, scalars }];
    });
    return { nodes, decides: all.some(({ bodies }) => bodies) };
  }

  #inspect({ id, inspected }: Described, work: Work): void {
    const { values } = work;
    const key = resourceKey(values);
    if (inspected.has(key) || !this.#catalog.ready(work)) return;
    inspected.add(key);
    const open = values[Launch.Variant] & Trait.AnyBlock && this.#backend.info.kind !== 'cpu';
    const block = open ? undefined : threadsPerBlock(values);
    try {
      const report = this.#backend.inspect(work, block, values[Launch.SharedBytes]);
      this.#journal.note({ type: 'resources', label: id, key, report });
    } catch (error) {
      // A kernel that cannot be loaded fails its own command, and has nothing to report here.
      if (error instanceof DeviceLost) throw error;
    }
  }
}
