// A brute-force judge of small kernels: runs one, builds its whole happens-before graph, and compares every pair of accesses.
//
// A kernel is { blocks, block, lines, child }, and a line is one statement under an optional guard. Threads run in order from
// one barrier to the next, as on the CPU device, since which atomic sees which decides what is ordered.

export const WARP = 2;
export const LENGTH = 8;
/** Where each array starts. `b` is a view of the end of `a`. */
export const OFFSETS = { a: 0, b: 4, c: 12 };

const MEETINGS = ['barrier', 'blockSum', 'warpBarrier', 'warpSum', 'gridBarrier'];

class Graph {
  events = [];

  /** `before` has a bit for each event that happens before this one. */
  add(predecessors, fields) {
    const before = predecessors.reduce((bits, event) => (event ? bits | event.before | event.bit : bits), 0n);
    const event = { ...fields, before, bit: 1n << BigInt(this.events.length) };
    this.events.push(event);
    return event;
  }
}

const precedes = (a, b) => (b.before & a.bit) !== 0n;

class Run {
  graph = new Graph();
  accesses = [];
  fences = [];
  unwritten = new Set();
  #values = new Map();
  /** For each element, the atomic writes that a read of it now observes: a store, and the updates since. */
  #chains = new Map();
  #blocks = 0;

  launch(kernel, start, firstLine) {
    const blocks = Array.from({ length: kernel.blocks }, (_, block) => {
      const id = this.#blocks++;
      return Array.from({ length: kernel.block }, (_, l) => {
        return { id, k: block, l, g: block * kernel.block + l, r: 0, last: start, copies: [] };
      });
    });
    const spawned = [];
    const runChildren = () => {
      for (const from of spawned.splice(0)) this.launch(kernel.child, from, kernel.lines.length);
    };
    const numbered = kernel.lines.map((line, i) => ({ ...line, number: firstLine + i }));
    for (let rest = numbered; rest.length > 0; ) {
      const end = rest.findIndex(({ op }) => op === 'gridBarrier');
      for (const threads of blocks) {
        this.#runBlock(threads, end < 0 ? rest : rest.slice(0, end), spawned);
        runChildren();
      }
      if (end >= 0) this.#meet(blocks.flat(), true);
      rest = end < 0 ? [] : rest.slice(end + 1);
    }
  }

  #runBlock(threads, lines, spawned) {
    for (let rest = lines; rest.length > 0; ) {
      const end = rest.findIndex(({ op }) => MEETINGS.includes(op));
      for (const thread of threads) {
        for (const line of end < 0 ? rest : rest.slice(0, end))
          if (line.guard.of(thread)) this.#step(thread, line, spawned);
      }
      const op = rest[end]?.op;
      if (op === 'barrier' || op === 'blockSum') this.#meet(threads, true);
      for (let l = 0; op === 'warpBarrier' && l < threads.length; l += WARP)
        this.#meet(threads.slice(l, l + WARP), false);
      rest = end < 0 ? [] : rest.slice(end + 1);
    }
  }

  #meet(threads, finishesCopies) {
    const event = this.graph.add(
      threads.flatMap(({ last, copies }) => [last, ...(finishesCopies ? copies.splice(0) : [])]),
    );
    for (const thread of threads) thread.last = event;
  }

  #step(thread, line, spawned) {
    const { op } = line;
    if (op === 'launch') {
      thread.last = this.graph.add([thread.last]);
      spawned.push(thread.last);
    } else if (op === 'fence' || op === 'fenceBlock') {
      this.#fence(thread, op === 'fence');
    } else if (op === 'copy') {
      const [from, to] = [this.#place(thread, line.array, line.index), this.#place(thread, 's', line.to)];
      const fields = { line: line.number, thread };
      thread.copies.push(this.#access(thread.last, { ...fields, place: from, writes: false }));
      thread.copies.push(this.#access(thread.last, { ...fields, place: to, writes: true }));
      this.#chains.delete(to);
      this.#values.set(to, this.#load(from, line));
    } else {
      this.#use(thread, line, this.#place(thread, line.array, line.index));
    }
  }

  #use(thread, line, place) {
    const { op, keeps } = line;
    const blind = op === 'write' || op === 'atomicStore' || (op === 'atomicExchange' && !keeps);
    const old = blind ? undefined : this.#load(place, line);
    const value = line.value.of(thread);
    const writes = op === 'atomicCompareExchange' ? old === 0 : op !== 'read' && op !== 'atomicLoad';
    const atomic = op.startsWith('atomic');
    const chain = this.#chains.get(place) ?? [];
    const observed = atomic && keeps ? chain : [];
    thread.last = this.#access(thread.last, { line: line.number, thread, place, writes, atomic, observed });
    if (keeps) thread.r = old;
    if (!writes) return;
    this.#values.set(place, op === 'atomicAdd' ? old + value : value);
    this.#chains.set(place, !atomic ? [] : op === 'atomicStore' ? [thread.last] : [...chain, thread.last]);
  }

  /** Two fences are ordered if an atomic write after one is observed by an atomic read before the other. */
  #fence(thread, device) {
    let predecessors = [thread.last];
    for (;;) {
      const fence = new Graph().add(predecessors);
      const writes = this.accesses.filter((read) => precedes(read, fence)).flatMap(({ observed }) => observed ?? []);
      const more = this.fences.filter(
        (other) =>
          !precedes(other, fence) &&
          ((device && other.device) || other.thread.id === thread.id) &&
          writes.some((write) => precedes(other, write)),
      );
      if (more.length === 0) break;
      predecessors = [...predecessors, ...more];
    }
    thread.last = this.graph.add(predecessors, { thread, device });
    this.fences.push(thread.last);
  }

  #place(thread, array, index) {
    return array === 's' ? `shared ${thread.id} ${index.of(thread)}` : `global ${OFFSETS[array] + index.of(thread)}`;
  }

  #load(place, { number }) {
    const shared = place.startsWith('shared');
    if (shared && !this.#values.has(place)) this.unwritten.add(number);
    return this.#values.get(place) ?? (shared ? -1 : 0);
  }

  #access(last, fields) {
    const event = this.graph.add([last], fields);
    this.accesses.push(event);
    return event;
  }
}

/** The pairs of lines that race, as "3 7", and the lines that read what nothing wrote. A child's lines follow its parent's. */
export function judge(kernel) {
  const run = new Run();
  run.launch(kernel, undefined, 0);
  const races = new Set();
  const byPlace = new Map();
  for (const later of run.accesses) {
    const earlier = byPlace.get(later.place) ?? [];
    for (const one of earlier) {
      if ((!one.writes && !later.writes) || (one.atomic && later.atomic) || precedes(one, later)) continue;
      if (earlier.some((read) => read.observed?.includes(one) && precedes(read, later))) continue;
      races.add([one.line, later.line].sort((a, b) => a - b).join(' '));
    }
    byPlace.set(later.place, [...earlier, later]);
  }
  return { races, unwritten: run.unwritten };
}
