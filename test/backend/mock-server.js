// A device thread's server in this thread, with arrays in place of its channels.

import { Server } from '../../dist/backend/thread/server.js';
import { Sink } from '../../dist/backend/thread/sink.js';

/** It takes its requests from `queue`, and posts its reports to `posted`. `waits` are the receiver's ways to sleep. */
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
  const reports = { post: (report) => posted.push(report), scratch: () => [], send() {} };
  return { server: new Server(backend, {}, new Sink(reports), requests, reports), requests, queue, posted };
}
