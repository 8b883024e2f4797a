// Makes the report: one HTML file, of the bundled page and the profile's data.

import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import {
  CAUSES,
  type DeviceProfile,
  type Interval,
  PROFILE_VERSION,
  type Profile,
  type Span,
  type WorkInfo,
} from './model.js';

/** `npm run build` has esbuild bundle the page into this folder. */
const read = (name: string): string => readFileSync(new URL(`page/${name}`, import.meta.url), 'utf8');

/** One field of many records. */
function column<A extends { [i: number]: number }, T>(
  type: new (length: number) => A,
  items: readonly T[],
  field: (item: T) => number,
): A {
  const array = new type(items.length);
  for (let i = 0; i < items.length; i++) array[i] = field(items[i]);
  return array;
}

/** The page's `decodeColumn` undoes this. */
function encodeColumn(_key: string, value: unknown): unknown {
  if (!ArrayBuffer.isView(value)) return value;
  return { column: value.constructor.name, base64: Buffer.from(value.buffer).toString('base64') };
}

function intervals(items: readonly Interval[]): { start: Float64Array; end: Float64Array } {
  return {
    start: column(Float64Array, items, ({ start }) => start),
    end: column(Float64Array, items, ({ end }) => end),
  };
}

/** What the page reads of a device. */
export type DeviceData = ReturnType<typeof dataOf>;

function dataOf({ tracks, waits, memory, activity, rowOf, ownUs, ...rest }: DeviceProfile) {
  const works = new Map<WorkInfo, number>([...rowOf.keys()].map((work, i) => [work, i]));
  const rows = new Map(rest.rows.map((row, i) => [row, i]));
  const trackOf = new Map<number, number>();
  for (const [i, { commands }] of tracks.entries()) for (const { stream } of commands) trackOf.set(stream, i);
  const spans = (items: readonly Span[]) => ({
    ...intervals(items),
    work: column(Uint32Array, items, ({ work }) => works.get(work) as number),
    // Zero stands for the span's length.
    own: ownUs.size > 0 ? column(Float32Array, items, (span) => ownUs.get(span) ?? 0) : undefined,
  });
  const causes = Object.keys(CAUSES);
  return {
    ...rest,
    activity: { ...activity, overlaps: intervals(activity.overlaps) },
    works: [...rowOf].map(([work, row]) => ({
      row: rows.get(row) as number,
      bytes: work.bytes,
      operations: work.operations,
      blocks: work.blocks,
      block: work.block,
    })),
    tracks: tracks.map(({ name, commands, nodeRows, gaps }) => ({
      name,
      commands: {
        ...spans(commands),
        stream: column(Uint32Array, commands, ({ stream }) => stream),
        sinceArrival: column(Float32Array, commands, ({ start, arrived }) => start - arrived),
        sinceSubmission: column(Float32Array, commands, ({ start, submitted }) => start - submitted),
      },
      // Version 1 of the data calls the rows of nodes `lanes`.
      lanes: nodeRows.map(spans),
      gaps: { ...intervals(gaps), cause: column(Uint8Array, gaps, ({ cause }) => causes.indexOf(cause)) },
    })),
    waits: {
      start: column(Float64Array, waits, ({ from }) => from.end),
      end: column(Float64Array, waits, ({ to }) => to.start),
      from: column(Uint32Array, waits, ({ from }) => trackOf.get(from.stream) as number),
      to: column(Uint32Array, waits, ({ to }) => trackOf.get(to.stream) as number),
    },
    memory: {
      time: column(Float64Array, memory, ({ time }) => time),
      bytes: column(Float64Array, memory, ({ bytes }) => bytes),
    },
  };
}

/** The file's text, in pieces. Users' text is only in its data, where no `<` is left to end the element. */
export function* reportOf({ title, notes, devices }: Profile): Generator<string> {
  const [style, script] = [read('style.css'), read('main.js')];
  const allow = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
  const policy = `default-src 'none'; img-src data:; style-src ${allow(style)}; script-src ${allow(script)}`;
  const json = (value: object): string => JSON.stringify(value, encodeColumn).replaceAll('<', '\\u003c');
  const [head, body, tail] = read('page.html').split(/<!-- (?:style|data) -->/);
  yield `${head}<meta http-equiv="Content-Security-Policy" content="${policy}"><style>${style}</style>${body}`;
  yield `<script type="application/json" id="profile">${json({ version: PROFILE_VERSION, title, notes, causes: CAUSES })}</script>\n`;
  for (const device of devices)
    yield `<script type="application/json" class="device">${json(dataOf(device))}</script>\n`;
  yield `<script type="module">${script}</script>${tail}`;
}
