// Orders writes in place, so that nothing is overwritten before all that reads its old value has run.

import type { Sliced } from '../../base/slices.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { type Shape, type Strided, sameNumbers } from '../strides.js';
import { copy, type Value } from '../value.js';
import { type Expression, type Read, readsOf } from './expression.js';
import type { Inliner } from './inliner.js';

export interface Write {
  readonly value: Value;
  readonly memory: Allocation;
  /** Where each of the value's elements goes. */
  readonly at: Strided;
}

export interface Store {
  readonly expression: Expression;
  readonly memory: Allocation;
  readonly at: Strided;
  /** For a reduction down the columns of a group that reduces its rows: the number of partial results. */
  readonly columnBlocks?: number;
  /** Set if it is one of several stores that together fill the memory. */
  readonly fills?: boolean;
}

/** Writes that each thread does together, reading all before it writes any. */
export interface Cluster {
  readonly domain: Shape;
  readonly stores: Store[];
}

const MOST_STORES = 16;

function memoryOf({ node }: Read): Allocation | undefined {
  return node.kind === 'input' ? node.memory : undefined;
}

function isAligned(read: Read, store: Store): boolean {
  return read.kind === 'load' && read.at.offset === store.at.offset && sameNumbers(read.at.strides, store.at.strides);
}

/** Joins writes of one shape that read each other's old elements in step, such as a weight and its momentum. */
function* clustersOf(singles: readonly Cluster[]): Sliced<Cluster[]> {
  const clusterOf = new Map(singles.map((cluster) => [cluster.stores[0].memory, cluster]));
  for (const store of singles.map((cluster) => cluster.stores[0])) {
    yield;
    for (const read of readsOf([store.expression])) {
      const mine = clusterOf.get(store.memory) as Cluster;
      const other = clusterOf.get(memoryOf(read) as Allocation);
      const target = other?.stores.find(({ memory }) => memory === memoryOf(read));
      if (!other || !target || other === mine || mine.stores.length + other.stores.length > MOST_STORES) continue;
      if (!sameNumbers(other.domain, mine.domain) || !isAligned(read, target)) continue;
      const joined = { domain: mine.domain, stores: [...mine.stores, ...other.stores] };
      for (const { memory } of joined.stores) clusterOf.set(memory, joined);
    }
  }
  return [...new Set(clusterOf.values())];
}

/**
 * Gives rounds of clusters; those of one round may run together. Writes that no order can satisfy, such as a swap,
 * go through a temporary.
 */
export function* orderWrites(writes: readonly Write[], inliner: Inliner): Sliced<Cluster[][]> {
  const singles: Cluster[] = [];
  for (const { value, memory, at } of writes) {
    singles.push({ domain: value.shape, stores: [{ expression: inliner.expression(value), memory, at }] });
    yield;
  }
  let rest = yield* clustersOf(singles);
  const rounds: Cluster[][] = [];
  while (rest.length > 0) {
    const stillRead = new Set<Allocation | undefined>();
    for (const { stores } of rest) {
      yield;
      for (const read of readsOf(stores.map((store) => store.expression))) {
        const own = stores.find(({ memory }) => memory === memoryOf(read));
        if (!own || !isAligned(read, own)) stillRead.add(memoryOf(read));
      }
    }
    const round = rest.filter(({ stores }) => stores.every(({ memory }) => !stillRead.has(memory)));
    if (round.length > 0) rounds.push(round);
    rest = round.length > 0 ? rest.filter((cluster) => !round.includes(cluster)) : rest.map(staged);
  }
  return rounds;

  function staged({ domain, stores }: Cluster): Cluster {
    const through = (store: Store): Store => {
      const { value } = writes.find(({ memory }) => memory === store.memory) as Write;
      const temporary = copy(value);
      inliner.name(temporary.node);
      return { ...store, expression: inliner.expression(temporary) };
    };
    return { domain, stores: stores.map(through) };
  }
}
