// `freshet serve`: a model behind OpenAI's HTTP API.

import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, createServer as createSocketServer, type Server } from 'node:net';
import { hostNameOf, isApiKey, isLoopback, originOf } from '../../apps/serve/http/guards.js';
import { createHandler } from '../../apps/serve/index.js';
import { messageOf } from '../../base/errors.js';
import { type Device, DeviceFault, DeviceLost } from '../../index.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { parseArguments, positiveNumber, UsageError, wholeNumber } from '../arguments.js';
import { withDevice } from '../device.js';
import { LOAD_FLAGS, loadOptionsOf, loadWithProgress, MODEL_USAGE } from '../model.js';
import { printJson } from '../output.js';
import { stopOnSignal } from '../signals.js';

export const usage = `Usage: freshet serve MODEL [options]

Serves a model with OpenAI's API: chats and completions, or embeddings, or reranking.
${MODEL_USAGE}
SIGTERM or Ctrl-C lets the requests in progress end.

  --port N            0 takes any free one (default: 8000)
  --host ADDRESS      any but loopback needs --api-key or --open (default: 127.0.0.1)
  --api-key KEY       clients must send it as a bearer token (default: FRESHET_API_KEY)
  --open              serve anyone who can reach the address, with no key
  --allow-host NAME   also answer to this Host on loopback, as behind a proxy; may be repeated
  --allow-origin URL  let web pages from this origin call the server; may be repeated
  --name NAME         what clients call the model (default: MODEL)
  --max-requests N    the most in progress; others get 429 (default: 1024)
  --max-body-mib N    the largest body; others get 413 (default: 8)
  --max-cache-gib N   the most for the KV cache (default: what a GPU has room for; 1 on the CPU)
  --drain-seconds N   how long requests may go on after a signal (default: 25)
  --dtype TYPE        of the weights: bf16, f16, f32 (default: as stored; f32 on the CPU if it fits)
  --quantize FORM     round the weights as they load: fp8, int8, int4 (default: as stored)
  --cache-dtype fp8   keep the KV cache in fp8 (default: in the dtype of the weights)
  --draft MODEL       decode faster, to the same text, with a smaller model that guesses ahead;
                      or with "lookup", which guesses from the text so far (default: none)
  --device NAME       cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json              once it listens, print the address as one JSON object`;

const FLAGS = {
  port: 'string',
  host: 'string',
  'api-key': 'string',
  open: 'boolean',
  'allow-host': 'strings',
  'allow-origin': 'strings',
  name: 'string',
  'max-requests': 'string',
  'max-body-mib': 'string',
  'max-cache-gib': 'string',
  'drain-seconds': 'string',
  ...LOAD_FLAGS,
  device: 'string',
  json: 'boolean',
} as const;

const SERVER = {
  /** For a request to arrive. Its answer has no deadline. */
  requestTimeout: 120_000,
  /** Longer than clients and load balancers keep an idle connection, so that they never send on one that is closing. */
  keepAliveTimeout: 75_000,
};
/** Room for a burst of connections while the event loop is busy. */
const BACKLOG = 4096;

const LISTEN_PROBLEMS: Readonly<Record<string, string>> = {
  EADDRINUSE: 'the port is in use. Choose another with --port',
  EACCES: 'permission is denied. Choose another port with --port',
  EADDRNOTAVAIL: "that is not one of this machine's addresses",
};

async function listen(server: Server, host: string, port: number): Promise<string> {
  try {
    await once(server.listen({ host, port, backlog: BACKLOG }), 'listening');
  } catch (cause) {
    const problem = LISTEN_PROBLEMS[(cause as NodeJS.ErrnoException).code ?? ''] ?? messageOf(cause);
    throw new InputError(`Cannot listen on ${host}, port ${port}: ${problem}.`, { cause });
  }
  return `http://${host.includes(':') ? `[${host}]` : host}:${(server.address() as AddressInfo).port}/v1`;
}

function listOf(flag: string, items: string[] = [], read: (text: string) => unknown, like: string): string[] {
  const bad = items.find((item) => item !== '*' && read(item) === undefined);
  if (bad !== undefined) throw new UsageError(`--${flag} takes * or a value such as ${like}, not ${quote(bad)}.`);
  return items;
}

