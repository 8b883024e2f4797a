// Cuts streamed CSV text into records of cells.

import { finished } from 'node:stream/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { CsvError, type Options, Parser } from 'csv-parse';
import { InputError, printable } from './errors.js';

export const MAX_ROW_BYTES = 1 << 24;

/** `row` counts from 1 as a spreadsheet does: empty rows too, but not line breaks inside quotes. */
export type OnRecord = (cells: string[], row: number) => void;

/** Is offered a line before it is cut into cells, and gives true if it has dealt with it. */
export type OnLine = (text: string, start: number, end: number, row: number) => boolean;

export function parserOptions(delimiter: string): Options {
  return {
    delimiter,
    record_delimiter: '\n',
    relax_column_count: true,
    relax_quotes: true,
    max_record_size: MAX_ROW_BYTES,
  };
}

/** A line's cells, unless a quoted cell goes past the line, or has more after its closing quote. */
function splitPlain(line: string, delimiter: string): string[] | undefined {
  const cells: string[] = [];
  // `split` calls into V8's runtime, which costs more than a short line does.
  for (let start = 0; start <= line.length; ) {
    if (start < line.length && line[start] === '"') {
      let close = line.indexOf('"', start + 1);
      while (close >= 0 && line[close + 1] === '"') close = line.indexOf('"', close + 2);
      if (close < 0 || (close + 1 < line.length && line[close + 1] !== delimiter)) return undefined;
      const text = line.slice(start + 1, close);
      cells.push(text.includes('"') ? text.replaceAll('""', '"') : text);
      start = close + 2;
      continue;
    }
    const found = line.indexOf(delimiter, start);
    const end = found < 0 ? line.length : found;
    cells.push(line.slice(start, end));
    start = end + 1;
  }
  return cells;
}

function explain(error: CsvError, row: number): InputError {
  const place = typeof error.index === 'number' ? `row ${row}, column ${error.index + 1}` : `row ${row}`;
  if (error.code === 'CSV_QUOTE_NOT_CLOSED') {
    return new InputError(`${place}: a quote opens and is never closed. Close it or remove it.`);
  }
  if (error.code === 'CSV_MAX_RECORD_SIZE') {
    return new InputError(`${place}: the row is over the limit of ${MAX_ROW_BYTES} bytes. Look for an unclosed quote.`);
  }
  return new InputError(`${place}: ${printable(error.message)}`);
}

async function parseRest(
  chunks: AsyncIterable<string>,
  start: string,
  delimiter: string,
  rowsBefore: number,
  onRecord: OnRecord,
): Promise<void> {
  const parser = new Parser(parserOptions(delimiter));
  const ended = finished(parser);
  // A failure is thrown from the loop below, or awaited after it.
  ended.catch(() => {});
  let row = rowsBefore;
  parser.on('data', (cells: string[]) => {
    try {
      if (!parser.destroyed) onRecord(cells, ++row);
    } catch (error) {
      parser.destroy(error as Error);
    }
  });
  try {
    for (const source of [[start], chunks]) {
      for await (const chunk of source) {
        parser.write(chunk);
        await nextTurn();
        if (parser.errored) throw parser.errored;
      }
    }
    parser.end();
    await ended;
  } catch (error) {
    throw error instanceof CsvError ? explain(error, rowsBefore + parser.info.records + 1) : error;
  }
}

/**
 * Tables of numbers seldom need a parser, and splitting their lines is several times as fast. From the first line
 * that does need one, csv-parse takes over.
 */
export async function readRecords(
  chunks: AsyncGenerator<string>,
  delimiter: string,
  onRecord: OnRecord,
  onLine?: OnLine,
): Promise<void> {
  let rest = '';
  let row = 0;
  for await (const chunk of chunks) {
    rest += chunk;
    let start = 0;
    for (let end = chunk.includes('\n') ? rest.indexOf('\n') : -1; end >= 0; end = rest.indexOf('\n', start)) {
      if (!onLine?.(rest, start, end, row + 1)) {
        const cells = splitPlain(rest.slice(start, end), delimiter);
        if (cells === undefined) return await parseRest(chunks, rest.slice(start), delimiter, row, onRecord);
        onRecord(cells, row + 1);
      }
      row++;
      start = end + 1;
    }
    rest = rest.slice(start);
    if (rest.length > MAX_ROW_BYTES) {
      throw new InputError(
        `row ${row + 1} is over the limit of ${MAX_ROW_BYTES} bytes. Check that this is a CSV file.`,
      );
    }
    // Chunks that are already buffered would otherwise all be read in one turn.
    await nextTurn();
  }
  await parseRest(chunks, rest, delimiter, row, onRecord);
}
