// The compilers' first run takes ten times as long as later ones, since their JavaScript is cold. So they are run while
// the first device opens, when Freshet has nothing else for the event loop to do. Each task is a little harder than the
// last, so that none holds the loop for long.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Source } from '../kernel/front/source/source.js';
import { generatedKernel } from '../kernel/kernel.js';

type Task = () => unknown;

const LOOP = 'for (let i = t.global.x; i < x.length; i += t.threads.x) if (x[i] > 0) x[i] += Math.sqrt(a) * 2;';
const TEXTS = ['', 'x[t.global.x] = a;', LOOP].map((body) => `({ a, x }, t) => { ${body} }`);

/** The tasks for every device, and then those for code that only a GPU runs. */
export const warmUps: { readonly always: Task[]; readonly forGpu: Task[] } = {
  always: [
    ...TEXTS.map((text) => () => new Source('warmUp', text, [])),
    ...TEXTS.map((text) => () => generatedKernel({ a: 'f32', x: 'f32[]' }, text, { name: 'warmUp' })),
  ],
  forGpu: [],
};

export async function warmUp(mayBeGpu: boolean): Promise<void> {
  for (const task of [...warmUps.always.splice(0), ...(mayBeGpu ? warmUps.forGpu.splice(0) : [])]) {
    await nextTurn();
    await task();
  }
}
