// A module of PTX. Only its declarations are read at first, and a kernel is translated when it is first launched.

import { getOrInsert } from '../../base/containers/memoise.js';
import { type Layout, layoutOf, pack } from './layout.js';
import { type Translation, Window } from './machine.js';
import { Sources } from './sources.js';
import { type Declarations, parseDeclarations, type Routine, type Variable } from './syntax/declarations.js';
import { type Linkage, translate } from './translate/kernel.js';
import { type LoadedModule, type PtxKernel, type PtxModule, type PtxVariable, UnsupportedPtx } from './types.js';

const FUNCTION_STRIDE = 16;

class Kernel implements PtxKernel {
  readonly name: string;
  readonly parameters: PtxKernel['parameters'];
  readonly parameterBytes: number;
  readonly maxThreads: number | undefined;
  readonly requiredBlock: PtxKernel['requiredBlock'];
  readonly routine: Routine;
  readonly #module: Declarations;
  #layout: Layout | undefined;

  constructor(module: Declarations, routine: Routine) {
    const { offsets, bytes } = pack(routine.parameters);
    this.name = routine.name;
    this.parameters = [...offsets].map(([parameter, offset]) => ({ offset, bytes: parameter.bytes }));
    this.parameterBytes = bytes;
    this.maxThreads = routine.directives.get('.maxntid')?.reduce((product, size) => product * size);
    this.requiredBlock = routine.directives.get('.reqntid');
    this.routine = routine;
    this.#module = module;
  }

  get layout(): Layout {
    this.#layout ??= layoutOf(this.#module, this.routine);
    return this.#layout;
  }

  get sharedBytes(): number {
    return this.layout.shared.bytes;
  }

  get localBytes(): number {
    return this.layout.localBytes;
  }
}

class Loaded implements LoadedModule, Linkage {
  readonly module: PtxModule;
  readonly declarations: Declarations;
  readonly sources: Sources;
  readonly #addresses = new Map<object, number>();
  readonly #translations = new Map<PtxKernel, Translation>();

  constructor(module: PtxModule, declarations: Declarations, sources: Sources, addressOf: (it: PtxVariable) => number) {
    this.module = module;
    this.declarations = declarations;
    this.sources = sources;
    for (const variable of module.variables) this.#addresses.set(variable, addressOf(variable));
    for (const [i, symbol] of [...declarations.symbols.values()].entries())
      if (symbol.kind === 'routine')
        this.#addresses.set(symbol, Window.Functions * 2 ** 32 + FUNCTION_STRIDE * (i + 1));
  }

  addressOf(name: string): number {
    const address = this.#addresses.get(this.declarations.symbols.get(name) ?? {});
    if (address !== undefined) return address;
    throw new UnsupportedPtx(name, `The PTX uses ${name}, which it does not define. Compile without -rdc.`);
  }

  initialBytes(variable: PtxVariable): Uint8Array {
    const { bytes, initial, relocations } = variable as Variable;
    const contents = new Uint8Array(bytes);
    contents.set(initial);
    for (const { at, bytes, symbol, offset, byte } of relocations) {
      const address = this.addressOf(symbol) + offset;
      for (let i = 0; i < bytes; i++) contents[at + i] = Math.floor(address / 256 ** (byte + i)) % 256;
    }
    return contents;
  }

  prepare(kernel: PtxKernel): Translation {
    const { routine, layout } = kernel as Kernel;
    return getOrInsert(this.#translations, kernel, () => translate(this, routine, layout));
  }
}

/** Throws `UnsupportedPtx`. */
export function translationOf(module: LoadedModule, kernel: PtxKernel): Translation {
  return (module as Loaded).prepare(kernel);
}

/** Throws `UnsupportedPtx` if the text is not PTX. `files` has the text of sources that are not on disk, by name. */
export function parsePtx(text: string, files: ReadonlyMap<string, string> = new Map()): PtxModule {
  const declarations = parseDeclarations(text);
  const symbols = [...new Set(declarations.symbols.values())];
  const entries = symbols.filter((it): it is Routine => it.kind === 'routine' && it.entry && it.body !== undefined);
  const module: PtxModule = {
    target: declarations.target,
    kernels: new Map(entries.map((routine) => [routine.name, new Kernel(declarations, routine)])),
    variables: symbols.filter(
      (it): it is Variable & PtxVariable =>
        it.kind === 'variable' && !it.external && (it.space === 'global' || it.space === 'const'),
    ),
    load: (addressOf) => new Loaded(module, declarations, new Sources(files), addressOf),
  };
  return module;
}
