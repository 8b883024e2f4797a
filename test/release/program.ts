// A user's program, for scripts/check-release.js: it is type-checked and run in a project that has installed the package.
// It exports what it makes, since writing declarations fails for a type that the package gives no name to.

import {
  adaptive,
  autotune,
  compile,
  type Device,
  type DeviceArray,
  DeviceFault,
  type Kernel,
  type KernelArray,
  kernel,
  type Operand,
  open,
  type Tensor,
  tryInHalf,
  valueAndGrad,
} from 'freshet';
import { Balancer, faultTolerantSum } from 'freshet/algorithms';
import { readNpy, writeNpy } from 'freshet/io';
import { loadModel, type Model } from 'freshet/llm';
import { type MeshTree, readMesh, signedDistance } from 'freshet/mesh';
import { AdamW, cosineSchedule, Linear, loadCheckpoint, type Optimiser } from 'freshet/nn';
import { loadOnnx, type OnnxModel } from 'freshet/onnx';
import { InferenceSession, Tensor as OrtTensor } from 'freshet/onnxruntime';
import { createHandler } from 'freshet/serve';

const at = (x: KernelArray, i: number): number => x[i];
export const saxpy = kernel(
  { a: 'f32', x: 'f32[]', y: 'f32[]' },
  ({ a, x, y }, t, { at }) => {
    y[t.global.x] += a * at(x, t.global.x);
  },
  { helpers: { at } },
);
export const bounce = kernel(
  { world: { pull: 'f32x3', turn: 'f32x3x3', dt: 'f32' }, bodies: { place: 'f32x3[]', bounces: 'i32[]' } },
  ({ world, bodies: { place, bounces } }, t, { WALLS }) => {
    const [i, random] = [t.global.x, t.random(1)];
    const body = { place: t.vector(place[i] + world.turn.inverse().mul(world.pull) * world.dt), hits: 0 };
    for (let wall = 0; wall < WALLS.length; wall++) if (t.dot(WALLS[wall].normal, body.place) < 0) body.hits++;
    const turn = t
      .matrix(world.turn * t.identity(3))
      .mul(t.matrix([1, 0, 0], world.pull, t.cross(body.place, world.pull)));
    place[i] = t.vector(t.select(body.place < 0, -body.place, Math.min(body.place, turn[0][1] + random.normal())));
    if (t.any(t.i32(place[i]).x > 0)) bounces[i] += t.popCount(body.hits);
  },
  { constants: { WALLS: [{ normal: [0, 1, 0] }] } },
);
export const slope = compile((w: Tensor) => valueAndGrad((w: Tensor) => w.square().sum())(w)[1]);

/** Never called: only its types matter. */
export function made(gpu: Device, model: Model, tree: MeshTree, other: Operand) {
  const x = gpu.main.zeros('f32', 3);
  const optimiser: Optimiser<Linear> = new AdamW(new Linear(1, 1, gpu.random(1)));
  const anyKernel: Kernel = saxpy;
  const [world, bodies] = [
    { pull: [0, -1, 0], turn: new Float32Array(9), dt: 1 },
    { place: x, bounces: gpu.main.zeros('i32', 1) },
  ];
  gpu.main.launch(bounce, { threads: 1 }, { world, bodies });
  gpu.main.launch(bounce as Kernel, { threads: 1 }, { world, bodies });
  // @ts-expect-error A vector is not a number.
  gpu.main.launch(bounce, { threads: 1 }, { world: { ...world, pull: 1 }, bodies });
  // @ts-expect-error The array holds another dtype.
  gpu.main.launch(bounce, { threads: 1 }, { world, bodies: { ...bodies, place: bodies.bounces } });
  gpu.main.launch(anyKernel, { threads: 3 }, { a: 2, x, y: x.asTensor(), z: x as DeviceArray });
  // @ts-expect-error No schema takes text.
  gpu.main.launch(anyKernel, { threads: 3 }, { a: 'two' });
  // @ts-expect-error An array of another dtype.
  gpu.main.launch(saxpy, { threads: 3 }, { a: 2, x, y: gpu.main.zeros('i32', 3) });
  // @ts-expect-error A missing argument.
  gpu.main.launch(saxpy, { threads: 3 }, { a: 2, x });
  // @ts-expect-error A number for an array.
  gpu.main.launch(saxpy, { threads: 3 }, { a: 2, x, y: 1 });
  // @ts-expect-error A buffer for a number.
  gpu.main.launch(saxpy, { threads: 3 }, { a: x, x, y: x });
  // @ts-expect-error A name that the schema lacks.
  kernel({ y: 'f32[]' }, ({ z }) => z);
  // @ts-expect-error What is internal has no type.
  gpu.context;
  return [
    optimiser,
    adaptive([slope]),
    autotune(saxpy, { args: { a: 1, x, y: x }, candidates: { block: [32] }, launch: () => ({ threads: 3 }) }),
    gpu.graph(() => x).memory,
    gpu.inspect(saxpy),
    gpu.memory(),
    [gpu.kind, model.dtype, tree.dtype] as const,
    x.asTensor().add(other).shape,
    x.asTensor().topK(1),
    x.asTensor().toArray(),
    x.asTensor().read(),
    tryInHalf((rows) => rows, x.asTensor()),
    new Balancer([gpu]).run({ items: 1, work: () => x.asTensor(), merge() {} }),
    faultTolerantSum(gpu.main, x),
    readMesh('part.stl'),
    createHandler(model, { apiKey: 'key' }),
    cosineSchedule({ lr: 1, steps: 2 }),
    loadCheckpoint('run.safetensors', optimiser),
  ] as const;
}

export async function classify(gpu: Device): Promise<Tensor> {
  const model: OnnxModel = await loadOnnx(gpu, 'model.onnx', { precision: 'tf32' });
  return (await model.run({ [model.inputs[0].name]: { data: new BigInt64Array(2), shape: [1, 2] } })).logits;
}

export async function main(modelFolder: string): Promise<unknown> {
  const gpu = await open('cpu');
  const [x, y] = [gpu.main.upload(new Float32Array([1, 2, 3])), gpu.main.zeros('f32', 3)];
  gpu.main.launch(saxpy, { threads: 3 }, { a: 2, x, y });
  const doubled: Float32Array = await gpu.main.download(y);
  gpu.main.launch(saxpy, { threads: 4 }, { a: 2, x, y });
  const fault: unknown = await gpu.main.download(y).catch((error: unknown) => error);
  await writeNpy('slope.npy', slope(x.asTensor()));
  const mesh = { vertices: Float32Array.of(0, 0, 0, 1, 0, 0, 0, 1, 0), faces: Int32Array.of(0, 1, 2) };
  const model = await loadModel(gpu, modelFolder);
  const results = {
    doubled: [...doubled],
    faultAt: fault instanceof DeviceFault && fault.index,
    slope: Array.from((await readNpy('slope.npy')).data as Float32Array),
    sum: (await gpu.main.download(faultTolerantSum(gpu.main, x).total))[0],
    distance: Math.round(await signedDistance(mesh, gpu.tensor([[0, 0, 2]])).item()),
    outputs: new Linear(3, 5, gpu.random(1)).forward(x.asTensor([1, 3])).shape,
    text: model.tokenizer.decode(await model.tokenizer.encode('river')).includes('river'),
  };
  model.free();
  await gpu.close();
  return results;
}

export async function classifyInSession(): Promise<OrtTensor> {
  const session = await InferenceSession.create('model.onnx', { executionProviders: ['cuda', 'cpu'] });
  return (await session.run({ [session.inputNames[0]]: new OrtTensor('int64', [0, 0], [1, 2]) })).logits;
}
