// Finds where a copy of a vector or a struct would behave differently from JavaScript's shared reference.
//
// These live in registers, so a name that is reassigned has storage of its own, and `a = b` copies. That differs from
// JavaScript only if an element or a field is then written through one name and read through the other.

import { getOrInsert } from '../../../base/containers/memoise.js';
import type { Expression, Statement } from '../../ir.js';
import { eachStatement, expressionsOf, someExpression } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';
import { type Holder, holderWritten } from './flow.js';

/** Stands for a constant, an argument or an item of an array. A write to a copy of one would never reach it. */
export const FROZEN: Holder = 0.5;

/**
 * In JavaScript, `holder` may be the same as `other` from `place` on, and so may the `depth` structs around it. The link
 * is `stale` if the copy has missed a write.
 */
interface Link {
  readonly holder: Holder;
  readonly other: Holder;
  readonly depth: number;
  readonly place: Place;
  readonly stale: boolean;
}

/** Undefined where control cannot reach. */
type Links = ReadonlyMap<string, Link> | undefined;

const keyOf = ({ holder, other, depth, stale }: Link): string => `${holder} ${other} ${depth} ${stale}`;

/** The links for which `keeps` holds, and the added ones. */
function changed(links: NonNullable<Links>, added: readonly Link[], keeps = (_: Link) => true): NonNullable<Links> {
  const result = new Map(links);
  for (const [key, link] of links) if (!keeps(link)) result.delete(key);
  for (const link of added) result.set(keyOf(link), link);
  return result;
}

function union(a: Links, b: Links): Links {
  return a && b && a !== b ? new Map([...a, ...b]) : (a ?? b);
}

/** The holders that copies connect to one with a write to an element or a field. No others need to be tracked. */
function exposedHolders({ body, aliases, elementWrites }: Builder): Set<Holder> {
  const neighbours = new Map<Holder, Holder[]>();
  const exposed = new Set<Holder>();
  eachStatement(body, (statement) => {
    if ('tile' in statement) exposed.add(~statement.tile);
    const holder = holderWritten(statement);
    if (holder === undefined) return;
    const { source, toField } = aliases.get(statement) ?? {};
    if (toField || elementWrites.has(statement)) exposed.add(holder);
    if (source === undefined || source === FROZEN) return;
    getOrInsert(neighbours, holder, () => []).push(source);
    getOrInsert(neighbours, source, () => []).push(holder);
  });
  for (const holder of exposed) for (const neighbour of neighbours.get(holder) ?? []) exposed.add(neighbour);
  return exposed;
}

class Tracker {
  readonly #builder: Builder;
  readonly #exits = new Map<number, Links>();
  /** Kept between visits, so that nested loops do not each start their search again. */
  readonly #loops = new Map<Statement, Links>();

  readonly #exposed: ReadonlySet<Holder>;

  constructor(builder: Builder) {
    this.#exposed = exposedHolders(builder);
    this.#builder = builder;
  }

  run(body: readonly Statement[], before: Links): Links {
    let links = before;
    for (const statement of body) links &&= this.#step(statement, links);
    return links;
  }

