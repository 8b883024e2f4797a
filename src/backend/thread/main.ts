// The device thread's entry: opens a back end, then serves requests until it is closed.

import { workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { Receiver, Sender } from '../../command/channel.js';
import type { Report, Request, ThreadData } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import { openBackend } from '../open.js';
import { serve } from './loop.js';
import { Server } from './server.js';
import { Sink } from './sink.js';

const data = workerData as ThreadData;
const requests = new Receiver<Request>(data.requests, data.port);
const reports = new Sender<Report>(data.reports, data.port);
const sink = new Sink(reports);
let backend: Backend | undefined;
let server: Server | undefined;

function noteStarted(): void {
  Atomics.store(data.started, 0, 1);
  Atomics.notify(data.started, 0);
}

try {
  const { settings } = data;
  const profiling = settings.profile || settings.nvtx ? await import('./profiling/instruments.js') : undefined;
  backend = await openBackend(settings, sink);
  server = new Server(backend, settings, sink, requests, reports, profiling?.Instruments);
  noteStarted();
  await serve(server, backend, requests, settings);
} catch (error) {
  if (server) server.lost = true;
  noteStarted();
  sink.lockstep.end(`its device is lost: ${messageOf(error)}`);
  await backend?.abandon?.(error);
  reports.post({ type: 'lost', message: messageOf(error) });
}
