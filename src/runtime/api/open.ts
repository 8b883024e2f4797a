// Chooses a device from a name, options and the environment, and opens it.

import { resolve } from 'node:path';
import { DeviceUnavailable, describe } from '../../base/errors.js';
import type { TraceSink } from '../../check/session.js';
import { DETAILS, type DeviceKind, type Settings } from '../../command/protocol.js';
import { Context } from '../context.js';
import { checkTraceFile } from '../order/trace-file.js';
import { Device } from './device.js';
import { warnOfUnusableGpu } from './no-gpu.js';

export interface OpenOptions {
  /** Allocations that would take more than this in all fail as if the device were full. */
  memoryLimitBytes?: number;
  /** Unused memory past this much goes back to the system. By default it is kept. */
  releaseThresholdBytes?: number;
  /** A kernel, graph or library call that runs for longer than this is a fault, reported while it still runs. */
  watchdogMs?: number;
  /**
   * With 'adversarial', the CPU device runs streams in the legal orders most likely to expose a race, and poisons new
   * memory.
   */
  schedule?: 'normal' | 'adversarial';
  /** The seed that chooses among those orders. */
  seed?: number;
  /** @internal */
  sink?: TraceSink;
}

function flag(name: string, usual: boolean): boolean {
  const value = process.env[name];
  return value === undefined || value === '' ? usual : !/^(0|false|off|no)$/i.test(value);
}

function parseName(name: string | undefined): { kind: DeviceKind | undefined; index: number } {
  const wanted = name ?? (process.env.FRESHET_DEVICE || undefined);
  if (wanted === undefined) return { kind: undefined, index: 0 };
  const match = typeof wanted === 'string' ? /^(cpu|cuda|hip)(?::(\d{1,4}))?$/.exec(wanted.trim().toLowerCase()) : null;
  if (match === null) {
    const origin = name === undefined ? ' (from FRESHET_DEVICE)' : '';
    throw new DeviceUnavailable(
      `There is no device ${describe(wanted)}${origin}. Use 'cuda', 'cuda:1' and so on, 'hip', or 'cpu'.`,
    );
  }
  return { kind: match[1] as DeviceKind, index: Number(match[2] ?? 0) };
}

/** The seed of the adversarial schedule, or undefined for the normal one. */
function parseSchedule({ schedule, seed }: OpenOptions): number | undefined {
  const [name, text = '0'] =
    schedule === undefined ? (process.env.FRESHET_SCHEDULE || 'normal').split(':') : [schedule];
  if (name === 'normal') return undefined;
  const origin = schedule === undefined ? ' (from FRESHET_SCHEDULE)' : '';
  if (name !== 'adversarial')
    throw new RangeError(`A schedule is 'normal' or 'adversarial', not ${describe(name)}${origin}.`);
  if (Number.isSafeInteger(seed ?? Number(text))) return seed ?? Number(text);
  throw new RangeError(`A schedule's seed must be a whole number, not ${describe(seed ?? text)}.`);
}

function parseDeadline({ watchdogMs }: OpenOptions): number | undefined {
  const given = watchdogMs ?? (process.env.FRESHET_WATCHDOG_MS || undefined);
  if (given === undefined || (Number(given) > 0 && Number(given) < 2 ** 31))
    return given === undefined ? given : Number(given);
  throw new RangeError(
    `${watchdogMs === undefined ? 'FRESHET_WATCHDOG_MS' : 'watchdogMs'} must be a time above zero, not ${describe(given)}.`,
  );
}

function parseArch(): number | undefined {
  const given = process.env.FRESHET_ARCH;
  if (!given || /^(sm_)?\d+$/.test(given)) return given ? Number(given.replace('sm_', '')) : undefined;
  throw new RangeError(`FRESHET_ARCH is an architecture such as 75 or sm_80, not ${describe(given)}.`);
}

function parseProfile(): Settings['profile'] {
  const folder = process.env.FRESHET_PROFILE;
  const given = process.env.FRESHET_PROFILE_DETAIL || 'kernels';
  if (!folder) return undefined;
  const detail = DETAILS.find((one) => one === given);
  if (detail) return { folder: resolve(folder), detail };
  throw new RangeError(`FRESHET_PROFILE_DETAIL is 'kernels' or 'graphs', not ${describe(given)}.`);
}

function bytesOption(name: string, value: number | undefined): number | undefined {
  if (value === undefined || (typeof value === 'number' && value >= 0)) return value && Math.floor(value);
  throw new RangeError(`${name} must be a number of bytes, but is ${describe(value)}.`);
}

/** Opens 'cuda', 'cuda:1', 'hip' or 'cpu'; else what FRESHET_DEVICE names; else the best device here. */
export async function open(name?: string, options: OpenOptions = {}): Promise<Device> {
  const { kind, index } = parseName(name);
  const adversary = parseSchedule(options);
  if (adversary !== undefined && kind !== undefined && kind !== 'cpu') {
    throw new DeviceUnavailable(
      `Cannot open ${kind} under the adversarial schedule, which only the CPU device has. Open 'cpu', or use the normal one.`,
    );
  }
  checkTraceFile();
  const context = await Context.open({
    kind: adversary === undefined ? kind : 'cpu',
    index,
    arch: parseArch(),
    adversary,
    sync: flag('FRESHET_SYNC', false),
    blas: flag('FRESHET_BLAS', true),
    conditionals: flag('FRESHET_CONDITIONALS', true),
    autoGraphs: flag('FRESHET_AUTO_GRAPHS', true),
    overlap: flag('FRESHET_OVERLAP', true),
    gpuKernels: flag('FRESHET_GPU_KERNELS', false),
    peers: flag('FRESHET_PEERS', true),
    freeLists: flag('FRESHET_FREE_LISTS', true),
    memoryLimitBytes: bytesOption('memoryLimitBytes', options.memoryLimitBytes),
    releaseThresholdBytes:
      bytesOption('releaseThresholdBytes', options.releaseThresholdBytes) ?? Number.POSITIVE_INFINITY,
    sink: options.sink,
    watchdogMs: parseDeadline(options),
    profile: parseProfile(),
    nvtx: flag('FRESHET_NVTX', Boolean(process.env.NVTX_INJECTION64_PATH)),
  });
  if (context.info.whyNoGpu) warnOfUnusableGpu(context.info.whyNoGpu);
  return new Device(context);
}
