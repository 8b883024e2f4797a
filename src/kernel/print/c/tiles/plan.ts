// Lays out a kernel's tiles in shared memory, and decides how each moves. The printer and the launch both follow this.

import { DTYPES } from '../../../../base/dtype.js';
import type { TensorMap, TileLaunch } from '../../../abi.js';
import type { Expression, Program, Statement } from '../../../ir.js';
import { LIMITS } from '../../../limits.js';
import {
  type Box,
  heldBy,
  LOADERS,
  RUN_BYTES,
  type SharedTile,
  type Tiled,
  type TileLoad,
  type TileStore,
  type Tiling,
} from '../../../tiles.js';
import { bodiesOf, expressionsOf, someExpression, someStatement } from '../../../walk.js';
import { fitsRegisters, instructionFor, type TensorCores } from './cores.js';

/** The stages of one load, or of several whose tiles are never alive together. */
export interface Ring {
  readonly number: number;
  /** Of one stage. */
  readonly bytes: number;
  stages: number;
  /** How many loops are around its innermost load. */
  depth: number;
  offset: number;
  /** The offset of a `full` barrier for each stage, and then an `empty` one for each. */
  barriers: number;
}

export interface TilePlan extends TileLaunch {
  readonly cores: TensorCores;
  readonly warps: number;
  /** Whether extra warps load ahead. */
  readonly specialised: boolean;
  /** By shared array. */
  readonly rings: ReadonlyMap<number, Ring>;
  /** Each warp's stores go through `chunks` buffers of its own. */
  readonly staging: { readonly offset: number; readonly chunks: number };
  readonly mapOf: ReadonlyMap<Tiled, number>;
  /** Whether one thread can issue all the loads, provided that the launch could make their maps. */
  readonly solo: boolean;
  readonly blocksPerProcessor: number;
}

/** A warp stores 16 rows of up to 128 bytes at a time. */
export const CHUNK = { rows: 16, bytes: 2048 } as const;
/** The swizzle's pattern repeats after this many bytes. */
const ALIGNMENT = 1024;
const STAGES_IN_LOOP = 4;
const MOST_MAPS = 16;
/** A kernel that starts early leaves this much for the blocks of the one before. */
const SPARED_BYTES = 16 << 10;

const aligned = (bytes: number): number => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;

export function tileOf({ arrays }: Program, array: number): SharedTile {
  return (arrays[array] as { tile: SharedTile }).tile;
}

export function elementBytes({ arrays }: Program, array: number): number {
  return DTYPES[arrays[array].dtype].bytes;
}

/** The bytes in a row of the chunks of a store, or undefined for one that goes element by element. */
export function chunkWidth(
  cores: TensorCores,
  program: Program,
  { rows, columns, box }: TileStore,
): number | undefined {
  if (cores.loads === 'inline' || rows === 1 || columns === 1) return undefined;
  return [128, 64, 32].find(
    (width) =>
      width >= 8 * elementBytes(program, box.array) && (columns * elementBytes(program, box.array)) % width === 0,
  );
}

/** Whether the first column is known to start a 16-byte run, as a bulk copy needs. */
export function startsRun(program: Program, { array, multiple }: Box): boolean {
  return (multiple * elementBytes(program, array)) % RUN_BYTES === 0;
}

/** The tile operations that will be printed, in order, each with the number of loops around it. */
function operationsOf(cores: TensorCores, program: Program): [Tiled, number][] {
  const visit = (body: readonly Statement[], depth: number): [Tiled, number][] =>
    body.flatMap((it): [Tiled, number][] => {
      if (it.kind !== 'tiled') return bodiesOf(it).flatMap((inner) => visit(inner, depth + Number(it.kind === 'loop')));
      const asLoops = it.operation === 'product' && instructionFor(cores, program, it) === 'loops';
      return [[it, depth], ...(asLoops ? visit(it.body, depth) : [])];
    });
  return visit(program.body, 0);
}

function ringsOf(program: Program, operations: readonly [Tiled, number][], specialised: boolean): Map<number, Ring> {
  const rings = new Map<number, Ring>();
  const [kinds, busy] = [new Map<Ring, string>(), new Set<Ring | undefined>()];
  for (const [it, depth] of operations) {
    if (it.operation === 'release') busy.delete(rings.get(it.array));
    if (it.operation !== 'load' && it.operation !== 'share') continue;
    const { rows, columns } = tileOf(program, it.array);
    const bytes = aligned(rows * columns * elementBytes(program, it.array));
    const isLoad = it.operation === 'load';
    const kind = isLoad ? `${it.from} ${rows} ${columns}` : `shared ${it.array}`;
    const stages = isLoad && specialised && depth > 0 ? (it.stages ?? STAGES_IN_LOOP) : 1;
    const free = [...kinds.keys()].find((ring) => kinds.get(ring) === kind && !busy.has(ring));
    const ring = free ?? { number: kinds.size, bytes, stages, depth, offset: 0, barriers: 0 };
    Object.assign(ring, { stages: Math.max(ring.stages, stages), depth: Math.max(ring.depth, depth) });
    kinds.set(ring, kind);
    busy.add(ring);
    rings.set(it.array, ring);
  }
  return rings;
}

/** Bulk stores finish late, so nothing else in the kernel may touch their array, or signal that it is written. */
function mayStoreInBulk(program: Program, array: number): boolean {
  const meddles = (body: readonly Statement[]): boolean =>
    body.some((it) => {
      if (it.kind === 'tiled') return false;
      if (it.kind === 'barrier' || it.kind === 'fence' || it.kind === 'collective') return true;
      const touched = 'access' in it ? [it.access] : 'places' in it ? it.places : [];
      return touched.some((one) => one.array === array) || bodiesOf(it).some(meddles);
    });
  return !program.params[(program.arrays[array] as { parameter: number }).parameter].reads && !meddles(program.body);
}

