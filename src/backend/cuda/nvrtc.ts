// NVRTC: CUDA C in, a cubin out. It needs no GPU.

import { type Found, findLibrary, type Handle, type LibrarySpec, loadLibrary } from '../libraries.js';
import { addressOf, type Bound, bind, out, pointerTo, Struct, through } from '../native.js';

export const NVRTC: LibrarySpec = {
  name: 'NVRTC',
  purpose: 'compiles kernels for NVIDIA GPUs',
  required: true,
  files: ['libnvrtc.so.13', 'libnvrtc.so.12'],
  pip: ['nvidia/cu13/lib', 'nvidia/cuda_nvrtc/lib'],
  companions: /^libnvrtc-builtins\.so\.\d+\.\d+$/,
  install: "pip install 'nvidia-cuda-nvrtc==13.0.*' (with a CUDA 12 driver, nvidia-cuda-nvrtc-cu12)",
};

const SIGNATURES = {
  version: ['nvrtcVersion', 'pp'],
  create: ['nvrtcCreateProgram', 'pssipp'],
  destroy: ['nvrtcDestroyProgram', 'p'],
  compile: ['nvrtcCompileProgram', 'pip'],
  logSize: ['nvrtcGetProgramLogSize', 'pp'],
  log: ['nvrtcGetProgramLog', 'pp'],
  cubinSize: ['nvrtcGetCUBINSize', 'pp'],
  cubin: ['nvrtcGetCUBIN', 'pp'],
} as const;

export class Nvrtc {
  readonly major: number;
  readonly version: string;
  readonly #api: Bound<typeof SIGNATURES>;

  constructor(handle: Handle) {
    const describe = handle.func('const char *nvrtcGetErrorString(int status)');
    this.#api = bind(handle, SIGNATURES, (symbol, status) => new Error(`${symbol} failed with ${describe(status)}`));
    const version = new Struct(8);
    this.#api.version(version.address, version.address + 4);
    this.major = version.get32(0);
    this.version = `${this.major}.${version.get32(4)}`;
  }

  /** The first copy whose code a driver of this version can run. */
  static find(driverVersion = Number.POSITIVE_INFINITY): Found<Nvrtc> {
    return findLibrary(NVRTC, (handle) => {
      const nvrtc = new Nvrtc(handle);
      if (nvrtc.major * 1000 > driverVersion) throw new Error(`version ${nvrtc.version} is newer than the driver`);
      return nvrtc;
    });
  }

  static at(path: string): Nvrtc {
    return new Nvrtc(loadLibrary(NVRTC, path));
  }

  /** Throws the compiler's log if the source is wrong. */
  compile(source: string, options: readonly string[]): Uint8Array {
    const api = this.#api;
    const program = out(api.create, source, 'kernel.cu', 0, 0, 0);
    try {
      // One block holds the table of pointers and then the strings, so that they live and die together.
      const strings = Buffer.from(options.map((option) => `${option}\0`).join(''));
      const block = new Struct(8 * (options.length + Math.ceil(strings.length / 8)));
      let at = 8 * options.length;
      new Uint8Array(block.words.buffer).set(strings, at);
      for (const [i, option] of options.entries()) {
        block.set64(8 * i, block.address + at);
        at += Buffer.byteLength(option) + 1;
      }
      const status = api.status.compile(program, options.length, block.address);
      block.words.fill(0);
      if (status !== 0) {
        const log = Buffer.from(this.#fetch(program, 'logSize', 'log')).toString();
        throw new Error(`NVRTC could not compile it (status ${status}):\n${log.replace(/[\0\s]+$/, '')}`);
      }
      return this.#fetch(program, 'cubinSize', 'cubin');
    } finally {
      api.destroy(pointerTo(program));
    }
  }

  #fetch(program: number, size: 'logSize' | 'cubinSize', contents: 'log' | 'cubin'): Uint8Array {
    const bytes = new Uint8Array(new ArrayBuffer(through((address) => this.#api[size](program, address))));
    this.#api[contents](program, addressOf(bytes));
    return bytes;
  }
}

export interface CodeOptions {
  /** It launches kernels, and so has to be linked. */
  readonly children?: boolean;
  readonly maxRegisters?: number;
}

export function compileOptions(arch: number, { children, maxRegisters }: CodeOptions = {}): string[] {
  return [
    `-arch=sm_${arch}`,
    '-std=c++17',
    ...(children ? ['-rdc=true'] : []),
    ...(maxRegisters ? [`-maxrregcount=${maxRegisters}`] : []),
  ];
}
