// Long runs that look for wrong results, hangs and leaks. Prints JSON, and exits with 1 if it finds one.
//
//   node bench/soak.js [COMMANDS] [SEED]   mixed commands with injected errors: ten million by default
//   node bench/soak.js open [ROUNDS]       rounds of open, work and close: 100 by default

import { soakCommands } from './soak/commands.js';
import { soakOpens } from './soak/opens.js';
import { watchForHangs } from './soak/watchdog.js';

const args = process.argv.slice(2);
const opens = args[0] === 'open';
const [count = opens ? 100 : 10_000_000, seed = 1] = args.slice(opens ? 1 : 0).map(Number);
if (!Number.isSafeInteger(count) || count < 1 || !Number.isSafeInteger(seed)) {
  console.error('Usage: node bench/soak.js [COMMANDS] [SEED], or node bench/soak.js open [ROUNDS]');
  process.exit(2);
}

const alive = watchForHangs();
try {
  const { failures, ...figures } = opens ? await soakOpens(count, alive) : await soakCommands(count, seed, alive);
  console.log(JSON.stringify({ passed: failures.length === 0, failures, ...figures }));
  process.exitCode = failures.length === 0 ? 0 : 1;
} catch (error) {
  console.log(JSON.stringify({ passed: false, failures: [error.stack] }));
  process.exit(1);
}
