// The errors that come from a device, as users catch them.

export type FaultDetails = Omit<DeviceFault, keyof Error>;

/** A command failed. Data that depends on it is marked, and the device goes on working. */
export class DeviceFault extends Error {
  override name = 'DeviceFault';
  declare readonly kernel?: string;
  declare readonly file?: string;
  declare readonly line?: number;
  declare readonly argument?: string;
  declare readonly index?: number;
  declare readonly bound?: number;
  /** The row of the batch, where the check names one. */
  declare readonly row?: number;
  /** The thread's place in its block. */
  declare readonly thread?: readonly [x: number, y: number, z: number];
  declare readonly block?: readonly [x: number, y: number, z: number];

  constructor(message: string, details: FaultDetails = {}) {
    super(message);
    Object.assign(this, details);
  }
}

/** An allocation failed, even after all that was unreachable or cached had been given back. */
export class OutOfMemory extends DeviceFault {
  override name = 'OutOfMemory';
  readonly requestedBytes: number;
  readonly usedBytes: number;

  /** @internal */
  constructor(device: string, requestedBytes: number, usedBytes: number, totalBytes: number) {
    super(
      `Out of memory on ${device}: asked for ${formatBytes(requestedBytes)} (${requestedBytes} bytes) with ` +
        `${formatBytes(usedBytes)} in use, of ${formatBytes(totalBytes)}. Free what is not needed, or use smaller arrays.`,
    );
    this.requestedBytes = requestedBytes;
    this.usedBytes = usedBytes;
  }
}

/** The device crashed, and nothing more can run on it in this process. */
export class DeviceLost extends Error {
  override name = 'DeviceLost';
}

/** `open` was asked for a device that this machine does not have, or cannot use. */
export class DeviceUnavailable extends Error {
  override name = 'DeviceUnavailable';
}

export function formatBytes(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${units[power]}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A value as an error message shows it. */
export function describe(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.length > 40 ? `${value.slice(0, 40)}…` : value);
  if (typeof value === 'function') return 'a function';
  if (typeof value !== 'object' || value === null) return String(value);
  const name = value.constructor?.name ?? 'Object';
  if (name === 'Length') return 'a symbolic length (pass Number(length) here)';
  return `${/^[AEIO]/.test(name) ? 'an' : 'a'} ${name}`;
}

/** Spells out the characters that a terminal would obey rather than show. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
