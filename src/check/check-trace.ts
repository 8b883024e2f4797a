// Checks a whole trace, within stated limits.

import { formatBytes } from '../base/errors.js';
import { Checker } from './engine/checker.js';
import { Resolver } from './engine/resolver.js';
import { abridged, Collection } from './report/collection.js';
import { counted } from './report/report.js';
import { readTrace, type Trace } from './trace/reader.js';
import { type Op, TraceError } from './trace/trace.js';

export const MOST_TRACE_BYTES = 2 ** 30;
export const MOST_STREAMS = 2 ** 14;
export const MOST_REPLAYED_STEPS = 2 ** 26;

/** With more streams than this, keeping the clocks of dead events costs more than reading the trace a second time. */
const FEW_STREAMS = 32;

export function assertTraceSize(bytes: number): void {
  if (bytes <= MOST_TRACE_BYTES) return;
  throw new TraceError(
    `the trace is larger than the limit of ${formatBytes(MOST_TRACE_BYTES)}. ` +
      'Trace a shorter run, or check the program itself, which has no limit.',
  );
}

function assertLimits(streams: number, replayedSteps: number, op?: number): void {
  if (streams > MOST_STREAMS) {
    const problem = `${counted(streams, 'stream')} are more than the limit of ${counted(MOST_STREAMS, 'stream')}.`;
    throw new TraceError(`${problem} Reuse the names of finished ones.`, op === undefined ? 'streams' : 'stream', op);
  }
  if (replayedSteps > MOST_REPLAYED_STEPS) {
    const problem = `the graph launches so far replay more than the limit of ${counted(MOST_REPLAYED_STEPS, 'step')}.`;
    throw new TraceError(`${problem} Trace fewer launches.`, 'graph', op);
  }
}

/** A first pass that refuses too many replays before any is checked, and returns the last op that names each event. */
function survey(trace: Trace): Map<string, number> {
  const resolver = new Resolver();
  const lastUses = new Map<string, number>();
  for (const [name, declaration] of Object.entries(trace.streams)) resolver.streams.declare(name, declaration);
  trace.forEachOp((value) => {
    const { op, source } = resolver.resolve(value);
    assertLimits(resolver.streams.size, resolver.replayedSteps, source.index);
    if ('event' in op && op.event !== undefined) lastUses.set(op.event, source.index);
  });
  return lastUses;
}

/** Throws `TraceError` if the trace is malformed or past a limit. */
export function checkTrace(bytes: Buffer): { readonly collection: Collection; readonly opCount: number } {
  assertTraceSize(bytes.length);
  const trace = readTrace(bytes);
  const streams = Object.entries(trace.streams);
  assertLimits(streams.length, 0);
  const lastUses = streams.length > FEW_STREAMS || bytes.includes('launch-graph') ? survey(trace) : undefined;
  const collection = new Collection();
  const checker = new Checker((hazard) => collection.add(abridged(hazard, collection.count)));
  for (const [name, declaration] of streams) checker.declareStream(name, declaration);
  trace.forEachOp((op) => {
    const index = checker.opCount;
    checker.feed(op);
    assertLimits(checker.streamCount, checker.replayedSteps, index);
    const { event } = op as Op & { event?: string };
    if (event !== undefined && lastUses?.get(event) === index) checker.forgetEvent(event);
  });
  return { collection, opCount: checker.opCount };
}
