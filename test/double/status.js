// How a call of the double fails, and how it reads and writes its caller's memory.

import koffi from 'koffi';

/** CUDA's numbers, which HIP shares. */
export const STATUS = {
  INVALID_VALUE: 1,
  OUT_OF_MEMORY: 2,
  NO_BINARY_FOR_GPU: 209,
  UNSUPPORTED_PTX_VERSION: 222,
  NOT_FOUND: 500,
  NOT_READY: 600,
  ILLEGAL_ADDRESS: 700,
  COOPERATIVE_LAUNCH_TOO_LARGE: 720,
  NOT_SUPPORTED: 801,
  GRAPH_EXEC_UPDATE_FAILURE: 910,
  UNKNOWN: 999,
};

/** A failure that a right program may meet. Any other error is a misuse, and ends the context. */
export class Refusal extends Error {
  constructor(name) {
    super(name);
    this.status = STATUS[name];
  }
}

export function refuseUnless(condition, name) {
  if (!condition) throw new Refusal(name);
}

export function demand(condition, misuse) {
  if (!condition) throw new Error(misuse);
}

export const bytesAt = (address, bytes) => Buffer.from(koffi.view(BigInt(address), bytes));
export const get32 = (address) => bytesAt(address, 4).readUInt32LE();
export const get64 = (address) => Number(bytesAt(address, 8).readBigInt64LE());
export const put32 = (address, value) => void (address && bytesAt(address, 4).writeUInt32LE(value >>> 0));
export const put64 = (address, value) => void (address && bytesAt(address, 8).writeBigInt64LE(BigInt(value)));
export const listAt = (address, count) => Array.from({ length: count }, (_, i) => get64(address + 8 * i));
export const textAt = (address) => koffi.decode(BigInt(address), 'char', -1);
export const addressOf = (view) => Number(koffi.address(view));
