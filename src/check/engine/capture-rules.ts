// What a capture forbids, and what to do instead.

import { quoted } from '../report/quoting.js';
import type { Op } from '../trace/trace.js';
import type { Graph } from './graph.js';
import type { CaptureHazard, Recording, Source, Use } from './model.js';

function refuse(source: Source, graph: Graph, problem: string, fix: string): CaptureHazard {
  const message = `${problem} (graph ${quoted(graph.name)})`;
  return { kind: 'sync-in-capture', buffer: null, source, earlier: graph.begin, message, fix };
}

function duringCapture(op: Op, source: Source, uses: readonly Use[], open: Graph): CaptureHazard | undefined {
  const { stream } = source;
  if (stream?.kind === 'legacy' && open.capturesBlockingOn(stream.device.number)) {
    const problem = 'the legacy stream is used while a blocking stream of its device is capturing';
    return refuse(source, open, problem, 'Put this op on a stream of your own, or capture on non-blocking streams.');
  }
  if ((op.op === 'alloc' || op.op === 'free') && stream === undefined && uses[0].buffer.memory !== 'pageable') {
    const { name, memory } = uses[0].buffer;
    const fix = `Move it outside the capture${memory === 'device' ? ', or make it stream-ordered' : ''}.`;
    return refuse(source, open, `a plain ${op.op} of ${quoted(name)} is made during a capture`, fix);
  }
  const fix =
    'Wait before the capture begins or after the graph is launched, and keep the value on the device between.';
  if (stream && open.captures(stream) && (op.op === 'sync' || (op.op === 'copy' && op.sync))) {
    return refuse(source, open, `the host waits for stream ${quoted(stream.name)}, which is capturing`, fix);
  }
  if (op.op === 'sync' && op.device !== undefined && open.capturesOn(op.device)) {
    return refuse(source, open, `the host waits for device ${op.device}, which has a capturing stream`, fix);
  }
  return undefined;
}

function ofEvent(event: string, source: Source, { graph }: Recording, open?: Graph): CaptureHazard | undefined {
  const { stream } = source;
  if (graph === undefined) {
    if (!(stream && open?.captures(stream))) return undefined;
    const problem = `a capturing stream waits for event ${quoted(event)}, which was recorded outside the capture`;
    return refuse(source, open, problem, 'Move the wait to the stream that launches the graph, before the launch.');
  }
  if (stream && stream.kind !== 'legacy' && graph === open) return undefined;
  const waiter = stream ? `stream ${quoted(stream.name)}` : 'the host';
  const problem = `${waiter} waits for event ${quoted(event)}, which was recorded only in a capture`;
  return refuse(source, graph, problem, 'Record the event again after the graph is launched, and wait for that.');
}

/** `awaited` is the latest record of the event that the op waits for, if there is one. */
export function refusal(
  op: Op,
  source: Source,
  uses: readonly Use[],
  awaited: Recording | undefined,
  open: Graph | undefined,
): CaptureHazard | undefined {
  const hazard = open && duringCapture(op, source, uses, open);
  if (hazard || awaited === undefined || !('event' in op) || op.event === undefined) return hazard;
  return ofEvent(op.event, source, awaited, open);
}

export function unjoinedCapture(end: Source, graph: Graph): CaptureHazard | undefined {
  const earlier = graph.unjoined();
  if (earlier?.stream === undefined) return undefined;
  const fork = `stream ${quoted(earlier.stream.name)}`;
  const origin = `stream ${quoted(graph.origin.name)}`;
  return {
    kind: 'unjoined-capture',
    buffer: null,
    source: end,
    earlier,
    message: `the capture of graph ${quoted(graph.name)} ends before ${fork} has rejoined ${origin}`,
    fix: `Record an event on ${fork} after op ${earlier.index}, and make ${origin} wait for it before op ${end.index}.`,
  };
}
