// Gathers spans into the rows of the kernel table.

import type { CommandSpan, DeviceProfile, Span, TableRow, WorkInfo } from './model.js';
import { lengthOf, type OwnTimes } from './own-times.js';
import { groupBy } from './streams.js';

/** Work with more sizes than this gets one row for all of them. */
const MOST_SIZES = 8;

const toNanosecond = (us: number): number => Math.round(1000 * us) / 1000;

function rowOf(spans: Span[], sizesVary: boolean, timeOf: (span: Span) => number): TableRow {
  spans.sort((a, b) => timeOf(a) - timeOf(b));
  const calls = spans.length;
  const total = spans.reduce((sum, span) => sum + timeOf(span), 0);
  const [lower, middle] = [spans[(calls - 1) >> 1], spans[calls >> 1]];
  const median = (timeOf(lower) + timeOf(middle)) / 2;
  const { definition: _, name, ...work } = middle.work;
  const seconds = (lower.work === middle.work ? median : timeOf(middle)) / 1e6;
  const rate = (count: number | undefined): number | undefined =>
    count && seconds ? Math.round(count / seconds) : undefined;
  return {
    name,
    calls,
    totalUs: toNanosecond(total),
    meanUs: toNanosecond(total / calls),
    medianUs: toNanosecond(median),
    minUs: toNanosecond(timeOf(spans[0])),
    maxUs: toNanosecond(timeOf(spans[calls - 1])),
    ...work,
    sizesVary: sizesVary || undefined,
    bytesPerSecond: rate(work.bytes),
    operationsPerSecond: rate(work.operations),
  };
}

export function tableOf(
  commands: readonly CommandSpan[],
  { adjusted }: OwnTimes,
): Pick<DeviceProfile, 'rows' | 'rowOf'> {
  const timeOf = (span: Span): number => adjusted.get(span) ?? lengthOf(span);
  const spansOf = groupBy(
    commands.flatMap((command): Span[] => [command, ...(command.nodes ?? [])]),
    ({ work }) => work,
  );
  const rows = new Map<WorkInfo, TableRow>();
  for (const works of groupBy(
    spansOf.keys(),
    ({ kind, definition, name }) => `${kind} ${definition} ${name}`,
  ).values()) {
    const sizes = groupBy(works, ({ blocks, block, bytes }) => `${blocks} ${block} ${bytes}`);
    const sizesVary = sizes.size > MOST_SIZES;
    for (const group of sizesVary ? [works] : sizes.values()) {
      const row = rowOf(
        group.flatMap((work) => spansOf.get(work) as Span[]),
        sizesVary,
        timeOf,
      );
      for (const work of group) rows.set(work, row);
    }
  }
  return { rows: [...new Set(rows.values())].sort((a, b) => b.totalUs - a.totalUs), rowOf: rows };
}
