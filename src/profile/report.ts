// Makes the report: one HTML file, of the files in page/ and the profile's data.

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

/** The page runs in a browser as it is written, so it is not built. */
const PAGE = new URL('../../src/profile/page/', import.meta.url);
const IMPORT = /^import [^;]* from '\.\/([\w-]+\.js)';\n/gm;

const read = (name: string): string => readFileSync(new URL(name, PAGE), 'utf8').replaceAll('\r\n', '\n');

/** A file cannot import from itself, so the modules become one, in which their top-level names must differ. */
function joinModules(name: string, joined = new Set<string>()): string {
  if (joined.has(name)) return '';
  joined.add(name);
  const text = read(name);
  const imported = [...text.matchAll(IMPORT)].map((match) => joinModules(match[1], joined));
  return [...imported, text.replace(IMPORT, '').replace(/^export /gm, '')].join('');
}

/** One field of many records, as the page's `decodeColumn` reads it. */
function column<T>(
  type: Float64ArrayConstructor | Float32ArrayConstructor | Uint32ArrayConstructor | Uint8ArrayConstructor,
  items: readonly T[],
  field: (item: T) => number,
): object {
  const array = new type(items.length);
  for (let i = 0; i < items.length; i++) array[i] = field(items[i]);
  return { column: type.name, base64: Buffer.from(array.buffer).toString('base64') };
}

function intervals(items: readonly Interval[]): object {
  return {
    start: column(Float64Array, items, ({ start }) => start),
    end: column(Float64Array, items, ({ end }) => end),
  };
}

function dataOf({ tracks, waits, memory, activity, rowOf, ...rest }: DeviceProfile): object {
  const works = new Map<WorkInfo, number>([...rowOf.keys()].map((work, i) => [work, i]));
  const rows = new Map(rest.rows.map((row, i) => [row, i]));
  const trackOf = new Map<number, number>();
  for (const [i, { commands }] of tracks.entries()) for (const { stream } of commands) trackOf.set(stream, i);
  const spans = (items: readonly Span[]): object => ({
    ...intervals(items),
    work: column(Uint32Array, items, ({ work }) => works.get(work) as number),
  });
  const causes = Object.keys(CAUSES);
  return {
    ...rest,
    activity: { ...activity, overlaps: intervals(activity.overlaps) },
    works: [...rowOf].map(([work, row]) => ({
      row: rows.get(row),
      bytes: work.bytes,
      operations: work.operations,
      blocks: work.blocks,
      block: work.block,
    })),
    tracks: tracks.map(({ name, commands, lanes, gaps }) => ({
      name,
      commands: {
        ...spans(commands),
        stream: column(Uint32Array, commands, ({ stream }) => stream),
        sinceArrival: column(Float32Array, commands, ({ start, arrived }) => start - arrived),
        sinceSubmission: column(Float32Array, commands, ({ start, submitted }) => start - submitted),
      },
      lanes: lanes.map(spans),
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
  const [style, script] = [read('style.css'), joinModules('main.js')];
  const allow = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
  const policy = `default-src 'none'; img-src data:; style-src ${allow(style)}; script-src ${allow(script)}`;
  const json = (value: object): string => JSON.stringify(value).replaceAll('<', '\\u003c');
  const [head, body, tail] = read('page.html').split(/<!-- (?:style|data) -->/);
  yield `${head}<meta http-equiv="Content-Security-Policy" content="${policy}"><style>${style}</style>${body}`;
  yield `<script type="application/json" id="profile">${json({ version: PROFILE_VERSION, title, notes, causes: CAUSES })}</script>\n`;
  for (const device of devices)
    yield `<script type="application/json" class="device">${json(dataOf(device))}</script>\n`;
  yield `<script type="module">${script}</script>${tail}`;
}
