// Notices that a program has changed an array which Freshet was still to read. A copy or a checksum of all of it would
// hold the event loop, so only samples are compared. They find a refill, and can miss a change to a few elements.

const MOST_SAMPLES = 4096;
/** The widest element. */
const SAMPLE_BYTES = 8;
/** Not a power of two, so that samples do not all fall in one column of a matrix. */
const LEAST_STRIDE_BYTES = 1000;

export class Sampled {
  readonly #bytes: Uint8Array;
  readonly #length: number;
  readonly #stride: number;
  readonly #samples: Uint8Array;

  constructor({ buffer, byteOffset, byteLength }: ArrayBufferView) {
    this.#bytes = new Uint8Array(buffer, byteOffset, byteLength);
    this.#length = byteLength;
    this.#stride = Math.max(
      LEAST_STRIDE_BYTES,
      SAMPLE_BYTES * (Math.ceil(byteLength / SAMPLE_BYTES / MOST_SAMPLES) | 1),
    );
    // One more sample is at the very end.
    this.#samples = new Uint8Array(SAMPLE_BYTES * (Math.ceil(byteLength / this.#stride) + 1));
    for (let i = 0; i < this.#samples.length; i++) this.#samples[i] = this.#bytes[this.#placeOf(i)];
  }

  /** Throws if these bytes are seen to have changed. `what` is the call that was given them. */
  check(from: number, to: number, what: string): void {
    let same = this.#bytes.length === this.#length;
    for (let i = SAMPLE_BYTES * Math.floor(from / this.#stride); same && i < this.#samples.length; i++) {
      const place = this.#placeOf(i);
      if (place >= to + this.#stride) break;
      same = place < from || place >= to || this.#samples[i] === this.#bytes[place];
    }
    if (same) return;
    throw new Error(
      `The source of ${what} was changed before all of it had been read. Await the call first, or pass a copy.`,
    );
  }

  #placeOf(i: number): number {
    const start = Math.min(Math.floor(i / SAMPLE_BYTES) * this.#stride, this.#length - SAMPLE_BYTES);
    return Math.min(Math.max(0, start) + (i % SAMPLE_BYTES), this.#length - 1);
  }
}
