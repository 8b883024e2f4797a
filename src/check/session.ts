// Where a running program sends its ops: to the checker, to a trace file, or to both.

import { openSync } from 'node:fs';
import { failProcess } from '../base/exit-status.js';
import { Checker } from './checker.js';
import { abridged } from './collection.js';
import { explain, type Finding } from './finding.js';
import type { Hazard } from './model.js';
import { quoted } from './quoting.js';
import { counted, formatFinding, repeatKey } from './report.js';
import type { Op, StreamDeclaration } from './trace.js';
import { TraceWriter, writeFully } from './trace-writer.js';

export interface TraceSink {
  /** The stream is non-blocking. A name may be declared again, on the same device. */
  declareStream(name: string, device: number): void;
  /** Throws `TraceError` if the checker is on and the op is malformed. */
  emit(op: Op): void;
  /** These two say that a name will not be used again, so that a long run is checked in bounded memory. */
  forgetBuffer(name: string): void;
  forgetEvent(name: string): void;
}

/** Names the file in which `freshet check` collects the findings of the program that it runs, one on each line. */
export const FINDINGS_VARIABLE = 'FRESHET_CHECK_FINDINGS';

interface Recorder {
  declareStream(name: string, declaration: StreamDeclaration): void;
  add(op: Op): void;
}

class Sink implements TraceSink {
  readonly #checker: Checker | undefined;
  readonly #recorder: Recorder | undefined;

  constructor(checker: Checker | undefined, recorder: Recorder | undefined) {
    this.#checker = checker;
    this.#recorder = recorder;
  }

  declareStream(name: string, device: number): void {
    const declaration = { kind: 'nonblocking', device } as const;
    this.#checker?.declareStream(name, declaration);
    this.#recorder?.declareStream(name, declaration);
  }

  emit(op: Op): void {
    this.#recorder?.add(op);
    this.#checker?.feed(op);
  }

  forgetBuffer(name: string): void {
    this.#checker?.forgetBuffer(name);
  }

  forgetEvent(name: string): void {
    this.#checker?.forgetEvent(name);
  }
}

/** Checks ops and keeps them, with no effect on the process. */
export class MemorySink extends Sink {
  readonly findings: readonly Finding[];
  readonly ops: readonly Op[];
  readonly streams: ReadonlyMap<string, StreamDeclaration>;

  constructor() {
    const findings: Finding[] = [];
    const ops: Op[] = [];
    const streams = new Map<string, StreamDeclaration>();
    super(new Checker((hazard) => findings.push(explain(hazard))), {
      declareStream: (name, declaration) => streams.set(name, declaration),
      add: (op) => ops.push(op),
    });
    this.findings = findings;
    this.ops = ops;
    this.streams = streams;
  }
}

/** Bounds the table of repeats, for a program whose ops have no source lines. */
const MOST_PRINTED = 1000;

function printFindings(): (hazard: Hazard) => void {
  const printed = new Set<string>();
  let count = 0;
  // Set again at exit, since the program may have called `process.exit(0)`.
  process.on('exit', () => {
    if (count === 0) return;
    const repeats = count > printed.size ? `; ${printed.size} shown, and repeats left out` : '';
    console.error(`freshet: the checker made ${counted(count, 'finding')}${repeats}.`);
    failProcess();
  });
  return (hazard) => {
    count++;
    failProcess();
    if (printed.size === MOST_PRINTED) return;
    const finding = explain(hazard);
    const key = repeatKey(finding);
    if (!printed.has(key)) console.error(`freshet: ${formatFinding(finding)}`);
    printed.add(key);
  };
}

/** Leaves the exit status alone, so that `freshet check` can tell the program's own failure from a finding. */
function forwardFindings(path: string): (hazard: Hazard) => void {
  const descriptor = openSync(path, 'a');
  let count = 0;
  return (hazard) => writeFully(descriptor, Buffer.from(`${JSON.stringify(abridged(hazard, count++))}\n`), null);
}

function openTrace(path: string): TraceWriter {
  const writer = new TraceWriter(path);
  process.on('exit', () => {
    writer.finish();
    if (writer.broken) failProcess();
  });
  return writer;
}

function isChecking(): boolean {
  const value = process.env.FRESHET_CHECK ?? '';
  if (/^(1|true)$/i.test(value)) return true;
  if (/^(0|false|)$/i.test(value)) return false;
  throw new Error(`FRESHET_CHECK is ${quoted(value)}. Set it to 1 to check ordering, or to 0.`);
}

function openSink(): TraceSink | undefined {
  const { FRESHET_TRACE: tracePath, [FINDINGS_VARIABLE]: findingsPath } = process.env;
  const checking = isChecking();
  const writer = tracePath ? openTrace(tracePath) : undefined;
  if (!checking) return writer && new Sink(undefined, writer);
  return new Sink(new Checker(findingsPath ? forwardFindings(findingsPath) : printFindings()), writer);
}

let opened: { readonly sink: TraceSink | undefined } | undefined;

/** The process's sink, if FRESHET_CHECK or FRESHET_TRACE asked for one when this was first called. */
export function traceSink(): TraceSink | undefined {
  opened ??= { sink: openSink() };
  return opened.sink;
}
