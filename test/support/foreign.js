// Stands for another GPU library in the process: it calls the driver itself, with streams and memory of its own.

import { describeDevice, loadDriver } from '../../dist/backend/gpu/driver/driver.js';
import { Rtc } from '../../dist/backend/gpu/kernels/rtc.js';
import { addressOf, out, Struct } from '../../dist/backend/native.js';
import { VENDORS } from '../../dist/backend/vendors.js';

const CLOCKS = {
  cuda: 'long long now; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); return now;',
  hip: 'return 10 * wall_clock64();',
};

const sourceFor = (kind) => `__device__ long long nanoseconds() { ${CLOCKS[kind]} }
extern "C" __global__ void slowly(float* to, const float* from, long long n, long long ns, long long add) {
  const long long start = nanoseconds();
  for (int i = 0; i < 100000000 && nanoseconds() - start < ns; i++);
  for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = (from ? from[i] : 0.f) + add;
}`;

export function foreignLibrary({ kind }) {
  const driver = loadDriver(VENDORS[kind]);
  driver.contextSetCurrent(out(driver.contextRetain, 0));
  const compiler = Rtc.find(driver.vendor.rtc).api;
  const binary = compiler.compile(
    sourceFor(kind),
    describeDevice(driver, 0).targetFor(compiler, driver.version).options({}),
  );
  const slowly = out(driver.moduleFunction, out(driver.moduleLoad, addressOf(binary)), 'slowly');
  const parameters = new Struct(80);
  const pool = out(driver.poolCreate, new Struct(88).set32(0, 1).set32(8, 1).address);
  const createStream = () => BigInt(out(driver.streamCreate, 1, 0));
  const own = Number(createStream());
  return {
    binary,
    createStream,
    allocate(bytes) {
      const pointer = out(driver.poolAllocate, bytes, pool, own);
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
