// Ends the job when this rank's collectives differ from another rank's, or when it has to skip one. The libraries match
// collectives by their order alone, so either case would hang or give every rank wrong data.

import { DTYPES } from '../../base/dtype.js';
import { type Collective, type Membership, Rendezvous } from '../../command/collective.js';
import { allNodes, type Definition, Kind, type Work } from '../../command/command.js';
import type { Failure } from '../../command/protocol.js';
import { endJob } from '../exit.js';
import { AGREE, type Call, Ledger, type Transport } from '../group/ledger.js';

/** How long an exiting rank listens for the other ranks, or waits for its own messages to be sent. */
const EXIT_GRACE_MS = 300;

export function causeOf(failure: Failure): string {
  if (failure.cause === 'check') return `a kernel failed a check, with the value ${failure.index}`;
  if (failure.cause === 'hazard') return `a kernel failed the race check (${failure.hazard.kind})`;
  if (failure.cause !== 'memory') return failure.message;
  return `the device ran out of memory, with ${failure.requestedBytes} bytes asked for and ${failure.usedBytes} in use`;
}

interface Issued extends Call {
  readonly operation: Collective['operation'];
}

function callOf({ operation, elements, reduction, peer }: Collective, { accesses }: Work, rank: number): Issued {
  const array = `${elements}[${accesses[0].bytes / DTYPES[elements].bytes}]`;
  if (operation === 'send' || operation === 'receive') {
    const [from, to] = operation === 'send' ? [rank, peer] : [peer, rank];
    return { operation, peer, text: `a send of ${array} from rank ${from} to rank ${to}` };
  }
  const detail = {
    allReduce: ` by ${reduction}`,
    reduceScatter: ` by ${reduction}`,
    broadcast: ` from rank ${peer}`,
    allGather: '',
  };
  return { operation, text: `${operation} of ${array}${detail[operation]}` };
}

export class Lockstep {
  /** Set once the device has joined a group. */
  ledger: Ledger | undefined;
  #rank = 0;
  #closed = false;
  readonly #collectives = new Map<number, Collective>();
  /** The collectives of each graph that has any, in order. */
  readonly #graphs = new Map<number, readonly Issued[]>();

  join({ rank, size }: Membership, transport: Transport): void {
    this.#rank = rank;
    this.ledger = new Ledger(rank, size, transport);
  }

  define(id: number, definition: Definition): void {
    if (this.ledger === undefined) return;
    if (definition.type === 'collective') this.#collectives.set(id, definition);
    const calls = definition.type === 'graph' ? allNodes(definition.nodes).flatMap((node) => this.#callsIn(node)) : [];
    if (calls.length > 0) this.#graphs.set(id, calls);
  }

  forget(id: number): void {
    this.#collectives.delete(id);
    this.#graphs.delete(id);
  }

  /**
   * Tells the other ranks about the collectives in work that is about to start, all of which will run. Returns the call
   * number that the ledger must verify before the work is reported as finished, or zero.
   */
  issue(work: Work): number {
    const rendezvous = work.kind === Kind.Marker ? work.values[0] : undefined;
    if (rendezvous === Rendezvous.Close) this.#sayClosed();
    const calls = rendezvous === Rendezvous.Agree ? [AGREE] : this.#callsIn(work);
    if (calls.length === 0) return 0;
    const number = this.ledger?.issue(calls) ?? 0;
    this.#endIfMismatched();
    return number;
  }

  /** Returns whether more calls have been verified. */
  poll(): boolean {
    const { ledger } = this;
    if (!ledger?.pending) return false;
    const before = ledger.verified;
    ledger.poll();
    this.#endIfMismatched();
    return ledger.verified > before;
  }

  /** For a device that is closing, perhaps without its group. */
  close(): void {
    this.#sayClosed();
    this.#listenBriefly();
  }

  /** Called for work that will not run, or not completely. If the work has a collective, this ends the job. */
  omit(works: readonly Work[], cause: string): void {
    const [first] = works.flatMap((work) => this.#callsIn(work));
    if (first) this.end(`it could not issue a collective (${first.operation}): ${cause}`);
  }

  /** Exits the process from this thread, so that nothing more is issued. Outside a group it does nothing. */
  end(why: string): void {
    if (this.ledger === undefined) return;
    try {
      // A library may fail on mismatched collectives before the ledger has heard of the mismatch, which is the better
      // error to report.
      this.#listenBriefly();
    } finally {
      endJob(this.#rank, why);
    }
  }

  #sayClosed(): void {
    if (!this.#closed) this.ledger?.close();
    this.#closed = true;
  }

  #listenBriefly(): void {
    for (const end = performance.now() + EXIT_GRACE_MS; this.ledger?.pending && performance.now() < end; ) this.poll();
  }

  #endIfMismatched(): void {
    const mismatch = this.ledger?.mismatch;
    if (mismatch === undefined) return;
    endJob(
      this.#rank,
      `the ranks' collectives differ: ${mismatch}. Every rank must make the same calls in the same order, agree included.`,
    );
  }

  #callsIn(work: Work): readonly Issued[] {
    if (work.kind === Kind.Graph) return this.#graphs.get(work.target) ?? [];
    const collective = work.kind === Kind.Library ? this.#collectives.get(work.target) : undefined;
    return collective ? [callOf(collective, work, this.#rank)] : [];
  }
}
