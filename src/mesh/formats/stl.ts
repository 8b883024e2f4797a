// Reads STL files, text and binary. The order of a facet's corners says which way it faces; its normal is ignored.

import { InputError, quote } from '../../io/errors.js';
import { MeshBuilder, MOST_CORNERS } from './builder.js';
import { PAUSE_EVERY, type Steps } from './steps.js';
import type { Words } from './words.js';

const HEADER_BYTES = 84;
const FACET_BYTES = 50;

/**
 * A text file never passes this, since any four of its characters, read as a count, are more facets than a readable
 * file holds.
 */
export function hasBinaryStlSize(bytes: Buffer): boolean {
  return bytes.length >= HEADER_BYTES && bytes.length === HEADER_BYTES + FACET_BYTES * bytes.readUInt32LE(80);
}

export function* readBinaryStl(name: string, bytes: Buffer): Steps<MeshBuilder> {
  if (bytes.length < HEADER_BYTES)
    throw new InputError(`${name} is cut short at byte ${bytes.length}, inside a binary STL header. Copy it again.`);
  const held = (bytes.length - HEADER_BYTES) / FACET_BYTES;
  // Exporters that write to a pipe cannot go back to fill in the count.
  const count = bytes.readUInt32LE(80) || (Number.isInteger(held) ? held : 0);
  if (count > held) {
    throw new InputError(
      `${name} is cut short, or is not an STL, OBJ or PLY file: as binary STL, its header promises ${count} triangles, ` +
        `but it ends at byte ${bytes.length}, after ${Math.floor(held)}. Copy or export it again.`,
    );
  }
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let facet = 0;
  const start = (): number => HEADER_BYTES + FACET_BYTES * facet;
  const fail = (problem: string): InputError =>
    new InputError(`${name}, triangle ${facet} at byte ${start()}: ${problem}.`);
  const mesh = new MeshBuilder(fail, true);
  const corners = [0, 0, 0];
  for (; facet < count; facet++) {
    for (let corner = 0, at = start() + 12; corner < 3; corner++, at += 12) {
      corners[corner] = mesh.vertex(
        view.getFloat32(at, true),
        view.getFloat32(at + 4, true),
        view.getFloat32(at + 8, true),
      );
    }
    mesh.polygon(corners, 3);
    if (facet % PAUSE_EVERY === 0) yield;
  }
  return mesh;
}

/** Some exporters write "end facet" and "end solid" as two words. */
function closes(words: Words, keyword: string): boolean {
  return words.is('end') && words.next() && words.is(keyword);
}

export function* readTextStl(words: Words): Steps<MeshBuilder> {
  const mesh = new MeshBuilder(words.fail, true);
  const corners: number[] = [];
  let [count, inSolid, inFacet] = [0, false, false];
  const unexpected = (): InputError =>
    words.fail(`${quote(words.text())} does not belong here${words.done ? ', and the file may be cut short' : ''}`);
  for (let step = 1; words.nextAnywhere(); step++) {
    if (words.is('vertex')) {
      if (!inFacet || count > MOST_CORNERS) throw unexpected();
      const x = words.nextNumber("a vertex's x");
      corners[count++] = mesh.vertex(x, words.nextNumber("a vertex's y"), words.nextNumber("a vertex's z"));
    } else if (words.is('facet')) {
      if (inFacet) throw unexpected();
      inSolid = inFacet = true;
      count = 0;
    } else if (words.is('endfacet') || (inFacet && closes(words, 'facet'))) {
      if (!inFacet) throw unexpected();
      mesh.polygon(corners, count);
      inFacet = false;
    } else if (!inFacet) {
      const ends = words.is('endsolid') || closes(words, 'solid');
      if (ends || words.is('solid')) inSolid = !ends;
      else if (inSolid && !words.is('color')) throw unexpected();
      // A solid's name may hold any word.
      words.nextLine();
    }
    if (step % PAUSE_EVERY === 0) yield;
  }
  if (inSolid)
    throw words.fail(`the file is cut short: "${inFacet ? 'endfacet' : 'endsolid'}" is missing. Copy it again`);
  return mesh;
}
