// Seeded kernels for the oracle. Lines are added only while they make no race, so the result has many accesses that are
// only just ordered; its twin has one line more or less, and races.

import { kernel } from 'freshet';
import { seeded } from '../../support/random.js';
import { judge, LENGTH } from './oracle.js';

const SCHEMA = { a: 'i32[]', b: 'i32[]', c: 'i32[]' };
const ATOMICS = ['atomicAdd', 'atomicAdd', 'atomicLoad', 'atomicStore', 'atomicExchange', 'atomicCompareExchange'];

const formulas = new Map();

/** Text over g, l, k and r: the thread in the launch and in its block, the block, and the last value that it kept. */
function formula(text) {
  if (!formulas.has(text)) formulas.set(text, { text, of: new Function('{ g, l, k, r }', `return ${text}`) });
  return formulas.get(text);
}

const ALWAYS = formula('true');

function randomLines(random, { blocks, block }, style) {
  const { below, pick, chance } = random;
  const guard = () =>
    formula(
      pick([
        ...['true', 'true', `l === ${below(block)}`, `k === ${below(blocks)}`, `l >> 1 === ${below(block) >> 1}`],
        ...[`g === ${below(blocks * block)}`, `g === ${below(blocks * block)}`, `r === ${below(blocks * block)}`],
      ]),
    );
  const index = () => formula(pick(['0', '0', '1', '4', 'l', 'l ^ 1', 'k', `(l + 1) % ${block}`, `g % ${LENGTH}`]));
  const array = () => pick(['a', 'a', 'b', 's', 's']);
  const access = (op, where = { array: array(), index: index() }) => {
    const keeps = op === 'atomicLoad' || (op.startsWith('atomic') && op !== 'atomicStore' && chance(0.7));
    return { op, guard: guard(), ...where, value: formula(pick(['1', '1', '0', 'g + 1'])), keeps };
  };
  const fence = (guard) => ({ op: pick(['fence', 'fence', 'fenceBlock']), guard });
  const choice = below(20);
  if (choice < 10) return [access(pick(['read', 'write']))];
  if (choice < 12) return [access(pick(ATOMICS))];
  if (choice < 13) return [{ op: 'copy', guard: guard(), array: pick(['a', 'b']), index: index(), to: index() }];
  if (choice < 16 || !style.fences) {
    const meetings = ['barrier', 'barrier', 'blockSum', 'warpBarrier', 'warpBarrier', 'warpSum'];
    return [{ op: pick(style.grid ? [...meetings, 'gridBarrier'] : meetings), guard: ALWAYS }];
  }
  if (style.child && choice < 17) return [{ op: 'launch', guard: formula(`g === ${below(blocks * block)}`) }];
  const signal = access(pick(ATOMICS), { array: 'c', index: formula(pick(['0', '0', '1', 'k'])) });
  return [fence(pick([ALWAYS, signal.guard])), signal, fence(pick([ALWAYS, signal.guard]))].filter(() => chance(0.8));
}

function changed(random, whole, style, removing) {
  const inChild = whole.child !== undefined && random.chance(0.3);
  const part = inChild ? whole.child : whole;
  const at = random.below(part.lines.length + (removing ? 0 : 1));
  const added = removing ? [] : randomLines(random, part, { ...style, child: style.child && !inChild });
  const lines = part.lines.toSpliced(at, removing ? 1 : 0, ...added);
  return inChild ? { ...whole, child: { ...part, lines } } : { ...whole, lines };
}

/** A kernel with no race, and one that differs from it by a line or by one signal between threads. */
export function randomTwins(seed) {
  const random = seeded(seed);
  const child = random.chance(0.15);
  const style = { child, grid: !child && random.chance(0.2), fences: child || random.chance(0.6) };
  const empty = (blocks, block) => ({ blocks: 1 + random.below(blocks), block: 2 + random.below(block), lines: [] });
  let sound = { ...empty(3, 4), child: child ? empty(2, 2) : undefined };
  for (let tries = 0; tries < 36; tries++) {
    const longer = changed(random, sound, style, false);
    if (judge(longer).races.size === 0) sound = longer;
  }
  for (let tries = 0; ; tries++) {
    const racy = changed(random, sound, style, tries < 12 && seed % 2 === 0);
    if (judge(racy).races.size > 0) return [sound, racy];
  }
}

function textOf({ op, guard, array, index, to, value, keeps }, child) {
  const result = keeps ? 'r = ' : '';
  const statement =
    {
      read: () => `sum += ${array}[${index.text}]`,
      write: () => `${array}[${index.text}] = ${value.text}`,
      copy: () => `t.copy(s, ${to.text}, ${array}, ${index.text}, 1)`,
      atomicLoad: () => `r = t.atomicLoad(${array}, ${index.text})`,
      atomicCompareExchange: () => `${result}t.${op}(${array}, ${index.text}, 0, ${value.text})`,
      blockSum: () => 't.blockSum(1)',
      warpSum: () => 't.warpSum(1)',
      launch: () => `t.launch(child, { blocks: ${child.blocks}, block: ${child.block} }, { a, b, c })`,
    }[op]?.() ?? (op.startsWith('atomic') ? `${result}t.${op}(${array}, ${index.text}, ${value.text})` : `t.${op}()`);
  return guard === ALWAYS ? `${statement};` : `if (${guard.text}) ${statement};`;
}

/** Line `i` of the description is line `i + FIRST_LINE` of the function. */
export const FIRST_LINE = 3;

export function compiled({ lines, child }, name = 'parent') {
  const text = [
    '({ a, b, c }, t) => {',
    `const s = t.shared('i32', ${LENGTH}), g = t.global.x, l = t.local.x, k = t.block.x; let r = 0, sum = 0;`,
    ...lines.map((line) => textOf(line, child)),
    '}',
  ].join('\n');
  const kernels = child && { child: compiled(child, 'child') };
  return kernel(SCHEMA, new Function(`return ${text}`)(), { name, kernels });
}
