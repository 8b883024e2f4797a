// A seeded, endless mixture of commands, beside a model of them in plain JavaScript.
// No value is overwritten or freed before it has been folded into an array that is read later, so every result is checked.

import { compile, DeviceFault, kernel, OutOfMemory, scope } from '../../dist/index.js';
import { seeded } from '../../test/support/random.js';

const STREAMS = 4;
const ARRAYS = 12;
const MATRICES = 6;
const SIDE = 8;
/** The shortest array, and the most that one command touches, so that the model costs less than the commands. */
const SPAN = SIDE * SIDE;
/** Matrices hold residues, on which f32 arithmetic is exact. */
const PRIME = 251;
const MiB = 2 ** 20;

const mix = kernel({ k: 'u32', x: 'u32[]', y: 'u32[]' }, function mix({ k, x, y }, t) {
  y[t.global.x] = y[t.global.x] * 31 + x[t.global.x] + k;
});
const poke = kernel({ at: 'i32', y: 'u32[]' }, function poke({ at, y }) {
  y[at] += 1;
});

function product(a, b) {
  const c = new Uint32Array(SPAN);
  for (let i = 0; i < SPAN; i++) {
    for (let j = 0; j < SIDE; j++) c[i] += a[i - (i % SIDE) + j] * b[j * SIDE + (i % SIDE)];
  }
  return c;
}

function compare(what, got, wanted) {
  const at = wanted.findIndex((value, i) => got[i] !== value);
  if (got.length !== wanted.length) throw new Error(`${what} gave ${got.length} elements, not ${wanted.length}.`);
  if (at >= 0) throw new Error(`${what} gave ${got[at]} at ${at}, where the model has ${wanted[at]}.`);
}

