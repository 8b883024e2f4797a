// Runs a graph that the back end cannot take whole. The graph is cut into segments, and between them this thread
// evaluates branches and loops and calls the host.

import type { Sender } from '../../command/channel.js';
import { allNodes, bindNode, type GraphNode, Kind, type Packet } from '../../command/command.js';
import { Stall } from '../../command/journal.js';
import type { Report } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import type { Recorder } from './profiling/recorder.js';
import type { ScheduledStream } from './scheduled-stream.js';
import type { Sink } from './sink.js';

/**
 * Each item is either the id of a segment that the back end runs as a graph, or a node that this thread runs itself.
 */
export type Script = readonly (number | { readonly node: GraphNode; readonly bodies: readonly Script[] })[];

/** `define` hands a segment to the back end, and gives its number. */
export function scriptOf(
  nodes: readonly GraphNode[],
  isNative: (node: GraphNode) => boolean,
  define: (nodes: GraphNode[]) => number,
): Script {
  const script: Script[number][] = [];
  let start = 0;
  const endSegment = (end: number): void => {
    const inside = (after: readonly number[]): number[] => after.filter((i) => i >= start).map((i) => i - start);
    if (end > start)
      script.push(define(nodes.slice(start, end).map((node) => ({ ...node, after: inside(node.after) }))));
    start = end + 1;
  };
  for (const [i, node] of nodes.entries()) {
    if (isNative(node)) continue;
    endSegment(i);
    script.push({ node, bodies: (node.bodies ?? []).map((body) => scriptOf(body, isNative, define)) });
  }
  endSegment(nodes.length);
  return script;
}

export interface ScriptHost {
  readonly backend: Backend;
  readonly sink: Sink;
  readonly reports: Sender<Report>;
  readonly recorder: Recorder | undefined;
  ready(work: Packet): boolean;
  submit(segment: Packet): void;
  /** Whether the other ranks are known to have issued the collectives that have run so far. */
  verified(): boolean;
  /** Whether the host has let this command go on. */
  resumed(number: number): boolean;
}

/** Yields whenever it has to wait. It yields true if it has made progress since the last yield. */
export function* runScript(
  script: Script,
  packet: Packet,
  stream: ScheduledStream,
  host: ScriptHost,
): Generator<boolean> {
  const { backend, sink, recorder } = host;

  function* reach(node?: GraphNode): Generator<boolean, number> {
    const poll = backend.probe(stream.native, stream.submitted + 1, node && bindNode(node, packet).accesses[0]);
    stream.probing = true;
    yield true;
    let value = poll();
    for (; value === undefined; value = poll()) yield false;
    stream.probing = false;
    return value;
  }

  /**
   * After a failure the condition cannot be trusted and loops are cut short, while the other ranks carry on. So a
   * collective in this node ends the job.
   */
  function* decide(node: GraphNode): Generator<boolean, number> {
    const value = yield* reach(node);
    const cause = sink.whyFailed(packet.number);
    if (cause !== undefined) sink.lockstep.omit(allNodes([node]), cause);
    return value;
  }

  function* run(items: Script): Generator<boolean> {
    for (const item of items) {
      if (typeof item === 'number') {
        const segment = { ...packet, target: item };
        while (!host.ready(segment)) {
          recorder?.stalled(stream, Stall.Compiler);
          yield false;
        }
        if (sink.hasFailed(packet.number)) backend.stop(stream.native, packet.number);
        host.submit(segment);
      } else if (item.node.kind === Kind.Branch) {
        yield* run(item.bodies[yield* decide(item.node)] ?? []);
      } else if (item.node.kind === Kind.Loop) {
        while ((yield* decide(item.node)) !== 0 && !sink.hasFailed(packet.number)) yield* run(item.bodies[0]);
      } else {
        yield* reach();
        // The host must know that all earlier work has finished, to tell whether the callback's inputs depend on a
        // fault.
        while (stream.finished < stream.submitted || !host.verified()) yield false;
        host.reports.post({ type: 'host', number: packet.number, node: item.node.id });
        stream.held = true;
        recorder?.stalled(stream, Stall.Host);
        while (!host.resumed(packet.number)) yield false;
        recorder?.resumed(stream);
        stream.held = false;
      }
    }
  }

  sink.watch(packet.number);
  try {
    yield* run(script);
  } finally {
    stream.probing = false;
    sink.unwatch(packet.number);
  }
}
