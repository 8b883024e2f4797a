// The compilers' first run takes ten times as long as later ones, since their JavaScript is cold. So they are run while
// the first device opens, when Freshet has nothing else for the event loop to do. Each task is a little harder than the
// last, so that none holds the loop for long.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Source } from '../kernel/front/source/source.js';
import { generatedKernel } from '../kernel/kernel.js';

type Task = () => unknown;

const LOOP = 'for (let i = t.global.x; i < x.length; i += t.threads.x) if (x[i] > 0) x[i] += Math.sqrt(a) * 2;';
const BLOCK_SUM = 'const s = t.shared("f32", 8); s[t.warp] = t.shuffleXor(a, 1); t.barrier(); x[0] = s[0];';
const VECTOR = 'const v = t.load(x, t.index(t.block.x) * 4, 4); t.store(x, Math.min(t.local.x, 7), [v[0], v[1]]);';

const textOf = (body: string): string => `({ a, x }, t) => { ${body} }`;
const parsing = (body: string) => () => new Source('warmUp', textOf(body), []);
const compiling = (body: string) => () => generatedKernel({ a: 'f32', x: 'f32[]' }, textOf(body), { name: 'warmUp' });

/** The tasks for every device, and then those for code that only a GPU runs. */
export const warmUps: { readonly always: Task[]; readonly forGpu: Task[] } = {
  always: [parsing(''), parsing(LOOP), compiling(''), compiling('x[t.global.x] = a;'), compiling(LOOP)],
  forGpu: [compiling(BLOCK_SUM), compiling(VECTOR)],
};

export async function warmUp(mayBeGpu: boolean): Promise<void> {
  for (const task of [...warmUps.always.splice(0), ...(mayBeGpu ? warmUps.forGpu.splice(0) : [])]) {
    await nextTurn();
    await task();
  }
}
