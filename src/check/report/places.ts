// Where in the source a finding is, for baselines and SARIF.

import type { Finding, Site } from './finding.js';

export interface Place {
  /** Such as `here` or `earlier`. */
  readonly role: string;
  /** As a report shows it. Where there is no file, it is a function, or the name of the op. */
  readonly text: string;
  readonly file?: string;
  readonly line?: number;
}

function placeAt(role: string, text: string): Place {
  const [, file, line] = /^(.+?):([1-9]\d*)(?::\d+)?$/.exec(text) ?? [];
  return file === undefined ? { role, text } : { role, text, file, line: Number(line) };
}

function placesOfSite(role: string, site: Omit<Site, 'mode'> | null): Place[] {
  if (site === null) return [];
  const own = placeAt(role, site.at ?? site.name ?? site.type);
  return site.kernelAt ? [own, placeAt(`${role}, in the kernel`, site.kernelAt)] : [own];
}

/** The finding's own place comes first. */
export function placesOf({ access, earlier }: Finding): Place[] {
  return [...placesOfSite('here', access), ...placesOfSite('earlier', earlier)];
}

/** The places that only help to understand it. */
export function contextOf(finding: Finding): Place[] {
  return 'launch' in finding ? placesOfSite('launch', finding.launch) : placesOfSite('allocation', finding.allocation);
}
