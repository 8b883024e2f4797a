// Runs `freshet bench` and then its peers on the same GPU. Prints a table on stderr, and everything as JSON on stdout.
// Usage: node bench/compare.js [NAME...]

import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const json = (program, args) => JSON.parse(execFileSync(program, args, { stdio: ['ignore', 'pipe', 'inherit'] }));

const names = process.argv.slice(2);
const ours = json(process.execPath, [path('../dist/cli/main.js'), 'bench', ...names, '--device', 'cuda', '--json']);
const { results: peers, ...versions } = json(process.env.PYTHON ?? 'python3', [path('peers.py'), ...names]);

const results = ours.results.map((result) => ({ ...result, peers: peers[result.name] }));
for (const { name, microseconds, peers } of results) {
  const others = Object.entries(peers).map(
    ([peer, { median }]) => `${peer} ${median.toFixed(2)} (${(median / microseconds.median).toFixed(2)}×)`,
  );
  console.error(`${name.padEnd(12)}${microseconds.median.toFixed(2).padStart(9)} µs   ${others.join('; ')}`);
}
console.log(JSON.stringify({ ...ours, ...versions, results }, undefined, 2));
