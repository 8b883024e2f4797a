// Where a running program sends its ops: to the checker, to a trace file, or to both.

import { openSync } from 'node:fs';
import { failProcess } from '../base/system/exit-status.js';
import { Checker } from './engine/checker.js';
import type { Hazard } from './engine/model.js';
import { abridged } from './report/collection.js';
import { explain, type Finding } from './report/finding.js';
import { quoted } from './report/quoting.js';
import { counted, formatFinding, repeatKey } from './report/report.js';
import type { Op, StreamDeclaration } from './trace/trace.js';
import { TraceWriter, writeFully } from './trace/writer.js';

export interface TraceSink {
  /**
   * Whether the checker is on, and not only the trace. The fields below count the ops that it has seen and its
   * findings.
   */
  readonly checks: boolean;
  readonly opCount: number;
  readonly findingCount: number;
  /** Adds a finding from inside a command. */
  report(finding: Finding): void;
  /** Says that a device which cannot look inside its kernels has been opened. */
  kernelsUnchecked(device: string): void;
  /** The stream is non-blocking. A name may be declared again, on the same device. */
  declareStream(name: string, device: number): void;
  /**
   * Throws `TraceError` if the checker is on and the op is malformed. Reads of unwritten bytes in the buffers named by
   * `exact` are left for the caller to report.
   */
  emit(op: Op, exact?: readonly string[]): void;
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

interface Reporter {
  report(found: Hazard | Finding): void;
  kernelsUnchecked?(device: string): void;
}

class Sink implements TraceSink {
  findingCount = 0;
  readonly #reporter: Reporter | undefined;
  readonly #checker: Checker | undefined;
  readonly #recorder: Recorder | undefined;
  #exact: readonly string[] = [];

  constructor(reporter: Reporter | undefined, recorder: Recorder | undefined) {
    this.#reporter = reporter;
    this.#checker =
      reporter &&
      new Checker((hazard) => {
        if (hazard.kind !== 'uninitialized-read' || !this.#exact.includes(hazard.buffer.name)) this.report(hazard);
      });
    this.#recorder = recorder;
  }

  get checks(): boolean {
    return this.#checker !== undefined;
  }

  get opCount(): number {
    return this.#checker?.opCount ?? 0;
  }

  report(found: Hazard | Finding): void {
    this.findingCount++;
    this.#reporter?.report(found);
  }

  kernelsUnchecked(device: string): void {
    this.#reporter?.kernelsUnchecked?.(device);
  }

  declareStream(name: string, device: number): void {
    const declaration = { kind: 'nonblocking', device } as const;
    this.#checker?.declareStream(name, declaration);
    this.#recorder?.declareStream(name, declaration);
  }

  emit(op: Op, exact: readonly string[] = []): void {
    this.#exact = exact;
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
    super(
      { report: (hazard) => findings.push(explain(hazard)) },
      {
        declareStream: (name, declaration) => streams.set(name, declaration),
        add: (op) => ops.push(op),
      },
    );
    this.findings = findings;
    this.ops = ops;
    this.streams = streams;
  }
}

/** Bounds the table of repeats, for a program whose ops have no source lines. */
const MOST_PRINTED = 1000;

function printFindings(): Reporter {
  const printed = new Set<string>();
  let count = 0;
  // Set again at exit, since the program may have called `process.exit(0)`.
  process.on('exit', () => {
    if (count === 0) return;
    const repeats = count > printed.size ? `; ${printed.size} shown, and repeats left out` : '';
    console.error(`freshet: the checker made ${counted(count, 'finding')}${repeats}.`);
    failProcess();
  });
  const report: Reporter['report'] = (hazard) => {
    count++;
    failProcess();
    if (printed.size === MOST_PRINTED) return;
    const finding = explain(hazard);
    const key = repeatKey(finding);
    if (!printed.has(key)) console.error(`freshet: ${formatFinding(finding)}`);
    printed.add(key);
  };
  return { report };
}

/** Leaves the exit status alone, so that `freshet check` can tell the program's own failure from a finding. */
function forwardFindings(path: string): Reporter {
  const descriptor = openSync(path, 'a');
  let count = 0;
  const write = (line: object): void => writeFully(descriptor, Buffer.from(`${JSON.stringify(line)}\n`), null);
  return {
    report: (hazard) => write(abridged(hazard, count++)),
    kernelsUnchecked: (unchecked) => write({ unchecked }),
  };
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
  return new Sink(findingsPath ? forwardFindings(findingsPath) : printFindings(), writer);
}

let opened: { readonly sink: TraceSink | undefined } | undefined;

/** The process's sink, if FRESHET_CHECK or FRESHET_TRACE asked for one when this was first called. */
export function traceSink(): TraceSink | undefined {
  opened ??= { sink: openSink() };
  return opened.sink;
}
