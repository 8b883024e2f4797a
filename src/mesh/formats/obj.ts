// Reads the vertices and faces of a Wavefront OBJ file.

import { quote } from '../../io/errors.js';
import { MeshBuilder, MOST_CORNERS } from './builder.js';
import { PAUSE_EVERY, type Steps } from './steps.js';
import type { Words } from './words.js';

export function* readObj(words: Words): Steps<MeshBuilder> {
  const mesh = new MeshBuilder(words.fail);
  const corners: number[] = [];
  // A face may name a vertex that comes after it, so the highest index is checked last.
  let [highest, highestLine] = [0, 0];
  for (let row = 1; words.nextAnywhere(); row++, words.nextLine()) {
    if (words.is('v')) {
      mesh.vertex(words.nextNumber("a vertex's x"), words.nextNumber("a vertex's y"), words.nextNumber("a vertex's z"));
    } else if (words.is('f') || words.is('fo')) {
      let count = 0;
      while (count <= MOST_CORNERS && words.next()) {
        const index = words.number(true);
        if (!Number.isInteger(index)) throw words.fail(`${quote(words.text())} is not a vertex's index`);
        if (index === 0) throw words.fail('the face index 0 is out of range: OBJ counts vertices from 1');
        if (index < -mesh.vertices)
          throw words.fail(`the face index ${index} is out of range: ${mesh.vertices} vertices come before it`);
        if (index > highest) {
          highest = index;
          highestLine = words.line;
        }
        corners[count++] = index < 0 ? mesh.vertices + index : index - 1;
      }
      if (count < 3 && words.done) words.need("a face's corner");
      mesh.polygon(corners, count);
    }
    if (row % PAUSE_EVERY === 0) yield;
  }
  if (highest > mesh.vertices)
    throw words.fail(`the face index ${highest} is out of range: the file has ${mesh.vertices} vertices`, highestLine);
  return mesh;
}
