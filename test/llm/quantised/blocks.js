// The quantised fixtures, and a GGUF file of seeded random blocks, with every supported type. As a program, it writes the file that its argument names.

import { fileURLToPath } from 'node:url';
import { writeGguf } from '../../../bench/random-model.js';

export const fixture = (name) => fileURLToPath(new URL(`../../fixtures/quantised/${name}`, import.meta.url));

export const SIZES = { vocabulary: 70, hidden: 256, width: 256, layers: 2, heads: 4, kvHeads: 1, tied: false };

/** The second layer joins matrices that cannot be packed together. */
export const TYPES = {
  ...{ token_embd: 'Q4_K', output: 'Q6_K' },
  ...{ 'blk.0.attn_q': 'Q4_K', 'blk.0.attn_k': 'Q5_K', 'blk.0.attn_v': 'Q6_K', 'blk.0.attn_output': 'Q8_0' },
  ...{ 'blk.0.ffn_gate': 'Q4_0', 'blk.0.ffn_up': 'Q4_0', 'blk.0.ffn_down': 'Q5_0' },
  ...{ 'blk.1.attn_q': 'F16', 'blk.1.attn_k': 'BF16', 'blk.1.attn_v': 'Q5_K', 'blk.1.attn_output': 'Q5_1' },
  ...{ 'blk.1.ffn_gate': 'Q4_K', 'blk.1.ffn_up': 'Q8_0', 'blk.1.ffn_down': 'Q4_1' },
};

export const writeBlocks = (path) => writeGguf(path, SIZES, (name) => TYPES[name]);

if (process.argv[1] === fileURLToPath(import.meta.url)) await writeBlocks(process.argv[2]);
