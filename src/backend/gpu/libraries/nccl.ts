// A GPU's collectives through NCCL, or through RCCL, which has the same interface.

import { closeSync, openSync, readFileSync, readSync } from 'node:fs';
import koffi from 'koffi';
import { DTYPES } from '../../../base/dtype.js';
import { DeviceLost } from '../../../base/errors.js';
import type { Collective, Membership } from '../../../command/collective.js';
import type { Work } from '../../../command/command.js';
import { findLibrary, type Handle, type LibrarySpec } from '../../libraries.js';
import { type Bound, bind, out, Struct, through } from '../../native.js';
import type { Library, LibraryHost, Plan, Planner } from './library.js';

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

const OPERATORS = { sum: 0, product: 1, max: 2, min: 3 } as const;
const ID_BYTES = 128;
const IN_PROGRESS = 7;
const SEARCHED_BYTES = 32 << 20;
/** 2.18, as NCCL numbers it. */
const OLDEST_VERSION = 21800;

interface Nccl extends Bound<typeof SIGNATURES> {
  readonly version: string;
  /** Gives the communicator, once every rank has called it. */
  initRank(membership: Membership): number;
  explain(status: number): string;
}

/**
 * The major version of CUDA that a loaded copy was built for, or zero. No call gives it, and pip puts the builds for
 * CUDA 12 and 13 at one path. So it is read from the copy's version string, which lies in its first few megabytes.
 */
function builtFor(path: string): number {
  const mapped = (): string | undefined => /\/\S*\/libnccl\.so\S*/.exec(readFileSync('/proc/self/maps', 'latin1'))?.[0];
  const file = path.includes('/') ? path : mapped();
  if (file === undefined) return 0;
  const start = Buffer.allocUnsafe(SEARCHED_BYTES);
  const descriptor = openSync(file, 'r');
  const read = start.subarray(0, readSync(descriptor, start));
  closeSync(descriptor);
  const at = read.indexOf('+cuda');
  return (at >= 0 && Number.parseInt(read.toString('latin1', at + 5, at + 8), 10)) || 0;
}

function bindNccl(library: Handle, path: string, driverVersion: number): Nccl {
  const errorString = library.func('const char *ncclGetErrorString(int status)');
  const lastError = library.func('const char *ncclGetLastError(uint64_t communicator)');
  const explain = (status: number): string => [errorString(status), lastError(0)].filter(Boolean).join(': ');
  const fail = (symbol: string, status: number): Error => new Error(`${symbol} failed: ${explain(status)}`);
  const calls = bind(library, SIGNATURES, fail);
  const number = out(calls.getVersion);
  const version = `${Math.floor(number / 10000)}.${Math.floor(number / 100) % 100}.${number % 100}`;
  if (number < OLDEST_VERSION) throw new Error(`version ${version} is older than 2.18`);
  const cuda = builtFor(path);
  if (cuda * 1000 > driverVersion)
    throw new Error(`version ${version} is built for CUDA ${cuda}, which is newer than the driver`);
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

class Collectives implements Planner<Collective> {
  readonly #nccl: Nccl;
  readonly #host: LibraryHost;
  #communicator = 0;

  constructor(nccl: Nccl, host: LibraryHost) {
    this.#nccl = nccl;
    this.#host = host;
  }

  groupId(): Uint8Array {
    const id = new Struct(ID_BYTES);
    this.#nccl.getUniqueId(id.address);
    return new Uint8Array(id.words.buffer).slice();
  }

  /** Destroying a communicator waits for every graph that holds one of its collectives. Those are newer, and so go first. */
  join(membership: Membership): void {
    this.#communicator = this.#host.driver.resources.own(this.#nccl.initRank(membership), this.#nccl.destroy);
  }

  /** NCCL ties its own plans to a graph, and adds event and host nodes to it. */
  plan(call: Collective): Plan {
    return { tiedToCapture: true, enqueue: (stream, work) => this.#enqueue(stream, call, work) };
  }

  #enqueue(stream: number, { operation, dtype, reduction, peer }: Collective, { accesses }: Work): void {
    const ranges = [accesses[0], accesses[accesses.length - 2]];
    const [from, to] = ranges.map((range) => this.#host.memory.address(range));
    const count = Math.min(ranges[0].bytes, ranges[1].bytes) / DTYPES[dtype].bytes;
    if (count === 0) return;
    const [nccl, type, place] = [this.#nccl, DTYPES[dtype].nccl as number, [this.#communicator, stream]];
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
}

export function ncclLibrary(where: Omit<LibrarySpec, 'purpose' | 'required'>): Library<Collective, Nccl> {
  const spec = { ...where, purpose: 'carries collectives between the GPUs of a job under mpirun', required: false };
  return {
    spec,
    serves: ['collective'],
    find: (driverVersion) => findLibrary(spec, (handle, path) => bindNccl(handle, path, driverVersion)),
    open: (nccl, host) => new Collectives(nccl, host),
  };
}
