// Reads the JavaScript thread's requests, and hands each to the part that serves it.

import { DeviceLost, messageOf } from '../../base/errors.js';
import { collectGarbage } from '../../base/system/gc.js';
import type { Receiver, Sender } from '../../command/channel.js';
import { Kind, Launch } from '../../command/command.js';
import type { Counts, Query, Report, Request, Settings } from '../../command/protocol.js';
import { RELEASE, readCommand, readRelease } from '../../command/records.js';
import type { Backend } from '../backend.js';
import { Blocks } from './blocks.js';
import { Catalog } from './catalog.js';
import type { Lockstep } from './lockstep.js';
import type { Instruments } from './profiling/instruments.js';
import { Scheduler } from './scheduler.js';
import type { Sink } from './sink.js';

/** Requests read in one step: few enough that the first reaches the device promptly. */
const REQUESTS_PER_STEP = 256;
/**
 * A device that is never idle for long must still tidy. Past the first limit it does so at its next pause, and past the
 * second at once.
 */
const TIDY_FROM_BYTES = 64 << 20;
const MOST_UNTIDY_BYTES = 1 << 30;
/** Once this many kernels and graphs have been forgotten, their code is worth a garbage collection. */
const COLLECT_FROM_FORGOTTEN = 64;

export class Server {
  readonly scheduler: Scheduler;
  closed = false;
  /** Once the device is lost, queries get no replies, since the report of the loss rejects them all. */
  lost = false;
  /** The number of requests so far, not counting queries. */
  workRequests = 0;
  readonly #backend: Backend;
  readonly #catalog: Catalog;
  readonly #blocks: Blocks;
  readonly #instruments: Instruments | undefined;
  readonly #lockstep: Lockstep;
  readonly #requests: Receiver<Request>;
  readonly #reports: Sender<Report>;
  #forgotten = 0;
  /** A device loss that a query ran into first. The next step throws it. */
  #loss: DeviceLost | undefined;

  constructor(
    backend: Backend,
    settings: Settings,
    sink: Sink,
    requests: Receiver<Request>,
    reports: Sender<Report>,
    Instrumented: typeof Instruments | undefined,
  ) {
    this.#backend = backend;
    this.#lockstep = sink.lockstep;
    this.#requests = requests;
    this.#reports = reports;
    this.#catalog = new Catalog(backend, settings, sink.lockstep, () => requests.interrupt());
    this.#blocks = new Blocks(backend, settings.memoryLimitBytes, () => reports.post({ type: 'collect' }));
    this.#instruments = Instrumented && new Instrumented(backend, this.#catalog, this.#blocks, settings);
    this.scheduler = new Scheduler(backend, this.#catalog, this.#blocks, sink, reports, this.#instruments, settings);
  }

  /** While this is true, the thread must let its event loop run. */
  get awaitsCompiler(): boolean {
    return this.#catalog.compiling > 0;
  }

  /** Does what can be done now, and says whether there was anything. */
  step(): boolean {
    if (this.#loss) throw this.#loss;
    const untidyBytes = this.#blocks.untidyBytes + (this.#backend.untidyBytes ?? 0);
    if (untidyBytes > TIDY_FROM_BYTES && (untidyBytes > MOST_UNTIDY_BYTES || !this.scheduler.running)) this.tidy();
    let taken = 0;
    for (; taken < REQUESTS_PER_STEP && !this.closed && this.#requests.pending; taken++) {
      const item = this.#requests.take();
      if (item instanceof Float64Array || item.type !== 'query') this.workRequests++;
      if (!(item instanceof Float64Array)) this.#handle(item);
      else if (item[0] === RELEASE) this.scheduler.release(readRelease(item));
      else this.scheduler.add(readCommand(item));
    }
    if (this.closed) return true;
    const moved = this.scheduler.step(taken > 0);
    return this.#catalog.advance() || moved || taken > 0;
  }

  /** This may wait for running kernels. */
  tidy(): void {
    this.#backend.tidy();
    if (this.#blocks.untidyBytes === 0 && this.#forgotten < COLLECT_FROM_FORGOTTEN) return;
    // Shared memory goes back to the system only when both threads have collected it.
    collectGarbage();
    this.#blocks.untidyBytes = this.#forgotten = 0;
  }

  #reply(report: Report): void {
    if (!this.lost) this.#reports.post(report);
  }

  #refuse(id: number, error: unknown): void {
    if (error instanceof DeviceLost && !this.closed) this.#loss ??= error;
    else this.#reply({ type: 'reply', id, error: messageOf(error) });
  }

  #handle(request: Request): void {
    switch (request.type) {
      case 'query':
        this.#answer(request.query).then(
          (value) => this.#reply({ type: 'reply', id: request.id, value }),
          (error) => this.#refuse(request.id, error),
        );
        break;
      case 'openStream':
        this.scheduler.openStream(request.stream, request.options);
        break;
      case 'closeStream':
        this.scheduler.closeStream(request.stream);
        break;
      case 'define':
        this.#catalog.define(request.id, request.definition);
        break;
      case 'complete':
        this.scheduler.complete(request.number, request.work);
        break;
      case 'forget':
        this.#catalog.forget(request.id);
        this.#forgotten++;
        break;
      case 'share':
        this.#blocks.share(request);
        break;
      case 'map':
        this.#blocks.map(request.block, request.bytes, request.place);
        break;
      case 'resume':
        this.scheduler.resume(request.number, request.failed);
        break;
      case 'stop':
        this.scheduler.stop(request.stream, request.number);
        break;
      case 'collected':
        this.#blocks.collected();
        break;
    }
  }

  #answer(query: Query): Promise<unknown> {
    return this.#catalog.track(
      (async () => {
        switch (query.ask) {
          case 'open':
            return this.#backend.info;
          case 'counts':
            return this.#counts();
          case 'inspect': {
            const values = new Array(Launch.Scalars).fill(0);
            values[Launch.Variant] = query.variant;
            const work = { kind: Kind.Launch, target: query.kernel, accesses: [], values };
            await this.#catalog.completion(query.kernel);
            await this.#backend.prepare(work);
            return this.#backend.inspect(work, query.block, query.sharedBytes);
          }
          case 'elapsed':
            return this.#backend.elapsed(query.from, query.to);
          case 'locate':
            return this.#backend.locate(query.block);
          case 'expose':
            return this.#backend.expose(query.block, query.to);
          case 'groupId':
            return this.#backend.groupId();
          case 'join': {
            const { MpiTransport } = await import('../group/mpi-transport.js');
            this.#lockstep.join(query.membership, new MpiTransport(query.membership.rank));
            return this.#backend.join(query.membership);
          }
          case 'pool': {
            const { usedBytes, peakBytes } = this.#blocks;
            return { usedBytes, peakBytes, reservedBytes: this.#backend.reservedBytes(query.trimToBytes) };
          }
          case 'close':
            this.closed = true;
            this.#lockstep.close();
            this.#instruments?.recorder?.close();
            return this.#backend.close(query.keep);
        }
      })(),
    );
  }

  #counts(): Counts {
    const { submitted, awaited, batched, graphMs } = this.scheduler;
    return {
      commands: Object.fromEntries(submitted.map((count, kind) => [Kind[kind], count])),
      awaited,
      compiles: this.#backend.compiles,
      instantiations: this.#backend.instantiations,
      batched,
      graphMs,
    };
  }
}
