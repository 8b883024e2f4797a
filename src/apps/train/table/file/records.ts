// Reads a CSV file's text, and cuts it into records of cells with Papa Parse.

import { setImmediate as nextTurn } from 'node:timers/promises';
import Papa from 'papaparse';
import { formatBytes } from '../../../../base/errors.js';
import { decodeText } from '../../../../base/text.js';
import { readBytes } from '../../../../io/bytes.js';
import { InputError } from '../../../../io/errors.js';
import { MAX_COLUMNS } from '../../data/examples.js';

const MAX_FILE_BYTES = 2 ** 32 - 1;
const MAX_ROW_CHARACTERS = 2 ** 24;
export const SAMPLE_ROWS = 100;
/** Enough for dozens of rows of a wide table, and little enough to parse once for each delimiter. */
const HEAD_CHARACTERS = 1 << 17;
const FEWEST_HEAD_LINES = 8;

const OTHER_FORMATS: readonly (readonly [signature: RegExp, message: string])[] = [
  [/^(?:PK\cC\cD|\xd0\xcf\cQ\xe0)/, 'a workbook or a zip archive, not text. Save the table as CSV'],
  [/^PAR1\cU/, 'a Parquet file. Save the table as CSV'],
  [/^version https:\/\/git-lfs/, 'a Git LFS pointer, not the file itself. Run "git lfs pull" in its folder'],
  [/^\0\0[\cH\cI\cK-\cN][\cA-\cD]/, 'an IDX file. Name the folder that holds the images and the labels'],
];

function refuseBinary(head: Buffer): void {
  const other = OTHER_FORMATS.find(([signature]) => signature.test(head.toString('latin1', 0, 32)));
  if (other) throw new InputError(`this is ${other[1]}.`);
  const [text] = decodeText(head.subarray(0, 1024));
  if (text.split('\0').length <= 3) return;
  throw new InputError('this is binary data, UTF-32, or UTF-16 with no byte-order mark. Save it as CSV, in UTF-8.');
}

/** The whole file is kept, because a column can turn out to be text in its last row, and a pipe cannot be read again. */
export async function readTableBytes(path: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of readBytes(path)) {
    if (size === 0) refuseBinary(chunk);
    size += chunk.length;
    if (size > MAX_FILE_BYTES)
      throw new InputError(`it is over the limit of ${formatBytes(MAX_FILE_BYTES)}. Use fewer rows.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks, size);
}

/** The text with plain newlines. Joined files leave byte-order marks inside it, DOS a Ctrl-Z, and fixed-width exports NULs. */
function* textOf(bytes: Buffer): Generator<string> {
  let held = '';
  for (const piece of decodeText(bytes)) {
    const text = held + piece;
    held = /\r{0,2}$/.exec(text.slice(-2))?.[0] ?? '';
    const whole = text.slice(0, text.length - held.length);
    yield whole
      .replace(/\r\r?\n|\r/g, '\n')
      .replaceAll('\ufeff', '')
      .replaceAll('\x1a', '')
      .replaceAll('\0', '');
  }
}

function tooLong(row: number): InputError {
  return new InputError(
    `row ${row} is over the limit of ${MAX_ROW_CHARACTERS} characters. Check that this is a CSV file, with its quotes closed.`,
  );
}

/** The start of the file in whole lines, enough of them to judge its layout by. */
export function headOf(bytes: Buffer): string {
  let head = '';
  let [lines, filledLines, lineStart] = [0, 0, 0];
  for (const text of textOf(bytes)) {
    for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1), lines++) {
      const length = head.length + at - lineStart;
      if (length > MAX_ROW_CHARACTERS) throw tooLong(lines + 1);
      if (length > 0) filledLines++;
      lineStart += length + 1;
    }
    head += text;
    if (head.length - lineStart > MAX_ROW_CHARACTERS) throw tooLong(lines + 1);
    const wanted = lineStart > MAX_ROW_CHARACTERS ? 1 : lineStart > HEAD_CHARACTERS ? FEWEST_HEAD_LINES : SAMPLE_ROWS;
    if (filledLines > wanted || lineStart > 2 * MAX_ROW_CHARACTERS) return head.slice(0, lineStart);
  }
  return head;
}

/** Unless the text `isWhole`, its last record is left for the next call, and `meta.cursor` is where that starts. */
function parse(text: string, delimiter: string, isWhole: boolean): Papa.ParseResult<string[]> {
  const result: Papa.ParseResult<string[]> = new Papa.Parser({ delimiter, newline: '\n' }).parse(text, 0, !isWhole);
  // Spaces align columns, so a run of them is one delimiter.
  if (delimiter === ' ') result.data = result.data.map((cells) => cells.filter((cell) => cell !== ''));
  return result;
}

function checkColumns(cells: readonly string[], row: number): void {
  if (cells.length <= MAX_COLUMNS) return;
  throw new InputError(`row ${row} has ${cells.length} cells, and the limit is ${MAX_COLUMNS}. Check its line ends.`);
}

/** Faults in quotes pass here, since the delimiter may be wrong and the head may end inside a cell. */
export function sampleRecords(head: string, delimiter: string): string[][] {
  const { data } = parse(head, delimiter, true);
  for (const [index, cells] of data.entries()) checkColumns(cells, index + 1);
  return data;
}

/** `row` counts from 1 as a spreadsheet does: empty rows too, but not line breaks inside quotes. */
export async function readRecords(
  bytes: Buffer,
  delimiter: string,
  onRecord: (cells: string[], row: number) => void,
): Promise<void> {
  let rest = '';
  let row = 0;
  const take = (isWhole: boolean): void => {
    const { data, errors, meta } = parse(rest, delimiter, isWhole);
    for (const [index, cells] of data.entries()) {
      checkColumns(cells, ++row);
      if (index === errors[0]?.row) {
        throw new InputError(
          errors[0].code === 'MissingQuotes'
            ? `row ${row}, column ${cells.length}: a quote opens and is never closed. Close it or remove it.`
            : `row ${row}: a quoted cell goes on after its closing quote. Close each quote, and double any inside a cell.`,
        );
      }
      onRecord(cells, row);
    }
    rest = rest.slice(meta.cursor);
  };
  let nextLength = 0;
  for (const text of textOf(bytes)) {
    rest += text;
    if (rest.length < nextLength) continue;
    take(false);
    if (rest.length > MAX_ROW_CHARACTERS) throw tooLong(row + 1);
    // An unfinished record is parsed again from its start, so a long one waits until it has doubled.
    nextLength = Math.min(2 * rest.length, MAX_ROW_CHARACTERS + 1);
    await nextTurn();
  }
  take(true);
}
