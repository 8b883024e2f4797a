// Checks the CUDA and HIP tables against the vendors' headers with a C program, and HIP's symbols against its libraries.
// Usage: node scripts/check-tables.js INCLUDE...   (folders with cuda.h and hip/hip_runtime_api.h)

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as cuda from '../dist/backend/cuda/driver.js';
import * as shared from '../dist/backend/gpu/driver/abi.js';
import { Rtc } from '../dist/backend/gpu/kernels/rtc.js';
import * as hip from '../dist/backend/hip/driver.js';
import { HIP } from '../dist/backend/hip/vendor.js';
import { findLibrary } from '../dist/backend/libraries.js';

/** What the headers of HIP 5, which Debian 12 has, lack. */
const FROM_HIP_6 = /WallClockRate|R0600|ModuleLaunchCooperative/;

/** Pairs of a C expression and its value. `fields` gives C's name for each offset in the layout. */
function layout(type, offsets, fields) {
  return Object.entries(offsets).map(([name, value]) => [
    name === 'bytes' ? `sizeof(${type})` : `offsetof(${type}, ${fields[name] ?? name})`,
    value,
  ]);
}

const LOCATION_FIELDS = { locationType: 'location.type', locationId: 'location.id' };
const NODE_FIELDS = { sharedBytes: 'sharedMemBytes', parameters: 'kernelParams' };
const CONDITIONAL_FIELDS = {
  nodeType: 'type',
  handle: 'conditional.handle',
  type: 'conditional.type',
  size: 'conditional.size',
  bodies: 'conditional.phGraph_out',
  context: 'conditional.ctx',
};
const CONFIG_FIELDS = {
  dimensions: 'gridDimX',
  sharedBytes: 'sharedMemBytes',
  stream: 'hStream',
  attributes: 'attrs',
  count: 'numAttrs',
};

const cudaFacts = [
  ...Object.entries({ ...shared.CU, ...cuda.CUDA_ONLY }).map(([name, value]) => [
    `${name.startsWith('ERROR') ? 'CUDA' : 'CU'}_${name}`,
    value,
  ]),
  ...layout('CUmemPoolProps', shared.POOL_PROPERTIES, LOCATION_FIELDS),
  ...layout('CUmemAccessDesc', shared.ACCESS_DESCRIPTION, LOCATION_FIELDS),
  ...layout('CUDA_KERNEL_NODE_PARAMS', cuda.KERNEL_NODE, { ...NODE_FIELDS, blocks: 'gridDimX', block: 'blockDimX' }),
  ...layout('CUgraphNodeParams', cuda.CONDITIONAL_NODE, CONDITIONAL_FIELDS),
  ...layout('CUlaunchConfig', cuda.LAUNCH_CONFIG, CONFIG_FIELDS),
  ...layout('CUlaunchAttribute', cuda.LAUNCH_ATTRIBUTE, {}),
  ['sizeof(CUgraphExecUpdateResultInfo)', shared.UPDATE_RESULT_BYTES],
];

