// Stands for another CUDA library in the process: it calls the driver itself, with streams and memory of its own.

import { compileOptions, Nvrtc } from '../../dist/backend/cuda/nvrtc.js';
import { loadDriver } from '../../dist/backend/gpu/driver.js';
import { addressOf, out, Struct } from '../../dist/backend/native.js';

const SOURCE = `extern "C" __global__ void slowly(float* to, const float* from, long long n, long long ns, long long add) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (int i = 0; i < 100000000; i++) {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now - start >= ns) break;
  }
  for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = (from ? from[i] : 0.f) + add;
}`;

export function foreignLibrary({ info }) {
  const driver = loadDriver();
  driver.contextSetCurrent(out(driver.contextRetain, 0));
  const cubin = Nvrtc.find().api.compile(SOURCE, compileOptions(info.arch));
  const slowly = out(driver.moduleFunction, out(driver.moduleLoad, addressOf(cubin)), 'slowly');
  const parameters = new Struct(80);
  const pool = out(driver.poolCreate, new Struct(88).set32(0, 1).set32(8, 1).address);
  const createStream = () => BigInt(out(driver.streamCreate, 1, 0));
  const own = Number(createStream());
  return {
    cubin,
    createStream,
    allocate(bytes) {
      const pointer = out(driver.allocate, bytes, pool, own);
      driver.streamSynchronize(own);
      return BigInt(pointer);
    },
    /** After `ms`, sets each of `to` to its element of `from`, or zero, plus `add`. */
    launch(stream, { to, from = 0n, length, ms = 0, add = 0 }) {
      for (const [i, value] of [to, from, length, ms * 1e6, add].entries()) {
        parameters.set64(8 * i, Number(value)).set64(40 + 8 * i, parameters.address + 8 * i);
      }
      driver.launch(slowly, 1, 1, 1, 64, 1, 1, 0, Number(stream), parameters.address + 40, 0);
    },
    read(stream, pointer, length) {
      const result = new Float32Array(new ArrayBuffer(4 * length));
      driver.copy(addressOf(result), Number(pointer), 4 * length, Number(stream));
      driver.streamSynchronize(Number(stream));
      return [...result];
    },
  };
}
