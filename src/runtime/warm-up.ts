// The fuser's first run takes ten times as long as later ones, since its JavaScript is cold. So it is run once while the
// first device opens, when Freshet has nothing else for the event loop to do.

import { setImmediate as nextTurn } from 'node:timers/promises';

export const warmUps: (() => unknown)[] = [];

export async function warmUp(): Promise<void> {
  for (const task of warmUps.splice(0)) {
    await nextTurn();
    task();
  }
}