export class Mixture {
  /** What has been done, by name. */
  tally = { reads: 0, cancelledReads: 0, faults: 0, outOfMemory: 0, callbacks: 0, matmuls: 0, streams: 0 };
  #gpu;
  #random;
  #streams;
  #stream;
  #arrays;
  #matrices;
  #pinned;
  #large;
  #checks = [];
  #step = compile((a, b, k) => a.matmul(b).add(b.transpose(0, 1).mul(k)).mod(PRIME));
  /** Each action, as often as its weight. */
  #actions = [
    [300, this.#launch],
    [100, this.#copy],
    [100, this.#fill],
    [60, this.#upload],
    [40, this.#download],
    [100, this.#replace],
    [60, this.#eagerOps],
    [20, this.#matmul],
    [30, this.#compiled],
    [4, this.#callback],
    [2, this.#access],
    [6, this.#cancel],
    [2, this.#fault],
    [1, this.#impossibleAllocation],
    [1, this.#replaceStream],
  ].flatMap(([weight, action]) => Array(weight).fill(action));

  constructor(gpu, seed) {
    this.#gpu = gpu;
    this.#random = seeded(seed);
    this.#stream = gpu.main;
    this.#streams = [gpu.main, ...Array.from({ length: STREAMS }, () => gpu.stream())];
    this.#arrays = Array.from({ length: ARRAYS }, () => this.#newArray());
    this.#matrices = Array.from({ length: MATRICES }, () => {
      const model = Uint32Array.from({ length: SPAN }, () => this.#random.below(PRIME));
      return { model, tensor: gpu.tensor(Float32Array.from(model), { shape: [SIDE, SIDE] }) };
    });
    this.#pinned = gpu.main.pinned('u32', SPAN);
    this.#large = gpu.main.zeros('u32', MiB);
  }

  /** Enqueues so many actions. The promise rejects if any of their results is wrong. */
  enqueue(count) {
    for (let i = 0; i < count; i++) {
      if (this.#random.chance(1 / 16)) this.#stream = this.#anyStream();
      this.#random.pick(this.#actions).call(this);
    }
    return Promise.all(this.#checks.splice(0));
  }

  /** The slow actions: a transfer of several staging pages, and an allocation that is refused only after a collection. */
  enqueueHeavy() {
    const first = this.#random.below(2 ** 30);
    const model = new Uint32Array(MiB).map((_, i) => first + i);
    const sent = this.#anyStream().upload(model);
    this.#anyStream().copy(this.#large, sent);
    sent.free();
    this.#read(this.#anyStream(), { buffer: this.#large, model });
    // Freshet's own count refuses the first. The second fits that, and not beside a GPU's context, so the driver refuses.
    const spare = this.#gpu.kind !== 'cpu' && this.#random.chance(1 / 4) ? 128 * MiB : 2 * MiB;
    this.#overAllocate(this.#gpu.info.memoryBytes - spare);
    return this.enqueue(0);
  }

  /** Reads all that there is, and frees it. */
  finish() {
    for (const { tensor, model } of this.#matrices) {
      this.#read(this.#stream, { buffer: tensor, model });
      tensor.free();
    }
    for (const array of this.#arrays) {
      this.#read(this.#stream, array);
      array.buffer.free();
    }
    for (const thing of [this.#step, this.#pinned, this.#large, ...this.#streams.slice(1)]) thing.free();
    return this.enqueue(0);
  }

  #anyStream() {
    return this.#random.pick(this.#streams);
  }

  #newArray() {
    const owner = this.#stream;
    const length = SPAN << this.#random.below(3);
    return { owner, buffer: owner.zeros('u32', length), model: new Uint32Array(length), calls: { made: 0, run: 0 } };
  }

  /** Some elements of an array, of any but `unlike`. */
  #part(length = 1 + this.#random.below(SPAN), unlike = undefined) {
    let array;
    do array = this.#random.pick(this.#arrays);
    while (array === unlike);
    const at = this.#random.below(array.model.length + 1 - length);
    return { array, buffer: array.buffer.view(at, length), model: array.model.subarray(at, at + length) };
  }

  #fold({ array, buffer, model }) {
    const to = this.#part(model.length, array);
    const k = this.#random.below(1000);
    this.#stream.launch(mix, { threads: model.length }, { k, x: buffer, y: to.buffer });
    for (let i = 0; i < model.length; i++) to.model[i] = Math.imul(to.model[i], 31) + model[i] + k;
  }

  /** Some elements that may now be overwritten. */
  #spentPart() {
    const part = this.#part();
    this.#fold(part);
    return part;
  }

  #read(stream, { buffer, model }) {
    const wanted = model.slice();
    this.tally.reads++;
    this.#checks.push(stream.download(buffer).then((got) => compare('A read', got, wanted)));
  }

  #expectError(promise, what, isRight) {
    const sound = () => Promise.reject(new Error(`A read gave data, and not ${what}.`));
    const failed = (error) => isRight(error) || Promise.reject(new Error(`Expected ${what}, and got ${error?.stack}`));
    this.#checks.push(promise.then(sound, failed));
  }

  #launch() {
    this.#fold(this.#part());
  }

  #copy() {
    const to = this.#spentPart();
    const from = this.#part(to.model.length, to.array);
    this.#stream.copy(to.buffer, from.buffer);
    to.model.set(from.model);
  }

  #fill() {
    const to = this.#spentPart();
    const value = this.#random.below(2 ** 32);
    this.#stream.fill(to.buffer, value);
    to.model.fill(value);
  }

  #upload() {
    const first = this.#random.below(2 ** 30);
    const model = new Uint32Array(1 + this.#random.below(SPAN)).map((_, i) => first + i);
    const buffer = this.#anyStream().upload(model);
    this.#fold({ buffer, model });
    // A few are left to the collector.
    if (this.#random.chance(0.98)) buffer.free();
  }

  #download() {
    this.#read(this.#stream, this.#part());
  }

  #replace(index = this.#random.below(ARRAYS)) {
    const array = this.#arrays[index];
    for (let at = 0; at < array.model.length; at += SPAN) {
      this.#fold({ array, buffer: array.buffer.view(at, SPAN), model: array.model.subarray(at, at + SPAN) });
    }
    array.buffer.free();
    this.#arrays[index] = this.#newArray();
  }

  /** Replaces a matrix with a function of it and another, given for tensors and for the model. */
  #update(onDevice, onHost, index = this.#random.below(MATRICES)) {
    const [a, b] = [this.#matrices[index], this.#random.pick(this.#matrices)];
    const k = 1 + this.#random.below(PRIME - 1);
    const model = onHost(a.model, b.model, k).map((value) => value % PRIME);
    const tensor = scope(() => {
      const result = onDevice(a.tensor.on(this.#stream), b.tensor.on(this.#stream), k);
      this.#fold({ buffer: result.cast('u32'), model });
      return result;
    });
    a.tensor.free();
    this.#matrices[index] = { tensor, model };
  }

  #eagerOps(index = undefined) {
    this.#update(
      (a, b, k) => a.mul(k).add(b.sum(0)).add(1).mod(PRIME),
      (a, b, k) => {
        const sums = new Uint32Array(SIDE);
        for (let i = 0; i < SPAN; i++) sums[i % SIDE] += b[i];
        return a.map((value, i) => value * k + sums[i % SIDE] + 1);
      },
      index,
    );
  }

  #matmul() {
    this.tally.matmuls++;
    this.#update(
      (a, b, k) => a.matmul(b).add(k).mod(PRIME),
      (a, b, k) => product(a, b).map((value) => value + k),
    );
  }

  #compiled() {
    this.#update(this.#step, (a, b, k) =>
      product(a, b).map((value, i) => value + k * b[(i % SIDE) * SIDE + Math.floor(i / SIDE)]),
    );
  }

  /** Callbacks that write one array must run in the order of their calls, on whatever streams. */
  #callback() {
    const { buffer, calls } = this.#arrays[0];
    for (const stream of [this.#stream, this.#anyStream()]) {
      const place = calls.made++;
      this.tally.callbacks++;
      const ran = stream.callback(() => calls.run++, { writes: [buffer] });
      this.#checks.push(ran.then((got) => compare('The order of callbacks', [got], [place])));
    }
  }

  #access() {
    const from = this.#part(SPAN);
    const wanted = from.model.slice();
    this.#stream.copy(this.#pinned, from.buffer);
    this.#checks.push(this.#pinned.access('read', (got) => compare('Pinned memory', got, wanted)));
  }

  /** Gives up before the call, just after it, or in a race with its end, and frees the source at once. */
  #cancel() {
    const { buffer, model } = this.#part();
    const wanted = model.slice();
    const source = this.#stream.empty('u32', model.length);
    this.#stream.copy(source, buffer);
    const control = new AbortController();
    const reason = new Error('cancelled');
    const when = this.#random.pick(['before', 'after', 'later']);
    if (when === 'before') control.abort(reason);
    let read = this.#anyStream().download(source, { signal: control.signal });
    source.free();
    if (when === 'after') control.abort(reason);
    if (when === 'later') {
      setImmediate(() => control.abort(reason));
      read = read.then((got) => {
        compare('A read that outran its signal', got, wanted);
        this.tally.cancelledReads--;
        throw reason;
      });
    }
    this.tally.cancelledReads++;
    this.#expectError(read, "its signal's reason", (error) => error === reason);
  }

