// Orders the computing warps' work on tiles. They wait for a tile just before its first use, and for a product only when
// something needs its result. They give a stage back once every product that reads it has finished.

import type { Loop, Statement } from '../../../ir.js';
import type { Tiled, TileLoad, TileProduct } from '../../../tiles.js';
import { eachAccess, eachStatement, exitsFrom, someStatement, synchronises } from '../../../walk.js';
import { printed, type TileContext, unrolled } from './context.js';
import { advance, comesInBulk, copyRun, PROXY_FENCE, point, stageOf, storeInChunks } from './copies.js';
import { finishesAtOnce, instructionFor, isInRegisters } from './cores.js';
import { mma } from './mma.js';
import { chunkWidth, type Ring } from './plan.js';
import { AWAIT_TURN, passTurn, pin, waitForProducts, wgmma } from './wgmma.js';

/** A product that has been issued and not waited for, with the tiles to release after it. */
interface Running {
  readonly product: TileProduct;
  readonly releases: number[];
  /** The tiles of f32 that have been computed while it ran. */
  readonly since: Set<number>;
}

function arraysIn(statement: Statement): Set<number> {
  const arrays = new Set<number>();
  eachAccess([statement], ({ array }) => arrays.add(array));
  eachStatement([statement], (it) => it.kind === 'zero' && arrays.add(it.array));
  return arrays;
}

function isOperation<Name extends Tiled['operation']>(it: Statement, name: Name): it is Tiled & { operation: Name } {
  return it.kind === 'tiled' && it.operation === name;
}

export class Schedule {
  /** Whether the warpgroups take turns somewhere, and so the first must be given its turn at the start. */
  rotates = false;
  readonly #context: TileContext;
  /** The printed statements that issue products, and those that wait for them or give back a stage. */
  readonly #issues = new Set<Statement>();
  readonly #waits = new Set<Statement>();
  /** The tiles that have arrived and are not yet released, outermost first. A number in a list marks a block's label. */
  readonly #held: (number | [label: number])[] = [];
  readonly #readByWgmma = new Set<number>();

