// The assembled GPU back end, on each machine that the driver's double can be.

import assert from 'node:assert/strict';
import { delimiter, join } from 'node:path';
import { test } from 'node:test';
import { DeviceUnavailable, kernel } from 'freshet';
import { loadModel } from 'freshet/llm';
import { freshet } from '../../cli/freshet.js';
import { Control } from '../../double/control.js';
import { openDouble, variablesFor } from '../../double/open.js';
import { WORKLOADS } from '../../double/workloads.js';
import { folderOf } from '../../io/scratch.js';
import { modelFolder } from '../../llm/models.js';

async function runAll(gpu) {
  for (const [name, run] of Object.entries(WORKLOADS)) assert.deepEqual(...(await run(gpu)), name);
}

for (const [profile, target, variables] of [
  ['h100', 'sm_90'],
  ['h100', 'compute_75', { FRESHET_ARCH: 'sm_75' }],
  ['t4', 'sm_75'],
  ['no-pools', 'sm_75'],
  ['wsl', 'sm_90'],
  ['cuda-12.4', 'sm_90'],
  ['old-nvrtc', 'compute_90'],
  ['two-nvrtcs', 'sm_120'],
  ['b300', 'sm_100'],
  ['hip', 'gfx90a:sramecc+:xnack-'],
]) {
  test(`${profile} runs every workload as ${target}, and leaks nothing`, async () => {
    const control = new Control();
    const gpu = await openDouble(profile, { control, variables });
    assert.equal(gpu.info.target, target);
    await runAll(gpu);
    assert.ok((await gpu.counts()).batched > 0);
    await gpu.close();
    assert.equal(control.live, 0);
  });
}

test('an older card is imitated with its limits, and a newer one is refused', async () => {
  const gpu = await openDouble('h100', { variables: { FRESHET_ARCH: '75' } });
  assert.deepEqual([gpu.info.arch, gpu.info.sharedBytes], [75, 65536]);
  await gpu.close();
  await assert.rejects(openDouble('t4', { variables: { FRESHET_ARCH: '80' } }), /can imitate only 75\b/);
});

test('an NVRTC that cannot serve the card is refused by open and by doctor', async () => {
  const cause = /version 12\.6 has no machine code for this card/;
  await assert.rejects(
    openDouble('no-fit'),
    (error) => error instanceof DeviceUnavailable && cause.test(error.message),
  );
  const survey = (profile) => JSON.parse(freshet(['doctor', '--json'], { env: variablesFor(profile) }).stdout);
  const [unfit, second] = ['no-fit', 'two-nvrtcs'].map(survey);
  const nvrtcOf = ({ libraries }) => libraries.find(({ name }) => name === 'NVRTC');
  assert.match(nvrtcOf(unfit).problem, cause);
  assert.deepEqual([nvrtcOf(second).version, second.devices[0].target], ['12.8', 'sm_120']);
});

test('a device runtime that is newer than the driver is passed over, or named with the remedy', async () => {
  const [newer, older] = ['13000', '12040'].map((version) => folderOf({ 'libcudadevrt.a': version }));
  const run = async (...folders) => {
    const variables = { FRESHET_LIBRARY_PATH: folders.join(delimiter), CUDA_HOME: '', PATH: '' };
    const gpu = await openDouble('cuda-12.4', { variables });
    return WORKLOADS.children(gpu).finally(() => gpu.close());
  };
  assert.deepEqual(...(await run(newer, older)));
  // A toolkit in the usual place would serve.
  const outcome = await run(newer).catch((error) => error);
  if (outcome instanceof Error)
    assert.match(outcome.message, /could not be linked .* 'nvidia-cuda-runtime-cu12==12\.4\.\*'/s);
  else assert.deepEqual(...outcome);
});

test('an NCCL that was built for a newer CUDA than the driver is passed over', () => {
  const folders = ['13.0', '12.9'].map((cuda) => folderOf({ 'libnccl.so.2': `\0NCCL version 2.28.9+cuda${cuda}\0` }));
  const ncclOf = (profile, ...paths) => {
    const env = { ...variablesFor(profile), FRESHET_LIBRARY_PATH: paths.join(delimiter) };
    return JSON.parse(freshet(['doctor', '--json'], { env }).stdout).libraries.find(({ name }) => name === 'NCCL');
  };
  assert.equal(ncclOf('cuda-12.4', ...folders).path, join(folders[1], 'libnccl.so.2'));
  assert.match(ncclOf('cuda-12.4', folders[0]).problem, /built for CUDA 13, which is newer than the driver/);
});

test('a bf16 model is loaded as f16 where the tensor cores have no bf16', async () => {
  for (const [profile, dtype] of [
    ['t4', 'f16'],
    ['h100', 'bf16'],
  ]) {
    const gpu = await openDouble(profile);
    const model = await loadModel(gpu, modelFolder('llama'));
    assert.equal(model.dtype, dtype);
    model.free();
    await gpu.close();
  }
});

test('a card with no pools reuses freed memory when it is full', async () => {
  const gpu = await openDouble('no-pools', { variables: { FRESHET_FREE_LISTS: '0' } });
  for (let i = 0; i < 6; i++) {
    const large = gpu.main.empty('u8', 900 << 20);
    gpu.main.fill(large.view(0, 1), i);
    assert.equal((await gpu.main.download(large.view(0, 1)))[0], i);
    large.free();
  }
  await gpu.trim(0);
  assert.ok((await gpu.memory()).reservedBytes < 1 << 20);
  await gpu.close();
});

test('HIP takes a launch of 2³² threads or more along x', async () => {
  const last = kernel({ y: 'u8[]' }, ({ y }, t) => {
    if (t.global.x === t.threads.x - 1) y[0] = 1;
  });
  const gpu = await openDouble('hip', { skipsKernels: true });
  const y = gpu.main.zeros('u8', 1);
  for (const threads of [2 ** 32 - 1, 2 ** 32, 5 * 2 ** 32 + 3, [2 ** 33, 1, 3]])
    gpu.main.launch(last, { threads }, { y });
  gpu.graph(() => gpu.main.launch(last, { blocks: 2 ** 30, block: 1024 }, { y })).launch();
  await assert.doesNotReject(gpu.main.download(y));
  await gpu.close();
});
