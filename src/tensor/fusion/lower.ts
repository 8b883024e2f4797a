// From values to steps: schedules the nodes, packs independent groups into shared launches, and prints them.

import { Lru } from '../../base/containers/lru.js';
import { getOrInsert } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { Kind, Mode } from '../../command/command.js';
import type { LibraryCall } from '../../command/library-calls.js';
import type { Flow, Step } from '../../runtime/graph/recording.js';
import { Allocation, NO_BLOCK } from '../../runtime/memory/memory.js';
import { dense, extentOf } from '../strides.js';
import { copy, type Node, neutralOf, nodesUnder, whole } from '../value.js';
import { checkedBy } from './checks.js';
import { withEpilogues } from './epilogues.js';
import { type Expression, type Read, readsOf, walk, weightOf } from './expression.js';
import { withFewRows } from './few-rows.js';
import { arraysOf, type Group, MOST_ARRAYS, readersOf } from './group.js';
import { Inliner } from './inliner.js';
import { joinInPlace } from './joins.js';
import { overwritesOf } from './overwrites.js';
import { printFewRows } from './print/few-rows.js';
import { withPairs } from './print/pairs.js';
import { mapPart, type Part, scatterPart } from './print/parts.js';
import { printProduct } from './print/product.js';
import { reducePart } from './print/rows.js';
import { Body, type ScalarSlots, Source } from './print/source.js';
import { schedule } from './schedule.js';
import { BLOCK, MOST_TOTALS, type Tuning } from './tuning.js';
import { orderWrites, type Store, type Write } from './write-back.js';

export interface Job {
  /** Nodes that fill memory which nothing here reads. */
  readonly results: readonly { readonly node: Node; readonly memory: Allocation }[];
  /** Writes to memory that nodes here may read. */
  readonly writes: readonly Write[];
  /** Launches and fills that were recorded among the ops, in their order. */
  readonly commands?: readonly Node[];
  readonly tuning: Tuning;
  readonly scalars: ScalarSlots;
  /** An eager op's name. Without one, kernels are specialised to their shapes and named after their work. */
  readonly name?: string;
}

/** Larger groups fill the device alone, and may want other resources than their neighbours. */
const LARGEST_PACKED = 1 << 21;
const HEAVIEST_PACK = 1200;
const MOST_PACKED = 24;
/** From this weight, a group may need more registers than a thread should have. */
const HEAVY = 64;

interface Piece {
  readonly part: Part;
  readonly stores: readonly Store[];
  readonly size: number;
}

const calls = new Lru<string, LibraryCall>(1024);

export function virtualMemory(bytes: number): Allocation {
  return new Allocation(NO_BLOCK, bytes, undefined);
}

function nameOf(expressions: readonly Expression[]): string {
  const names = walk(expressions).map((one) =>
    one.kind === 'map' ? one.operator : one.kind === 'reduce' ? one.reduction : one.kind,
  );
  const distinct = [...new Set(names)].filter((name) => !['load', 'number', 'position', 'copy'].includes(name));
  return ['fused', ...distinct.slice(0, 6)].join('_');
}

/**
 * A launch reports only one fault, which marks all its checked results. So pieces share a launch only if they check the
 * same inputs.
 */
function checksOf(pieces: readonly Piece[]): Set<string> {
  return new Set(pieces.flatMap(({ stores }) => checkedBy(stores.map((store) => store.expression))));
}

function* pack(pieces: readonly Piece[], { segmented }: Tuning): Sliced<Piece[][]> {
  const packs: Piece[][] = [];
  let open: Piece[] = [];
  for (const piece of pieces) {
    yield;
    const expressions = [...open, piece].flatMap(({ stores }) => stores.map((store) => store.expression));
    const fits =
      open.length > 0 &&
      open.length < MOST_PACKED &&
      (checksOf([piece]).size === 0 || checksOf([...open, piece]).size === 1) &&
      weightOf(expressions) <= HEAVIEST_PACK &&
      arraysOf(expressions) + expressions.length <= MOST_ARRAYS &&
      [...open, piece].reduce((sum, { part }) => sum + (part.totals ?? 0), 0) <= MOST_TOTALS;
    if (segmented || piece.size > LARGEST_PACKED || piece.part.block !== BLOCK) {
      packs.push([piece]);
    } else if (fits) {
      open.push(piece);
    } else {
      open = [piece];
      packs.push(open);
    }
  }
  return packs;
}

class Lowering {
  readonly #steps: Step[] = [];
  readonly #job: Job;
  readonly #homes = new Map<Node, Allocation>();

