// The parts that all accesses to memory share: spaces, addresses, scopes, and packing elements into words.

import { Effect } from '../../monitor.js';
import { SYSTEM_SCOPE, type Update, Window } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import type { Variable } from '../syntax/declarations.js';
import { B64, type Type, wordsIn } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';

export type Space = Variable['space'];

/** What only tunes the caches. */
const HINTS = /^(weak|nc|ca|cg|cs|lu|cv|wb|wt|L1::\w+|L2::\w+)$/;

export function dropHints(w: Writer): void {
  while (w.takeMatching((it) => HINTS.test(it)));
}

/** Undefined for a generic address. Each block is a cluster of its own, so `.shared::cluster` is `.shared`. */
export function takeSpace(w: Writer): Space | undefined {
  const modifier = w.takeMatching((it) => /^(global|const|shared|local|param)(::\w+)?$/.test(it));
  return modifier?.split('::')[0] as Space | undefined;
}

/** A function's parameters are copied to local memory when their address is taken. */
export function windowOf(w: Writer, space: Space | undefined): Window | undefined {
  if (space === 'param') return w.frame.routine.entry ? Window.Parameters : Window.Local;
  return space === 'shared' ? Window.Shared : space === 'local' ? Window.Local : undefined;
}

/** The generic address that an operand stands for: its low word, its high word and an offset. */
export function addressOf(w: Writer, operand: Operand | undefined, space: Space | undefined): Words {
  if (operand?.kind !== 'address') throw w.unsupported('an address is missing');
  const { base, offset } = operand;
  const named = w.named(base);
  const [low, high] = w.read(base, B64);
  const window = windowOf(w, space ?? (named?.kind === 'variable' ? named.space : undefined));
  if (window === undefined) return [low, high, `${offset}`];
  return [offset === 0 ? low : `${low} + ${offset} | 0`, `${window}`, '0'];
}

export function takeLanes(w: Writer): number {
  return Number(w.take('v2', 'v4', 'v8')?.slice(1) ?? 1);
}

/** The words that the elements fill, lowest first. */
export function packed(w: Writer, items: readonly Operand[], type: Type): Words {
  const words: string[] = [];
  for (const [i, item] of items.entries()) {
    const value = w.read(item, { ...type, kind: type.kind === 's' ? 'b' : type.kind });
    const shift = (i * type.bits) % 32;
    words.push(...(shift === 0 ? value : [`${words.pop()} | ${value} << ${shift}`]));
  }
  return words;
}

/** Sets each element from the words, starting `offset` bytes into them. */
export function unpack(
  w: Writer,
  items: readonly Operand[],
  type: Type,
  wordAt: (i: number) => string,
  offset = 0,
): void {
  for (const [i, item] of items.entries()) {
    const at = offset + (i * type.bits) / 8;
    const words = Array.from({ length: wordsIn(type.bits / 8) }, (_, word) => wordAt((at >> 2) + word));
    w.write(item, type, at % 4 === 0 ? words : [`(${words} >> ${8 * (at % 4)})`]);
  }
}

export function stage(w: Writer, words: Words): void {
  for (const [i, word] of words.entries()) w.emit(`stored[${i}] = ${word};`);
}

export interface Ordering {
  readonly acquires: boolean;
  readonly releases: boolean;
  readonly scope: 'cta' | 'cluster' | 'gpu' | 'sys';
}

/** Undefined for a plain access. A volatile one is relaxed, as the memory model has it. */
export function takeOrdering(w: Writer): Ordering | undefined {
  const order = w.take('volatile', 'relaxed', 'acquire', 'release', 'acq_rel', 'sc');
  const scope = w.take('cta', 'cluster', 'gpu', 'sys');
  if (order === undefined && scope === undefined) return undefined;
  const both = order === 'acq_rel' || order === 'sc';
  return { acquires: both || order === 'acquire', releases: both || order === 'release', scope: scope ?? 'gpu' };
}

const spansDevice = ({ scope }: Ordering): boolean => scope === 'gpu' || scope === 'sys';

export function fence(w: Writer, half: 'acquire' | 'release', ordering: Ordering): void {
  if (!(half === 'acquire' ? ordering.acquires : ordering.releases)) return;
  w.unit.usesClocks = true;
  w.unit.blockFences ||= !spansDevice(ordering);
  w.emit(`m.${half}(${spansDevice(ordering)});`);
}

/** An access that is atomic. Its operands have been staged, and it leaves the old words in `loaded`. */
export function strong(
  w: Writer,
  address: Words,
  bytes: number,
  ordering: Ordering,
  effect: Effect,
  update: Update,
): void {
  const scope = ordering.scope === 'sys' ? SYSTEM_SCOPE : spansDevice(ordering) ? 0 : Effect.InBlock;
  fence(w, 'release', ordering);
  w.emit(`m.atomic(${w.site}, ${address}, ${bytes}, ${effect | scope}, ${w.use(update)});`);
  fence(w, 'acquire', ordering);
}

export const KEEP: Update = () => false;
export const REPLACE: Update = (_, operands, next) => {
  for (let i = 0; i < next.length; i++) next[i] = operands[i];
  return true;
};
