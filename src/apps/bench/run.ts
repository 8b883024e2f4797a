// Runs benchmarks one after another.

import type { Device } from '../../index.js';
import { type Measurement, measure } from './measure.js';
import { BENCHMARKS } from './workloads.js';

export async function* runBenchmarks(device: Device, names: readonly string[]): AsyncGenerator<Measurement> {
  const large = device.kind !== 'cpu';
  for (const name of names) {
    const { about, make } = BENCHMARKS[name];
    yield await measure(device, name, about(large), make({ device, random: device.random(1), large }));
  }
}
