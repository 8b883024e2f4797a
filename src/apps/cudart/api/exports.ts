// Every symbol that the shim exports, with the function behind it.

import type { Definition, Functions } from './call.js';
import { COPIES } from './copies.js';
import { DEVICES } from './devices.js';
import { GRAPH_NODES } from './graph-nodes.js';
import { GRAPHS } from './graphs.js';
import { KERNELS } from './kernels.js';
import { MEMORY } from './memory.js';
import { POOLS } from './pools.js';
import { STREAMS } from './streams.js';
import { UNSUPPORTED } from './unsupported.js';

export interface Export {
  readonly symbol: string;
  /** The symbol without its suffix for per-thread default streams. */
  readonly name: string;
  readonly perThread: boolean;
  /** For versions 12 and 13. Undefined if it is not supported. */
  readonly functions: readonly [Definition, Definition] | undefined;
}

const ALL: Functions = {
  ...DEVICES,
  ...MEMORY,
  ...POOLS,
  ...COPIES,
  ...STREAMS,
  ...KERNELS,
  ...GRAPHS,
  ...GRAPH_NODES,
};

/** A function that uses a stream has a twin, which `--default-stream per-thread` calls instead. */
function exportsOf(name: string): Export[] {
  const definition: Definition | undefined = ALL[name];
  const functions = definition && ([ALL[`${name}@12`] ?? definition, definition] as const);
  const takesStream = definition ? definition[0].includes('s') : /Async(?:_v2)?$|EntryPoint/.test(name);
  const suffixes = takesStream ? ['', '_ptsz'] : /^cudaMem(?:cpy|set)/.test(name) ? ['', '_ptds'] : [''];
  return suffixes.map((suffix) => ({ symbol: name + suffix, name, perThread: suffix !== '', functions }));
}

export const EXPORTS: readonly Export[] = [...Object.keys(ALL), ...UNSUPPORTED]
  .filter((name) => !name.includes('@'))
  .flatMap(exportsOf);
