// Maps parts of a file in memory that another process has mapped too. Linux only.

import koffi from 'koffi';

const READ_AND_WRITE = 3;
const SHARED = 1;
/** FALLOC_FL_PUNCH_HOLE and FALLOC_FL_KEEP_SIZE. */
const PUNCH_HOLE = 3;

const libc = koffi.load('libc.so.6');
const mmap = libc.func('mmap', 'int64_t', ['uint64_t', 'uint64_t', 'int', 'int', 'int', 'int64_t']);
const munmap = libc.func('munmap', 'int', ['uint64_t', 'uint64_t']);
const fallocate = libc.func('fallocate', 'int', ['int', 'int', 'int64_t', 'int64_t']);

/** A mapping lasts as long as its buffer, so that no view of it can go stale. */
const mappings = new FinalizationRegistry<[address: number, bytes: number]>((range) => munmap(...range));

/** Undefined if the system refuses. `offset` is a multiple of the page size. */
export function mapShared(file: number, offset: number, bytes: number): ArrayBuffer | undefined {
  const address = Number(mmap(0, bytes, READ_AND_WRITE, SHARED, file, offset));
  if (address === -1) return undefined;
  const buffer = koffi.view(BigInt(address), bytes);
  mappings.register(buffer, [address, bytes]);
  return buffer;
}

/** Gives the pages back to the system. They read as zeros afterwards. */
export function discardShared(file: number, offset: number, bytes: number): void {
  fallocate(file, PUNCH_HOLE, offset, bytes);
}
