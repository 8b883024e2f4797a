// Resolves each op's names, refuses a malformed one, and decides whether it runs, is stored or is skipped.

import { quoted } from '../report/quoting.js';
import { assertOp } from '../trace/shape.js';
import { type Op, type Range, TraceError } from '../trace/trace.js';
import { refusal, unjoinedCapture } from './capture-rules.js';
import { Graph } from './graph.js';
import type { Allocation, CaptureHazard, Mode, Recording, Source, Use } from './model.js';
import { type Stream, Streams } from './streams.js';

export interface Resolved {
  readonly op: Op;
  readonly source: Source;
  /** Reads come first, and empty ranges are included. */
  readonly uses: readonly Use[];
  /** The record that it makes or waits for. */
  recording: Recording | undefined;
  launched: Graph | undefined;
  hazard: CaptureHazard | undefined;
  /** Whether it makes steps now. */
  runs: boolean;
}

export class Resolver {
  readonly streams: Streams = new Streams();
  readonly buffers: Map<string, Allocation> = new Map();
  readonly events: Map<string, Recording> = new Map();
  readonly graphs: Map<string, Graph> = new Map();
  /** The index of the next op. */
  index = 0;
  replayedSteps = 0;
  #open: Graph | undefined;

  resolve(op: unknown): Resolved {
    assertOp(op, this.index);
    const stream = 'stream' in op && op.stream !== undefined ? this.#stream(op.stream) : undefined;
    const source: Source = { index: this.index, type: op.op, name: op.name, at: op.at, stream };
    const uses = this.#uses(op, source);
    const resolved: Resolved = {
      op,
      source,
      uses,
      recording: undefined,
      launched: undefined,
      hazard: undefined,
      runs: false,
    };
    if (op.op === 'begin-capture') this.#beginCapture(op.graph, source, this.#stream(op.stream));
    else if (op.op === 'end-capture') resolved.hazard = unjoinedCapture(source, this.#endCapture(op.stream));
    else this.#route(resolved);
    this.index++;
    return resolved;
  }

  #route(resolved: Resolved): void {
    const { op, source, uses } = resolved;
    const { stream } = source;
    const open = this.#open;
    if (op.op === 'launch-graph') resolved.launched = this.#launchable(op.graph, this.#stream(op.stream));
    const waits = op.op === 'wait' || op.op === 'sync';
    const awaited = waits && op.event !== undefined ? this.events.get(op.event) : undefined;
    resolved.hazard = refusal(op, source, uses, awaited, open);
    if (resolved.hazard) {
      resolved.runs = stream === undefined && (op.op === 'alloc' || op.op === 'free');
    } else if (open && stream && (open.captures(stream) || awaited?.graph === open)) {
      const moment = open.store(source, stream, uses, awaited?.moment);
      if (op.op === 'record') this.events.set(op.event, { graph: open, moment });
    } else {
      resolved.runs = true;
      resolved.recording = awaited;
      this.replayedSteps += resolved.launched?.steps ?? 0;
      if (op.op !== 'record') return;
      resolved.recording = { graph: undefined, moment: undefined };
      this.events.set(op.event, resolved.recording);
    }
  }

