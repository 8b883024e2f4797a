// docs/api.md against the package: every export has a row, and a row under "members" names exactly the type's.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { needs } from '../support/installed.js';
import { brokenLinks } from './links.js';
import { publicSurface } from './surface.js';

const PAGE = readFileSync(new URL('../../docs/api.md', import.meta.url), 'utf8');

/** The name at the start of each piece of code. */
const namesIn = (cell) => [...cell.matchAll(/`([^`]*)`/g)].map(([, code]) => /^(?:await |new )?(\w*)/.exec(code)[1]);

/** For each entry point, the exports in its tables' first columns, with what the rows of members list. */
function documented() {
  const entries = new Map();
  for (const section of PAGE.split(/^## /m).slice(1)) {
    const exports = new Map();
    for (const [table] of section.matchAll(/^(\|.*\n)+/gm)) {
      const [heading, , ...rows] = table
        .trim()
        .split('\n')
        .map((row) => row.split(/(?<!\\)\|/));
      let names;
      for (const [, first, second] of rows) {
        // A row with an empty first cell goes on with the one above.
        if (first.trim() !== '') names = namesIn(first);
        const members = heading[2].trim() === 'members' ? namesIn(second) : [];
        for (const name of names) exports.set(name, [...(exports.get(name) ?? []), ...members]);
      }
    }
    entries.set(section.slice(0, section.indexOf('\n')), exports);
  }
  return entries;
}

test('the API page has every export and every member, and no others', needs('typescript'), async () => {
  const [real, page] = [await publicSurface(), documented()];
  assert.deepEqual([...page.keys()].sort(), [...real.keys()].sort());
  for (const [entry, exports] of real) {
    const rows = page.get(entry);
    assert.deepEqual([...rows.keys()].sort(), [...exports.keys()].sort(), entry);
    // Naming another type stands for all of its members.
    const listed = (name) => rows.get(name).flatMap((member) => (/^[A-Z]/.test(member) ? listed(member) : member));
    for (const [name, members] of exports) {
      assert.deepEqual({ [name]: [...new Set(listed(name))].sort() }, { [name]: members.toSorted() });
    }
    // One that exports nothing is imported for its effect.
    for (const name of Object.keys(exports.size > 0 ? await import(entry) : {}))
      assert.ok(rows.has(name), `${entry} exports ${name}`);
  }
});

test('every link in the manual leads to a file and a heading', () => {
  assert.deepEqual(brokenLinks(fileURLToPath(new URL('../..', import.meta.url))), []);
});
