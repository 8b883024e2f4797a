// Prints one PTX function: cuts it into basic blocks, and has each instruction printed.

import { INSTRUCTIONS } from '../instructions/table.js';
import { localsOf, pack } from '../layout.js';
import { Window } from '../machine.js';
import { type Body, bodyOf, type Instruction, type Label, type Named, namesIn } from '../syntax/body.js';
import type { Routine, Variable } from '../syntax/declarations.js';
import { PRED, U32, wordsIn } from '../syntax/values.js';
import { type BasicBlock, printFlow } from './flow.js';
import type { Callee, Unit } from './kernel.js';
import { Registers } from './registers.js';
import { type Frame, Writer } from './writer.js';

const ENDS_BLOCK = /^(bra|brx|ret)\b/;

const range = (count: number): number[] => Array.from({ length: count }, (_, i) => i);

function labelsOf(instruction: Instruction): (Label | undefined)[] {
  const { opcode, operands, scope } = instruction;
  if (!/^br[ax]\b/.test(opcode)) return [];
  const find = (name: string): Label | undefined => {
    const named = scope.get(name);
    return named?.kind === 'label' ? named : undefined;
  };
  const label = find([...namesIn(operands)].at(-1) ?? '');
  return label?.targets?.map(find) ?? [label];
}

function frameOf(routine: Routine, body: Body): Frame {
  const mentions = new Map<Named | undefined, number>();
  const addressed = new Set<Variable>();
  for (const { opcode, operands, scope } of body.instructions) {
    for (const name of namesIn(operands)) {
      const named = scope.get(name);
      mentions.set(named, (mentions.get(named) ?? 0) + 1);
      if (routine.entry || named?.kind !== 'variable' || !/^(mov|cvta)\./.test(opcode)) continue;
      if (routine.parameters.includes(named)) addressed.add(named);
    }
  }
  const locals = pack([...localsOf(body), ...addressed]);
  const parameters = pack(routine.entry ? routine.parameters : []);
  return { routine, registers: new Registers(), locals, parameters, mentions, yields: false };
}

function printInstruction(w: Writer): string {
  const translate = INSTRUCTIONS.get(w.name);
  if (translate === undefined) throw w.unsupported();
  const { guard } = w.instruction;
  const condition = guard && w.word(guard, PRED);
  translate(w);
  return condition ? `if (${condition}) { ${w.finish()} }` : w.finish();
}

/** The statements that take the function's arguments and its local memory. */
function prologueOf(unit: Unit, { routine, registers, locals }: Frame, first: Instruction | undefined): string[] {
  const site = first ? unit.siteOf(first) : 0;
  const align = Math.max(16, ...[...locals.offsets.keys()].map((it) => it.align));
  const lines = [
    `const top = t.stackTop${locals.bytes > 0 ? `, frame = m.push(${site}, ${locals.bytes}, ${align})` : ''};`,
  ];
  let argument = 0;
  for (const parameter of routine.entry ? [] : routine.parameters) {
    const offset = locals.offsets.get(parameter);
    for (const word of range(wordsIn(parameter.bytes))) {
      const value = `a${argument++}`;
      lines.push(`${registers.mention(parameter, word, false)} = ${value};`);
      for (let byte = 4 * word; offset !== undefined && byte < Math.min(4 * word + 4, parameter.bytes); byte++)
        lines.push(`m.store(${site}, frame, ${Window.Local}, ${offset + byte}, 1, ${value} >> ${8 * (byte % 4)});`);
    }
  }
  return lines;
}

export function printRoutine(unit: Unit, routine: Routine, callee: Callee): string {
  const body = bodyOf(unit.linkage.declarations, routine);
  const { instructions } = body;
  const frame = frameOf(routine, body);
  const { registers } = frame;
  const prologue = prologueOf(unit, frame, instructions[0]);
  const results = routine.results.flatMap((it) => range(wordsIn(it.bytes)).map((i) => registers.mention(it, i, false)));
  const leave = `{ ${results.map((word, i) => `returned[${i}] = ${word}; `).join('')}t.stackTop = top; return; }`;

  const starts = new Set([0, instructions.length]);
  for (const [at, instruction] of instructions.entries()) {
    if (ENDS_BLOCK.test(instruction.opcode)) starts.add(at + 1);
    for (const label of labelsOf(instruction)) starts.add(label?.at ?? 0);
  }
  const sorted = [...starts].sort((a, b) => a - b);
  const blockAt = new Map(sorted.map((start, block) => [start, block]));
  const turnAt = (at: number): string =>
    `if (--m.fuel < 0) { t.site = ${at < instructions.length ? unit.siteOf(instructions[at]) : 0}; yield; }`;
  const blocks = sorted.map((start, block): BasicBlock => {
    const turn = (): string => turnAt(start);
    if (start === instructions.length) return { successors: [], turn, print: () => leave };
    registers.block = block;
    const writers = instructions.slice(start, sorted[block + 1]).map((it) => new Writer(unit, frame, it));
    const last = ENDS_BLOCK.test(writers[writers.length - 1].name) ? writers.pop() : undefined;
    const lines = writers.map((w) => {
      registers.instruction++;
      return printInstruction(w);
    });
    if (last === undefined)
      return { successors: [block + 1], turn, print: (jump) => [...lines, jump(block + 1)].join('\n') };
    registers.instruction++;
    const targets = labelsOf(last.instruction).map((label) => {
      if (label === undefined) throw last.unsupported('its label is not defined');
      return blockAt.get(label.at) as number;
    });
    const { guard, operands } = last.instruction;
    const condition = guard && last.word(guard, PRED);
    const index = last.name === 'brx' && last.word(operands[0], U32);
    const stray = index && `m.trap(${last.site}, 'jumps past the end of a table of branches');`;
    return {
      successors: condition ? [...targets, block + 1] : targets,
      turn,
      print(jump) {
        const cases = (): string => targets.map((target, i) => `case ${i}: ${jump(target)}`).join(' ');
        const taken = index ? `{ switch (${index}) { ${cases()} } ${stray} }` : targets.map(jump).join('') || leave;
        return [...lines, condition ? `if (${condition}) ${taken}\n${jump(block + 1)}` : taken].join('\n');
      },
    };
  });

  const { code, loops } = printFlow(blocks);
  // So far it yields only if it is recursive or is called through a pointer, and then a call counts as a turn.
  if (callee.yields) prologue.push(turnAt(0));
  callee.yields ||= loops || frame.yields;
  const count = routine.entry ? 0 : routine.parameters.reduce((sum, { bytes }) => sum + wordsIn(bytes), 0);
  const parameters = ['m', 't', ...range(count).map((i) => `a${i} = 0`)];
  return `function${callee.yields ? '*' : ''} ${callee.name}(${parameters}) {
let x0 = 0, x1 = 0, x2 = 0, x3 = 0, carry = 0;
${registers.assign(`${prologue.join('\n')}\n${code}`)}
}`;
}
