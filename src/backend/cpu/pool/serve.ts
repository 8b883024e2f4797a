// A worker's life: does chunks of whatever job is posted, until the board closes.

import { receiveMessageOnPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../../base/errors.js';
import { type Exports, instantiate } from '../wasm/engine.js';
import { Board, type ProgramMessage, type Routines, type RunChunk, type WorkerData } from './board.js';

/** A model's matmuls come closer together than this, and waking from sleep would take as long as a small one. */
const SPIN_MS = 0.2;

export function serve(routines: Routines): void {
  const { board: buffer, heap, messages, thread, threads, scratch } = workerData as WorkerData;
  const board = new Board(buffer, threads);
  const programs = new Map<number, ProgramMessage & { kernels?: Exports }>();
  let current: { readonly serial: number; readonly runChunk: RunChunk } | undefined;

  function ready(): RunChunk {
    // A message that unloads a program waits in the port until a new program is needed. That is soon enough to bound
    // the memory kept.
    while (!programs.has(board.program)) {
      const { message } = receiveMessageOnPort(messages) as { message: ProgramMessage | number };
      if (typeof message === 'number') programs.delete(message);
      else programs.set(message.id, message);
    }
    const program = programs.get(board.program) as ProgramMessage & { kernels?: Exports };
    program.kernels ??= program.module ? instantiate(program.module, heap) : {};
    return routines[program.routine](program.kernels, board.args, scratch, { heap, kernel: program.kernel });
  }

  while (!board.closed) {
    board.awaitChunks(SPIN_MS);
    board.setActive(thread, true);
    for (let chunk = board.claim(); chunk >= 0; chunk = board.claim()) {
      try {
        if (current?.serial !== board.serial) current = { serial: board.serial, runChunk: ready() };
        const finding = current.runChunk(chunk);
        if (finding) board.report(thread, chunk, finding);
      } catch (error) {
        board.fail(`a worker thread failed: ${messageOf(error)}`);
      }
      board.finish();
    }
    board.setActive(thread, false);
  }
}
