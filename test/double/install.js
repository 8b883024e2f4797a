// Puts a test double in place of the GPU's driver, compiler and BLAS, in every thread and child process:
//   FRESHET_DOUBLE=t4 FRESHET_DEVICE=cuda NODE_OPTIONS=--import=./test/double/install.js node program.js
// It stands behind koffi, so all of Freshet's own code runs, down to the symbols and the layouts of structs.

import childProcess from 'node:child_process';
import { EventEmitter } from 'node:events';
import { statSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { basename } from 'node:path';
import { BroadcastChannel, getEnvironmentData, workerData } from 'node:worker_threads';
import koffi from 'koffi';
import { CUBLAS } from '../../dist/backend/cuda/cublas.js';
import { relay } from '../../dist/backend/gpu/kernels/launcher.js';
import { Rtc } from '../../dist/backend/gpu/kernels/rtc.js';
import { HIPBLASLT } from '../../dist/backend/hip/hipblaslt.js';
import { VENDORS } from '../../dist/backend/vendors.js';
import { blasFunctions } from './blas.js';
import { Card } from './card.js';
import { Control, KEY } from './control.js';
import { cudaFunctions } from './cuda.js';
import { hipFunctions } from './hip.js';
import { printed } from './kernels.js';
import { PROFILES } from './profiles.js';
import { rtcFunctions } from './rtc.js';
import { put32, Refusal, STATUS } from './status.js';

/** The device starts on its work once it has been given none for this long. */
const LULL_MS = 1;
const VENDORS_FILES = /^lib(cuda|nvrtc|cublas|cudnn|cufft|nccl|amdhip|hiprtc|hipblas|rccl)/;
/** A driver that fails one of these has let go of the object all the same. */
const DESTROYS = /Destroy|Free|Release|Unload|Unregister|EndCapture/;

const given = getEnvironmentData(KEY) ?? {};
const control = new Control(given.words);
const profile = PROFILES[given.profile ?? process.env.FRESHET_DOUBLE];
const card = Object.assign(new Card(profile), { skipsKernels: given.skipsKernels, isPaused: () => control.paused });
const news = given.channel && new BroadcastChannel(given.channel);
news?.unref();

/** The first misuse or crash. As on a card, every later call fails with it. */
let crash;
const sites = new Set();

/** The symbol, and the innermost lines of Freshet's back end that led to it. */
function siteOf(symbol) {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 20;
  const lines = new Error().stack.match(/(?<=dist\/backend\/)(?!native|gpu\/driver\/resources)[\w/-]+\.js:\d+/g) ?? [];
  Error.stackTraceLimit = limit;
  return [symbol, ...lines.slice(0, 2)].join(' ');
}

function guarded(body) {
  try {
    if (crash === undefined) body();
  } catch (error) {
    if (error instanceof Refusal) return error.status;
    crash = error;
  }
  control.live = card.owned;
  return crash === undefined ? 0 : STATUS.ILLEGAL_ADDRESS;
}

/** Runs a function as the library would: it gives a status, and fails where the test asks. */
function call(symbol, body, args) {
  const site = news && siteOf(symbol);
  const isNew = news && !sites.has(site) && sites.add(site);
  if (isNew) news.postMessage(site);
  if (isNew && site === given.failAt) {
    control.failed = 1;
    if (DESTROYS.test(symbol)) guarded(() => body(...args));
    if (symbol.endsWith('EndCapture')) guarded(() => card.dropCaptured(args[1]));
    return STATUS.UNKNOWN;
  }
  if (given.drops === 'edges' && symbol.includes('CaptureDependencies')) args[3] = 0;
  return given.drops === symbol ? 0 : guarded(() => body(...args));
}

const describe = (status) =>
  crash && status === STATUS.ILLEGAL_ADDRESS
    ? crash.stack
    : (Object.keys(STATUS).find((name) => STATUS[name] === status) ?? '');

function handleOf(functions, others = {}) {
  return {
    func(symbol, _result, types) {
      // The functions that are declared in C's words give text or a version.
      if (types === undefined) {
        const name = /(\w+)\(/.exec(symbol)[1];
        return others[name] ?? ((status, box) => (box ? box.fill(describe(status)) && 0 : describe(status)));
      }
      const body = functions[symbol];
      if (body?.length !== types.length) throw new Error(`The double has no ${symbol} of ${types.length} parameters.`);
      const bound = (...args) => call(symbol, body, args);
      bound.async = (argument, done) =>
        setTimeout(() => (control.paused ? bound.async(argument, done) : done(null, bound(argument))), 1);
      return bound;
    },
  };
}

const isHip = profile.vendor === 'hip';
const libraries = {
  [isHip ? 'libamdhip64.so.6' : 'libcuda.so.1']: handleOf(isHip ? hipFunctions(card) : cudaFunctions(card)),
};
for (const [file, compiler] of Object.entries(profile.compilers))
  libraries[file] = handleOf(rtcFunctions(isHip ? 'hiprtc' : 'nvrtc', compiler));
if (profile.blas && isHip) libraries['libhipblaslt.so.0'] = handleOf(blasFunctions('hipblasLt', card, HIPBLASLT));
if (profile.blas && !isHip)
  libraries['libcublasLt.so.12'] = handleOf(blasFunctions('cublasLt', card, CUBLAS), {
    cublasLtGetVersion: () => 120405,
  });

/** For a small file in its place. It can only be asked its version. */
const NCCL = { func: (symbol) => (result) => (symbol === 'ncclGetVersion' && put32(result, 22809)) || 0 };

const { load } = koffi;
koffi.load = (path, ...rest) => {
  if (!VENDORS_FILES.test(basename(path ?? ''))) return load(path, ...rest);
  if (path in libraries) return libraries[path];
  if (path.endsWith('/libnccl.so.2') && statSync(path).size < 1000) return NCCL;
  throw new Error('The double has no such library.');
};

/** A compiler process would not have this thread's programs, so its work is done here. */
const { fork } = childProcess;
childProcess.fork = (path, ...rest) => {
  if (!/(compile|launcher)-main.js$/.test(path)) return fork(path, ...rest);
  const child = Object.assign(new EventEmitter(), { connected: true });
  child.kill = () => setImmediate(() => child.emit('close', null, 'SIGKILL'));
  if (path.endsWith('launcher-main.js'))
    return Object.assign(child, { send: relay((it) => child.emit('message', it)) });
  let rtc;
  const answer = ({ table, path, source, options, ptx }) => {
    try {
      if (rtc) return { type: 'compiled', binary: rtc.compile(source, options, ptx) };
      rtc = Rtc.at(table, path);
      return { type: 'ready' };
    } catch (error) {
      return { type: 'failed', log: error.message };
    }
  };
  child.send = (message) => setImmediate(() => child.emit('message', answer(message)));
  return child;
};
syncBuiltinESMExports();

if (workerData?.settings) {
  // Notes which program each text of C was printed from.
  const vendor = VENDORS[profile.vendor];
  const { identify } = vendor;
  vendor.identify = (...args) => {
    const found = identify(...args);
    const targetFor = (...choices) => {
      const target = found.targetFor(...choices);
      const print = (program, variant) => {
        const source = target.print(program, variant);
        // A kernel with no wide access has one text, whatever its arrays' alignment.
        const aligned = variant.aligned && printed.get(source)?.variant.aligned !== false;
        printed.set(source, { program, variant: { ...variant, aligned } });
        return source;
      };
      return { ...target, print };
    };
    return { ...found, targetFor };
  };

  // The device thread calls `advance` at each of its steps, which gives the double its time to run.
  const { GpuBackend } = await import('../../dist/backend/gpu/backend.js');
  const { advance } = GpuBackend.prototype;
  let [count, quietFromMs] = [0, 0];
  GpuBackend.prototype.advance = function (fed) {
    if (!fed || card.order.count !== count) [count, quietFromMs] = [card.order.count, performance.now()];
    else if (card.order.busy && !control.paused && performance.now() - quietFromMs > LULL_MS)
      guarded(() => card.order.finishAll());
    return advance.call(this, fed);
  };
}
