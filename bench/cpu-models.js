// Attention, a language model and an encoder on the CPU device, each in turn with PyTorch on as many threads.
// Prints a table on stderr, and JSON on stdout. FRESHET_THREADS sets the threads of both, and PYTHON the interpreter.
// PyTorch's threads spin while they wait, so on a busy machine only FRESHET_THREADS=1 is fair to it.
// Usage: node bench/cpu-models.js [--no-peer] [PART OF A NAME...]

import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { open, scope, valueAndGrad } from 'freshet';
import { loadModel } from 'freshet/llm';
import { attention } from 'freshet/nn';
import { threadCount } from '../dist/backend/cpu/pool/size.js';

const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const MINILM = 'sentence-transformers/all-MiniLM-L6-v2';
/** Each side warms up, and then repeats its work for this long, and at least `LEAST_ROUNDS` times. */
const [BUDGET_MS, LEAST_ROUNDS] = [600, 3];
const DECODED = 24;

/** A shape is [rows, heads, queries, size]. */
const CASES = [
  { kind: 'attention', shape: [16, 12, 64, 32] },
  { kind: 'attention', shape: [1, 12, 512, 64] },
  { kind: 'attention', shape: [1, 12, 512, 64], masked: true },
  { kind: 'attention', shape: [1, 9, 1024, 64], kvHeads: 3, causal: true },
  { kind: 'attention', shape: [1, 8, 512, 128], dtype: 'bf16' },
  { kind: 'attention', shape: [4, 32, 1, 128], kvHeads: 8, keys: 2048 },
  { kind: 'attention', shape: [4, 32, 1, 64], keys: 1024 },
  { kind: 'attention', shape: [1, 14, 1, 64], kvHeads: 2, keys: 2048, dtype: 'f16' },
  { kind: 'attention', shape: [2, 8, 256, 40], keys: 77 },
  { kind: 'attention', shape: [1, 1, 256, 512] },
  { kind: 'attention', shape: [1, 1, 256, 512], gradient: true },
  { kind: 'attention', shape: [1, 12, 512, 64], gradient: true },
  { kind: 'attention', shape: [8, 6, 256, 64], causal: true, gradient: true },
  { kind: 'encoder', rows: 16, tokens: 64, model: MINILM },
  { kind: 'prefill', model: MODEL, tokens: 1024 },
  { kind: 'decode', model: MODEL, tokens: 32, steps: DECODED },
  { kind: 'decode', model: MODEL, tokens: 1024, steps: DECODED },
];

function nameOf({ kind, shape, rows, tokens, dtype = 'f32', kvHeads, keys, ...flags }) {
  if (kind === 'encoder') return `MiniLM ${rows}x${tokens}`;
  if (kind !== 'attention') return `SmolLM2 ${kind} ${kind === 'decode' ? 'after' : 'of'} ${tokens}`;
  const details = [keys && `${keys} keys`, kvHeads && `${kvHeads} key heads`, ...Object.keys(flags)];
  return [`attention ${dtype} ${shape.join('x')}`, ...details.filter(Boolean)].join(', ');
}

const cpu = await open('cpu');
const random = cpu.random(1);
const idsOf = (count, vocabulary) => Int32Array.from({ length: count }, (_, i) => (i * 7919 + 13) % vocabulary);

function clock() {
  const { user, system } = process.cpuUsage();
  return [performance.now(), (user + system) / 1000];
}

/** The least wall time and the least CPU time of a round, since other work on the machine only ever adds to them. */
async function least(round, count = 1) {
  await round();
  const [times, startedAt] = [[], performance.now()];
  while (times.length < LEAST_ROUNDS || performance.now() - startedAt < BUDGET_MS) {
    const before = clock();
    await round();
    times.push(clock().map((now, i) => (now - before[i]) / count));
  }
  const [ms, cpuMs] = [0, 1].map((i) => Math.min(...times.map((time) => time[i])));
  return { ms, cpuMs };
}

const timeOps = (work) =>
  least(() => {
    scope(() => void work());
    return cpu.main.finished();
  });

