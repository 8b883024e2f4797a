// Which bytes of the CPU device's heap nothing has written. Where that is not known, a byte counts as written.

import { DTYPES } from '../../base/dtype.js';
import type { Argument } from '../../check/kernel/detector.js';
import { type Bounds, Ranges, within } from '../../check/kernel/ranges.js';
import type { Attention, Convolution, Matmul, MatrixStrides } from '../../command/library-calls.js';
import type { Memory } from './executor.js';

/** The heap's buffer is replaced as it grows, so this stands for it in an `Argument`. */
const HEAP = Symbol('heap');

export function argumentOf({ buffer, address, bytes, inHeap }: Memory): Argument {
  return { memory: inHeap ? HEAP : buffer, address, bytes };
}

/** Only q, k and v are judged. Keys that no query sees, such as the end of a cache, need not have been written. */
function attendsToWhole(call: Attention, operand: number, bytes: number): boolean {
  const { rows, heads, kvHeads, queries, keys, size, valueSize, causal, mask, extended } = call;
  const hides = mask || extended?.ragged || (causal && (causal.window || causal.offset + queries < keys));
  const counts = [heads * queries * size, ...(hides ? [] : [kvHeads * keys * size, kvHeads * keys * valueSize])];
  return operand < counts.length && rows * counts[operand] * DTYPES[call.dtype].bytes === bytes;
}

/** Whether the call reads every byte of an operand. A strided matrix has gaps. */
export function readsWhole(call: Matmul | Convolution | Attention, operand: number, bytes: number): boolean {
  if (call.type === 'convolution' || (call.type === 'matmul' && call.packed)) return true;
  if (call.type === 'attention') return attendsToWhole(call, operand, bytes);
  const count = ({ batch, row, column }: MatrixStrides, rows: number, columns: number): number =>
    (batch ? call.batch : 1) * (row ? rows : 1) * (column ? columns : 1);
  const elements = operand === 0 ? count(call.a, call.m, call.k) : count(call.b, call.k, call.n);
  return elements * DTYPES[call.dtype].bytes === bytes;
}

export class Unwritten {
  readonly #ranges = new Ranges();

  /** As addresses. */
  within({ memory, address, bytes }: Argument): Bounds {
    return memory === HEAP && !this.#ranges.empty ? this.#ranges.within(address, address + bytes) : [];
  }

  replace({ memory, address, bytes }: Argument, bounds: Bounds): void {
    if (memory === HEAP) this.#ranges.replace(address, address + bytes, bounds);
  }

  /** How far into the span its first unwritten byte is, if it has one. */
  firstIn(span: Memory): number | undefined {
    const [first] = this.within(argumentOf(span));
    return first === undefined ? undefined : first - span.address;
  }

  add(span: Memory): void {
    this.replace(argumentOf(span), [span.address, span.address + span.bytes]);
  }

  remove(span: Memory): void {
    if (!this.#ranges.empty) this.replace(argumentOf(span), []);
  }

  /** Removes these ranges of offsets into the span. */
  removeParts(span: Memory, parts: Bounds): void {
    const before = parts.length > 0 ? this.within(argumentOf(span)) : [];
    if (before.length === 0) return;
    const gaps = [0, ...parts, span.bytes].map((offset) => span.address + offset);
    const left = gaps.flatMap((start, i) => (i % 2 === 0 ? within(before, start, gaps[i + 1]) : []));
    this.replace(argumentOf(span), left);
  }

  /** A copy is undefined where its source is. */
  copy(from: Memory, to: Memory): void {
    if (this.#ranges.empty) return;
    const moved = this.within(argumentOf(from)).map((bound) => bound - from.address + to.address);
    this.replace(argumentOf(to), moved);
  }
}
