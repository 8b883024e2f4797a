// Joins the job that mpirun or srun started: gives each rank a device, and connects their back ends.

import { hostname } from 'node:os';
import { exitWithoutWaiting } from '../../backend/exit.js';
import { type Place, placeInJob } from '../../backend/group/launcher.js';
import { DeviceUnavailable, describe, messageOf } from '../../base/errors.js';
import type { Device } from '../api/device.js';
import { type OpenOptions, open } from '../api/open.js';
import { Group } from './group.js';
import { Ranks, USUAL_TIMEOUT_MS } from './ranks.js';

export interface GroupOptions extends OpenOptions {
  /** The job ends when a rank has been silent for this long. By default FRESHET_RANK_TIMEOUT_MS, else 30,000. */
  timeoutMs?: number;
}

const LEAST_TIMEOUT_MS = 100;
/** MPI can start only once in a process. */
let joined = false;

function parseTimeout(timeoutMs: number | undefined): number {
  const given = timeoutMs ?? (process.env.FRESHET_RANK_TIMEOUT_MS || USUAL_TIMEOUT_MS);
  if (Number(given) >= LEAST_TIMEOUT_MS && Number(given) < 2 ** 31) return Number(given);
  throw new RangeError(
    `${timeoutMs === undefined ? 'FRESHET_RANK_TIMEOUT_MS' : 'timeoutMs'} must be at least ${LEAST_TIMEOUT_MS}, not ${describe(given)}.`,
  );
}

/** NCCL reads these variables as it loads. Values that the user has set are kept. */
function configureNccl(rank: number, sharesCard: boolean, oneMachine: boolean): void {
  const { env } = process;
  // Connecting at a collective's first use would stall the device thread, perhaps inside a capture.
  env.NCCL_RUNTIME_CONNECT ??= '0';
  // Memory from the stream-ordered pool cannot be registered with other processes.
  env.NCCL_GRAPH_REGISTER ??= '0';
  if (!sharesCard) return;
  // NCCL refuses two ranks on one card, unless it believes that they are on different machines.
  env.NCCL_HOSTID ??= `freshet-rank-${rank}`;
  if (!oneMachine) return;
  env.NCCL_SOCKET_IFNAME ??= 'lo';
  env.NCCL_IB_DISABLE ??= '1';
}

async function connect(device: Device, ranks: Ranks, { rank, size }: Place): Promise<void> {
  const { env } = process;
  const visible = [env.HIP_VISIBLE_DEVICES, env.ROCR_VISIBLE_DEVICES];
  // Slurm can give each task a card of its own, and number every one 0.
  const card = device.info.pciAddress ?? [device.info.index, ...visible].join(' ');
  const placements = await ranks.swap([device.kind, hostname(), card].join(' '));
  const [kinds, machines] = [0, 1].map((field) => new Set(placements.map((placement) => placement.split(' ')[field])));
  if (kinds.size > 1) throw new Error(`its ranks have devices of different kinds, ${[...kinds].join(' and ')}`);
  if (device.kind !== 'cpu') configureNccl(rank, new Set(placements).size < size, machines.size === 1);
  const { link } = device.context;
  const own = rank === 0 ? await link.ask<Uint8Array>({ ask: 'groupId' }) : [];
  const [id] = await ranks.swap(Buffer.from(own).toString('hex'));
  await link.ask({ ask: 'join', membership: { rank, size, id: Uint8Array.from(Buffer.from(id, 'hex')) } });
}

/**
 * Opens this rank's device, as `open` does. Unless the name has a number, the ranks of a machine take its cards in turn.
 * Without mpirun or srun the group has one rank, and needs neither MPI nor NCCL.
 */
export async function openGroup(name?: string, options: GroupOptions = {}): Promise<Group> {
  const { timeoutMs: given, ...openOptions } = options;
  const timeoutMs = parseTimeout(given);
  const { obstacle, ...place } = placeInJob();
  if (obstacle) throw new DeviceUnavailable(obstacle);
  if (place.size === 1) return new Group(await open(name, openOptions), place, undefined);
  if (joined) throw new Error('A process can open its group only once.');
  joined = true;
  // MPI and NCCL wait for the other ranks as they unload.
  process.on('exit', exitWithoutWaiting);
  const wanted = String(name ?? process.env.FRESHET_DEVICE ?? '')
    .trim()
    .toLowerCase();
  const kinds = (['cuda', 'hip'] as const).filter((kind) => wanted === '' || wanted === kind);
  const ranks = new Ranks({ ...place, timeoutMs, kinds });
  const cards = await ranks.cards;
  const device = await open(cards ? `${cards.kind}:${place.localRank % cards.count}` : name, openOptions);
  try {
    await ranks.meet('start', connect(device, ranks, place));
  } catch (error) {
    await device.close();
    throw new DeviceUnavailable(`Rank ${place.rank} cannot join the job: ${messageOf(error)}.`);
  }
  return new Group(device, place, ranks);
}
