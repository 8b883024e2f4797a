// Follows `.loc` directives, so that each instruction has the line of the user's source that it came from.

import type { Tokens } from './tokens.js';

export interface Place {
  readonly file: string;
  readonly line: number;
  /** It is in one of CUDA's or the system's headers, and was not inlined from anywhere else. */
  readonly system: boolean;
}

const SYSTEM_HEADER = new RegExp(
  [
    '^/usr/(include|lib)/',
    '/bin/\\.\\./+(include|targets)/',
    '/include/(cccl|crt|cub|thrust|cuda/std|cuda/__\\w+|cooperative_groups)/',
    '(^|/)(sm_\\d+_\\w+|cuda_(fp\\d+|bf16|pipeline\\w*|awbarrier\\w*)|cooperative_groups|__nv_\\w+)\\.h(pp)?$',
    '(^|/)(device_(atomic_|double_)?|vector_|math_)functions\\.h(pp)?$',
  ].join('|'),
);

export class Places {
  current: Place | undefined;
  readonly #files: ReadonlyMap<number, string>;
  /** What each file, line and column last stood for. An `inlined_at` names one of these. */
  readonly #latest = new Map<string, Place>();

  constructor(files: ReadonlyMap<number, string>) {
    this.#files = files;
  }

  /** Reads what follows `.loc`. Of a chain of inlined calls, the innermost line outside the system's headers counts. */
  read(tokens: Tokens): void {
    const position = (): number[] => [tokens.count(), tokens.count(), tokens.count()];
    const here = position();
    let place = this.#placeOf(here);
    while (tokens.accept(',')) {
      if (tokens.accept('inlined_at')) {
        const caller = position();
        if (place?.system !== false) place = this.#latest.get(caller.join()) ?? this.#placeOf(caller);
      } else {
        tokens.expect('function_name');
        tokens.take();
        if (tokens.accept('+')) tokens.take();
      }
    }
    if (place === undefined) return;
    this.#latest.set(here.join(), place);
    this.current = place;
  }

  /** Line 0 marks code that belongs to no one line. */
  #placeOf([number, line]: readonly number[]): Place | undefined {
    const file = this.#files.get(number);
    return file === undefined || line === 0 ? undefined : { file, line, system: SYSTEM_HEADER.test(file) };
  }
}
