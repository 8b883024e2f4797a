// The engine's WebAssembly interface, for which Node's type declarations have nothing.

export interface WasmMemory {
  readonly buffer: SharedArrayBuffer;
  grow(pages: number): number;
}

/** Compiled code, which threads can share. */
export type WasmModule = object;

/** An i32 argument wraps, so an address past 2^31 is passed as it is. */
export type Exports = Readonly<Record<string, (...args: number[]) => void>>;

declare const WebAssembly: {
  Memory: new (limits: { initial: number; maximum: number; shared: true }) => WasmMemory;
  Module: new (bytes: Uint8Array) => WasmModule;
  Instance: new (module: WasmModule, imports: object) => { readonly exports: Exports };
  validate(bytes: Uint8Array): boolean;
};

export function sharedMemory(pages: number, mostPages: number): WasmMemory {
  return new WebAssembly.Memory({ initial: pages, maximum: mostPages, shared: true });
}

/** The memory's buffer. Another thread may have grown it past `end`, and this one have yet to hear of that. */
export function bufferUpTo(heap: WasmMemory, end: number): SharedArrayBuffer {
  const { buffer } = heap;
  if (end <= buffer.byteLength) return buffer;
  heap.grow(0);
  return heap.buffer;
}

export function validates(bytes: Uint8Array): boolean {
  return WebAssembly.validate(bytes);
}

export function compileModule(bytes: Uint8Array): WasmModule {
  return new WebAssembly.Module(bytes);
}

export function instantiate(module: WasmModule, heap: WasmMemory): Exports {
  return new WebAssembly.Instance(module, { device: { heap } }).exports;
}