/** HIP's name for each constant whose value it shares with CUDA, or null for one that never reaches it. */
const HIP_NAMES = {
  ERROR_OUT_OF_MEMORY: 'hipErrorOutOfMemory',
  ERROR_NOT_READY: 'hipErrorNotReady',
  ERROR_NOT_FOUND: 'hipErrorNotFound',
  STREAM_NON_BLOCKING: 'hipStreamNonBlocking',
  EVENT_DISABLE_TIMING: 'hipEventDisableTiming',
  EVENT_BLOCKING_SYNC: 'hipEventBlockingSync',
  MEMHOSTALLOC_PORTABLE: 'hipHostMallocPortable',
  MEMHOSTALLOC_DEVICEMAP: 'hipHostMallocMapped',
  MEMHOSTREGISTER_PORTABLE: 'hipHostRegisterPortable',
  MEMHOSTREGISTER_DEVICEMAP: 'hipHostRegisterMapped',
  MEM_ALLOCATION_TYPE_PINNED: 'hipMemAllocationTypePinned',
  MEM_LOCATION_TYPE_DEVICE: 'hipMemLocationTypeDevice',
  MEM_LOCATION_TYPE_HOST: null,
  MEM_ACCESS_FLAGS_PROT_READWRITE: 'hipMemAccessFlagsProtReadWrite',
  MEM_ATTACH_GLOBAL: 'hipMemAttachGlobal',
  MEM_ADVISE_SET_READ_MOSTLY: 'hipMemAdviseSetReadMostly',
  MEM_ADVISE_UNSET_READ_MOSTLY: 'hipMemAdviseUnsetReadMostly',
  MEM_ADVISE_SET_PREFERRED_LOCATION: 'hipMemAdviseSetPreferredLocation',
  MEM_ADVISE_UNSET_PREFERRED_LOCATION: 'hipMemAdviseUnsetPreferredLocation',
  MEM_ADVISE_SET_ACCESSED_BY: 'hipMemAdviseSetAccessedBy',
  MEM_ADVISE_UNSET_ACCESSED_BY: 'hipMemAdviseUnsetAccessedBy',
  POINTER_ATTRIBUTE_RANGE_START_ADDR: null,
  POINTER_ATTRIBUTE_RANGE_SIZE: null,
  MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 'hipMemPoolAttrReservedMemCurrent',
  MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 'hipMemPoolReuseAllowInternalDependencies',
  MEMPOOL_ATTR_RELEASE_THRESHOLD: 'hipMemPoolAttrReleaseThreshold',
  STREAM_CAPTURE_MODE_RELAXED: 'hipStreamCaptureModeRelaxed',
  STREAM_SET_CAPTURE_DEPENDENCIES: 'hipStreamSetCaptureDependencies',
  FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 'HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK',
  FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: 'HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES',
  FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: 'HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES',
  FUNC_ATTRIBUTE_NUM_REGS: 'HIP_FUNC_ATTRIBUTE_NUM_REGS',
};

const hipCalls = Object.values({ ...hip.SIGNATURES, ...hip.OWN_SIGNATURES });
const hipFacts = [
  // A constant that is missing from the list is printed as `undefined`, which does not compile.
  ...Object.entries(shared.CU).flatMap(([ours, value]) => (HIP_NAMES[ours] === null ? [] : [[HIP_NAMES[ours], value]])),
  ...Object.entries(hip.HIP_ONLY),
  ...layout('hipMemPoolProps', shared.POOL_PROPERTIES, LOCATION_FIELDS),
  ...layout('hipMemAccessDesc', shared.ACCESS_DESCRIPTION, LOCATION_FIELDS),
  ...layout('hipKernelNodeParams', hip.KERNEL_NODE, { ...NODE_FIELDS, blocks: 'gridDim', block: 'blockDim' }),
  ...layout('hipDeviceProp_tR0600', hip.DEVICE_PROPERTIES, {}),
  // This compiles only if the function takes that many arguments.
  ...hipCalls.map(([symbol, types]) => [`sizeof(${symbol}(${[...types].map(() => 0)}))`, 4]),
];

function check(header, facts) {
  const lines = facts.map(([expression, value]) => {
    const line = `check("${expression}", ${expression}, ${value});`;
    if (!FROM_HIP_6.test(expression)) return line;
    return `#if HIP_VERSION_MAJOR >= 6\n${line}\n#else\nputs("  Not in these headers: ${expression}");\n#endif`;
  });
  const source = `#include <stddef.h>
#include <stdio.h>
#include <${header}>
int checked, wrong;
void check(const char* what, long long theirs, long long ours) {
  checked++;
  if (theirs != ours) wrong++, printf("  %s is %lld, and the table has %lld\\n", what, theirs, ours);
}
int main(void) {
${lines.join('\n')}
printf("${header}: %d checked, %d wrong.\\n", checked, wrong);
return wrong > 0;
}`;
  const folder = mkdtempSync(join(tmpdir(), 'freshet-tables-'));
  const includes = process.argv.slice(2).flatMap((path) => ['-isystem', path]);
  const flags = ['-D__HIP_PLATFORM_AMD__', '-Wno-deprecated-declarations', '-Werror=implicit-function-declaration'];
  try {
    execFileSync('cc', [...flags, ...includes, '-x', 'c', '-', '-o', join(folder, 'check')], { input: source });
    execFileSync(join(folder, 'check'), { stdio: 'inherit' });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

check('cuda.h', cudaFacts);
check('hip/hip_runtime_api.h', hipFacts);

const symbols = [...hipCalls.map(([symbol]) => symbol), HIP.version.symbol];
const runtime = findLibrary(HIP.library, (handle) => {
  HIP.explainer(handle);
  for (const symbol of symbols) handle.func(symbol, 'int', []);
});
console.log(`Every symbol resolves in ${runtime.path} and ${Rtc.find(HIP.rtc).path}.`);
