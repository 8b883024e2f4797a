// Findings as SARIF 2.1.0, which code hosts show beside the lines.

import { createHash } from 'node:crypto';
import { isAbsolute, relative } from 'node:path';
import { pathToFileURL } from 'node:url';
import { fingerprintOf } from './baseline.js';
import type { BriefFinding, Finding } from './finding.js';
import { KINDS } from './kinds.js';
import { contextOf, type Place, placesOf } from './places.js';
import { distinctFindings } from './report.js';

export const isSarif = (head: Buffer): boolean => /sarif/i.test(head.toString('latin1'));

/** A file under the current folder is named from there, as a code host expects. */
function uriOf(file: string): string {
  const inside = isAbsolute(file) ? relative(process.cwd(), file) : file;
  return inside.startsWith('..') ? pathToFileURL(file).href : inside.split('/').map(encodeURIComponent).join('/');
}

function locationOf({ role, text, file, line }: Place): object {
  const message = { text: role };
  if (file === undefined) return { message, logicalLocations: [{ name: text }] };
  return { message, physicalLocation: { artifactLocation: { uri: uriOf(file) }, region: { startLine: line } } };
}

function resultOf(finding: Finding): object {
  const [first, ...others] = [...placesOf(finding), ...contextOf(finding)].map(locationOf);
  return {
    ruleId: finding.kind,
    level: 'error',
    message: { text: `${finding.message}. ${finding.fix}` },
    locations: [first],
    relatedLocations: others.map((location, id) => ({ id, ...location })),
    partialFingerprints: { 'freshet/v1': createHash('sha256').update(fingerprintOf(finding)).digest('hex') },
  };
}

/** `complete` is false if the check was cut short. */
export function formatSarif(all: readonly (Finding | BriefFinding)[], version: string, complete: boolean): string {
  const rules = Object.entries(KINDS).map(([id, text]) => ({ id, shortDescription: { text } }));
  const run = {
    tool: { driver: { name: 'Freshet', version, rules } },
    invocations: [{ executionSuccessful: complete }],
    results: distinctFindings(all).map(resultOf),
  };
  const log = { $schema: 'https://json.schemastore.org/sarif-2.1.0.json', version: '2.1.0', runs: [run] };
  return `${JSON.stringify(log, undefined, 2)}\n`;
}
