// Shares the JavaScript thread among generations in short time slices, so that timers and sockets are served promptly
// however many generations are running.

const TURN_MS = 1;

const waiting: (() => void)[] = [];
let endsAt = 0;

/** An immediate that is set from another runs only in the next round of the event loop. */
function next(): void {
  endsAt = performance.now() + TURN_MS;
  waiting.shift()?.();
  if (waiting.length > 0) setImmediate(next);
}

/** Resolves at once while the current turn lasts, and otherwise in a later round of the event loop. */
export function turn(): Promise<void> | undefined {
  if (performance.now() < endsAt) return undefined;
  return new Promise((resolve) => {
    if (waiting.push(resolve) === 1) setImmediate(next);
  });
}