async function timeAttention({ shape, dtype = 'f32', kvHeads = shape[1], keys = shape[2], causal, masked, gradient }) {
  const [rows, heads, queries, size] = shape;
  const ofKeys = [rows, kvHeads, keys, size];
  const operands = [shape, ofKeys, ofKeys].map((each) => random.normal(each).cast(dtype));
  const mask = masked ? random.normal([queries, keys]).gt(-1) : undefined;
  const whole = ([q, k, v]) => attention(q, k, v, { causal, mask });
  // The parts get no mask, which only saves them work.
  const parts = ([q, k, v]) => {
    const grouped = q.reshape([rows, kvHeads, (heads / kvHeads) * queries, size]).mul(size ** -0.5);
    return grouped.matmul(k.transpose()).softmax(-1).matmul(v);
  };
  const time = (fn) => timeOps(() => (gradient ? valueAndGrad((xs) => fn(xs).sum()) : fn)(operands));
  return { ...(await time(whole)), parts: await time(parts) };
}

async function timeEncoder({ rows, tokens, model: source }) {
  const model = await loadModel(cpu, source);
  const ids = idsOf(rows * tokens, model.config.vocabulary);
  const inputs = Array.from({ length: rows }, (_, row) => ids.subarray(row * tokens, (row + 1) * tokens));
  return least(() => model.embed(inputs)).finally(() => model.free());
}

let loaded;

/** `chosen` is the likeliest token after the last, on which the two sides must agree. */
async function timeModel({ model: source, tokens, steps }) {
  loaded ??= await loadModel(cpu, source);
  const cache = loaded.cache({ length: tokens + DECODED });
  const prompt = cpu.tensor(idsOf(tokens, loaded.config.vocabulary), { shape: [1, tokens] });
  const next = (ids) => scope(() => loaded.forward(ids, cache).argmax(-1)).item();
  let chosen;
  const prefill = async () => {
    cache.lengths.assign(0);
    chosen = await next(prompt);
  };
  if (steps === undefined) return { ...(await least(prefill)), chosen };
  await prefill();
  const start = chosen;
  const decode = async () => {
    cache.lengths.assign(tokens);
    chosen = start;
    for (let step = 0; step < steps; step++) chosen = await next(cpu.tensor([[chosen]], { dtype: 'i32' }));
  };
  return { ...(await least(decode, steps)), chosen };
}

function startPeer(threads) {
  const args = [fileURLToPath(new URL('cpu-models.py', import.meta.url)), threads, BUDGET_MS, LEAST_ROUNDS];
  const child = spawn(process.env.PYTHON ?? 'python3', args, { stdio: ['pipe', 'pipe', 'inherit'] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const answer = async () => {
    const { done, value } = await lines.next();
    if (done) throw new Error('The peer ended. It needs torch and transformers; PYTHON names the interpreter.');
    return JSON.parse(value);
  };
  const time = (entry) => {
    child.stdin.write(`${JSON.stringify(entry)}\n`);
    return answer();
  };
  return answer().then((versions) => ({ versions, time, end: () => child.stdin.end() }));
}

const TIMERS = { attention: timeAttention, encoder: timeEncoder, prefill: timeModel, decode: timeModel };
const words = process.argv.slice(2).filter((word) => word !== '--no-peer');
const threads = threadCount(process.env.FRESHET_THREADS);
const peer = process.argv.includes('--no-peer') ? undefined : await startPeer(threads);
const results = [];
for (const entry of CASES) {
  const name = nameOf(entry);
  if (words.length > 0 && !words.some((word) => name.includes(word))) continue;
  const { parts, ...freshet } = await TIMERS[entry.kind](entry);
  const pytorch = await peer?.time(entry);
  if (pytorch && pytorch.chosen !== freshet.chosen)
    throw new Error(`${name}: Freshet chose the token ${freshet.chosen}, and PyTorch ${pytorch.chosen}.`);
  results.push({ name, freshet, parts, pytorch });
  const show = ({ ms, cpuMs }) => `${ms.toFixed(1)} ms (CPU ${cpuMs.toFixed(1)})`;
  const others = Object.entries({ parts, PyTorch: pytorch }).flatMap(([label, other]) =>
    other ? `; ${label} ${show(other)}, ratio ${(freshet.ms / other.ms).toFixed(2)}` : [],
  );
  console.error(`${name.padEnd(52)}${show(freshet)}${others.join('')}`);
}
peer?.end();
const rounded = (_, value) =>
  typeof value === 'number' && !Number.isInteger(value) ? Number(value.toPrecision(4)) : value;
const machine = { model: cpu.info.model, node: process.version, threads, ...peer?.versions };
console.log(JSON.stringify({ ...machine, results }, rounded));
await cpu.close();