  constructor(job: Job) {
    this.#job = job;
  }

  *run(): Sliced<Step[]> {
    const job = this.#job;
    for (const { node, memory } of job.results.filter((result) => result.memory.bytes > 0)) {
      const computed = node.operands.length > 0 && !this.#homes.has(node);
      this.#homes.set(computed ? node : copy(whole(node)).node, memory);
    }
    const results = [...this.#homes.keys(), ...(job.commands ?? [])];
    const writes = job.writes.filter(({ value }) => sizeOf(value.shape) > 0);
    const inliner = new Inliner(results, job.tuning);
    yield* inliner.inline(yield* nodesUnder([...results, ...writes.map(({ value }) => value.node)]));
    const rounds = yield* orderWrites(writes, inliner);
    const wanted = [...results];
    for (const { stores } of rounds.flat())
      yield void wanted.push(...readsOf(stores.map((store) => store.expression)).map((read) => read.node));
    // An eager op's kernels serve many shapes, and its operands and its result are not temporaries.
    const isCompiled = job.name === undefined;
    const scheduled = yield* schedule(inliner, wanted, isCompiled ? job.tuning : { ...job.tuning, eager: true });
    const joined = isCompiled ? yield* joinInPlace(scheduled, new Set(wanted), job.tuning) : [];
    const kept = new Set([...wanted, ...joined]);
    const narrow = yield* withFewRows(scheduled, kept, job.tuning);
    const groups = isCompiled ? yield* withEpilogues(narrow, kept, job.tuning) : narrow;
    const stored = new Set([...kept, ...(yield* readersOf(groups)).keys()]);
    for (const [result, old] of isCompiled ? yield* overwritesOf(groups, stored, kept, job.tuning) : [])
      this.#homes.set(result, this.#memoryOf(old));
    const levels = new Map<number, Group[]>();
    for (const group of groups.toSorted((a, b) => a.level - b.level))
      getOrInsert(levels, group.level, () => []).push(group);
    for (const level of levels.values()) {
      const [earlier, pieces]: Piece[][] = [[], []];
      for (const group of level) {
        const piece = this.#pieceOf(group, stored, earlier);
        if (piece) pieces.push(piece);
        yield;
      }
      yield* this.#launchAll(earlier);
      yield* this.#launchAll(pieces);
    }
    for (const round of rounds) {
      const pieces: Piece[] = [];
      for (const { domain, stores } of round)
        yield void pieces.push({ part: mapPart(job.tuning, domain, stores, isCompiled), stores, size: sizeOf(domain) });
      yield* this.#launchAll(pieces);
    }
    return this.#steps;
  }

  readonly #memoryOf = (node: Node): Allocation => {
    if (node.kind === 'input') return node.memory;
    return getOrInsert(this.#homes, node, () => virtualMemory(sizeOf(node.shape) * DTYPES[node.dtype].bytes));
  };

  /** Undefined for a matmul, a library call or a command, which is a step by itself. Work that must precede the piece is added to `earlier`. */
  #pieceOf(group: Group, stored: ReadonlySet<Node>, earlier: Piece[]): Piece | undefined {
    const { tuning } = this.#job;
    const { domain, axes, spread } = group;
    const members = [...group.members].filter(([node]) => stored.has(node));
    if (members.length === 0) return undefined;
    if (members[0][0].kind === 'command') return void this.#steps.push(this.#command(members[0][0]));
    const stores = members.map(([node, { home, ...member }]) => ({
      ...member,
      memory: this.#memoryOf(home ?? node),
      fills: home !== undefined,
    }));
    const [[node, { expression }]] = members;
    const size = sizeOf(domain);
    if (group.product) {
      const source = new Source(true);
      printProduct({ source, memoryOf: this.#memoryOf }, group.product, stores);
      const { m, n, k } = group.product.call;
      const { blocks, tile } = group.product.tiling;
      const name = nameOf(group.expressions).replace('fused', `matmul_${m}x${k}x${n}`);
      const step = source.finish(name, blocks, 32 * tile.warps, this.#job.scalars, true);
      return void this.#steps.push({ ...step, flows: this.#flowsOf(step, stores) });
    }
    if (group.fewRows) {
      const source = new Source(true);
      const { blocks, block, registers } = printFewRows(
        { source, memoryOf: this.#memoryOf },
        group.fewRows,
        stores,
        tuning,
      );
      const { m, n, k } = group.fewRows.call;
      const name = nameOf(group.expressions).replace('fused', `matmul_${m}x${k}x${n}`);
      source.registers = registers;
      const step = source.finish(name, blocks, block, this.#job.scalars);
      return void this.#steps.push({ ...step, flows: this.#flowsOf(step, stores) });
    }
    if (node.kind === 'library') return void this.#steps.push(this.#call(node, expression.args as Read[]));
    if (node.kind !== 'scatter') {
      const printed = tuning.parallel ? withPairs(stores) : stores;
      return {
        part: spread
          ? reducePart(tuning, domain, axes, spread, printed, this.#job.name === undefined)
          : mapPart(tuning, domain, printed, this.#job.name === undefined),
        stores,
        size,
      };
    }
    const { memory } = stores[0];
    const [args, start] = [expression.args.slice(0, 3), expression.args.at(3)];
    if (start) {
      const copies = [{ expression: start, memory, at: dense(node.shape) }];
      const part = mapPart(tuning, node.shape, copies, this.#job.name === undefined);
      earlier.push({ part, stores: copies, size: sizeOf(node.shape) });
    } else if (node.reduction !== 'replace') {
      const accesses = [{ memory, offset: 0, bytes: memory.bytes, mode: Mode.Overwrite }];
      const values: number[] = [DTYPES[node.dtype].bytes];
      pushBits(values, node.dtype, neutralOf(node.reduction, node.dtype), 'A fill');
      this.#steps.push({ kind: Kind.Fill, subject: undefined, accesses, values, scalars: [] });
    }
    return {
      part: scatterPart(node, args, memory),
      stores: [{ ...stores[0], expression: { ...expression, args } }],
      size,
    };
  }

  #command({ step, replaced, operands }: Extract<Node, { kind: 'command' }>): Step {
    const accesses = step.accesses.map(({ memory, offset, bytes, mode }) => {
      const operand = operands[replaced.indexOf(memory)];
      return { memory: operand ? this.#memoryOf(operand.node) : memory, offset, bytes, mode };
    });
    return { ...step, accesses };
  }

  /** `reads` are the operands, in the nodes that really hold them. */
  #call(node: Extract<Node, { kind: 'library' }>, reads: readonly Read[]): Step {
    const { call, operands } = node;
    const key = JSON.stringify(call);
    const accesses = [...operands, whole(node)].map((value, i) => ({
      memory: this.#memoryOf(reads[i]?.node ?? node),
      offset: value.offset * DTYPES[value.node.dtype].bytes,
      bytes: extentOf(value.shape, value.strides) * DTYPES[value.node.dtype].bytes,
      mode: i < operands.length ? Mode.Read : Mode.Overwrite,
    }));
    return {
      kind: Kind.Library,
      subject: calls.get(key) ?? calls.set(key, call),
      accesses,
      values: [],
      scalars: [],
    };
  }

  #flowsOf({ accesses }: Step, stores: readonly Store[]): Flow[] {
    const placeOf = (memory: Allocation): number => accesses.findIndex((access) => access.memory === memory);
    return stores.map(({ expression, memory }) => ({
      from: readsOf([expression]).map((read) => placeOf(this.#memoryOf(read.node))),
      to: placeOf(memory),
      checked: checkedBy([expression]).length > 0,
    }));
  }

  *#launchAll(independent: readonly Piece[]): Sliced {
    const { name, scalars } = this.#job;
    for (const pieces of yield* pack(independent, this.#job.tuning)) {
      const source = new Source(name === undefined, this.#job.tuning.parallel);
      const printing = { source, memoryOf: this.#memoryOf };
      const body = new Body(source);
      let blocks = 0;
      for (const { part } of pieces) {
        yield;
        const first = blocks;
        blocks += part.blocks;
        if (pieces.length === 1) {
          part.print(printing, body, 't.block.x');
          continue;
        }
        const start = source.size(first);
        body.nest(`if (t.block.x >= ${start} && t.block.x < ${source.size(blocks)})`, (inner) => {
          part.print(printing, inner, inner.bind(`t.block.x - ${start}`));
        });
      }
      yield;
      const expressions = pieces.flatMap(({ stores }) => stores.map((store) => store.expression));
      const step = source.finish(name ?? nameOf(expressions), blocks, pieces[0].part.block, scalars);
      const flows = pieces.flatMap(({ stores }) => this.#flowsOf(step, stores));
      const heavy = pieces.some(({ stores }) => weightOf(stores.map((store) => store.expression)) > HEAVY);
      this.#steps.push({ ...step, flows, heavy });
    }
  }
}

/** Memory in the steps that the job does not name is temporary. */
export function lower(job: Job): Sliced<Step[]> {
  return new Lowering(job).run();
}
