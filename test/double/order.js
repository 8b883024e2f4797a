// The double's streams and events. Work waits until the host does, and then the newest that may run goes first, so a
// missing wait gives a wrong result. Each call also goes to the checker, which finds one that the result does not show.

import { Checker } from '../../dist/check/engine/checker.js';
import { demand } from './status.js';

/** The driver stalls its caller at about this many entries. */
const MOST_QUEUED = 1020;

/** An op is `{ name, reads, writes, run, signals }`. With `signals`, the host can see that it has run. */
export class Order {
  #checker = new Checker(({ kind, buffer, source }) => {
    // Freshet's `empty` gives unwritten memory, and a kernel counts as reading all of each array.
    if (kind === 'uninitialized-read') return;
    throw new Error(`the checker finds a ${kind} on ${buffer?.name}, at ${source.name ?? source.type}`);
  });
  #declared = new Set();
  /** The streams that hold entries. */
  #busy = new Set();
  #count = 0;

  get busy() {
    return this.#busy.size > 0;
  }

  /** Counts all that was ever enqueued. */
  get count() {
    return this.#count;
  }

  openStream(name) {
    return { name, entries: [], last: undefined };
  }

  tell(op) {
    if (op.stream !== undefined && !this.#declared.has(op.stream)) {
      this.#declared.add(op.stream);
      this.#checker.declareStream(op.stream, { kind: 'nonblocking' });
    }
    this.#checker.feed(op);
  }

  /** Gives the entry, which the checker is not told of. It also follows the entry `after`. */
  push(stream, run, after) {
    demand(stream.entries.length < MOST_QUEUED, `${stream.name} has so much work that the driver would stall`);
    stream.last = { stream, run, after, number: ++this.#count, done: false };
    stream.entries.push(stream.last);
    this.#busy.add(stream);
    return stream.last;
  }

  enqueue(stream, op) {
    this.push(stream, this.#describe(stream.name, op));
  }

  record(stream, event) {
    this.tell({ op: 'record', stream: stream.name, event: event.name });
    const entry = this.push(stream, () => {
      entry.atMs = performance.now();
    });
    event.entry = entry;
  }

  wait(stream, event) {
    this.tell({ op: 'wait', stream: stream.name, event: event.name });
    this.push(stream, () => {}, event.entry);
  }

  /** A node is `{ op, after }` or `{ condition, loops, bodies, after }`, where `after` holds earlier nodes. */
  launch(stream, nodes) {
    this.push(stream, this.#describeGraph(stream.name, nodes));
  }

  finishStream(stream) {
    this.#finish(stream.last);
    this.tell({ op: 'sync', stream: stream.name });
  }

  finishEvent(event) {
    this.#finish(event.entry);
    this.tell({ op: 'sync', event: event.name });
  }

  finishAll() {
    while (this.busy)
      this.#finish([...this.#busy].map(({ last }) => last).reduce((a, b) => (a.number > b.number ? a : b)));
  }

  /** Runs this entry, and no more than it depends on. */
  #finish(entry) {
    while (entry && !entry.done) {
      const { stream } = entry;
      const [front] = stream.entries;
      this.#finish(front.after);
      stream.entries.shift();
      if (stream.entries.length === 0) this.#busy.delete(stream);
      front.done = true;
      front.run();
    }
  }

  /** Tells the checker of an op, and gives the function that runs it. */
  #describe(stream, { name, reads = [], writes = [], run, signals }) {
    this.tell({ op: 'kernel', stream, name, reads, writes });
    if (!signals) return run;
    const event = `signal ${++this.#count}`;
    this.tell({ op: 'record', stream, event });
    return () => {
      run();
      this.tell({ op: 'sync', event });
      this.#checker.forgetEvent(event);
    };
  }

  /** To the checker, each chain of nodes is a stream that forks from this one and joins it again. */
  #describeGraph(stream, nodes) {
    const eventOf = (place) => `${stream}, node ${place}`;
    const places = new Map(nodes.map((node, place) => [node, place]));
    const ends = [];
    this.tell({ op: 'record', stream, event: eventOf(-1) });
    const runs = nodes.map((node, place) => {
      const continued = ends.findIndex((end) => node.after.includes(nodes[end]));
      const chain = continued < 0 ? ends.length : continued;
      const name = `${stream}.${chain}`;
      ends[chain] = place;
      for (const earlier of [-1, ...node.after.map((one) => places.get(one))])
        this.tell({ op: 'wait', stream: name, event: eventOf(earlier) });
      const run = node.op ? this.#describe(name, node.op) : this.#describeConditional(name, node);
      this.tell({ op: 'record', stream: name, event: eventOf(place) });
      return run;
    });
    for (const end of ends) this.tell({ op: 'wait', stream, event: eventOf(end) });
    return () => {
      const done = new Set();
      const visit = (node) => {
        if (done.has(node)) return;
        done.add(node);
        node.after.forEach(visit);
        runs[places.get(node)]();
      };
      const followed = new Set(nodes.flatMap(({ after }) => after));
      for (const node of nodes.toReversed()) if (!followed.has(node)) visit(node);
    };
  }

  #describeConditional(stream, { condition, loops, bodies }) {
    const runs = bodies.map((body) => this.#describeGraph(stream, body.nodes));
    return () => {
      if (!loops) runs[condition.value]?.();
      else while (condition.value !== 0) runs[0]();
    };
  }
}
