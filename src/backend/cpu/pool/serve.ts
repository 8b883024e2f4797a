// A worker's life: does chunks of whatever job is posted, until the board closes.

import { receiveMessageOnPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../../base/errors.js';
import { type Exports, instantiate } from '../wasm/engine.js';
import { Board, type Routine, type Routines, type Shipment, type WorkerData } from './board.js';

/** A model's products come closer together than this, and waking from sleep would take as long as a small one. */
const SPIN_MS = 0.2;

export function serve(routines: Routines): void {
  const { board: buffer, heap, shipments, thread, scratch } = workerData as WorkerData;
  const board = new Board(buffer);
  const programs: { readonly routine: Routine; readonly kernels: Exports }[] = [];
  let current: { readonly serial: number; readonly runChunk: (chunk: number) => void } | undefined;

  function ready(): (chunk: number) => void {
    while (programs.length <= board.program) {
      const { module, routine } = (receiveMessageOnPort(shipments) as { message: Shipment }).message;
      programs.push({ routine: routines[routine], kernels: instantiate(module, heap) });
    }
    const { routine, kernels } = programs[board.program];
    return routine(kernels, board.args, scratch);
  }

  while (!board.closed) {
    board.awaitChunks(SPIN_MS);
    board.setActive(thread, true);
    for (let chunk = board.claim(); chunk >= 0; chunk = board.claim()) {
      try {
        if (current?.serial !== board.serial) current = { serial: board.serial, runChunk: ready() };
        current.runChunk(chunk);
      } catch (error) {
        board.fail(`a worker thread failed: ${messageOf(error)}`);
      }
      board.finish();
    }
    board.setActive(thread, false);
  }
}
