// The compilers' first run takes ten times as long as later ones, since their JavaScript is cold. So they are run once
// while the first device opens, when Freshet has nothing else for the event loop to do.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { kernel } from '../kernel/kernel.js';

export const warmUps: (() => unknown)[] = [
  () =>
    kernel({ a: 'f32', x: 'f32[]' }, ({ a, x }, t) => {
      for (let i = t.global.x; i < x.length; i += t.threads.x) if (x[i] > 0) x[i] += Math.sqrt(a) * 2;
    }),
];

export async function warmUp(): Promise<void> {
  for (const task of warmUps.splice(0)) {
    await nextTurn();
    try {
      task();
    } catch {
      // A coverage tool may have rewritten the kernel's text. Nothing depends on this having worked.
    }
  }
}