  /** A bad index, whose mark must spread to a copy on another stream, and be gone once that is filled. */
  #fault() {
    const length = 1 + this.#random.below(SPAN);
    const at = this.#random.chance(0.5) ? length + this.#random.below(1e6) : -1 - this.#random.below(1e6);
    const [y, copy] = [this.#stream.zeros('u32', length), this.#anyStream().empty('u32', length)];
    this.#stream.launch(poke, { threads: 1 }, { at, y });
    this.#anyStream().copy(copy, y);
    y.free();
    this.tally.faults++;
    this.#expectError(
      this.#anyStream().download(copy),
      `a fault of poke at y[${at}] of ${length}`,
      (error) =>
        error instanceof DeviceFault &&
        [error.kernel, error.argument, error.index, error.bound].join() === ['poke', 'y', at, length].join(),
    );
    this.#stream.fill(copy, 7);
    this.#fold({ buffer: copy, model: new Uint32Array(length).fill(7) });
    copy.free();
  }

  #impossibleAllocation() {
    this.#overAllocate(this.#gpu.info.memoryBytes + (1 + this.#random.below(1000)) * MiB);
  }

  #overAllocate(bytes) {
    const small = this.#stream.empty('u8', 4);
    const huge = this.#anyStream().empty('u8', bytes);
    this.#stream.fill(huge.view(0, 4), 1);
    this.#stream.copy(small, huge.view(0, 4));
    this.tally.outOfMemory++;
    this.#expectError(
      this.#anyStream().download(small),
      `OutOfMemory for ${bytes} bytes`,
      (error) => error instanceof OutOfMemory && error.requestedBytes === bytes,
    );
    huge.free();
    small.free();
  }

  /** Frees a stream while its work is under way, once all that was made on it has moved to the new one. */
  #replaceStream() {
    const index = 1 + this.#random.below(STREAMS);
    const old = this.#streams[index];
    this.#stream = this.#streams[index] = this.#gpu.stream({ priority: this.#random.pick(['normal', 'high']) });
    for (let i = 0; i < ARRAYS; i++) if (this.#arrays[i].owner === old) this.#replace(i);
    for (let i = 0; i < MATRICES; i++) if (this.#matrices[i].tensor.stream === old) this.#eagerOps(i);
    old.free();
    this.tally.streams++;
  }
}
