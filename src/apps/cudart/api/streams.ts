// Streams, events and host functions.

import { CudaError, codeOf, requireValid } from '../errors.js';
import { CudaEvent, Stream } from '../work/streams.js';
import type { Call, Functions } from './call.js';
import { HIGHEST_PRIORITY } from './devices.js';

const NON_BLOCKING = 1;
const DISABLE_TIMING = 2;
/** For a record or a wait in a capture: it becomes a node, and acts on the real event. */
const EXTERNAL = 1;
export const ATTRIBUTE_BYTES = 64;

function create(call: Call, out: number, flags = 0, priority = 0): void {
  const { runtime, thread } = call;
  requireValid(flags <= NON_BLOCKING, `${flags} is not a set of stream flags`);
  const stream = runtime.streams.create(
    flags || runtime.settings.nonBlocking ? 'nonblocking' : 'blocking',
    thread.device,
  );
  stream.priority = Math.max(HIGHEST_PRIORITY, Math.min(0, priority));
  call.give(out, stream);
}

function synchronize(call: Call, handle: number): Promise<void> {
  const stream = call.stream(handle);
  call.runtime.captures.forbidStreamWait(stream, call.origin);
  return call.runtime.streams.synchronize(stream, call.origin);
}

function createEvent(call: Call, out: number, flags = 0): void {
  requireValid(flags < 8, `${flags} is not a set of event flags`);
  call.give(out, new CudaEvent((flags & DISABLE_TIMING) === 0));
}

function record(call: Call, eventHandle: number, handle: number, flags = 0): Promise<void> | undefined {
  const [event, stream] = [call.event(eventHandle), call.stream(handle)];
  const capture = call.runtime.captures.on(stream, call.origin);
  if (!capture || flags & EXTERNAL) return call.submit(stream, { type: 'record', event });
  event.captured = { capture, nodes: capture.frontiers.get(stream) ?? [] };
  return undefined;
}

function wait(call: Call, handle: number, eventHandle: number, flags: number): Promise<void> | undefined {
  const [event, stream] = [call.event(eventHandle), call.stream(handle)];
  const isNode = stream.capture && flags & EXTERNAL;
  if (!isNode && call.runtime.captures.wait(stream, event, call.origin)) return undefined;
  return call.submit(stream, { type: 'wait', event });
}

async function synchronizeEvent(call: Call, handle: number): Promise<void> {
  const event = call.event(handle);
  call.runtime.captures.forbidEventWait(event, call.origin);
  if (event.mark) await call.runtime.streams.synchronizeMark(event.mark, call.origin);
}

async function elapsedTime(call: Call, out: number, ...handles: number[]): Promise<number> {
  const { runtime, origin, memory } = call;
  const marks = handles.map((handle) => {
    const event = call.event(handle);
    runtime.captures.forbidEventWait(event, origin);
    if (event.timed && event.mark) return event.mark;
    throw new CudaError('InvalidResourceHandle', 'an event has not been recorded, or has timing disabled');
  });
  if (!runtime.scheduler.poll(marks.map(({ task }) => task))) return codeOf('NotReady');
  for (const mark of marks) await runtime.streams.synchronizeMark(mark, origin);
  memory.write(out, new Uint8Array(Float32Array.of(marks[1].task.doneAtMs - marks[0].task.doneAtMs).buffer));
  return 0;
}

export const STREAMS: Functions = {
  cudaStreamCreate: ['p', create],
  cudaStreamCreateWithFlags: ['pu', create],
  cudaStreamCreateWithPriority: ['pui', create],
  cudaStreamDestroy: ['p', ({ runtime: { handles } }, handle) => handles.delete(handles.get(Stream, handle))],
  cudaStreamSynchronize: ['s', synchronize],
  cudaStreamQuery: [
    's',
    (call, handle) => {
      const { scheduler, streams, captures } = call.runtime;
      captures.forbidStreamWait(call.stream(handle), call.origin);
      return scheduler.poll(streams.frontier(call.stream(handle))) ? synchronize(call, handle) : codeOf('NotReady');
    },
  ],
  cudaStreamWaitEvent: ['spu', wait],
  cudaStreamGetFlags: [
    'sp',
    (call, stream, out) => call.memory.setInt(out, Number(call.stream(stream).kind === 'nonblocking')),
  ],
  cudaStreamGetPriority: ['sp', (call, stream, out) => call.memory.setInt(out, call.stream(stream).priority)],
  cudaStreamGetDevice: ['sp', (call, stream, out) => call.memory.setInt(out, call.stream(stream).device)],
  cudaStreamGetId: ['sp', (call, stream, out) => call.memory.setWord(out, call.stream(stream).id)],
  cudaStreamSetAttribute: [
    'sip',
    (call, stream, id, value) => call.stream(stream).attributes.set(id, call.memory.read(value, ATTRIBUTE_BYTES)),
  ],
  cudaStreamGetAttribute: [
    'sip',
    (call, stream, id, out) =>
      call.memory.write(out, call.stream(stream).attributes.get(id) ?? new Uint8Array(ATTRIBUTE_BYTES)),
  ],
  cudaStreamCopyAttributes: [
    'ss',
    (call, to, from) => {
      for (const [id, value] of call.stream(from).attributes) call.stream(to).attributes.set(id, value);
    },
  ],
  cudaLaunchHostFunc: [
    'spp',
    (call, stream, address, data) => {
      requireValid(address !== 0, 'the function is null');
      return call.submit(call.stream(stream), { type: 'host', address, args: [data] });
    },
  ],
  cudaStreamAddCallback: [
    'sppu',
    (call, handle, address, data, flags) => {
      const stream = call.stream(handle);
      requireValid(address !== 0 && flags === 0, 'the function is null, or the flags are not 0');
      if (stream.capture) throw new CudaError('StreamCaptureUnsupported', 'a capture needs cudaLaunchHostFunc');
      return call.submit(stream, { type: 'host', address, args: [handle, 0, data] });
    },
  ],
  cudaEventCreate: ['p', createEvent],
  cudaEventCreateWithFlags: ['pu', createEvent],
  cudaEventDestroy: ['p', (call, handle) => call.runtime.handles.delete(call.event(handle))],
  cudaEventRecord: ['ps', record],
  cudaEventRecordWithFlags: ['psu', record],
  cudaEventSynchronize: ['p', synchronizeEvent],
  cudaEventQuery: [
    'p',
    (call, handle) => {
      const { mark, captured } = call.event(handle);
      const isDone = captured || !mark || call.runtime.scheduler.poll([mark.task]);
      return isDone ? synchronizeEvent(call, handle) : codeOf('NotReady');
    },
  ],
  cudaEventElapsedTime: ['ppp', elapsedTime],
  cudaEventElapsedTime_v2: ['ppp', elapsedTime],
};
