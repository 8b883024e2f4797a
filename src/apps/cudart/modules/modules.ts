// The kernels and variables that a program has registered. A module is read when something first needs it.

import { parsePtx } from '../../../kernel/ptx/module.js';
import type { LoadedModule, PtxKernel, PtxModule, PtxVariable } from '../../../kernel/ptx/types.js';
import { CudaError, Unsupported } from '../errors.js';
import type { Origin } from '../host/stacks.js';
import type { Allocation } from '../memory/allocation.js';
import type { Runtime } from '../runtime.js';
import { type Image, imagesOf } from './fat-binary.js';
import { linkPtx } from './link.js';

const USUAL_ARCHITECTURE = 80;

/** The qualified name in a mangled one, without template arguments or parameters. */
function plainName(mangled: string): string {
  const [prefix, nested] = /^_Z(N?)L?/.exec(mangled) ?? [];
  const parts: string[] = [];
  for (let rest = mangled.slice(prefix?.length); prefix && (nested || parts.length === 0); ) {
    const [head, length] = /^L?(\d+)/.exec(rest) ?? [];
    if (head === undefined) break;
    parts.push(rest.slice(head.length, head.length + Number(length)));
    rest = rest.slice(head.length + Number(length));
  }
  return parts.filter((part) => !/^_(?:GLOBAL__N|INTERNAL)_/.test(part)).join('::') || mangled;
}

export interface Kernel {
  readonly name: string;
  /** The address of its stub, by which the program names it. */
  readonly stub: number;
  /** Where the program keeps its mangled name. */
  readonly nameAddress: number;
  readonly ptx: PtxKernel;
  readonly architecture: number;
  /** What `cudaFuncSetAttribute` has set. */
  readonly attributes: Map<number, number>;
  loadedOn(device: number): LoadedModule;
}

class Module {
  /** The host's pointers to managed variables, and where the variables' names are. */
  readonly managed: [pointer: number, name: number][] = [];
  readonly #runtime: Runtime;
  readonly #wrapper: number;
  #images: Image[] | undefined;
  #ptx: PtxModule | undefined;
  /** By device, and then by name. Managed variables are all under device -1. */
  readonly #variables = new Map<number, Map<string, Allocation>>();
  readonly #loaded = new Map<number, LoadedModule>();

  constructor(runtime: Runtime, wrapper: number) {
    this.#runtime = runtime;
    this.#wrapper = wrapper;
  }

  get images(): Image[] {
    this.#images ??= imagesOf(this.#runtime.memory, this.#wrapper);
    return this.#images;
  }

  /** Throws `Unsupported` if there is only machine code, and so no PTX for `name`. */
  ptx(name: string): PtxModule {
    if (this.#ptx) return this.#ptx;
    const texts = this.images.flatMap(({ text }) => (text ? [text()] : []));
    if (texts.length === 0) throw this.missing(name);
    this.#ptx = parsePtx(linkPtx(texts));
    return this.#ptx;
  }

  missing(name: string): Unsupported {
    const architecture = this.images.find(({ text }) => !text)?.architecture ?? 75;
    return new Unsupported(
      `The program has no PTX for "${plainName(name)}", only machine code. ` +
        `Add \`-gencode arch=compute_${architecture},code=compute_${architecture}\` to nvcc's flags, ` +
        `or in CMake drop "-real" from CMAKE_CUDA_ARCHITECTURES.`,
    );
  }

  /** Gives the module's variables their memory on the device, if they have none yet. */
  load(ptx: PtxModule, device: number, origin: Origin): LoadedModule {
    const known = this.#loaded.get(device);
    if (known) return known;
    const fresh = ptx.variables.filter((variable) => !this.#find(device, variable.name));
    for (const variable of fresh) this.#place(device, variable, origin);
    const loaded = ptx.load(({ name }) => this.#find(device, name)?.base ?? 0);
    for (const variable of fresh) this.#find(device, variable.name)?.view().set(loaded.initialBytes(variable));
    this.#loaded.set(device, loaded);
    return loaded;
  }

  variable(device: number, name: string, origin: Origin): Allocation {
    this.load(this.ptx(name), device, origin);
    const found = this.#find(device, name);
    if (found === undefined) throw this.missing(name);
    return found;
  }

  reset(device: number): void {
    this.#variables.delete(device);
    this.#loaded.delete(device);
  }

  #find(device: number, name: string): Allocation | undefined {
    return this.#variables.get(device)?.get(name) ?? this.#variables.get(-1)?.get(name);
  }

  #place(device: number, { name, bytes, managed }: PtxVariable, origin: Origin): void {
    const allocation = this.#runtime.allocator.allocate({
      kind: managed ? 'managed' : 'device',
      maker: 'variable',
      name: this.#runtime.modules.uniqueName(plainName(name)),
      bytes,
      device,
      origin: { name: "the module's first use", stack: origin.stack },
    });
    const owner = managed ? -1 : device;
    this.#variables.set(owner, (this.#variables.get(owner) ?? new Map()).set(name, allocation));
  }
}

