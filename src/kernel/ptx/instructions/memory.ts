// Moves, loads and stores.

import { Effect } from '../../monitor.js';
import { Window } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import type { Variable } from '../syntax/declarations.js';
import { B64, PRED, type Type, typeNamed, U32 } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import {
  addressOf,
  dropHints,
  KEEP,
  packed,
  REPLACE,
  stage,
  strong,
  takeLanes,
  takeOrdering,
  takeSpace,
  unpack,
  windowOf,
} from './addresses.js';
import type { Family } from './table.js';

/** A parameter that an address names, and the offset into it. */
function parameterAt(w: Writer, operand: Operand | undefined): [Variable, number] | undefined {
  if (operand?.kind !== 'address') return undefined;
  const named = w.named(operand.base);
  return named?.kind === 'variable' && named.space === 'param' ? [named, operand.offset] : undefined;
}

function elementsOf(w: Writer, operand: Operand | undefined): [items: readonly Operand[], type: Type, bytes: number] {
  dropHints(w);
  const [lanes, type, items] = [takeLanes(w), w.type(), w.items(operand)];
  const bytes = (lanes * type.bits) / 8;
  if (items.length !== lanes || bytes < 1 || bytes > 32) throw w.unsupported();
  return [items, type, bytes];
}

/** The compiler may load a whole vector for some of its elements. The program has not read the others. */
function loadSome(w: Writer, items: readonly Operand[], type: Type, [low, high, offset]: Words): void {
  const [width, bytes] = [type.bits / 8, (items.length * type.bits) / 8];
  w.emit(`{ const a = ${low}, aHigh = ${high};`);
  w.emit(`if (a + ${offset} & ${bytes - 1}) m.loadWords(${w.site}, a, aHigh, ${offset}, ${bytes});`);
  for (const [i, item] of items.entries()) {
    if (!w.isUsed(item)) continue;
    const access = `${w.site}, a, aHigh, ${Number(offset) + i * width}, ${width}`;
    if (width > 4) w.emit(`m.loadWords(${access});`);
    unpack(w, [item], type, (word) => (width > 4 ? `loaded[${word}]` : `m.load(${access})`));
  }
  w.emit('}');
}

function load(w: Writer): void {
  const [space, ordering] = [takeSpace(w), takeOrdering(w)];
  const [items, type, bytes] = elementsOf(w, w.operands[0]);
  const [parameter, offset = 0] = parameterAt(w, w.operands[1]) ?? [];
  if (parameter) {
    const start = w.frame.parameters.offsets.get(parameter);
    if (start === undefined) unpack(w, items, type, (i) => w.variable(parameter, i, false), offset);
    else unpack(w, items, type, (i) => `m.parameters[${i}]`, start + offset);
    return;
  }
  const address = addressOf(w, w.operands[1], space);
  const used = items.filter((item) => w.isUsed(item));
  if (!ordering && used.length > 0 && used.length < items.length) {
    loadSome(w, items, type, address);
    return;
  }
  if (ordering) strong(w, address, bytes, ordering, Effect.Reads | Effect.Observes, KEEP);
  else if (bytes > 4) w.emit(`m.loadWords(${w.site}, ${address}, ${bytes});`);
  else w.emit(`x3 = m.load(${w.site}, ${address}, ${bytes});`);
  unpack(w, items, type, (i) => (ordering || bytes > 4 ? `loaded[${i}]` : 'x3'));
  // Old code counts on a warp's lanes keeping in step through volatile accesses, so each takes one a turn.
  if (ordering) w.pause();
}

function store(w: Writer): void {
  const [space, ordering] = [takeSpace(w), takeOrdering(w)];
  const [items, type, bytes] = elementsOf(w, w.operands[1]);
  const words = packed(w, items, type);
  const [parameter, offset = 0] = parameterAt(w, w.operands[0]) ?? [];
  if (parameter) {
    const shift = 8 * (offset % 4);
    for (const [i, word] of words.entries()) {
      const target = w.variable(parameter, (offset >> 2) + i, bytes >= 4);
      const kept = ~(~(-1 << (8 * bytes)) << shift);
      w.emit(bytes >= 4 ? `${target} = ${word};` : `${target} = ${target} & ${kept} | (${word}) << ${shift};`);
    }
    return;
  }
  const address = addressOf(w, w.operands[0], space);
  if (ordering || bytes > 4) stage(w, words);
  if (ordering) strong(w, address, bytes, ordering, Effect.Writes, REPLACE);
  else if (bytes > 4) w.emit(`m.storeWords(${w.site}, ${address}, ${bytes});`);
  else w.emit(`m.store(${w.site}, ${address}, ${bytes}, ${words});`);
  if (ordering) w.pause();
}

function move(w: Writer): void {
  const type = w.type();
  const [targets, sources] = [w.items(w.operands[0]), w.items(w.operands[1])];
  const partOf = ({ length }: readonly Operand[]): Type => {
    const part = length === 1 ? type : typeNamed(`b${type.bits / length}`);
    if (part === undefined) throw w.unsupported();
    return part;
  };
  const words = packed(w, sources, partOf(sources));
  unpack(w, targets, partOf(targets), (i) => `(${words[i]})`);
}

/** A hint that changes nothing but speed. */
function ignore(w: Writer): void {
  while (w.takeMatching(() => true));
}

export const MEMORY: Family = {
  mov: move,
  ld: load,
  ldu: load,
  st: store,
  cvta(w) {
    const [toSpace, window, type] = [w.take('to'), windowOf(w, takeSpace(w)), w.type()];
    const [low, high] = w.read(w.operands[1], B64);
    w.result(type, [low, window === undefined ? high : toSpace ? '0' : `${window}`]);
  },
  isspacep(w) {
    const window = windowOf(w, takeSpace(w));
    const [, high] = w.read(w.operands[1], B64);
    if (w.instruction.opcode.includes('.const')) throw w.unsupported('constant memory is not told from global');
    const global = `(${high} >>> 0 < ${Window.First} || ${high} === ${Window.Workspace})`;
    w.result(PRED, window === undefined ? global : `${high} === ${window}`);
  },
  alloca(w) {
    const align = w.operands[2] ? w.word(w.operands[2]) : 8;
    w.result(w.type(), [`m.push(${w.site}, ${w.word(w.operands[1], U32)} >>> 0, ${align})`, '0']);
  },
  stacksave: (w) => w.result(w.type(), ['t.stackTop', '0']),
  stackrestore: (w) => w.emit(`t.stackTop = ${w.word(w.operands[0], w.type())};`),
  prefetch: ignore,
  prefetchu: ignore,
  applypriority: ignore,
  createpolicy(w) {
    ignore(w);
    w.result(B64, ['0', '0']);
  },
};
