// Follows `.loc` directives, so that each instruction has the line of the user's source that it came from.

import type { Tokens } from './tokens.js';

/** NVIDIA's libraries whose own uses of shared memory are not the user's to mend. Thrust counts as CUB. */
export type Library = 'cub' | 'groups';

export interface Place {
  readonly file: string;
  readonly line: number;
  /** It is in one of CUDA's or the system's headers, and was not inlined from anywhere else. */
  readonly system: boolean;
  readonly library: Library | undefined;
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

function libraryOf(header: string): Library | undefined {
  if (/\/(cub|thrust)\//.test(header)) return 'cub';
  return /\/cooperative_groups\/details\/(?!async)/.test(header) ? 'groups' : undefined;
}

/** Code from a header, as a part of the line that calls it. */
function calledFrom(caller: Place | undefined, inner: Place | undefined): Place | undefined {
  return caller && inner?.library ? { ...caller, library: inner.library } : (caller ?? inner);
}

export class Places {
  current: Place | undefined;
  readonly #files: ReadonlyMap<number, string>;
  /** What each file, line and column last stood for. An `inlined_at` names one of these. */
  readonly #latest = new Map<string, Place>();
  #lastOwn: Place | undefined;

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
        if (place?.system !== false)
          place = calledFrom(this.#latest.get(caller.join()) ?? this.#placeOf(caller), place);
      } else {
        tokens.expect('function_name');
        tokens.take();
        if (tokens.accept('+')) tokens.take();
      }
    }
    if (place === undefined) return;
    // With -G, code that is inlined does not say from where, so it goes to the last of the user's lines.
    if (place.system) place = calledFrom(this.#lastOwn, place) as Place;
    else if (place.library === undefined) this.#lastOwn = place;
    this.#latest.set(here.join(), place);
    this.current = place;
  }

  /** Line 0 marks code that belongs to no one line. */
  #placeOf([number, line]: readonly number[]): Place | undefined {
    const file = this.#files.get(number);
    if (file === undefined || line === 0) return undefined;
    const system = SYSTEM_HEADER.test(file);
    return { file, line, system, library: system ? libraryOf(file) : undefined };
  }
}