  #step(statement: Statement, links: NonNullable<Links>): Links {
    this.#checkReads(statement, links);
    switch (statement.kind) {
      case 'if':
        return union(this.run(statement.yes, links), this.run(statement.no, links));
      case 'loop':
        for (let start = union(this.#loops.get(statement), links); ; ) {
          const next = union(start, this.run(statement.body, start));
          this.#loops.set(statement, next);
          if (next?.size === start?.size) return start;
          this.#checkReads(statement, next);
          start = next;
        }
      case 'block':
        return union(this.run(statement.body, links), this.#exits.get(statement.label));
      case 'exit':
        this.#exits.set(statement.label, union(this.#exits.get(statement.label), links));
        return undefined;
      case 'vector':
        return this.run(statement.body, links);
      case 'zero':
        return this.#replace(statement, ~statement.array, links);
      case 'mma':
        return this.#change(~statement.tile, -1, links);
      case 'assign':
        return this.#replace(statement, statement.target, links);
      case 'store':
        return this.#builder.elementWrites.has(statement)
          ? this.#change(~statement.access.array, -1, links)
          : this.#replace(statement, ~statement.access.array, links);
      default:
        return links;
    }
  }

  /** A write to the holder's elements, or to a field `depth` structs above it, is missed by the copies that share that. */
  #change(holder: Holder, depth: number, links: NonNullable<Links>): NonNullable<Links> {
    const missed = [...links.values()].filter((link) => link.other === holder && !link.stale && link.depth > depth);
    const lost = missed.find((link) => link.holder === FROZEN);
    if (lost) {
      throw errorAt(
        lost.place,
        `A kernel reads a constant, an argument or an item of an array by copying it, so a later write to ` +
          `${this.#nameOf(holder)} would not reach the original. Write t.vector(...), t.matrix(...) or { ...it } to ask ` +
          'for a copy, or write to the array itself, as in x[i][0] = 1.',
      );
    }
    return missed.length === 0
      ? links
      : changed(
          links,
          missed.map((link) => ({ ...link, stale: true })),
        );
  }

  /** The holder now represents another object: either a new one, or that of the holder that is being copied. */
  #replace(statement: Statement, holder: Holder, before: NonNullable<Links>): Links {
    if (!this.#exposed.has(holder)) return before;
    const alias = this.#builder.aliases.get(statement);
    // The structs around an assigned field stay the same, and stay shared.
    const replaced = alias?.toField ? alias.depth : Infinity;
    const links = this.#change(holder, replaced, before);
    const keeps = (link: Link): boolean =>
      link.holder === holder
        ? !link.stale && link.depth > replaced
        : link.other !== holder || link.stale || link.depth > replaced;
    const kept = changed(links, [], keeps);
    if (alias?.source === undefined) return kept;
    const { source, place, depth } = alias;
    const groupOf = (one: Holder): Pick<Link, 'other' | 'depth'>[] => [
      { other: one, depth },
      ...[...kept.values()].filter((link) => link.holder === one && one !== FROZEN),
    ];
    const added = groupOf(holder).flatMap((a) =>
      groupOf(source).flatMap((b) => {
        const link = { depth: Math.min(depth, a.depth, b.depth), place, stale: false };
        return a.other === b.other
          ? []
          : [
              { ...link, holder: a.other, other: b.other },
              { ...link, holder: b.other, other: a.other },
            ];
      }),
    );
    return changed(kept, added);
  }

  #nameOf(holder: Holder): string {
    const { arrays, variables } = this.#builder;
    return (holder < 0 ? arrays[~holder] : variables[holder]).name || "a helper's result";
  }

  #checkReads(statement: Statement, links: Links): void {
    const read = new Set<Holder>('tile' in statement ? [~statement.tile] : []);
    const note = (it: Expression): boolean => {
      if (it.kind === 'load' || it.kind === 'variable') read.add(it.kind === 'load' ? ~it.access.array : it.id);
      return false;
    };
    for (const expression of expressionsOf(statement)) someExpression(expression, note);
    if (![...read].some((it) => this.#exposed.has(it))) return;
    for (const { holder, other, depth, place, stale } of links?.values() ?? []) {
      if (!stale || !read.has(holder)) continue;
      const [written, shown] = [other, holder].map((it) => this.#nameOf(it));
      const problem =
        depth > 0
          ? `an object, so that a later write to its ${written} shows through another name. A kernel copies an object`
          : `a vector, so that a later write to an element of ${written} shows in ${shown}. A kernel copies a vector`;
      throw errorAt(
        place,
        `In JavaScript this shares ${problem} to or from a name or a field that is reassigned, a conditional, or one of ` +
          'several returns. Write t.vector(...) or { ...it } for a copy, or keep to const names and assign their parts.',
      );
    }
  }
}

export function checkAliases(builder: Builder): void {
  const hasCopies = [...builder.aliases.values()].some(({ source }) => source !== undefined);
  if (hasCopies) new Tracker(builder).run(builder.body, new Map());
}
