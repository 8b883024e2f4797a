// Keeps gradients right across an assign: the value's gradient flows through the target, and old values that a gradient
// needs are copied first.

import { getOrInsert } from '../../base/containers/memoise.js';
import { isFloat } from '../../base/dtype.js';
import { scope, unscoped } from '../../runtime/api/array.js';
import type { Operand } from '../primitive.js';
import type { Tensor } from '../tensor.js';
import { mayOverlap } from './regions.js';
import { type Entry, tapes, tensorsIn } from './tape.js';

/**
 * Gives the entry copies of the tensors that the write would overwrite, and updates its versions to expect the write.
 */
function preserve(entry: Entry, versions: number[], target: Tensor, copyOf: (tensor: Tensor) => Tensor): void {
  for (const [i, tensor] of tensorsIn(entry).entries()) {
    // A tensor that was already written in some other way keeps its stale version, so that the backward pass reports
    // it.
    if (tensor.storage !== target.storage || versions[i] !== tensor.storage.version) continue;
    versions[i]++;
    if (!mayOverlap(tensor, target)) continue;
    const copy = copyOf(tensor);
    const own = unscoped(() => copy.twin());
    if (entry.result === tensor) entry.result = own;
    else entry.operands[entry.operands.indexOf(tensor)] = own;
    versions[i] = own.storage.version;
    tensor.free();
  }
}

function preserveAll(target: Tensor): void {
  const { storage } = target;
  const isThere = (operand: Operand): boolean => typeof operand === 'object' && operand.storage === storage;
  const copies = new Map<number, Tensor>();
  // A copy is an op like any other, so the tapes of outer gradients follow it.
  const copyOf = (tensor: Tensor): Tensor => getOrInsert(copies, tensor.identity, () => tensor.copy());
  for (const { entries } of tapes) {
    for (const entry of entries) {
      if (entry.versions && (isThere(entry.result) || entry.operands.some(isThere)))
        preserve(entry, entry.versions, target, copyOf);
    }
  }
}

/** Does an assign under the tapes. `write` does it as if there were none. */
export function assignOnTapes(target: Tensor, source: Operand, write: () => void): void {
  scope(() => {
    const flat = target.wholeMemory();
    const records = isFloat(target.dtype) ? tapes.map((tape) => tape.planAssign(target, source, flat)) : [];
    // Entries hold handles of their own, so with only `target` and `flat` there is no need to search the tapes.
    if (target.storage.handles > 2) preserveAll(target);
    write();
    for (const record of records) record?.();
  });
}
