// Forces a garbage collection. V8 sees neither device nor shared memory, so it will not start one for their sake.

import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

interface Collector {
  gc(): void;
  cleanupSome?: (this: FinalizationRegistry<never>) => void;
}

let collector: Collector | undefined;

function load(): Collector {
  // Up to V8 12.4 (Node 22), finalizers can be run at once. Later ones run only when the event loop turns.
  const [major, minor] = process.versions.v8.split('.').map(Number);
  if (major < 12 || (major === 12 && minor <= 4)) setFlagsFromString('--harmony-weak-refs-with-cleanup-some');
  setFlagsFromString('--expose-gc');
  return runInNewContext('({ gc, cleanupSome: FinalizationRegistry.prototype.cleanupSome })');
}

/** Also runs the registry's finalizers now, where that can be done. */
export function collectGarbage<T>(registry?: FinalizationRegistry<T>): void {
  collector ??= load();
  collector.gc();
  if (registry) collector.cleanupSome?.call(registry as FinalizationRegistry<never>);
}
