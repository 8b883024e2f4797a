// Stream capture: which streams are in one, and the calls that it forbids.

import { CudaError, type ErrorName, requireValid } from '../errors.js';
import type { Origin } from '../host/stacks.js';
import type { OrderLog } from '../report/order-log.js';
import type { CudaEvent, Stream } from '../work/streams.js';
import type { Work } from '../work/work.js';
import type { Graph, GraphNode } from './graph.js';

const CaptureMode = { Global: 0, ThreadLocal: 1, Relaxed: 2 } as const;

/** A host thread, as captures see it. */
export interface CapturingThread {
  captureMode: number;
}

export interface Capture {
  readonly id: number;
  readonly graph: Graph;
  readonly mode: number;
  readonly thread: CapturingThread;
  readonly first: Stream;
  readonly begin: Origin;
  /** For each of its streams, the nodes that the next one will depend on. */
  readonly frontiers: Map<Stream, readonly GraphNode[]>;
  invalid: boolean;
}

const WAIT_OUTSIDE =
  'Wait before the capture begins or after the graph is launched, and keep the value on the device between.';

export class Captures {
  /** A capture has failed with a finding, which explains why calls on its graph fail too. */
  failed = false;
  readonly #log: OrderLog;
  readonly #open = new Set<Capture>();
  #count = 0;

  constructor(log: OrderLog) {
    this.#log = log;
  }

