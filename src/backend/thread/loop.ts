// Paces the device thread: when it steps, spins, sleeps, tidies, and asks whether the device is still alive.

import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Receiver } from '../../command/channel.js';
import type { Request, Settings } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import type { Server } from './server.js';

/** Waking from sleep costs about 10 µs, so the thread spins for this long after it last had something to do. */
const SPIN_MS = 0.15;
/** If the program's last pause between requests was shorter than this, a GPU's thread spins through the next one too. */
const SHORT_PAUSE_MS = 1;
/**
 * A short sleep ends late: by 0.05 ms on plain Linux, and by up to a millisecond in a sandbox such as gVisor. While the device
 * works, the thread spins until that would add only this share to the wait.
 */
const LATE_SHARE = 1 / 8;
const MOST_LATE_MS = 1;
const QUIET_CHECK_MS = 0.05;
const LONGEST_POLL_INTERVAL_MS = 4;
/**
 * An interrupt takes up to a millisecond to arrive, so waits shorter than this are polled, with short sleeps between
 * polls.
 */
const POLL_FOR_MS = 30;
const HEALTH_EVERY_MS = 50;
const LONGEST_SLEEP_MS = 100;
/**
 * Counted from the last work or the last request other than a query. Queries do not delay tidying, since a program may
 * be polling to see its effect.
 */
const TIDY_AFTER_MS = 20;

/** Sleeps in the event loop until a request comes, the promise settles, or the time is up. */
async function sleepInEventLoop(requests: Receiver<Request>, timeoutMs: number, signal?: Promise<void>): Promise<void> {
  const wake = (): void => requests.interrupt();
  const timer = setTimeout(wake, timeoutMs);
  signal?.then(wake);
  await requests.arrival();
  clearTimeout(timer);
}

/** Returns once the device is closed, and throws if it is lost. */
export async function serve(
  server: Server,
  backend: Backend,
  requests: Receiver<Request>,
  settings: Settings,
): Promise<void> {
  let activeAt = performance.now();
  let [turnAt, quietCheckAt, healthAt] = [activeAt, activeAt, activeAt];
  let tidyAt = Number.POSITIVE_INFINITY;
  let lateMs = 0;
  let pauseMs = Number.POSITIVE_INFINITY;
  while (!server.closed) {
    const { workRequests } = server;
    const wasIdle = server.scheduler.idle;
    const worked = server.step();
    if (server.closed) return;
    const now = performance.now();
    if (worked && wasIdle && now - activeAt > SPIN_MS && backend.info.kind !== 'cpu') pauseMs = now - activeAt;
    if (worked) activeAt = now;
    if (now - quietCheckAt > QUIET_CHECK_MS) {
      server.scheduler.signalQuiet();
      quietCheckAt = now;
    }
    // A lost device never signals, and queries or other streams may keep this thread busy meanwhile, so check on a
    // timer.
    if (now - healthAt > HEALTH_EVERY_MS) {
      if (server.scheduler.stoodStill()) backend.checkHealth();
      healthAt = now;
    }
    if (server.workRequests !== workRequests || !wasIdle) tidyAt = now + TIDY_AFTER_MS;
    else if (now >= tidyAt && !server.awaitsCompiler) {
      server.tidy();
      tidyAt = Number.POSITIVE_INFINITY;
    }
    if (now - turnAt > (server.awaitsCompiler ? 1 : 100)) {
      await nextTurn();
      turnAt = now;
      continue;
    }
    const quietMs = now - activeAt;
    if (quietMs < SPIN_MS) continue;
    server.scheduler.signalAll();
    if (server.scheduler.idle && !server.awaitsCompiler) {
      if (Math.max(pauseMs, quietMs) < SHORT_PAUSE_MS) continue;
      requests.sleep(tidyAt - now);
      turnAt = performance.now();
      continue;
    }
    if (server.scheduler.running && LATE_SHARE * quietMs < lateMs) continue;
    // The polling interval grows with the wait, so that it adds only a bounded fraction to it.
    const intervalMs = server.scheduler.running ? Math.min(LONGEST_POLL_INTERVAL_MS, quietMs / 128) : LONGEST_SLEEP_MS;
    // Under a watchdog a kernel may never end, and a thread that slept on it would keep the process alive.
    const sleeps = settings.watchdogMs === undefined && !server.scheduler.probing && quietMs > POLL_FOR_MS;
    const signal = sleeps ? backend.nextSignal() : undefined;
    if (signal || server.awaitsCompiler) {
      await sleepInEventLoop(requests, signal ? LONGEST_SLEEP_MS : intervalMs, signal);
      continue;
    }
    requests.sleep(intervalMs);
    const overMs = performance.now() - now - intervalMs;
    if (overMs > 0) lateMs += (Math.min(overMs, MOST_LATE_MS) - lateMs) / 8;
  }
}
