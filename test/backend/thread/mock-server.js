// A device thread's server in this thread, with arrays in place of its channels.

import { Server } from '../../../dist/backend/thread/server.js';
import { Sink } from '../../../dist/backend/thread/sink.js';

/** It takes its requests from `queue`, and posts its reports to `posted` and each stream's position to `progress`. `waits` are the receiver's ways to sleep. */
export function mockServer(backend, waits = {}) {
  const [queue, posted] = [[], []];
  const requests = {
    get pending() {
      return queue.length > 0;
    },
    take: () => queue.shift(),
    interrupt() {},
    ...waits,
  };
  const [record, progress] = [[], {}];
  const send = () => {
    progress[record[0]] = record[1];
  };
  const reports = { post: (report) => posted.push(report), scratch: () => record, send };
  const sink = new Sink(reports);
  return { server: new Server(backend, {}, sink, requests, reports), sink, requests, queue, posted, progress };
}
