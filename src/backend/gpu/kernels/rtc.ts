// A run-time compiler, NVRTC or hiprtc: C in, a card's code out. It needs no GPU.

import { type Found, findLibrary, type Handle, type LibrarySpec, loadLibrary } from '../../libraries.js';
import {
  addressOf,
  type Bound,
  bind,
  type Call,
  out,
  pointerTo,
  type Signature,
  Struct,
  through,
} from '../../native.js';

/** The two compilers' functions differ only in their prefix, and in what they call the machine code. */
export const rtcCalls = (prefix: string, code: string) =>
  ({
    version: [`${prefix}Version`, 'pp'],
    create: [`${prefix}CreateProgram`, 'pssipp'],
    destroy: [`${prefix}DestroyProgram`, 'p'],
    compile: [`${prefix}CompileProgram`, 'pip'],
    logSize: [`${prefix}GetProgramLogSize`, 'pp'],
    log: [`${prefix}GetProgramLog`, 'pp'],
    codeSize: [`${prefix}Get${code}Size`, 'pp'],
    code: [`${prefix}Get${code}`, 'pp'],
  }) as const;

type Calls = ReturnType<typeof rtcCalls>;

type PtxCalls = Readonly<Record<'archCount' | 'archs' | 'size' | 'text', Signature>>;

export interface RtcTable {
  readonly library: LibrarySpec;
  readonly calls: Calls;
  readonly ptx?: PtxCalls;
  readonly errorText: string;
  /** What the compiler's messages call the source. */
  readonly sourceName: string;
  /** Whether the version that it gives is its release's. If not, it is taken to have come with the driver. */
  readonly versioned: boolean;
}

export class Rtc {
  /** As a driver's version is numbered: 12040 for 12.4. */
  readonly release: number = 0;
  readonly version: string | undefined;
  /** The architectures that it knows, if it can list them. */
  readonly archs: readonly number[] = [];
  readonly #table: RtcTable;
  readonly #api: Bound<Calls>;
  readonly #ptx: Bound<PtxCalls> | undefined;

  constructor(table: RtcTable, handle: Handle) {
    const describe = handle.func(`const char *${table.errorText}(int status)`);
    const fail = (symbol: string, status: number): Error => new Error(`${symbol} failed with ${describe(status)}`);
    this.#table = table;
    this.#api = bind(handle, table.calls, fail);
    this.#ptx = table.ptx && bind(handle, table.ptx, fail);
    if (this.#ptx) {
      const archs = new Struct(4 * out(this.#ptx.archCount));
      this.#ptx.archs(archs.address);
      this.archs = [...archs.words];
    }
    if (!table.versioned) return;
    const version = new Struct(8);
    this.#api.version(version.address, version.address + 4);
    this.release = 1000 * version.get32(0) + 10 * version.get32(4);
    this.version = `${version.get32(0)}.${version.get32(4)}`;
  }

  /** The first copy that `check` accepts, of those whose code a driver of this version can run. */
  static find(table: RtcTable, driverVersion = Number.POSITIVE_INFINITY, check?: (rtc: Rtc) => void): Found<Rtc> {
    return findLibrary(table.library, (handle) => {
      const rtc = new Rtc(table, handle);
      if (Math.floor(rtc.release / 1000) * 1000 > driverVersion)
        throw new Error(`version ${rtc.version} is newer than the driver`);
      check?.(rtc);
      return rtc;
    });
  }

  static at(table: RtcTable, path: string): Rtc {
    return new Rtc(table, loadLibrary(table.library, path));
  }

  /** Throws the compiler's log if the source is wrong. It damages the process's signal handlers: see `CompileProcess`. */
  compile(source: string, options: readonly string[], ptx = false): Uint8Array {
    const api = this.#api;
    const program = out(api.create, source, this.#table.sourceName, 0, 0, 0);
    try {
      // One block holds the table of pointers and then the strings, so that they live and die together.
      const strings = Buffer.from(options.map((option) => `${option}\0`).join(''));
      const block = new Struct(8 * (options.length + Math.ceil(strings.length / 8)));
      let at = 8 * options.length;
      new Uint8Array(block.words.buffer).set(strings, at);
      for (const [i, option] of options.entries()) {
        block.set64(8 * i, block.address + at);
        at += Buffer.byteLength(option) + 1;
      }
      const status = api.status.compile(program, options.length, block.address);
      block.words.fill(0);
      if (status !== 0) {
        const log = Buffer.from(fetch(program, api.logSize, api.log)).toString();
        throw new Error(
          `${this.#table.library.name} could not compile it (status ${status}):\n${log.replace(/[\0\s]+$/, '')}`,
        );
      }
      return ptx && this.#ptx ? fetch(program, this.#ptx.size, this.#ptx.text) : fetch(program, api.codeSize, api.code);
    } finally {
      api.destroy(pointerTo(program));
    }
  }
}

function fetch(program: number, size: Call, contents: Call): Uint8Array {
  const bytes = new Uint8Array(new ArrayBuffer(through((address) => size(program, address))));
  contents(program, addressOf(bytes));
  return bytes;
}
