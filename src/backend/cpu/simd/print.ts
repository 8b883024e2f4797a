// Prints a kernel as a WebAssembly module that runs four neighbouring threads in the lanes of a vector.

import { DTYPES, type DType, widened } from '../../../base/dtype.js';
import { Launch } from '../../../command/command.js';
import { computeType, type Program } from '../../../kernel/ir.js';
import { type Code, encodeModule } from '../wasm/encoding.js';
import { i32, i32x4, v128 } from '../wasm/instructions.js';
import { advance, type Local, procedure, set, whileLoop } from '../wasm/procedure.js';
import { Body } from './body.js';
import { FRAME } from './frame.js';
import { Accesses, type ArrayPlace, decode } from './memory.js';
import { isWord } from './operators.js';
import { Inexpressible, LANES, type Value, Writer } from './writer.js';

const word = (w: Writer, at: number): Local => w.invariant('i32', i32.load(w.frame, 4 * at));

function arrayAt(w: Writer, dtype: DType, at: number): ArrayPlace {
  const bytes = word(w, at + 1);
  const length = w.opaque(i32.shrU(bytes, Math.log2(DTYPES[dtype].bytes)));
  const starts = w.opaque(i32.select(i32.sub(length, LANES - 1), 0, i32.gtS(length, LANES - 1)));
  return { dtype, address: word(w, at), length, starts };
}

function scalarAt(w: Writer, dtype: DType, at: number): Value {
  if (DTYPES[dtype].bytes === 8) {
    const vector = w.invariant('v128', v128.load64Splat(w.frame, 4 * at));
    return { vector, high: vector };
  }
  const base = word(w, at);
  const vector = w.invariant('v128', i32x4.splat(base));
  if (DTYPES[dtype].bytes < 4) return { vector: decode(w, widened(dtype), vector) };
  return { vector, affine: isWord(computeType(dtype)) ? { base, step: 0 } : undefined };
}

function printBlocks(program: Program, w: Writer, block: Local, end: Local): Code {
  const [blocks, size, threads] = [Launch.Blocks, Launch.Block, Launch.Threads].map((at) => word(w, FRAME.values + at));
  const [start, stop, global] = [w.local('i32'), w.local('i32'), w.local('i32')];
  const group = w.capture(() => {
    const places: ArrayPlace[] = [];
    const scalars: Value[] = [];
    let [array, scalar] = [0, 0];
    for (const [id, param] of program.params.entries()) {
      if (param.array) places[id] = arrayAt(w, param.dtype, FRAME.arrays + 2 * array++);
      else scalars[id] = scalarAt(w, param.dtype, FRAME.values + Launch.Scalars + 2 * scalar++);
    }
    const arrays = program.arrays.map((info) => {
      if (info.space !== 'global') return undefined;
      const place = places[info.parameter];
      return { ...place, length: scalars[info.lengthParameter ?? -1]?.affine?.base ?? place.length };
    });
    const geometry = {
      global: { base: global, step: 1 },
      local: { base: i32.sub(global, start), step: 1 },
      block: { base: block, step: 0 },
      blockSize: { base: size, step: 0 },
      blocks: { base: blocks, step: 0 },
      threads: { base: threads, step: 0 },
    } as const;
    const mask = w.mask(i32x4.ltS(w.spread(geometry.global), i32x4.splat(stop)));
    new Body(w, program, { accesses: new Accesses(w, arrays, global), scalars, geometry }).print(program.body, mask);
  });
  const oneBlock = [
    set(start, i32.mul(block, size)),
    set(stop, i32.add(start, size)),
    set(stop, i32.select(stop, threads, i32.ltU(stop, threads))),
    set(global, start),
    whileLoop([], i32.ltU(global, stop), [group, advance(global, LANES)]),
    advance(block, 1),
  ];
  return [w.prologue, whileLoop([], i32.ltU(block, end), oneBlock)];
}

/**
 * The module's `run(frame, first, end)` does those blocks of a launch along x with narrow indices. Undefined if the
 * kernel has anything that vector code lacks.
 */
export function printVectors(program: Program): Uint8Array | undefined {
  if (program.needsBlocks) return undefined;
  try {
    return encodeModule([
      procedure('run', ['frame', 'first', 'end'], ({ frame, first, end }, local) =>
        printBlocks(program, new Writer(frame, local), first, end),
      ),
    ]);
  } catch (error) {
    if (error instanceof Inexpressible) return undefined;
    throw error;
  }
}
