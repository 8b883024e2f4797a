// Formats findings as text, and groups those that repeat.

import { getOrInsert } from '../../base/containers/memoise.js';
import { printable } from '../../base/errors.js';
import { detailsOf, locationOf } from '../kernel/finding.js';
import type { Collection } from './collection.js';
import type { BriefFinding, Finding, Site } from './finding.js';
import { quoted, shortened } from './quoting.js';

const VERBS = { read: 'reads', write: 'writes', accumulate: 'accumulates into' } as const;

function describeSite(site: Site): string {
  const { op, type, name, stream, at, calledFrom = [], kernelAt, mode, offset = 0, bytes = 0, launch } = site;
  const action = type === 'host' ? 'access' : type;
  const place = stream === null ? 'the host' : `stream ${quoted(stream)}`;
  return [
    type === 'call'
      ? shortened(name ?? 'the host')
      : `op ${op}, ${action}${name ? ` ${quoted(name)}` : ''} on ${place}`,
    mode && mode !== 'alloc' && mode !== 'free' && `${VERBS[mode]} bytes [${offset}, ${offset + bytes})`,
    kernelAt && `at ${shortened(kernelAt)}`,
    at && `${kernelAt ? 'launched at' : 'at'} ${shortened(at)}`,
    calledFrom.length > 0 && `called from ${shortened(calledFrom[0])}`,
    launch && `replayed by ${describeSite(launch)}`,
  ]
    .filter(Boolean)
    .join(', ');
}

export function formatFinding(finding: Finding): string {
  if ('launch' in finding) {
    const { kind, kernel, message, launch } = finding;
    const lines = [`${kind}: in kernel ${quoted(kernel)}, ${message}`, ...detailsOf(finding, describeSite(launch))];
    return lines.map(printable).join('\n');
  }
  const { kind, message, access, earlier, allocation, fix } = finding;
  const lines = [`${kind}: ${message}`, `  here:       ${describeSite(access)}`];
  if (earlier) lines.push(`  earlier:    ${describeSite(earlier)}`);
  if (allocation) {
    lines.push(`  allocation: ${allocation.bytes} bytes of ${allocation.memory} memory, ${describeSite(allocation)}`);
  }
  return [...lines, `  fix:        ${fix}`].join('\n');
}

/** Equal for findings of one kind between the same source lines. Where a line is unknown, names are used instead. */
export function repeatKey(finding: Finding): string {
  if ('launch' in finding) {
    const lines = [finding.access, finding.earlier].map((site) => site && `${site.kernel} ${locationOf(site)}`);
    return JSON.stringify([finding.kind, finding.array, lines.sort()]);
  }
  const { kind, buffer, access, earlier } = finding;
  const place = (site: Site | null): unknown =>
    site && [site.at || [site.type, site.name, site.stream, buffer], site.kernelAt];
  return JSON.stringify([kind, place(access), place(earlier)]);
}

/** The first of each set of repeats. */
export function distinctFindings(all: readonly (Finding | BriefFinding)[]): Finding[] {
  const distinct = new Map<string, Finding>();
  for (const finding of all) if ('fix' in finding) getOrInsert(distinct, repeatKey(finding), () => finding);
  return [...distinct.values()];
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

const MOST_SHOWN = 100;

/** One paragraph for each distinct finding, and a last one if some are left out. */
export function formatCollection({ findings, count }: Collection): string[] {
  const groups = new Map<string, { readonly first: Finding; repeats: number }>();
  let covered = 0;
  for (const finding of findings) {
    if (!('fix' in finding)) continue;
    const key = repeatKey(finding);
    const group = groups.get(key);
    const { repeats = 0 } = finding;
    if (group) group.repeats += 1 + repeats;
    else if (groups.size < MOST_SHOWN) groups.set(key, { first: finding, repeats });
    else continue;
    covered++;
  }
  const paragraphs = [...groups.values()].map(
    ({ first, repeats }) => formatFinding(first) + (repeats > 0 ? `\n  and ${counted(repeats, 'repeat')}` : ''),
  );
  return covered < count
    ? [...paragraphs, `Not shown: ${counted(count - covered, 'finding')}; see --json.`]
    : paragraphs;
}