  constructor(context: TileContext) {
    this.#context = context;
    eachStatement(context.program.body, (it) => {
      if (!isOperation(it, 'product') || this.#instruction(it) !== 'wgmma') return;
      this.#readByWgmma.add(it.a.array).add(it.b.array);
    });
  }

  /** With `carried`, the products that are still running at the end are left there, and not waited for. */
  order(body: readonly Statement[], carried?: Running[]): Statement[] {
    const { plan } = this.#context;
    const out: Statement[] = [];
    const running = carried ?? [];
    let coming: TileLoad[] = [];
    let lastStored: number | undefined;
    const finish = (count: number): void => {
      if (count === 0) return;
      const overlaps = running.slice(0, count).some(({ since }) => since.size > 0);
      const computed = [...new Set(running.flatMap(({ since }) => [...since]))];
      if (overlaps)
        out.push(printed(...computed.map((it) => pin(this.#context.c.array(it))), 'fr_end_block(extent_z);'));
      for (const { since } of running) since.clear();
      out.push(this.#finish(running.splice(0, count), running));
      this.#waits.add(out[out.length - 1]);
    };
    const finishThrough = (test: (it: Running) => boolean): void => finish(running.findLastIndex(test) + 1);

    for (const statement of body) {
      if (isOperation(statement, 'load') && plan.specialised) {
        coming.push(statement);
        continue;
      }
      const released = isOperation(statement, 'release') ? statement.array : undefined;
      const arrays = released === undefined ? arraysIn(statement) : new Set([released]);
      const leaves = exitsFrom(statement).size > 0;
      const due = leaves || this.#publishes(statement) ? coming : coming.filter((it) => arrays.has(it.array));
      coming = coming.filter((it) => !due.includes(it));
      for (const { array } of due) {
        finishThrough(({ releases }) => releases.some((it) => plan.rings.get(it) === plan.rings.get(array)));
        out.push(this.#acquire(array));
      }
      out.push(...this.#fence(due));
      if (released !== undefined) {
        if (!plan.specialised) continue;
        this.#held.splice(this.#held.indexOf(released), 1);
        const reader = running.findLast(({ product: { a, b } }) => a.array === released || b.array === released);
        if (reader) reader.releases.push(released);
        else {
          out.push(printed(this.#release(released)));
          this.#waits.add(out[out.length - 1]);
        }
        continue;
      }

      if (this.#runsOn(statement)) {
        const { sum, a } = statement;
        const conflicts = ({ product }: Running): boolean =>
          product.sum === a.array || product.a.array === sum || (product.sum === sum && !statement.accumulates);
        finishThrough(conflicts);
        running.push({ product: statement, releases: [], since: new Set() });
      } else if (leaves || someStatement([statement], (it) => isOperation(it, 'product') || isOperation(it, 'load'))) {
        finish(running.length);
      } else {
        const written = new Set<number>();
        eachStatement([statement], (it) => it.kind === 'store' && written.add(it.access.array));
        finishThrough(({ product: { sum, a, b } }) => arrays.has(sum) || written.has(a.array) || written.has(b.array));
        for (const array of [...written].filter((it) => this.#isLargeTile(it))) running.at(-1)?.since.add(array);
      }
      const stored = isOperation(statement, 'store') ? statement.box.array : undefined;
      out.push(...this.#translate(statement, lastStored === undefined || lastStored === stored));
      if (this.#runsOn(statement)) this.#issues.add(out[out.length - 1]);
      lastStored = stored === undefined ? lastStored : lastStored === undefined ? stored : undefined;
    }
    if (!carried) finish(running.length);
    return out;
  }

  #instruction(product: TileProduct): ReturnType<typeof instructionFor> {
    return instructionFor(this.#context.plan.cores, this.#context.program, product);
  }

  #isLargeTile(array: number): boolean {
    const info = this.#context.program.arrays[array];
    return info.space === 'local' && info.dtype === 'f32' && info.length >= 16;
  }

  #runsOn(statement: Statement): statement is TileProduct {
    return isOperation(statement, 'product') && this.#instruction(statement) === 'wgmma' && !finishesAtOnce(statement);
  }

  /** Whether it could lead to a write of the memory that a load before it is still reading. */
  #publishes(statement: Statement): boolean {
    const { arrays } = this.#context.program;
    return someStatement(
      [statement],
      (it) => it.kind === 'storeTile' || ('access' in it && arrays[it.access.array].space === 'global'),
    );
  }

  #acquire(array: number): Statement {
    const { plan, c } = this.#context;
    const ring = plan.rings.get(array) as Ring;
    const { at, full, empty } = stageOf(ring);
    this.#held.push(array);
    return printed(
      `fr_await(${full}, phase${ring.number});`,
      `${point(this.#context, array, at)} ${c.array(array)}_empty = ${empty};`,
      advance(ring),
    );
  }

  /** What threads have copied needs a fence before wgmma reads it. */
  #fence(loads: readonly TileLoad[]): Statement[] {
    const tests = loads.filter(({ array }) => this.#readByWgmma.has(array)).map((it) => comesInBulk(this.#context, it));
    return tests.length > 0 ? [printed(`if (!solo && !(${tests.join(' && ')})) ${PROXY_FENCE}`)] : [];
  }

  #release(array: number, barrier = 'empty'): string {
    return `fr_release(${this.#context.c.array(array)}_${barrier}, lane);`;
  }

  #finish(finished: readonly Running[], rest: readonly Running[]): Statement {
    const sums = finished.map(({ product }) => product.sum).filter((sum) => !rest.some((it) => it.product.sum === sum));
    return printed(
      waitForProducts(rest.length),
      ...[...new Set(sums)].map((sum) => pin(this.#context.c.array(sum))),
      ...finished.flatMap(({ releases }) => releases.map((it) => this.#release(it))),
    );
  }

  /** Whether a loop only loads tiles and adds their products to sums, so that each turn's can run on into the next. */
  #overlapsTurns(loop: Loop): boolean {
    const { program, plan } = this.#context;
    const products = loop.body.filter((it) => this.#runsOn(it));
    const rings = loop.body.filter((it) => isOperation(it, 'load')).map(({ array }) => plan.rings.get(array) as Ring);
    const isApart = (it: Statement): boolean =>
      isOperation(it, 'load') ||
      isOperation(it, 'release') ||
      (!someStatement([it], ({ kind }) => kind === 'tiled') && !products.some(({ sum }) => arraysIn(it).has(sum)));
    return (
      products.length > 0 &&
      products.every(({ accumulates, a }) => accumulates && !isInRegisters(program, a)) &&
      rings.every(({ stages }) => stages > 1) &&
      new Set(rings).size === rings.length &&
      exitsFrom(loop).size === 0 &&
      !arraysIn({ ...loop, body: [] }).size &&
      loop.body.every((it) => this.#runsOn(it) || isApart(it))
    );
  }

  /**
   * Where each turn of a loop issues its products together and then computes, the warpgroups issue theirs in rotation.
   * One then has the tensor cores while the others compute, and they do not all want the same unit at once. A turn must
   * not include giving back a stage, since the one whose turn it is could be waiting for a load that needs that stage.
   */
  #inRotation(body: Statement[]): Statement[] {
    const { warps } = this.#context.plan;
    const issues = body.flatMap((it, at) => (this.#issues.has(it) ? at : []));
    const [first, last] = [issues[0], issues[issues.length - 1]];
    if (
      warps === 4 ||
      issues.length < 2 ||
      body.slice(first, last).some((it) => this.#waits.has(it) || synchronises([it]) || exitsFrom(it).size > 0)
    )
      return body;
    this.rotates = true;
    return body.toSpliced(last + 1, 0, printed(passTurn(warps))).toSpliced(first, 0, printed(AWAIT_TURN));
  }

  #loop(loop: Loop): Statement[] {
    const unroll = loop.unroll ?? (someStatement(loop.body, (it) => isOperation(it, 'product')) ? false : undefined);
    if (!this.#overlapsTurns(loop)) return [{ ...loop, unroll, body: this.#inRotation(this.order(loop.body)) }];
    const { c } = this.#context;
    const running: Running[] = [];
    const body = this.order(loop.body, running);
    const late = running.flatMap(({ releases }) => releases);
    const releaseLast = late.map((it) => `if (${c.array(it)}_last) ${this.#release(it, 'last')}`);
    const remember = late.map((it) => `${c.array(it)}_last = ${c.array(it)}_empty;`);
    return [
      printed(...late.map((it) => `${c.array(it)}_last = 0;`)),
      { ...loop, unroll, body: [...body, printed(waitForProducts(running.length), ...releaseLast, ...remember)] },
      printed(waitForProducts(0), ...running.map(({ product }) => pin(c.array(product.sum))), ...releaseLast),
    ];
  }

  #translate(statement: Statement, follows: boolean): Statement[] {
    switch (statement.kind) {
      case 'if':
        return [{ ...statement, yes: this.order(statement.yes), no: this.order(statement.no) }];
      case 'loop':
        return this.#loop(statement);
      case 'block': {
        const mark: [number] = [statement.label];
        this.#held.push(mark);
        const body = this.order(statement.body);
        this.#held.splice(this.#held.indexOf(mark), 1);
        return [{ ...statement, body }];
      }
      case 'exit': {
        const inside = this.#held.slice(
          this.#held.findLastIndex((it) => Array.isArray(it) && it[0] === statement.label),
        );
        return [printed(...inside.flatMap((it) => (Array.isArray(it) ? [] : this.#release(it)))), statement];
      }
      case 'tiled':
        return this.#operation(statement, follows);
      default:
        return [statement];
    }
  }

  #operation(statement: Tiled, follows: boolean): Statement[] {
    const context = this.#context;
    const { program, plan, c } = context;
    switch (statement.operation) {
      case 'run':
        return [copyRun(context, statement)];
      case 'share': {
        const fence = this.#readByWgmma.has(statement.array) ? [printed(PROXY_FENCE)] : [];
        return statement.body.toSpliced(-1, 0, ...fence);
      }
      case 'pack': {
        const { dtype, length } = program.arrays[statement.to] as { dtype: string; length: number };
        const [from, to] = [c.array(statement.from), c.array(statement.to)];
        return [
          printed(
            ...unrolled('at', length / 2, [
              `${to}_words[at] = fr_pack_${dtype}(${from}[2 * at], ${from}[2 * at + 1]);`,
            ]),
          ),
        ];
      }
      case 'product': {
        const instruction = this.#instruction(statement);
        return instruction === 'loops' ? statement.body : [printed(...{ mma, wgmma }[instruction](context, statement))];
      }
      case 'store': {
        const width = chunkWidth(plan.cores, program, statement);
        return width === undefined ? statement.body : [storeInChunks(context, statement, width, follows)];
      }
      default:
        return this.order(statement.body);
    }
  }
}
