// Turns a journal's labels and sizes into what is shown of each piece of work: its launch, bytes and operations.

import { DTYPES } from '../base/dtype.js';
import { fromBits } from '../base/elements.js';
import { Launch, setScalar, Trait } from '../command/command.js';
import type { JournalNode, Label, Note } from '../command/journal.js';
import { resourceKey, tripleAt } from '../command/launch.js';
import { type Attention, type LibraryCall, precisionOf } from '../command/library-calls.js';
import type { DeviceInfo, KernelReport } from '../command/protocol.js';
import { estimateLaunch, type LaunchSizes } from '../kernel/analysis/operations.js';
import { mappingOf } from '../kernel/front/source/source-maps.js';
import type { Program } from '../kernel/ir.js';
import type { WorkInfo } from './model.js';

/**
 * After a kernel has been launched with this many different sizes, further sizes get cheaper estimates, and later none.
 */
const THOROUGH_SIZES = 16;
const ESTIMATED_SIZES = 4096;
const FEW_SAMPLES = 16;
/** If the sampled threads suggest that at least this share of an array is accessed, all of it is counted. */
const NEARLY_ALL = 0.75;

type Costs = Pick<WorkInfo, 'bytes' | 'operations' | 'precision' | 'estimated'>;

interface Entry {
  readonly id: number;
  readonly label: Label;
  readonly resources: Map<string, KernelReport>;
  /** By the sizes that they were made for. */
  readonly infos: Map<string, WorkInfo>;
  readonly nodes: ReadonlyMap<number, JournalNode>;
}

const sum = (numbers: readonly number[]): number => numbers.reduce((total, one) => total + one, 0);
const largest = (counts: Iterable<[string, number]>): string | undefined =>
  [...counts].sort((a, b) => b[1] - a[1])[0]?.[0];

/**
 * Counts the matmuls over the pairs of a query and a key that it sees: two going forward, and five in the gradient. The
 * command's accesses are no guide to the bytes, since they include gaps and the fallback's own arrays.
 */
function costsOfAttention(call: Attention): Costs {
  const { pass, dtype, rows, heads, kvHeads, queries, keys, size, valueSize, causal } = call;
  const { offset = keys, window = Number.POSITIVE_INFINITY } = causal ?? {};
  let pairs = 0;
  for (let end = offset + 1; end <= offset + queries; end++)
    pairs += Math.max(0, Math.min(end, keys) - Math.max(0, end - window));
  const depth = pass === 'forward' ? size + valueSize : 3 * size + 2 * valueSize;
  const elements = rows * (heads * queries + kvHeads * keys) * (size + valueSize) * (pass === 'forward' ? 1 : 2);
  const bytes = elements * DTYPES[dtype].bytes + 4 * rows * heads * queries;
  return { bytes, operations: 2 * rows * heads * pairs * depth, precision: dtype };
}

function costsOfCall(call: LibraryCall, bytes: readonly number[]): Costs {
  if (call.type === 'attention') return costsOfAttention(call);
  // A collective's last access is its group's token.
  if (call.type === 'collective') return { bytes: sum(bytes.slice(0, -1)) };
  if (call.type !== 'matmul' && call.type !== 'convolution') return { bytes: sum(bytes) };
  const precision = precisionOf(call);
  const sizes =
    call.type === 'matmul'
      ? [call.m, call.n, call.k]
      : [...call.result, ...call.window, call.outputs, call.inputs / call.groups];
  return { bytes: sum(bytes), operations: sizes.reduce((a, b) => a * b, 2 * call.batch), precision };
}

/** Floats are left unknown: they seldom bound a loop, and often change at every launch. */
function argumentsOf({ params }: Program, bytes: readonly number[], values: readonly number[]): LaunchSizes['args'] {
  let [array, scalar] = [0, Launch.Scalars - 2];
  return params.map((param) => {
    if (param.array) return bytes[array++] / DTYPES[param.dtype].bytes;
    scalar += 2;
    return DTYPES[param.dtype].kind === 'float'
      ? undefined
      : Number(fromBits(param.dtype, values[scalar], values[scalar + 1]));
  });
}

/** Sizes that the launch left open are those that the back end chose. */
function sizesOf(
  values: readonly number[],
  report: KernelReport | undefined,
): Pick<LaunchSizes, 'blocks' | 'block' | 'threads'> {
  const [blocks, block, threads] = [Launch.Blocks, Launch.Block, Launch.Threads].map((at) => tripleAt(values, at));
  if (report && values[Launch.Variant] & Trait.AnyBlock)
    return { blocks: [Math.ceil(threads[0] / report.block), 1, 1], block: [report.block, 1, 1], threads };
  if (report && values[Launch.Variant] & Trait.AnyBlocks)
    return {
      blocks: [report.residentBlocks, 1, 1],
      block,
      threads: [report.residentBlocks * block[0], threads[1], threads[2]],
    };
  return { blocks, block, threads };
}