/** The copy engine rounds to tf32 as it loads, which wgmma does not. */
function isOnlyForTf32(program: Program, { array }: TileLoad): boolean {
  const reads = (it: Statement): boolean => {
    if (it.kind === 'tiled' && it.operation === 'load') return false;
    if (it.kind === 'tiled' && it.operation === 'product') return !it.tf32 && [it.a.array, it.b.array].includes(array);
    return readsItself(it, array) || bodiesOf(it).some((body) => body.some(reads));
  };
  return program.arrays[array].dtype === 'f32' && !program.body.some(reads);
}

function readsItself(statement: Statement, array: number): boolean {
  const loads = (it: Expression): boolean => it.kind === 'load' && it.access.array === array;
  return expressionsOf(statement).some((it) => someExpression(it, loads));
}

function mapFor(cores: TensorCores, program: Program, it: Tiled): TensorMap | undefined {
  const box = 'box' in it ? it.box : undefined;
  const view = box && program.tiling?.views[box.view];
  if (cores.loads !== 'bulk' || view === undefined) return undefined;
  const bytes = elementBytes(program, view.array);
  if (it.operation === 'load') {
    const { rows, panel, swizzled } = tileOf(program, it.array);
    return { view, rows, columns: panel, swizzled, stores: false, tf32: isOnlyForTf32(program, it) };
  }
  const width = chunkWidth(cores, program, it as TileStore);
  if (width === undefined || !mayStoreInBulk(program, view.array)) return undefined;
  return { view, rows: CHUNK.rows, columns: width / bytes, swizzled: true, stores: true, tf32: false };
}

function staticBytes({ arrays, body }: Program): number {
  const own = arrays.map((it) =>
    it.space === 'shared' && !it.tile ? it.length * DTYPES[it.dtype].bytes + RUN_BYTES : 0,
  );
  const collects = someStatement(body, (it) => it.kind === 'collective');
  return aligned(own.reduce((a, b) => a + b, collects ? LIMITS.collectiveBytes : 0));
}

/** `mostBytes` is the most shared memory that a block can have. Loads lose stages until their tiles fit in that. */
export function planTiles(program: Program, cores: TensorCores, mostBytes: number): TilePlan {
  const { warps } = program.tiling as Tiling;
  const operations = operationsOf(cores, program);
  const all = operations.map(([it]) => it);
  const loads = all.filter((it) => it.operation === 'load');
  const specialised = cores.loads !== 'inline' && loads.length > 0;
  const rings = ringsOf(program, operations, specialised);
  const distinct = [...new Set(rings.values())];

  const [maps, mapOf] = [[] as TensorMap[], new Map<Tiled, number>()];
  let wantedChunks = 0;
  for (const it of all) {
    const map = maps.length < MOST_MAPS ? mapFor(cores, program, it) : undefined;
    const same = (other: TensorMap): boolean =>
      Object.entries(other).every(([key, value]) => map?.[key as 'rows'] === value);
    if (map) mapOf.set(it, maps.some(same) ? maps.findIndex(same) : maps.push(map) - 1);
    const width = it.operation === 'store' ? chunkWidth(cores, program, it) : undefined;
    if (it.operation !== 'store' || width === undefined) continue;
    const chunks = ((heldBy(warps, it).rows / 2) * it.columns * elementBytes(program, it.box.array)) / width;
    wantedChunks = Math.max(wantedChunks, map ? chunks : 1);
  }

  const room = mostBytes - staticBytes(program);
  const barrierBytes = (): number => (specialised ? distinct.reduce((sum, it) => sum + 16 * it.stages, 0) : 0);
  const total = (chunks: number): number =>
    distinct.reduce((sum, it) => sum + it.bytes * it.stages, barrierBytes() + chunks * warps * CHUNK.bytes);
  let chunks = Math.min(1, wantedChunks);
  while (total(chunks) > room) {
    const [ring] = distinct.toSorted((a, b) => b.stages - a.stages || a.depth - b.depth || b.bytes - a.bytes);
    if (!(ring?.stages > 1)) {
      throw new Error(`its tiles need ${total(chunks)} bytes of shared memory, and this card has room for ${room}`);
    }
    ring.stages--;
  }
  // Two small blocks on a processor overlap each other's arithmetic and waits, as two warpgroups of one block do.
  const half = (mostBytes - ALIGNMENT) / 2 - staticBytes(program);
  const isNarrow = all.every((it) => it.operation !== 'product' || fitsRegisters(program, it, 2));
  const blocksPerProcessor = warps === 4 && cores.loads === 'bulk' && isNarrow && total(chunks) <= half ? 2 : 1;
  const ample = blocksPerProcessor === 2 ? half : room - (program.streamed?.length ? SPARED_BYTES : 0);
  while (chunks < wantedChunks && total(chunks + 1) <= ample) chunks++;

  let offset = 0;
  const take = (bytes: number): number => {
    offset += bytes;
    return offset - bytes;
  };
  for (const ring of distinct) ring.offset = take(ring.bytes * ring.stages);
  const staging = { offset: take(chunks * warps * CHUNK.bytes), chunks };
  for (const ring of specialised ? distinct : []) ring.barriers = take(16 * ring.stages);
  const isAlwaysBulk = (it: TileLoad): boolean =>
    mapOf.has(it) && !it.box?.allRows && startsRun(program, it.box as Box);
  return {
    ...{ cores, warps, specialised, rings, staging, maps, mapOf, blocksPerProcessor },
    threads: 32 * warps + (specialised ? LOADERS : 0),
    sharedBytes: offset,
    solo: loads.every(isAlwaysBulk),
  };
}
