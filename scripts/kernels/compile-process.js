// A compiling process: it makes one unit of each batch of kernels. hiprtc takes a lock, so threads would not do.

import { readFileSync } from 'node:fs';
import { deserialize } from 'node:v8';
import { DECIDE, DELIVER, STAMP } from '../../dist/backend/gpu/kernels/own-kernels.js';
import { Rtc } from '../../dist/backend/gpu/kernels/rtc.js';
import { TARGETS } from './targets.js';

const compilers = new Map();

// NVRTC puts Node's default handlers back without their flags, and those would then raise the signal for ever.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

function print(program, place, { target, variant }) {
  // Every other kernel is printed as it is for a place in a chain of a graph.
  const overlapped = target.overlaps && !program.children && place % 2 === 1;
  const ahead = overlapped && program.streamed?.length > 0;
  return target.print(
    { ...program, entry: `${program.entry}_${place}` },
    { ...variant, overlapped, ahead, wholeWarps: overlapped },
  );
}

/** With no files, it compiles the back end's own kernels. */
function compile({ name, files }) {
  const { vendor, target, extra = [] } = TARGETS[name];
  if (!compilers.has(vendor)) compilers.set(vendor, Rtc.find(vendor.rtc).api);
  const build = (source, code = {}) => compilers.get(vendor).compile(source, [...target.options(code), ...extra]);
  if (files.length === 0)
    return build(DELIVER.source + (vendor.extend ? DECIDE.source : '') + (vendor.stamps ? STAMP.source : ''));
  const programs = files.map((file) => deserialize(readFileSync(file)));
  const sources = programs.map((program, place) => print(program, place, TARGETS[name]));
  try {
    build(sources.map((source, place) => `namespace unit${place} {\n${source}}`).join('\n'), programs[0]);
  } catch (error) {
    for (const [place, program] of programs.entries()) {
      try {
        build(sources[place], program);
      } catch ({ message }) {
        throw new Error(`Kernel ${program.name}: ${message}\n${sources[place]}`);
      }
    }
    throw error;
  }
}

process.on('message', (job) => {
  try {
    compile(job);
    process.send({});
  } catch ({ message }) {
    process.send({ error: message });
  }
});
