// `freshet bench`: the runtime's speed on this machine.

import { type Measurement, WrongResult } from '../../apps/bench/measure.js';
import { runBenchmarks } from '../../apps/bench/run.js';
import { BENCHMARKS } from '../../apps/bench/workloads.js';
import { quote } from '../../io/errors.js';
import { parseArguments, UsageError } from '../arguments.js';
import { withDevice } from '../device.js';
import { printJson } from '../output.js';

const NAMES = Object.keys(BENCHMARKS);

export const usage = `Usage: freshet bench [NAME...] [--device NAME] [--json]

Times each workload to completion, after warming up, and checks its results on the host.
The workloads, all by default: ${NAMES.join(', ')}.

  --device NAME  cuda, cuda:1 or cpu; by default the best one here
  --json         print the measurements as one JSON object`;

function describe({ about, microseconds: { median, min, max }, terabytesPerSecond, teraflops }: Measurement): string {
  const rate = terabytesPerSecond
    ? `${(1000 * terabytesPerSecond).toFixed(1)} GB/s`
    : teraflops
      ? `${teraflops.toPrecision(4)} TFLOP/s`
      : '';
  const spread = `(${min.toFixed(1)} to ${max.toFixed(1)})`;
  return `${about.padEnd(48)}${median.toFixed(1).padStart(10)} µs ${spread.padEnd(24)}${rate}`.trimEnd();
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, { device: 'string', json: 'boolean' });
  const unknown = operands.find((name) => !NAMES.includes(name));
  if (unknown !== undefined)
    throw new UsageError(`There is no workload ${quote(unknown)}. They are ${NAMES.join(', ')}.`);
  return withDevice(flags.device, async (device) => {
    const print = flags.json ? console.error : console.log;
    const results: Measurement[] = [];
    print(`${device.name}: ${device.info.model}`);
    try {
      for await (const result of runBenchmarks(device, operands.length > 0 ? operands : NAMES)) {
        print(describe(result));
        results.push(result);
      }
    } catch (error) {
      if (!(error instanceof WrongResult)) throw error;
      console.error(`freshet: a benchmark computed a wrong result. ${error.message}`);
      if (flags.json) printJson({ error: error.message });
      return 1;
    }
    if (flags.json) printJson({ device: device.info, node: process.versions.node, results });
    return 0;
  });
}
