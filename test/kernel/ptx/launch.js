// Launches hand-written PTX, with no compiler and no device.

import { PtxLaunch } from '../../../dist/check/ptx/launch.js';
import { parsePtx } from '../../../dist/kernel/ptx/module.js';

const SPACING = 2 ** 32;
export const SHARED_BYTES = 256;

/**
 * A module with the kernel k. In its body, `x` has the address of an allocation, `s` is shared memory, `l` is the
 * thread and `b` the block. `.loc 1` is the user's file, `.loc 2` one of CUDA's headers, and `.loc 3` one of CUB's.
 */
export function moduleOf(body, declarations = '') {
  return parsePtx(`.version 8.0
    .target sm_80
    .address_size 64
    ${declarations}
    .visible .entry k(.param .u64 first) {
      .reg .b64 x, a, %rd<9>; .reg .b32 l, b, %r<9>; .reg .pred p;
      .shared .align 16 .b8 s[${SHARED_BYTES}];
      ld.param.u64 x, [first]; mov.u32 l, %tid.x; mov.u32 b, %ctaid.x;
      ${body}
    }
    .file 1 "user.cu"
    .file 2 "/cuda/include/sm_60_atomic_functions.hpp"
    .file 3 "/cuda/include/cub/block/block_merge_sort.cuh"`);
}

export function start(module, { blocks = 1, block = 1, bytes = 256, ...options } = {}) {
  const allocations = [];
  const add = (size) => {
    const contents = new Uint8Array(size);
    allocations.push({ base: SPACING * (allocations.length + 1), bytes: size, live: true, view: () => contents });
    return allocations.at(-1);
  };
  const x = add(bytes);
  const places = new Map(module.variables.map((variable) => [variable, add(variable.bytes)]));
  const loaded = module.load((variable) => places.get(variable).base);
  for (const [variable, place] of places) place.view().set(loaded.initialBytes(variable));
  const launch = new PtxLaunch(loaded, module.kernels.get('k'), {
    blocks: [blocks, 1, 1],
    block: [block, 1, 1],
    dynamicSharedBytes: 0,
    parameters: new Uint8Array(BigUint64Array.of(BigInt(x.base)).buffer),
    memory: { find: (address) => allocations[Math.round(address / SPACING) - 1] },
    nameOf: () => 'x',
    ...options,
  });
  return { launch, x, words: new Int32Array(x.view().buffer) };
}

export function outcomeOf(body, { declarations, ...options } = {}) {
  const { launch, words } = start(moduleOf(body, declarations), options);
  while (!launch.run(5));
  return { ...launch.finish(), output: launch.takeOutput(), words };
}
