// Calls, and the instructions that end a thread or the launch. Arguments are passed as words.

import { Window } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import { B64, wordsIn } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import type { Family } from './table.js';

/** The functions that the driver supplies, and the machine's names for them. */
const SUPPLIED: ReadonlyMap<string, string> = new Map([
  ['vprintf', 'vprintf'],
  ['malloc', 'malloc'],
  ['__nv_aligned_device_malloc', 'malloc'],
  ['free', 'free'],
  ['__assertfail', 'assertFail'],
]);

function wordsOf(w: Writer, list: Operand | undefined, written: boolean): Words {
  return (list ? w.items(list) : []).flatMap((operand) => {
    const named = w.named(operand);
    if (named?.kind !== 'variable' || named.space !== 'param') throw w.unsupported('it passes a register');
    return Array.from({ length: wordsIn(named.bytes) }, (_, i) => w.variable(named, i, written));
  });
}

function call(w: Writer): void {
  w.take('uni');
  const at = w.operands.findIndex(({ kind }) => kind === 'name');
  const [target, list] = w.operands.slice(at);
  const args = wordsOf(w, list?.kind === 'arguments' ? list : undefined, false);
  const named = w.named(target);
  if (named?.kind === 'routine' && !named.body) {
    const method = SUPPLIED.get(named.name);
    if (method === undefined)
      throw w.refusal(named.name, `The call of ${named.name} is not supported: the PTX does not define it`);
    w.emit(`m.${method}(${[w.site, ...args]});`);
  } else {
    const fromUser = w.instruction.place?.system === false;
    if (fromUser) w.emit(`t.caller = ${w.unit.originOf(w.instruction)};`);
    let callee = { name: '', yields: true };
    if (named?.kind === 'routine') callee = w.unit.callee(named);
    else {
      const [low, high] = w.read(target, B64);
      const wild = `m.trap(${w.site}, 'calls through a pointer that is not that of a function')`;
      callee.name = `((${high} === ${Window.Functions} && pointers.get(${low})) || ${wild})`;
    }
    w.frame.yields ||= callee.yields;
    w.emit(`${callee.yields ? 'yield* ' : ''}${callee.name}(${['m', 't', ...args]});`);
    if (fromUser) w.emit('t.caller = -1;');
  }
  for (const [i, word] of wordsOf(w, at > 0 ? w.operands[0] : undefined, true).entries())
    w.emit(`${word} = returned[${i}];`);
}

export const CALLS: Family = {
  call,
  exit(w) {
    if (w.frame.routine.entry) return w.emit('return;');
    w.emit('m.exit();');
    w.pause();
  },
  trap: (w) => w.emit(`m.trap(${w.site}, 'runs a trap');`),
  brkpt: (w) => w.emit(`m.trap(${w.site}, 'reaches a breakpoint');`),
  // A signal to the profiler's counters.
  pmevent: (w) => w.take('mask'),
};
