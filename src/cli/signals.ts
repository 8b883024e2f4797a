// Lets a command stop in good order when it is signalled.

import { constants } from 'node:os';

/**
 * The first signal aborts, with the exit status as the reason. It also removes the listeners, so a second signal ends
 * the process.
 */
export function stopOnSignal(signals: readonly NodeJS.Signals[], notice?: string): AbortSignal {
  const stop = new AbortController();
  const listener = (name: NodeJS.Signals): void => {
    for (const one of signals) process.off(one, listener);
    if (notice !== undefined) console.error(notice);
    stop.abort(128 + constants.signals[name]);
  };
  for (const name of signals) process.on(name, listener);
  return stop.signal;
}
