// Detects that a program has changed an array that Freshet has yet to read. Copying or checksumming the whole array
// would block the event loop, so only samples are compared. They catch a refill, but can miss a change to a few
// elements.

const MOST_SAMPLES = 2048;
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
    const bytes = new Uint8Array(buffer, byteOffset, byteLength);
    const odd = Math.ceil(byteLength / SAMPLE_BYTES / MOST_SAMPLES) | 1;
    this.#bytes = bytes;
    this.#length = byteLength;
    this.#stride = Math.max(LEAST_STRIDE_BYTES, SAMPLE_BYTES * odd);
    // One more sample is at the very end.
    const count = Math.ceil(byteLength / this.#stride) + 1;
    const samples = new Uint8Array(SAMPLE_BYTES * count);
    for (let i = 0; i < count; i++) {
      const start = this.#startOf(i);
      for (let j = 0; j < SAMPLE_BYTES; j++) samples[SAMPLE_BYTES * i + j] = bytes[start + j];
    }
    this.#samples = samples;
  }

  /** Throws if these bytes are seen to have changed. `what` is the call that was given them. */
  check(from: number, to: number, what: string): void {
    const [bytes, samples] = [this.#bytes, this.#samples];
    const end = Math.min(to, this.#length);
    let same = bytes.length === this.#length;
    for (let i = Math.floor(from / this.#stride); same && i <= Math.ceil(end / this.#stride); i++) {
      const start = this.#startOf(i);
      for (let at = Math.max(start, from); at < Math.min(start + SAMPLE_BYTES, end); at++)
        same &&= samples[SAMPLE_BYTES * i + at - start] === bytes[at];
    }
    if (same) return;
    throw new Error(
      `The source of ${what} was changed before all of it had been read. Await the call first, or pass a copy.`,
    );
  }

  #startOf(sample: number): number {
    return Math.max(0, Math.min(sample * this.#stride, this.#length - SAMPLE_BYTES));
  }
}
