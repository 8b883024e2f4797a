// Finds where a copy of a vector would behave differently from JavaScript's shared reference.
//
// A vector lives in registers, so a name that is reassigned has elements of its own, and `a = b` copies. That differs
// from JavaScript only if an element is then written through one name and read through the other.

import type { Expression, Statement } from '../../ir.js';
import { expressionsOf, someExpression } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';

/**
 * In JavaScript, `array` may be the same object as `other` from `place` on. The link is `stale` if the copy has missed
 * a write.
 */
interface Link {
  readonly array: number;
  readonly other: number;
  readonly place: Place;
  readonly stale: boolean;
}

/** Undefined where control cannot reach. */
type Links = ReadonlyMap<string, Link> | undefined;

function linksOf(links: readonly Link[]): Links {
  return new Map(links.map((link) => [`${link.array} ${link.other} ${link.stale}`, link]));
}

function union(a: Links, b: Links): Links {
  return a && b ? new Map([...a, ...b]) : (a ?? b);
}

class Tracker {
  readonly #builder: Builder;
  readonly #exits = new Map<number, Links>();
  /** Kept between visits, so that nested loops do not each start their search again. */
  readonly #loops = new Map<Statement, Links>();

  constructor(builder: Builder) {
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
        return this.#replace(statement, statement.array, links);
      case 'mma':
        return this.#change(statement.tile, links);
      case 'store':
        return this.#builder.elementWrites.has(statement)
          ? this.#change(statement.access.array, links)
          : this.#replace(statement, statement.access.array, links);
      default:
        return links;
    }
  }

  #change(array: number, links: NonNullable<Links>): Links {
    const missed = [...links.values()].filter((link) => link.other === array && !link.stale);
    return union(links, linksOf(missed.map((link) => ({ ...link, stale: true }))));
  }

  /** The array now represents another object: either a new one, or that of the array that is being copied. */
  #replace(statement: Statement, array: number, links: NonNullable<Links>): Links {
    const kept = [...links.values()].filter((link) => link.array !== array && (link.stale || link.other !== array));
    const alias = this.#builder.aliases.get(statement);
    if (!alias) return linksOf(kept);
    const { source, place } = alias;
    const others = [source, ...kept.filter((link) => link.array === source).map((link) => link.other)];
    const added = others.flatMap((other) => [
      { array, other, place, stale: false },
      { array: other, other: array, place, stale: false },
    ]);
    return linksOf([...kept, ...added]);
  }

  #checkReads(statement: Statement, links: Links): void {
    for (const { array, other, place, stale } of links?.values() ?? []) {
      if (!stale) continue;
      const loads = (it: Expression): boolean => it.kind === 'load' && it.access.array === array;
      const readsTile = 'tile' in statement && statement.tile === array;
      if (!readsTile && !expressionsOf(statement).some((it) => someExpression(it, loads))) continue;
      const [written, read] = [other, array].map((id) => this.#builder.arrays[id].name || "a helper's result");
      throw errorAt(
        place,
        `In JavaScript this shares a vector, so that a later write to an element of ${written} shows in ${read}. A ` +
          'kernel copies a vector to or from a name that is reassigned, or one of several returns. Write ' +
          't.vector(...) for a copy, or keep to const names and assign their elements.',
      );
    }
  }
}

export function checkAliases(builder: Builder): void {
  if (builder.aliases.size > 0) new Tracker(builder).run(builder.body, new Map());
}
