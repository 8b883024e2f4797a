// The device thread's entry: opens a back end, then serves requests until it is closed.

import { setTimeout as delay, setImmediate as nextTurn } from 'node:timers/promises';
import { workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { Receiver, Sender } from '../../command/channel.js';
import type { Report, Request, ThreadData } from '../../command/protocol.js';
import type { Backend, FaultSink } from '../backend.js';
import { openBackend } from '../open.js';
import { Server } from './server.js';

/** Waking from sleep costs about 10 µs, so the thread spins for this long after it last had something to do. */
const SPIN_MS = 0.15;
const SIGNAL_AFTER_MS = 0.05;
const LONGEST_NAP_MS = 2;
const HEALTH_EVERY_MS = 50;
const TIDY_AFTER_MS = 20;

async function serve(server: Server, backend: Backend, requests: Receiver<Request>): Promise<void> {
  let activeAt = performance.now();
  let turnAt = activeAt;
  let healthAt = activeAt;
  while (!server.closed) {
    const worked = server.step();
    const now = performance.now();
    if (server.awaitsCompiler && now - turnAt > 1) {
      await nextTurn();
      turnAt = now;
    }
    if (worked) {
      activeAt = now;
      continue;
    }
    const quietMs = now - activeAt;
    if (quietMs > SIGNAL_AFTER_MS) server.scheduler.signalAll();
    if (quietMs < SPIN_MS) continue;
    if (server.scheduler.idle && !server.awaitsCompiler) {
      requests.sleep(TIDY_AFTER_MS);
      if (!requests.pending) server.tidy();
      requests.sleep(Number.POSITIVE_INFINITY);
      continue;
    }
    if (now - Math.max(healthAt, activeAt) > HEALTH_EVERY_MS) {
      backend.checkHealth();
      healthAt = now;
    }
    // Naps grow with the wait, so that they add a bounded fraction to it.
    if (server.awaitsCompiler && quietMs > 10) await delay(1);
    else requests.sleep(Math.min(LONGEST_NAP_MS, quietMs / 32));
  }
}

const data = workerData as ThreadData;
const requests = new Receiver<Request>(data.requests, data.port);
const reports = new Sender<Report>(data.reports, data.port);
const sink: FaultSink = {
  failure: (number, failure) => reports.post({ type: 'failure', number, failure }),
  overflow: () => reports.post({ type: 'overflow' }),
};

try {
  const backend = await openBackend(data.settings, sink);
  await serve(new Server(backend, data.settings, sink, requests, reports), backend, requests);
} catch (error) {
  reports.post({ type: 'lost', message: messageOf(error) });
}
