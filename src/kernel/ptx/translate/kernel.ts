// Translates a kernel, with the functions that it calls, into one JavaScript function. No name from the PTX is
// printed, only numbers, so no text of the module can become code.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { HIGH } from '../arithmetic/words.js';
import type { Layout } from '../layout.js';
import { LOADED, RETURNED, STORED, type Translation } from '../machine.js';
import type { Sources } from '../sources.js';
import type { Instruction } from '../syntax/body.js';
import type { Declarations, Routine } from '../syntax/declarations.js';
import type { Library } from '../syntax/places.js';
import { type SourceLine, UnsupportedPtx } from '../types.js';
import { printRoutine } from './routine.js';

export interface Linkage {
  readonly declarations: Declarations;
  readonly sources: Sources;
  /** Of a function, or of a variable in global or constant memory. */
  addressOf(name: string): number;
}

/** A function as its callers see it. One that `yields` is a generator. */
export interface Callee {
  readonly name: string;
  yields: boolean;
  printed: boolean;
}

/** Without source lines, CUB's and Thrust's kernels are known by their names. */
const CUB_KERNEL = /^_ZN(3cub|6thrust)/;

/** What the functions of one kernel share while they are printed. */
export class Unit {
  readonly linkage: Linkage;
  readonly kernel: Routine;
  readonly layout: Layout;
  usesClocks = false;
  blockFences = false;
  laneBarriers = false;
  readonly #values = new Map<unknown, string>([
    [HIGH, 'high'],
    [LOADED, 'loaded'],
    [STORED, 'stored'],
    [RETURNED, 'returned'],
    [Math.imul, 'imul'],
  ]);
  readonly #callees = new Map<Routine, Callee>();
  readonly #code: string[] = [];
  readonly #origins: SourceLine[] = [];
  readonly #originsByLine = new Map<string, number>();
  readonly #sites: number[] = [];
  readonly #libraries: (Library | undefined)[] = [];

  constructor(linkage: Linkage, kernel: Routine, layout: Layout) {
    this.linkage = linkage;
    this.kernel = kernel;
    this.layout = layout;
  }

  /** The name under which printed code finds a function or a table. */
  use(value: object): string {
    return getOrInsert(this.#values, value, () => `k${this.#values.size}`);
  }

  originOf(instruction: Instruction): number {
    const { place, line } = instruction;
    const library = place ? place.library : CUB_KERNEL.test(this.kernel.name) ? 'cub' : undefined;
    return getOrInsert(this.#originsByLine, place ? `${place.line} ${library} ${place.file}` : `${line}`, () => {
      this.#libraries.push(library);
      return this.#origins.push(this.linkage.sources.lineOf(instruction)) - 1;
    });
  }

  siteOf(instruction: Instruction): number {
    const origin = this.originOf(instruction);
    return this.#sites.push(instruction.place?.system === false ? origin : ~origin) - 1;
  }

  /** Prints a function when it is first called. A recursive one yields, so that it can be stopped. */
  callee(routine: Routine): Callee {
    const known = this.#callees.get(routine);
    if (known) {
      known.yields ||= !known.printed;
      return known;
    }
    const callee = { name: `f${this.#callees.size}`, yields: this.layout.indirect.has(routine), printed: false };
    this.#callees.set(routine, callee);
    this.#code.push(printRoutine(this, routine, callee));
    callee.printed = true;
    return callee;
  }

  build(): Translation {
    const { name } = this.callee(this.kernel);
    const pointers = [...this.layout.indirect].map(
      (routine) => `[${this.linkage.addressOf(routine.name) | 0}, ${this.callee(routine).name}]`,
    );
    const code = `'use strict';
const [${[...this.#values.values()]}] = values;
${this.#code.join('\n')}
const pointers = new Map([${pointers}]);
return ${name};`;
    return {
      start: new Function('values', code)([...this.#values.keys()]),
      origins: this.#origins,
      sites: Int32Array.from(this.#sites),
      libraries: this.#libraries,
      usesClocks: this.usesClocks,
      blockFences: this.blockFences,
      laneBarriers: this.laneBarriers,
      sharedOffsets: this.layout.shared.offsets,
      reservedStart: this.layout.reservedStart,
      dynamicStart: this.layout.dynamicStart,
    };
  }
}

export function translate(linkage: Linkage, kernel: Routine, layout: Layout): Translation {
  const clusters = ['.reqnctapercluster', '.explicitcluster'].find((it) => kernel.directives.has(it));
  if (clusters) throw new UnsupportedPtx(clusters, `Clusters of blocks (${clusters}) are not supported.`);
  return new Unit(linkage, kernel, layout).build();
}
