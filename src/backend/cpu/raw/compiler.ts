// Compiles raw kernels for the CPU device: NVRTC makes their PTX, which is then translated. Loaded with the first one.

import { messageOf } from '../../../base/errors.js';
import { parsePtx } from '../../../kernel/ptx/module.js';
import type { RawProgram } from '../../../kernel/raw.js';
import { cudaCard } from '../../cuda/card.js';
import { CUDA } from '../../cuda/vendor.js';
import { Compiler } from '../../gpu/kernels/compiler.js';
import { Rtc } from '../../gpu/kernels/rtc.js';
import type { Card } from '../../gpu/vendor.js';
import { RawKernel } from './kernel.js';

/** What `__CUDA_ARCH__` is a tenth of. */
const ARCH = 90;

export class RawCompiler {
  readonly #compiler: Compiler;

  /** Throws if NVRTC cannot be found. */
  constructor() {
    const { info, targetFor } = cudaCard(ARCH, true);
    const withLines: Card['targetFor'] = (...args) => {
      const target = targetFor(...args);
      return { ...target, options: (code) => [...target.options(code), '-lineinfo'] };
    };
    try {
      Rtc.find(CUDA.rtc);
    } catch (error) {
      throw new Error(
        `${messageOf(error)}. It compiles raw kernels, and this installs it: ${CUDA.rtc.library.install}`,
      );
    }
    this.#compiler = new Compiler({ vendor: CUDA, version: Number.POSITIVE_INFINITY }, { info, targetFor: withLines });
  }

  async compile(program: RawProgram): Promise<RawKernel> {
    const ptx = Buffer.from(await this.#compiler.binary(program.raw, {})).toString();
    // The PTX may have been cached in another folder, whose name NVRTC put before the source's.
    const { sourceName } = CUDA.rtc;
    const named = ptx.replace(/^(\s*\.file\s+\d+\s+")[^"]*\/([^"/]*)"/gm, (all, start, name) =>
      name === sourceName ? `${start}${name}"` : all,
    );
    const source = program.raw.slice(program.raw.indexOf('#line 1\n') + '#line 1\n'.length);
    return new RawKernel(program, parsePtx(named, new Map([[sourceName, source]])));
  }

  stop(): Promise<void> {
    return this.#compiler.stop();
  }
}
