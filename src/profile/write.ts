// From a folder of journals to the report and the trace on disk.

import { checkWritable, writeAtomically } from '../io/atomic.js';
import { checkReplaceable, claimOutput, type FileKind } from '../io/outputs.js';
import { addCeilings } from './ceilings.js';
import { loadDevices } from './load.js';
import type { Profile } from './model.js';
import { reportOf } from './report.js';
import { traceOf } from './trace.js';

export interface Outputs {
  readonly report: string;
  readonly trace: string;
}

const CHUNK_CHARACTERS = 1 << 20;

const REPORT_FILE: FileKind = {
  name: 'the report of a profile',
  matches: (head) => /^<!doctype html>.*<title>Freshet profile<\/title>/s.test(head.toString()),
};

const TRACE_FILE: FileKind = {
  name: 'the trace of a profile',
  matches: (head) => /^\{[^{]*"otherData":\{"format":"freshet-profile"/.test(head.toString()),
};

/** The path names either file, or their stem. Fails now, and not after the run, if they may not be written. */
export async function outputsFor(path: string, rank: number | undefined): Promise<Outputs> {
  const [, name, trace, report] = /^(.*?)(?:((?:\.trace)?\.json)|(\.html?))?$/is.exec(path) as RegExpExecArray;
  const stem = rank === undefined ? name : `${name}.rank${rank}`;
  const outputs = { report: stem + (report ?? '.html'), trace: stem + (trace ?? '.trace.json') };
  await checkWritable(path);
  await claimOutput(outputs.report, "profile's report", REPORT_FILE);
  await claimOutput(outputs.trace, "profile's trace", TRACE_FILE);
  return outputs;
}

function* chunksOf(pieces: Iterable<string>): Generator<Uint8Array> {
  let chunk = '';
  for (const piece of pieces) {
    chunk += piece;
    if (chunk.length < CHUNK_CHARACTERS) continue;
    yield Buffer.from(chunk);
    chunk = '';
  }
  yield Buffer.from(chunk);
}

/** Writes nothing if no device was opened. */
export async function writeProfile(
  folder: string,
  outputs: Outputs,
  title: string,
  notes: readonly string[],
): Promise<Profile> {
  const loaded = await loadDevices(folder);
  const profile = { title, notes: [...notes, ...loaded.notes], devices: loaded.devices };
  if (profile.devices.length === 0) return profile;
  // The program may have written files of its own under these names.
  await checkReplaceable(outputs.report, REPORT_FILE);
  await checkReplaceable(outputs.trace, TRACE_FILE);
  await addCeilings(profile.devices);
  await writeAtomically(outputs.report, chunksOf(reportOf(profile)));
  await writeAtomically(outputs.trace, chunksOf(traceOf(profile)));
  return profile;
}
