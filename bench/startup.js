// From the start of a process to its first result, with the kernel cache warm. Prints JSON.

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';

const program = `
  import { open } from ${JSON.stringify(new URL('../dist/index.js', import.meta.url).href)};
  const gpu = await open();
  const x = gpu.tensor([1, 2, 3]);
  console.log(await x.mul(x).sum().item());
`;
const args = ['--input-type=module', '--eval', program];

execFileSync(process.execPath, args);
const times = [];
for (let round = 0; round < 5; round++) {
  const startedAt = performance.now();
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  const [output] = await once(child.stdout, 'data');
  times.push(performance.now() - startedAt);
  if (Number(output) !== 14) throw new Error(`The result was ${output}, not 14.`);
  await once(child, 'close');
}
times.sort((a, b) => a - b);
console.log(JSON.stringify({ startToResultMs: { median: times[2], min: times[0], max: times[4] } }));