  #malformed(field: string, problem: string): TraceError {
    return new TraceError(problem, field, this.index);
  }

  #stream(name: string): Stream {
    const stream = this.streams.find(name);
    if (stream) return stream;
    throw this.#malformed('stream', `there is no stream ${quoted(name)}. Declare it under "streams".`);
  }

  #uses(op: Op, source: Source): Use[] {
    switch (op.op) {
      case 'alloc':
      case 'free': {
        const buffer = op.op === 'alloc' ? this.#allocate(op, source) : this.#use(op.buffer, 'free', 'buffer').buffer;
        if (source.stream && buffer.memory !== 'device') {
          const problem = `${quoted(buffer.name)} is ${buffer.memory} memory, whose ${op.op} cannot be stream-ordered.`;
          throw this.#malformed('stream', `${problem} Remove "stream", or change the buffer's "memory".`);
        }
        return [{ buffer, mode: op.op, start: 0, end: buffer.bytes }];
      }
      case 'kernel':
      case 'host': {
        const uses: Use[] = [];
        this.#addUses(uses, op.reads, 'read', 'reads');
        this.#addUses(uses, op.writes, 'write', 'writes');
        if (op.op === 'kernel') this.#addUses(uses, op.accumulates, 'accumulate', 'accumulates');
        return uses;
      }
      case 'memset':
        return [this.#use(op.to, 'write', 'to')];
      case 'copy': {
        const from = this.#use(op.from, 'read', 'from');
        const to = this.#use(op.to, 'write', 'to');
        if (from.end - from.start === to.end - to.start) return [from, to];
        const lengths = `"from" has ${from.end - from.start} bytes and "to" has ${to.end - to.start}`;
        throw this.#malformed('to', `${lengths}. Give a copy two ranges of one length.`);
      }
      default:
        return [];
    }
  }

  #allocate(op: Op & { op: 'alloc' }, source: Source): Allocation {
    const { buffer: name, bytes, memory = 'device', device = source.stream?.device.number ?? 0 } = op;
    const first = this.buffers.get(name);
    if (first) {
      const problem = `op ${first.source.index} already allocated ${quoted(name)}. Give each allocation its own name.`;
      throw this.#malformed('buffer', problem);
    }
    const buffer = { name, bytes, memory, device, source, made: undefined, freed: undefined, history: undefined };
    this.buffers.set(name, buffer);
    return buffer;
  }

  #addUses(uses: Use[], ranges: readonly Range[] | undefined, mode: Mode, field: string): void {
    if (ranges === undefined) return;
    for (let item = 0; item < ranges.length; item++) uses.push(this.#use(ranges[item], mode, field, item));
  }

  #use(range: Range, mode: Mode, field: string, item?: number): Use {
    const name = typeof range === 'string' ? range : range.buffer;
    const buffer = this.buffers.get(name);
    let problem: string;
    if (buffer === undefined) {
      problem = `no earlier op allocates buffer ${quoted(name)}. Add its alloc before this op.`;
    } else if (typeof range === 'string') {
      return { buffer, mode, start: 0, end: buffer.bytes };
    } else if (range.bytes <= buffer.bytes - range.offset) {
      return { buffer, mode, start: range.offset, end: range.offset + range.bytes };
    } else {
      problem =
        `${range.bytes} bytes at offset ${range.offset} run past the end of ${quoted(name)}, ` +
        `which has ${buffer.bytes}. Shorten the range or enlarge the buffer.`;
    }
    throw this.#malformed(item === undefined ? field : `${field}[${item}]`, problem);
  }

  #beginCapture(name: string, source: Source, stream: Stream): void {
    if (stream.kind === 'legacy') {
      throw this.#malformed('stream', `the legacy stream ${quoted(stream.name)} cannot capture. Use a declared one.`);
    }
    if (this.#open) {
      throw this.#malformed('stream', `the capture begun by op ${this.#open.begin.index} is open. End it first.`);
    }
    const first = this.graphs.get(name);
    if (first) {
      const problem = `op ${first.begin.index} already captured ${quoted(name)}. Give each graph its own name.`;
      throw this.#malformed('graph', problem);
    }
    this.#open = new Graph(name, source, stream);
    this.graphs.set(name, this.#open);
  }

  #endCapture(stream: string): Graph {
    const graph = this.#open;
    if (graph === undefined) throw this.#malformed('stream', 'no capture is open. Add a begin-capture before this op.');
    if (graph.origin.name !== stream) {
      const problem = `the capture began on ${quoted(graph.origin.name)}, not ${quoted(stream)}. End it there.`;
      throw this.#malformed('stream', problem);
    }
    this.#open = undefined;
    return graph;
  }

  #launchable(name: string, stream: Stream): Graph {
    const graph = this.graphs.get(name);
    if (graph === undefined || graph === this.#open) {
      throw this.#malformed('graph', `no capture of ${quoted(name)} has ended yet. Launch it after its end-capture.`);
    }
    if (this.#open?.captures(stream)) {
      const problem = `${quoted(stream.name)} is capturing, and graphs do not nest. List the inner graph's ops instead.`;
      throw this.#malformed('stream', problem);
    }
    return graph;
  }
}
