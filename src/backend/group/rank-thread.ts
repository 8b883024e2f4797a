// The rank thread's entry. It initialises and finalises MPI, exchanges messages with the other ranks, and ends the job
// if one is lost. It is a separate thread so that neither a busy program nor a stalled driver looks like a lost rank.

import { setTimeout as sleep } from 'node:timers/promises';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { DeviceUnavailable, messageOf } from '../../base/errors.js';
import { type Cards, NOTE_BYTES, type RankData } from '../../command/collective.js';
import { endJob } from '../exit.js';
import { out, through } from '../native.js';
import { Heartbeat } from './heartbeat.js';
import { SRUN_ADVICE } from './launcher.js';
import { findMpi, Pending, THREAD_MULTIPLE } from './mpi.js';

const POLL_MS = 1;

async function findCards(kinds: RankData['kinds']): Promise<Cards> {
  for (const kind of kinds) {
    const [{ loadDriver }, { VENDORS }] = await Promise.all([
      import('../gpu/driver/driver.js'),
      import('../vendors.js'),
    ]);
    try {
      const count = out(loadDriver(VENDORS[kind]).deviceCount);
      if (count > 0) return { kind, count };
    } catch (error) {
      if (!(error instanceof DeviceUnavailable)) throw error;
    }
  }
  return undefined;
}

const data = workerData as RankData;
const port = parentPort as MessagePort;
const cards = await findCards(data.kinds);
const mpi = findMpi().api;
if (through((provided) => mpi.init(0, 0, THREAD_MULTIPLE, provided)) < THREAD_MULTIPLE)
  throw new Error('this Open MPI was built without MPI_THREAD_MULTIPLE');
// An Open MPI that does not speak the launcher's protocol may start each process as a job of its own.
const [rank, size] = [mpi.rank, mpi.size].map((ask) => through((address) => ask(mpi.handle('comm_world'), address)));
if (rank !== data.rank || size !== data.size) {
  throw new Error(
    `the launcher started ${data.size} ranks, but Open MPI takes this one for rank ${rank} of ${size}. ${SRUN_ADVICE}`,
  );
}
mpi.setErrorHandler(mpi.handle('comm_world'), mpi.handle('errors_return'));
/** The world's own communicator is the device thread's. */
const communicator = through((address) => mpi.duplicate(mpi.handle('comm_world'), address));
const heartbeat = new Heartbeat(mpi, communicator, data);

const timer = setInterval(() => {
  try {
    if (heartbeat.beat()) return;
  } catch (error) {
    endJob(data.rank, messageOf(error));
  }
  endJob(
    data.rank,
    `rank ${heartbeat.watched} has not answered for ${data.timeoutMs / 1000} s, so it is stopped, dead or cut off. ` +
      'FRESHET_RANK_TIMEOUT_MS sets this time.',
  );
}, heartbeat.periodMs);

async function swap(note: Uint8Array): Promise<Uint8Array> {
  const all = new Uint8Array(NOTE_BYTES * data.size);
  const byte = mpi.handle('byte');
  const pending = new Pending(mpi, [note, all], (request, from, to) =>
    mpi.allGather(from, NOTE_BYTES, byte, to, NOTE_BYTES, byte, communicator, request),
  );
  while (!pending.poll()) await sleep(POLL_MS);
  return all;
}

async function finish(): Promise<void> {
  clearInterval(timer);
  while (!heartbeat.end()) await sleep(POLL_MS);
  mpi.finalize();
}

port.on('message', async (note: Uint8Array | null) => port.postMessage(await (note ? swap(note) : finish())));
port.postMessage(cards);
