// Small blocks are cut from larger slabs, since a driver allocation takes as long as a launch.

/** Blocks up to this size share a slab. */
export const LARGEST_PIECE_BYTES = 256 << 10;
const LARGEST_SLAB_BYTES = 2 << 20;
const MOST_PIECES = 128;

interface Slab {
  readonly address: number;
  readonly pieceBytes: number;
  readonly pieces: number;
  readonly free: number[];
  /**
   * The only stream that may take pieces, since it alone is ordered after the slab's allocation. It becomes zero once a
   * piece is returned, which proves that the allocation has run.
   */
  stream: number;
}

export interface SlabSource {
  /** Zero if there is no room. */
  take(stream: number, bytes: number): number;
  give(address: number): void;
}

export class Slabs {
  readonly #source: SlabSource;
  /** By the size of their pieces: the slabs that have one free, and how many have been made and not yet given back. */
  readonly #sizes = new Map<number, { readonly open: Set<Slab>; count: number }>();
  readonly #slabOf = new Map<number, Slab>();

  constructor(source: SlabSource) {
    this.#source = source;
  }

  /** Zero if there is no room for a slab. */
  take(stream: number, bytes: number): number {
    const size = this.#sizes.get(bytes) ?? { open: new Set<Slab>(), count: 0 };
    this.#sizes.set(bytes, size);
    let slab: Slab | undefined;
    for (const candidate of size.open) {
      if (candidate.stream !== 0 && candidate.stream !== stream) continue;
      slab = candidate;
      break;
    }
    if (slab === undefined) {
      // Slabs grow with demand, so that a size that is used once wastes nothing.
      const pieces = Math.min(4 ** size.count, MOST_PIECES, Math.floor(LARGEST_SLAB_BYTES / bytes));
      const address = this.#source.take(stream, pieces * bytes);
      if (address === 0) return 0;
      const free = Array.from({ length: pieces }, (_, i) => address + (pieces - 1 - i) * bytes);
      slab = { address, pieceBytes: bytes, pieces, free, stream };
      size.open.add(slab);
      size.count++;
    }
    const piece = slab.free.pop() as number;
    if (slab.free.length === 0) size.open.delete(slab);
    this.#slabOf.set(piece, slab);
    return piece;
  }

  /** Takes back a piece whose users have all finished. False if the address is not one. */
  give(piece: number): boolean {
    const slab = this.#slabOf.get(piece);
    const size = slab && this.#sizes.get(slab.pieceBytes);
    if (slab === undefined || size === undefined) return false;
    this.#slabOf.delete(piece);
    slab.stream = 0;
    if (slab.free.push(piece) < slab.pieces) {
      size.open.add(slab);
    } else {
      size.open.delete(slab);
      size.count--;
      this.#source.give(slab.address);
    }
    return true;
  }
}
