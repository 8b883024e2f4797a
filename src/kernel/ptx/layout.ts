// What a kernel can reach, and where its parameters and its shared variables lie.

import { roundUp } from '../../base/numbers.js';
import { type Body, bodyOf, namesIn } from './syntax/body.js';
import type { Declarations, Routine, Variable } from './syntax/declarations.js';

export interface Packing {
  readonly offsets: ReadonlyMap<Variable, number>;
  readonly bytes: number;
}

export interface Layout {
  /** The functions that a call through a pointer may reach. */
  readonly indirect: ReadonlySet<Routine>;
  /** `bytes` is the static part. The dynamic arrays all start at `dynamicStart`. */
  readonly shared: Packing;
  readonly dynamicStart: number;
  /** Where the shared memory that the system reserves is, if the kernel uses it. It ends at `dynamicStart`. */
  readonly reservedStart: number;
  readonly localBytes: number;
}

/** Cooperative groups keep their tiles of several warps there. */
export const RESERVED_REGISTER = '%reserved_smem_offset_1';
const RESERVED_BYTES = 1024;

export function pack(variables: Iterable<Variable>): Packing {
  const offsets = new Map<Variable, number>();
  let bytes = 0;
  for (const variable of variables) {
    offsets.set(variable, roundUp(bytes, variable.align));
    bytes = roundUp(bytes, variable.align) + variable.bytes;
  }
  return { offsets, bytes };
}

/** The functions whose address is in an initialiser, or is an operand of anything but a call. */
function addressTaken(module: Declarations): Routine[] {
  const names = [...module.symbols.values()].flatMap((it) =>
    it.kind === 'variable' ? it.relocations.map(({ symbol }) => symbol) : [],
  );
  for (const [, name] of module.text.matchAll(/\bmov\.[bu]64\s+[%\w]+\s*,\s*([$\w]+)\s*;/g)) names.push(name);
  return names.flatMap((name) => {
    const symbol = module.symbols.get(name);
    return symbol?.kind === 'routine' && symbol.body && !symbol.entry ? symbol : [];
  });
}

export const localsOf = ({ variables }: Body): Variable[] => variables.filter(({ space }) => space === 'local');

export function layoutOf(module: Declarations, kernel: Routine): Layout {
  const reached = new Set([kernel]);
  const shared = new Set<Variable>();
  let indirect: Routine[] | undefined;
  let localBytes = 0;
  let reserves = false;
  for (const routine of reached) {
    const body = bodyOf(module, routine);
    localBytes += pack(localsOf(body)).bytes;
    for (const { opcode, operands, scope } of body.instructions) {
      const calls = opcode.startsWith('call');
      for (const name of namesIn(calls ? operands.filter(({ kind }) => kind === 'name') : operands)) {
        const named = scope.get(name);
        reserves ||= name === RESERVED_REGISTER;
        if (named?.kind === 'variable' && named.space === 'shared') shared.add(named);
        if (calls && named?.kind === 'routine' && named.body) reached.add(named);
        if (!calls || named?.kind !== 'register' || indirect) continue;
        indirect = addressTaken(module);
        for (const target of indirect) reached.add(target);
      }
    }
  }
  const dynamic = [...shared].filter(({ external }) => external);
  const { offsets, bytes } = pack([...shared].filter(({ external }) => !external));
  const reservedStart = roundUp(bytes, 16);
  const dynamicStart = roundUp(
    reserves ? reservedStart + RESERVED_BYTES : bytes,
    Math.max(1, ...dynamic.map(({ align }) => Math.max(16, align))),
  );
  const all = new Map([...offsets, ...dynamic.map((variable) => [variable, dynamicStart] as const)]);
  return { indirect: new Set(indirect), shared: { offsets: all, bytes }, dynamicStart, reservedStart, localBytes };
}