function report(error: unknown): void {
  // A lost device is reported as the command ends.
  if (error instanceof DeviceLost) return;
  console.error(error instanceof DeviceFault ? `${error.name}: ${printable(error.message)}` : error);
}

/** Logs the device's faults, and aborts with the error if it is lost. */
function watch(gpu: Device): AbortSignal {
  const lost = new AbortController();
  gpu.onFault((fault) => (fault instanceof DeviceLost ? lost.abort(fault) : report(fault)));
  return lost.signal;
}

async function firstOf(...signals: AbortSignal[]): Promise<void> {
  if (!signals.some(({ aborted }) => aborted)) await Promise.race(signals.map((signal) => once(signal, 'abort')));
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['MODEL']);
  const [source] = operands;
  const { host = '127.0.0.1', name = source, open, 'api-key': apiKey = process.env.FRESHET_API_KEY } = flags;
  const port = wholeNumber('port', flags.port, 0, 65_535) ?? 8000;
  const loading = loadOptionsOf(flags);
  const cacheGib = positiveNumber('max-cache-gib', flags['max-cache-gib']);
  const graceMs = 1000 * (wholeNumber('drain-seconds', flags['drain-seconds'], 0, 86_400) ?? 25);
  const hosts = listOf('allow-host', flags['allow-host'], hostNameOf, 'llm.example.com');
  const options = {
    name,
    apiKey,
    open,
    allowedOrigins: listOf('allow-origin', flags['allow-origin'], originOf, 'http://localhost:3000'),
    maxRequests: wholeNumber('max-requests', flags['max-requests'], 1, 2 ** 20),
    maxBodyBytes: 2 ** 20 * (wholeNumber('max-body-mib', flags['max-body-mib'], 1, 256) ?? 8),
    onError: report,
  };
  if (apiKey !== undefined && !isApiKey(apiKey))
    throw new UsageError('The key in --api-key or FRESHET_API_KEY must be visible ASCII characters, with no spaces.');
  const { address } = await lookup(host).catch((cause: unknown) => {
    throw new UsageError(`--host takes an address of this machine, and ${quote(host)} is not one.`, { cause });
  });
  if (!isLoopback(address) && apiKey === undefined && !open) {
    throw new UsageError(
      `Other machines could reach ${printable(host)}. Set a key with --api-key or FRESHET_API_KEY, or pass --open to serve anyone.`,
    );
  }
  // A port that is taken should be found before a long download.
  const trial = createSocketServer((socket) => socket.destroy());
  await listen(trial, address, port);
  await once(trial.close(), 'close');

  const stop = stopOnSignal(['SIGTERM', 'SIGINT'], 'Stopping once the requests in progress have ended.');
  return withDevice(flags.device, async (gpu) => {
    const lost = watch(gpu);
    const maxCacheBytes = Math.ceil(2 ** 30 * (cacheGib ?? (gpu.kind === 'cpu' ? 1 : Infinity)));
    const model = await loadWithProgress(gpu, source, { ...loading, maxCacheBytes, signal: stop });
    // A server on another address is known by names that it cannot guess.
    const allowedHosts = isLoopback(address) ? [...hosts, ...(hostNameOf(host) ? [host] : [])] : ['*'];
    const handler = createHandler(model, { ...options, allowedHosts });
    const server = createServer(SERVER, handler);
    const url = await listen(server, address, port);
    // Such as running out of file descriptors, which refuses one connection.
    server.on('error', report);
    console.error(`Serving ${printable(name)} on ${gpu.name} (${gpu.info.model}) in ${model.dtype}, at ${url}`);
    if (flags.json) printJson({ url, model: name, task: model.task, dtype: model.dtype, device: gpu.name });
    model.prepare().catch((error) => lost.aborted || report(error));
    await firstOf(stop, lost);
    server.close();
    await handler.drain({ graceMs: lost.aborted ? 0 : graceMs });
    server.closeAllConnections();
    lost.throwIfAborted();
    model.free();
    return 0;
  }).catch((error: unknown) => {
    if (!stop.aborted || error !== stop.reason) throw error;
    if (flags.json) printJson({ error: 'Interrupted.' });
    return stop.reason as number;
  });
}
