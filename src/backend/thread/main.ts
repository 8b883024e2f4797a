// The device thread's entry: opens a back end, then serves requests until it is closed.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { endStartup, Startups } from '../../base/startups.js';
import { Receiver, Sender } from '../../command/channel.js';
import type { Report, Request, ThreadData } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import { openBackend } from '../open.js';
import { Server } from './server.js';
import { Sink } from './sink.js';

/** Waking from sleep costs about 10 µs, so the thread spins for this long after it last had something to do. */
const SPIN_MS = 0.15;
const LULL_MS = 0.05;
const LONGEST_NAP_MS = 4;
/** An interrupt takes up to a millisecond to get here, so shorter waits than this are polled between naps. */
const NAP_FOR_MS = 30;
const HEALTH_EVERY_MS = 100;
const TIDY_AFTER_MS = 20;

/** Sleeps in the event loop until a request comes, the promise settles, or the time is up. */
async function doze(requests: Receiver<Request>, timeoutMs: number, signal?: Promise<void>): Promise<void> {
  const wake = (): void => requests.interrupt();
  const timer = setTimeout(wake, timeoutMs);
  signal?.then(wake);
  await requests.arrival();
  clearTimeout(timer);
}

async function serve(server: Server, backend: Backend, requests: Receiver<Request>): Promise<void> {
  let activeAt = performance.now();
  let [turnAt, lullAt, healthAt] = [activeAt, activeAt, activeAt];
  while (!server.closed) {
    const worked = server.step();
    if (server.closed) return;
    const now = performance.now();
    if (worked) activeAt = now;
    if (now - lullAt > LULL_MS) {
      server.scheduler.signalQuiet();
      lullAt = now;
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
      requests.sleep(TIDY_AFTER_MS);
      if (!requests.pending) server.tidy();
      requests.sleep(Number.POSITIVE_INFINITY);
      turnAt = performance.now();
      continue;
    }
    if (now - Math.max(healthAt, activeAt) > HEALTH_EVERY_MS / 2) {
      backend.checkHealth();
      healthAt = now;
    }
    // Naps grow with the wait, so that they add a bounded fraction to it.
    const napMs = server.scheduler.running ? Math.min(LONGEST_NAP_MS, quietMs / 128) : HEALTH_EVERY_MS;
    // Under a watchdog a kernel may never end, and a thread that slept on it would keep the process alive.
    const sleeps = data.settings.watchdogMs === undefined && !server.scheduler.probing && quietMs > NAP_FOR_MS;
    const signal = sleeps ? backend.nextSignal() : undefined;
    if (signal || server.awaitsCompiler) await doze(requests, signal ? HEALTH_EVERY_MS : napMs, signal);
    else requests.sleep(napMs);
  }
}

const data = workerData as ThreadData;
const requests = new Receiver<Request>(data.requests, data.port);
const reports = new Sender<Report>(data.reports, data.port);
const sink = new Sink(reports);
let backend: Backend | undefined;
let server: Server | undefined;

try {
  const { settings } = data;
  const profiling = settings.profile || settings.nvtx ? await import('./profiling/instruments.js') : undefined;
  backend = await openBackend(settings, sink, new Startups(data.startup));
  server = new Server(backend, settings, sink, requests, reports, profiling?.Instruments);
  endStartup(data.startup);
  await serve(server, backend, requests);
} catch (error) {
  if (server) server.lost = true;
  endStartup(data.startup);
  sink.lockstep.end(`its device is lost: ${messageOf(error)}`);
  // Whoever hears of the loss may end this thread.
  await backend?.stopCompiling?.();
  reports.post({ type: 'lost', message: messageOf(error) });
}
