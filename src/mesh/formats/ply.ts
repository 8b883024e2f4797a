// Reads the vertices, faces and triangle strips of a PLY file, and passes over all else.

import { MeshBuilder, MOST, MOST_CORNERS } from './builder.js';
import { type Element, parsePlyHeader } from './ply-header.js';
import { plyRows } from './ply-rows.js';
import { PAUSE_EVERY, type Steps } from './steps.js';
import type { Words } from './words.js';

const AXES = ['x', 'y', 'z'];
const END_OF_STRIP = -1;

/** For each property, the axis that it gives, or -1. */
function axesOf(words: Words, { properties, line }: Element): number[] {
  const axes = properties.map(({ name, length }) => (length ? -1 : AXES.indexOf(name)));
  const missing = AXES.find((_, axis) => !axes.includes(axis));
  if (missing) throw words.fail(`the vertices have no property ${missing}`, line);
  return axes;
}

function cornersOf(words: Words, { properties, line }: Element): number {
  const lists = properties.filter(({ length }) => length);
  const list = lists.find(({ name }) => /^vertex_ind(?:ex|ices)$/.test(name)) ?? (lists.length === 1 && lists[0]);
  if (!list) throw words.fail('the faces have no list vertex_indices', line);
  return properties.indexOf(list);
}

export function* readPly(name: string, bytes: Buffer, words: Words): Steps<MeshBuilder> {
  const header = parsePlyHeader(words);
  const rows = plyRows(name, bytes, words, header);
  const vertexElement = header.elements.find(({ name }) => name === 'vertex');
  const vertices = vertexElement?.count ?? 0;
  if (vertices > MOST) throw words.fail('there are over 2^26 vertices. Simplify the mesh', vertexElement?.line);
  const mesh = new MeshBuilder(rows.fail);
  const [point, corners] = [new Float64Array(3), [0, 0, 0]];
  const checked = (index: number): number => {
    if (Number.isInteger(index) && index >= 0 && index < vertices) return index;
    throw rows.fail(`the face index ${index} is out of range: the file has ${vertices} vertices, counted from 0`);
  };
  /** Every other triangle of a strip runs backwards, and those with a repeated corner only join strips. */
  const extendStrip = (index: number, place: number): void => {
    corners[2] = checked(index);
    const [a, b, c] = corners;
    if (place >= 2 && a !== b && b !== c && c !== a) mesh.polygon(place % 2 ? [b, a, c] : [a, b, c], 3);
    [corners[0], corners[1]] = [b, c];
  };
  let values = 0;
  for (const element of header.elements) {
    const { count, properties } = element;
    if (count === 0) continue;
    const axes = element === vertexElement ? axesOf(words, element) : undefined;
    const isStrips = element.name === 'tristrips';
    const cornerList = isStrips || element.name === 'face' ? cornersOf(words, element) : -1;
    for (let row = 0; row < count && properties.length > 0; row++) {
      rows.begin(element, row);
      for (let column = 0; column < properties.length; column++) {
        const { type, length } = properties[column];
        const items = length ? rows.value(length) : 1;
        if (!Number.isInteger(items) || items < 0) throw rows.fail(`${items} is not the length of a list`);
        for (let item = 0, place = 0; item < items; item++) {
          if (axes && axes[column] >= 0) point[axes[column]] = rows.value(type);
          else if (column !== cornerList) rows.skip(type);
          else if (!isStrips) corners[Math.min(item, MOST_CORNERS)] = checked(rows.value(type));
          else {
            const index = rows.value(type);
            if (index === END_OF_STRIP) place = 0;
            else extendStrip(index, place++);
          }
          if (++values % PAUSE_EVERY === 0) yield;
        }
        if (column === cornerList && !isStrips) mesh.polygon(corners, items);
      }
      if (axes) mesh.vertex(point[0], point[1], point[2]);
      if (row % PAUSE_EVERY === 0) yield;
    }
  }
  rows.end();
  return mesh;
}
