// Builds a fallback's list of launches, from generated kernels whose sizes are arguments.

import { DTYPES, type DType } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import { roundUp } from '../../base/numbers.js';
import { type KernelDefinition, Trait } from '../../command/command.js';
import type { Fallback, FallbackLaunch, ScratchRange } from '../../command/fallback.js';
import { flatLaunch } from '../../command/launch.js';
import { generatedKernel } from '../../kernel/kernel.js';
import { WIDE_FROM } from '../../kernel/limits.js';

/** One of the call's accesses, or a part of the scratch. */
export type Place = number | ScratchRange;

export type Sizes = Readonly<Record<string, number>>;

/** A kernel of these arrays and sizes. In `body`, each size is an index. It writes all of `result`. */
export function sizedKernel(
  name: string,
  arrays: Readonly<Record<string, DType>>,
  sizes: readonly string[],
  body: string,
  block?: number,
): KernelDefinition {
  const schema = Object.fromEntries([
    ...Object.entries(arrays).map(([array, dtype]) => [array, `${dtype}[]`]),
    ...sizes.map((size) => [size, 'i64']),
  ]);
  const text = `(args, t) => {\n  const { ${Object.keys(arrays).join(', ')} } = args;\n  ${declareSizes(sizes)}\n  ${body}\n}`;
  return { type: 'kernel', program: generatedKernel(schema, text, { name, block }).program };
}

function declareSizes(sizes: readonly string[]): string {
  return `const ${sizes.map((size) => `${size} = ${size.endsWith('Magic') ? 't.u32' : 't.index'}(args.${size})`).join(', ')};`;
}

/** Text that divides a number from 0 up to 2³¹ by a `divisor`, in three instructions. */
export function quotient(value: string, name: string): string {
  return `t.index(t.mulHi(t.u32(${value}) << 1, ${name}Magic) >>> ${name}Shift)`;
}

export class Launches {
  readonly #launches: FallbackLaunch[] = [];
  #scratchBytes = 0;
  #longest: number;

  /** `longest` is the most elements that one of the call's own arrays spans. */
  constructor(longest: number) {
    this.#longest = longest;
  }

  scratch(dtype: DType, elements: number): ScratchRange {
    const range = { offset: this.#scratchBytes, bytes: elements * DTYPES[dtype].bytes };
    this.#scratchBytes += roundUp(range.bytes, 256);
    this.#longest = Math.max(this.#longest, elements);
    return range;
  }

  add(kernel: KernelDefinition, blocks: number, arrays: readonly Place[], sizes: Sizes): void {
    const { block = 1, params } = kernel.program;
    const wide = Math.max(this.#longest, blocks * block) >= WIDE_FROM;
    const values = flatLaunch(blocks, block, Trait.Distinct | (wide ? Trait.Wide : 0));
    for (const { name, array } of params) if (!array) pushBits(values, 'i64', sizes[name], `The size ${name}`);
    this.#launches.push({ kernel, values, arrays });
  }

  get fallback(): Fallback {
    return { scratchBytes: this.#scratchBytes, launches: this.#launches };
  }
}