function costsOfLaunch(program: Program, launch: LaunchSizes, sizesSoFar: number): Costs {
  const estimate =
    sizesSoFar < ESTIMATED_SIZES
      ? estimateLaunch(program, launch, sizesSoFar < THOROUGH_SIZES ? undefined : FEW_SAMPLES)
      : undefined;
  const bytes = program.params.map(({ array, dtype, reads, writes, accumulates }, i) => {
    const declared = array ? (launch.args[i] as number) * DTYPES[dtype].bytes : 0;
    const used = (moved = declared): number => (moved < NEARLY_ALL * declared ? Math.round(moved) : declared);
    return (
      (reads || accumulates ? used(estimate?.loadedBytes[i]) : 0) +
      (writes || accumulates ? used(estimate?.storedBytes[i]) : 0)
    );
  });
  if (estimate === undefined) return { bytes: sum(bytes) };
  const operations = Math.round(sum(Object.values(estimate.operations)));
  return { bytes: sum(bytes), operations, precision: largest(Object.entries(estimate.operations)), estimated: true };
}

function placeOf({ caller }: Program): Pick<WorkInfo, 'file' | 'line'> {
  const place = caller && (mappingOf(caller.file)?.original(caller.line, caller.column) ?? caller);
  return { file: place?.file, line: place?.line };
}

export class Works {
  readonly #info: DeviceInfo;
  readonly #entries: Entry[] = [];
  readonly #works: { readonly entry: Entry; readonly values: readonly number[]; readonly info: WorkInfo }[] = [];
  /** Those of the nodes that take no scalar, and so are the same in every launch of their graph. */
  readonly #fixed = new Map<JournalNode, WorkInfo>();

  constructor(info: DeviceInfo) {
    this.#info = info;
  }

  note(note: Note): void {
    if (note.type === 'resources') this.#entries[note.label]?.resources.set(note.key, note.report);
    if (note.type !== 'label') return;
    const nodes = new Map(note.nodes?.map((node) => [node.id, node]));
    this.#entries.push({ id: this.#entries.length, label: note, resources: new Map(), infos: new Map(), nodes });
  }

  /** False if there is no such label. */
  add(label: number, bytes: Iterable<number>, given: Iterable<number>): boolean {
    const [entry, values] = [this.#entries[label], [...given]];
    if (entry) this.#works.push({ entry, values, info: this.#describe(entry, [...bytes], values) });
    return entry !== undefined;
  }

  get(work: number): WorkInfo | undefined {
    return this.#works[work]?.info;
  }

  nodeOf(work: number, id: number): WorkInfo | undefined {
    const graph = this.#works[work];
    const node = graph?.entry.nodes.get(id);
    return node && this.#bind(node, graph.values);
  }

  #bind(node: JournalNode, scalars: readonly number[]): WorkInfo {
    let info = this.#fixed.get(node);
    if (info) return info;
    const values = [...node.values];
    for (const { scalar, at } of node.scalars) setScalar(values, at, scalars[2 * scalar], scalars[2 * scalar + 1]);
    info = this.#describe(this.#entries[node.label], node.bytes, values);
    if (node.scalars.length === 0) this.#fixed.set(node, info);
    return info;
  }

  /** The same work with the same sizes gets the same object. */
  #describe(entry: Entry, bytes: readonly number[], values: readonly number[]): WorkInfo {
    const { kind, name, program, call, nodes } = entry.label;
    const once = (key: string, more: () => Partial<WorkInfo>): WorkInfo => {
      if (!entry.infos.has(key)) entry.infos.set(key, { kind, name, ...more() });
      return entry.infos.get(key) as WorkInfo;
    };
    if (program) {
      const args = argumentsOf(program, bytes, values);
      return once(`${values.slice(0, Launch.Scalars)} ${args}`, () =>
        this.#describeLaunch(entry, program, values, args),
      );
    }
    if (nodes) {
      const costs = entry.label.decides ? {} : this.#costsOfGraph(nodes, values);
      return once(`${costs.bytes} ${costs.operations}`, () => ({ definition: entry.id, ...costs }));
    }
    // What crosses to or from the host is counted once, as the speed of a link is.
    const moved = name === 'copy on device' ? sum(bytes) : bytes[0];
    return once(`${bytes}`, () => (call ? costsOfCall(call, bytes) : { bytes: moved }));
  }

  #describeLaunch(
    entry: Entry,
    program: Program,
    values: readonly number[],
    args: LaunchSizes['args'],
  ): Partial<WorkInfo> {
    const report = entry.resources.get(resourceKey(values));
    const { blocks, block, threads } = sizesOf(values, report);
    return {
      definition: entry.id,
      entry: program.entry,
      ...placeOf(program),
      blocks,
      block,
      ...costsOfLaunch(program, { blocks, block, threads, warpSize: this.#info.warpSize, args }, entry.infos.size),
      sharedBytes: report?.sharedBytes,
      ...(report &&
        this.#info.kind !== 'cpu' && {
          registers: report.registers,
          spilledBytes: report.localBytes,
          occupancy: report.occupancy,
        }),
    };
  }

  #costsOfGraph(nodes: readonly JournalNode[], scalars: readonly number[]): Costs {
    const parts = nodes.map((node) => this.#bind(node, scalars));
    const bytes = sum(parts.map((part) => part.bytes ?? 0));
    if (parts.some((part) => part.kind === 'kernel' && part.operations === undefined)) return { bytes };
    const counts = new Map<string, number>();
    for (const { precision, operations = 0 } of parts)
      if (precision) counts.set(precision, (counts.get(precision) ?? 0) + operations);
    const estimated = parts.some((part) => part.estimated) || undefined;
    return { bytes, operations: sum([...counts.values()]), precision: largest(counts), estimated };
  }
}