interface Registration {
  readonly module: Module;
  readonly nameAddress: number;
  kernel?: Kernel;
}

export class Modules {
  readonly #runtime: Runtime;
  readonly #modules = new Map<number, Module>();
  /** By the address of the kernel's stub, or of the host's shadow of the variable. */
  readonly #functions = new Map<number, Registration>();
  readonly #symbols = new Map<number, Registration>();
  readonly #names = new Map<string, number>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** The newest that the program was compiled for, so that it chooses only code that it has. Libraries are linked last. */
  get architecture(): number {
    const images = [...this.#modules.values()].flatMap((module) => module.images.find(({ text }) => text) ?? []);
    return images.reduce((newest, { architecture }) => Math.max(newest, architecture), 0) || USUAL_ARCHITECTURE;
  }

  /** A variable has a copy on each device, and modules may each have one of the same name. */
  uniqueName(name: string): string {
    const count = (this.#names.get(name) ?? 0) + 1;
    this.#names.set(name, count);
    return count === 1 ? name : `${name} (${count})`;
  }

  register(wrapper: number): Module {
    const module = this.#modules.get(wrapper) ?? new Module(this.#runtime, wrapper);
    this.#modules.set(wrapper, module);
    return module;
  }

  unregister(wrapper: number): void {
    const module = this.#modules.get(wrapper);
    this.#modules.delete(wrapper);
    for (const table of [this.#functions, this.#symbols]) {
      for (const [address, registration] of table) if (registration.module === module) table.delete(address);
    }
  }

  addFunction(wrapper: number, stub: number, nameAddress: number): void {
    this.#functions.set(stub, { module: this.register(wrapper), nameAddress });
  }

  addVariable(wrapper: number, shadow: number, nameAddress: number): void {
    this.#symbols.set(shadow, { module: this.register(wrapper), nameAddress });
  }

  /** Points the host at the module's managed variables. */
  initialise(wrapper: number, device: number, origin: Origin): void {
    const { memory } = this.#runtime;
    const module = this.register(wrapper);
    for (const [pointer, name] of module.managed) {
      memory.setWord(pointer, module.variable(device, memory.text(name), origin).base);
    }
  }

  kernelAt(stub: number, origin: Origin): Kernel {
    const registration = this.#functions.get(stub);
    if (!registration) throw new CudaError('InvalidDeviceFunction', `0x${stub.toString(16)} is not a kernel`);
    if (registration.kernel) return registration.kernel;
    const { module, nameAddress } = registration;
    const mangled = this.#runtime.memory.text(nameAddress);
    const whole = module.ptx(mangled);
    const ptx = whole.kernels.get(mangled);
    if (ptx === undefined) throw module.missing(mangled);
    registration.kernel = {
      name: plainName(mangled),
      stub,
      nameAddress,
      ptx,
      architecture: whole.target,
      attributes: new Map(),
      loadedOn: (device) => module.load(whole, device, origin),
    };
    return registration.kernel;
  }

  symbol(address: number, device: number, origin: Origin): Allocation {
    const registration = this.#symbols.get(address);
    if (registration) {
      return registration.module.variable(device, this.#runtime.memory.text(registration.nameAddress), origin);
    }
    const managed = this.#runtime.space.holding(address);
    if (managed?.maker === 'variable' && managed.kind === 'managed' && managed.base === address) return managed;
    throw new CudaError('InvalidSymbol', `0x${address.toString(16)} is not a __device__ or __constant__ variable`);
  }

  reset(device: number): void {
    for (const module of this.#modules.values()) module.reset(device);
  }
}
