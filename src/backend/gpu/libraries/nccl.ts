// A GPU's collectives through NCCL, or through RCCL, which has the same interface.

import koffi from 'koffi';
import { DTYPES, type DType } from '../../../base/dtype.js';
import { DeviceLost, messageOf } from '../../../base/errors.js';
import type { Collective, Membership } from '../../../command/collective.js';
import type { Work } from '../../../command/command.js';
import { type Found, findLibrary, type Handle, type LibrarySpec } from '../../libraries.js';
import { type Bound, bind, out, Struct, through } from '../../native.js';
import type { Memory } from '../memory/memory.js';

const SIGNATURES = {
  getVersion: ['ncclGetVersion', 'p'],
  getUniqueId: ['ncclGetUniqueId', 'p'],
  getAsyncError: ['ncclCommGetAsyncError', 'pp'],
  destroy: ['ncclCommDestroy', 'p'],
  allReduce: ['ncclAllReduce', 'pppiipp'],
  broadcast: ['ncclBroadcast', 'pppiipp'],
  allGather: ['ncclAllGather', 'pppipp'],
  reduceScatter: ['ncclReduceScatter', 'pppiipp'],
  send: ['ncclSend', 'ppiipp'],
  receive: ['ncclRecv', 'ppiipp'],
} as const;

const TYPES: Partial<Record<DType, number>> = {
  i8: 0,
  u8: 1,
  i32: 2,
  u32: 3,
  i64: 4,
  u64: 5,
  f16: 6,
  f32: 7,
  f64: 8,
  bf16: 9,
};
const OPERATORS = { sum: 0, product: 1, max: 2, min: 3 } as const;
const ID_BYTES = 128;
const IN_PROGRESS = 7;
/** 2.18, as NCCL numbers it. */
const OLDEST_VERSION = 21800;

interface Nccl extends Bound<typeof SIGNATURES> {
  readonly version: string;
  /** Gives the communicator, once every rank has called it. */
  initRank(membership: Membership): number;
  explain(status: number): string;
}

function bindNccl(library: Handle): Nccl {
  const errorString = library.func('const char *ncclGetErrorString(int status)');
  const lastError = library.func('const char *ncclGetLastError(uint64_t communicator)');
  const explain = (status: number): string => [errorString(status), lastError(0)].filter(Boolean).join(': ');
  const fail = (symbol: string, status: number): Error => new Error(`${symbol} failed: ${explain(status)}`);
  const calls = bind(library, SIGNATURES, fail);
  const number = out(calls.getVersion);
  const version = `${Math.floor(number / 10000)}.${Math.floor(number / 100) % 100}.${number % 100}`;
  if (number < OLDEST_VERSION) throw new Error(`version ${version} is older than 2.18`);
  // The id is passed by value.
  const uniqueId = koffi.struct({ internal: koffi.array('uint8_t', ID_BYTES) });
  const init = library.func('ncclCommInitRank', 'int', ['uint64_t', 'int', uniqueId, 'int']);
  const initRank = ({ rank, size, id }: Membership): number =>
    through((address) => {
      const status = init(address, size, { internal: id }, rank);
      if (status !== 0) throw fail('ncclCommInitRank', status);
    });
  return { ...calls, version, initRank, explain };
}

export function findNccl(library: LibrarySpec): Found<Nccl> {
  return findLibrary(library, bindNccl);
}

export class GpuCollectives {
  readonly #library: LibrarySpec;
  readonly #memory: Pick<Memory, 'address'>;
  readonly #calls = new Map<number, Collective>();
  #loaded: Nccl | undefined;
  #communicator = 0;

  constructor(library: LibrarySpec, memory: Pick<Memory, 'address'>) {
    this.#library = library;
    this.#memory = memory;
  }

  get #nccl(): Nccl {
    try {
      this.#loaded ??= findNccl(this.#library).api;
      return this.#loaded;
    } catch (error) {
      throw new Error(`${messageOf(error)}. To get it: ${this.#library.install}`);
    }
  }

  groupId(): Uint8Array {
    const id = new Struct(ID_BYTES);
    this.#nccl.getUniqueId(id.address);
    return new Uint8Array(id.words.buffer).slice();
  }

  join(membership: Membership): void {
    this.#communicator = this.#nccl.initRank(membership);
  }

  define(id: number, call: Collective): void {
    this.#calls.set(id, call);
  }

  forget(id: number): void {
    this.#calls.delete(id);
  }

  has({ target }: Work): boolean {
    return this.#calls.has(target);
  }

  workspaceBytes(): number {
    return 0;
  }

  enqueue(stream: number, { target, accesses }: Work): void {
    const { operation, dtype, reduction, peer } = this.#calls.get(target) as Collective;
    const ranges = [accesses[0], accesses[accesses.length - 2]];
    const [from, to] = ranges.map((range) => this.#memory.address(range));
    const count = Math.min(ranges[0].bytes, ranges[1].bytes) / DTYPES[dtype].bytes;
    if (count === 0) return;
    const [nccl, type, place] = [this.#nccl, TYPES[dtype] as number, [this.#communicator, stream]];
    if (operation === 'send' || operation === 'receive') nccl[operation](to, count, type, peer, ...place);
    else if (operation === 'broadcast') nccl.broadcast(from, to, count, type, peer, ...place);
    else if (operation === 'allGather') nccl.allGather(from, to, count, type, ...place);
    else nccl[operation](from, to, count, type, OPERATORS[reduction], ...place);
  }

  /** A collective whose connection has broken never ends. */
  checkHealth(): void {
    if (this.#communicator === 0) return;
    const status = through((address) => this.#nccl.getAsyncError(this.#communicator, address));
    if (status !== 0 && status !== IN_PROGRESS)
      throw new DeviceLost(`A collective lost another rank: ${this.#nccl.explain(status)}`);
  }

  /** It waits for every graph that holds a collective to be destroyed. */
  close(): void {
    if (this.#communicator !== 0) this.#nccl.destroy(this.#communicator);
    this.#communicator = 0;
  }
}
