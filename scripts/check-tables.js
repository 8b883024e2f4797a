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

const hipCalls = Object.values({ ...hip.SIGNATURES, ...hip.OWN_SIGNATURES });
const hipFacts = [
  ...Object.entries(hip.SHARED_NAMES).flatMap(([ours, name]) => (name ? [[name, shared.CU[ours]]] : [])),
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
