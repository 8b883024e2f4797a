// Gathers findings in bounded memory.

import type { Hazard } from '../engine/model.js';
import { type BriefFinding, brief, explain, type Finding } from './finding.js';

/** Findings past this many have only their kind, buffer and op. */
export const MOST_DETAILED = 10_000;
/** Findings past this many are only counted. */
const MOST_LISTED = 2 ** 22;

/** The part of a run's finding number `index`, counted from 0, that is kept. */
export function abridged(hazard: Hazard | Finding, index: number): Finding | BriefFinding {
  return index < MOST_DETAILED ? explain(hazard) : brief(hazard);
}

export class Collection {
  readonly findings: (Finding | BriefFinding)[] = [];
  count = 0;

  add(finding: Finding | BriefFinding): void {
    if (this.count++ < MOST_LISTED) this.findings.push(finding);
  }
}
