// Streams a CSV table into labelled examples.

import { cellsOf, findLayout, SAMPLE_ROWS } from './csv-layout.js';
import { matchLayout } from './csv-match.js';
import { MAX_ROW_BYTES, readRecords } from './csv-records.js';
import { CsvRows } from './csv-rows.js';
import { InputError, printable } from './errors.js';
import type { Examples, Schema } from './examples.js';
import { readText } from './text.js';

export interface CsvOptions {
  /** A column's name, or its number from 1. By default the column named label, in any case, else the last. */
  readonly label?: string;
  /** Reads the columns that a trained model needs, with or without labels. */
  readonly schema?: Schema;
}

/** Enough for dozens of rows of a wide table, and little enough to parse once for each delimiter. */
const HEAD_CHARACTERS = 1 << 17;
const FEWEST_HEAD_LINES = 8;

/** Takes text until there is enough to judge the layout by. `lines` is the part to judge. */
async function takeHead(text: AsyncIterator<string>): Promise<{ taken: string[]; lines: string }> {
  const taken: string[] = [];
  let characters = 0;
  let filledLines = 0;
  while (characters < 2 * MAX_ROW_BYTES) {
    const next = await text.next();
    if (next.done) return { taken, lines: taken.join('') };
    taken.push(next.value);
    characters += next.value.length;
    filledLines += next.value.match(/[^\n]\n/g)?.length ?? 0;
    if (filledLines > (characters > HEAD_CHARACTERS ? FEWEST_HEAD_LINES : SAMPLE_ROWS)) break;
  }
  const head = taken.join('');
  return { taken, lines: head.slice(0, head.lastIndexOf('\n') + 1) || head.slice(0, HEAD_CHARACTERS) };
}

export async function readCsv(path: string, options: CsvOptions = {}): Promise<Examples> {
  const text = readText(path);
  try {
    const { taken, lines } = await takeHead(text);
    const { label, schema } = options;
    const layout = schema ? matchLayout(lines, schema, label) : findLayout(lines, label);
    const rows = new CsvRows(layout, schema?.classes);
    const whole = (async function* (): AsyncGenerator<string> {
      yield* taken;
      yield* text;
    })();
    await readRecords(
      whole,
      layout.delimiter,
      (record, row) => rows.add(cellsOf(record, layout.delimiter), row),
      rows.addLine.bind(rows),
    );
    return rows.finish();
  } catch (error) {
    // Those with a cause come from the system, and name the file already.
    if (!(error instanceof InputError) || error.cause) throw error;
    throw new InputError(`${printable(path)}: ${error.message}`);
  } finally {
    await text.return(undefined);
  }
}