  begin(stream: Stream, graph: Graph, after: GraphNode[], mode: number, thread: CapturingThread, begin: Origin): void {
    requireValid(mode >= CaptureMode.Global && mode <= CaptureMode.Relaxed, `${mode} is not a capture mode`);
    if (stream.kind === 'legacy') throw new CudaError('StreamCaptureUnsupported', 'the legacy stream cannot capture');
    if (stream.capture) throw new CudaError('IllegalState', 'the stream is already capturing');
    const frontiers = new Map([[stream, after]]);
    stream.capture = { id: ++this.#count, graph, mode, thread, first: stream, begin, frontiers, invalid: false };
    this.#open.add(stream.capture);
  }

  end(stream: Stream, thread: CapturingThread, origin: Origin): Graph {
    const { capture } = stream;
    if (!capture) throw new CudaError('IllegalState', 'the stream is not capturing');
    if (capture.first !== stream) throw new CudaError('StreamCaptureUnmatched', 'it began on another stream');
    if (capture.thread !== thread && capture.mode !== CaptureMode.Relaxed) {
      throw new CudaError('StreamCaptureWrongThread', 'another thread began the capture');
    }
    this.#open.delete(capture);
    for (const member of capture.frontiers.keys()) member.capture = undefined;
    this.#requireValid(capture);
    const joined = new Set(capture.frontiers.get(stream));
    for (const node of joined) for (const dependency of node.dependencies) joined.add(dependency);
    for (const [fork, nodes] of capture.frontiers) {
      const loose = nodes.find((node) => !joined.has(node));
      if (loose === undefined) continue;
      const message = `the capture ends before stream "${fork.name}" has rejoined stream "${stream.name}"`;
      const fix = `Record an event on stream "${fork.name}" after its work, and make stream "${stream.name}" wait for it.`;
      this.#log.problem({ kind: 'unjoined-capture', message, fix, origin, earlier: loose.origin });
      this.failed = true;
      throw new CudaError('StreamCaptureUnjoined', message, { reported: true });
    }
    return capture.graph;
  }

  /** Stores the work if the stream is capturing, and says whether it was. */
  store(stream: Stream, work: Work, origin: Origin): boolean {
    const capture = this.on(stream, origin);
    capture?.frontiers.set(stream, [capture.graph.add(work, origin, capture.frontiers.get(stream) ?? [])]);
    return capture !== undefined;
  }

  /** The capture that work on the stream goes into. Throws if the stream cannot be used. */
  on(stream: Stream, origin: Origin): Capture | undefined {
    if (stream.capture) this.#requireValid(stream.capture);
    const blocker = this.blocking(stream);
    if (blocker === undefined) return stream.capture;
    const message = 'the legacy stream is used while a blocking stream of its device is capturing';
    const fix = 'Put this call on a stream of your own, or capture on non-blocking streams.';
    throw this.#refuse(blocker, 'StreamCaptureImplicit', origin, message, fix);
  }

  /** For a legacy stream, a capture that it would have to wait for. */
  blocking({ kind, device }: Stream): Capture | undefined {
    if (kind !== 'legacy' || this.#open.size === 0) return undefined;
    return this.#with((member) => member.kind === 'blocking' && member.device === device);
  }

  /** Says whether the wait went into a capture, which the stream joins. */
  wait(stream: Stream, event: CudaEvent, origin: Origin): boolean {
    const own = this.on(stream, origin);
    if (event.captured === undefined) {
      if (!own || !event.mark) return own !== undefined;
      const message = 'a capturing stream waits for an event that was recorded outside the capture';
      const fix = 'Move the wait to the stream that launches the graph, or pass cudaEventWaitExternal.';
      throw this.#refuse(own, 'StreamCaptureIsolation', origin, message, fix);
    }
    const { capture, nodes } = event.captured;
    if (!this.#open.has(capture) || stream.kind === 'legacy') this.forbidEventWait(event, origin);
    if (own && own !== capture) throw new CudaError('StreamCaptureMerge', 'the event is in another capture');
    stream.capture = capture;
    capture.frontiers.set(stream, [...new Set([...(capture.frontiers.get(stream) ?? []), ...nodes])]);
    return true;
  }

  forbidStreamWait(stream: Stream, origin: Origin): void {
    const capture = this.on(stream, origin);
    if (!capture) return;
    const message = `the host waits for stream "${stream.name}", which is capturing`;
    throw this.#refuse(capture, 'StreamCaptureUnsupported', origin, message, WAIT_OUTSIDE);
  }

  forbidDeviceWait(device: number, origin: Origin): void {
    const capture = this.#with((member) => member.device === device);
    if (!capture) return;
    const message = `the host waits for device ${device}, which has a capturing stream`;
    throw this.#refuse(capture, 'StreamCaptureUnsupported', origin, message, WAIT_OUTSIDE);
  }

  forbidEventWait({ captured }: CudaEvent, origin: Origin): void {
    if (!captured) return;
    const message = 'this waits for an event that was recorded only in a capture';
    const fix = 'Record the event again after the graph is launched, and wait for that.';
    throw this.#refuse(captured.capture, 'CapturedEvent', origin, message, fix);
  }

  /** For a call such as `cudaMalloc`, which a graph would not replay. */
  forbidUnsafe(thread: CapturingThread, origin: Origin): void {
    if (thread.captureMode === CaptureMode.Relaxed) return;
    for (const capture of this.#open) {
      const isGlobal = capture.mode === CaptureMode.Global && thread.captureMode === CaptureMode.Global;
      if (capture.thread === thread ? capture.mode === CaptureMode.Relaxed : !isGlobal) continue;
      const fix = 'Move it outside the capture, or use cudaMallocAsync and cudaFreeAsync.';
      throw this.#refuse(capture, 'StreamCaptureUnsupported', origin, `${origin.name} is called during a capture`, fix);
    }
  }

  #with(matches: (member: Stream) => boolean): Capture | undefined {
    return [...this.#open].find(({ frontiers }) => [...frontiers.keys()].some(matches));
  }

  #requireValid({ invalid }: Capture): void {
    if (invalid) throw new CudaError('StreamCaptureInvalidated', 'an earlier call broke it', { reported: true });
  }

  #refuse(capture: Capture, error: ErrorName, origin: Origin, message: string, fix: string): CudaError {
    capture.invalid = true;
    this.failed = true;
    this.#log.problem({ kind: 'sync-in-capture', message, fix, origin, earlier: capture.begin });
    return new CudaError(error, message, { reported: true });
  }
}
