// Gives PTX's registers JavaScript variables. PTX has a new register for nearly every value, and a generator saves all
// its variables when it yields, so those that live within one basic block share a few.

import { getOrInsert } from '../../../base/containers/memoise.js';

interface Life {
  readonly id: number;
  readonly block: number;
  readonly first: number;
  last: number;
  /** It is written whole before it is read, and no other block mentions it. */
  brief: boolean;
}

export class Registers {
  /** The basic block and the instruction that are being translated. */
  block = 0;
  instruction = 0;
  readonly #words = new Map<object, Life[]>();
  readonly #lives: Life[] = [];

  /** A placeholder for one word of a register or a parameter. `defines` says that its old value does not matter. */
  mention(owner: object, word: number, defines: boolean): string {
    const words = getOrInsert(this.#words, owner, () => []);
    if (words[word] === undefined) {
      const { block, instruction } = this;
      words[word] = { id: this.#lives.length, block, first: instruction, last: instruction, brief: defines };
      this.#lives.push(words[word]);
    }
    const life = words[word];
    life.last = this.instruction;
    life.brief &&= life.block === this.block && (defines || life.first < this.instruction);
    return `#${life.id}#`;
  }

  /** Replaces the placeholders in a function's code, and declares the variables before it. */
  assign(code: string): string {
    const names: string[] = [];
    const free: string[] = [];
    let live: Life[] = [];
    for (const life of this.#lives) {
      if (life.brief) {
        for (const ended of live) if (ended.last < life.first) free.push(names[ended.id]);
        live = [...live.filter(({ last }) => last >= life.first), life];
      }
      names.push((life.brief && free.pop()) || `r${life.id}`);
    }
    const declared = [...new Set(names)].map((name) => `${name} = 0`).join(', ');
    return `${declared && `let ${declared};\n`}${code.replace(/#(\d+)#/g, (_, id) => names[id])}`;
  }
}
