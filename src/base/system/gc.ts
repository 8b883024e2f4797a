// Starts or forces a garbage collection. V8 sees neither device nor shared memory, so it will not start one for their sake.

import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

interface Collector {
  gc(options?: { type: 'minor' }): void;
  cleanupSome?: (this: FinalizationRegistry<never>) => void;
}

/** V8 starts to mark once the memory of ArrayBuffers has grown by 64 MiB since its last collection. */
const BALLAST_BYTES = 65 << 20;

let collector: Collector | undefined;

function load(): Collector {
  // Up to V8 12.4 (Node 22), finalizers can be run at once. Later ones run only when the event loop turns.
  const [major, minor] = process.versions.v8.split('.').map(Number);
  if (major < 12 || (major === 12 && minor <= 4)) setFlagsFromString('--harmony-weak-refs-with-cleanup-some');
  setFlagsFromString('--expose-gc');
  return runInNewContext('({ gc, cleanupSome: FinalizationRegistry.prototype.cleanupSome })');
}

/** A full collection, which holds the thread for tens of milliseconds. */
export function collectGarbage(): void {
  collector ??= load();
  collector.gc();
}

/** Collects only the newest objects. Its time goes with those that survive, and is mostly under a millisecond. */
export function collectYoungGarbage(): void {
  collector ??= load();
  collector.gc({ type: 'minor' });
}

/** Starts a full collection that runs in the background and in short steps. The ballast's pages are never touched. */
export function startCollection(): void {
  try {
    void new ArrayBuffer(BALLAST_BYTES);
  } catch {
    // There is no address space left for it.
    collectGarbage();
  }
}

/** Runs the finalizers that are due now, where that can be done. */
export function runFinalizers<T>(registry: FinalizationRegistry<T>): void {
  collector ??= load();
  collector.cleanupSome?.call(registry as FinalizationRegistry<never>);
}
