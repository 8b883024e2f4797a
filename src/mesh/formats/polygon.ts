// Splits a polygon in space into triangles that cover it and face the same way.

import earcut from 'earcut';

/** Pairs of coordinates on the axis plane that shows the polygon largest, seen so that it runs anticlockwise. */
function flatten(vertices: Float64Array, corners: readonly number[]): number[] {
  const offset = (corner: number, axis: number): number =>
    vertices[3 * corners[corner] + (axis % 3)] - vertices[3 * corners[0] + (axis % 3)];
  let [largest, u, v] = [0, 0, 1];
  for (let axis = 0; axis < 3; axis++) {
    let area = 0;
    for (let i = 2; i < corners.length; i++)
      area += offset(i - 1, axis) * offset(i, axis + 1) - offset(i - 1, axis + 1) * offset(i, axis);
    if (Math.abs(area) > largest) [largest, u, v] = area > 0 ? [area, axis, axis + 1] : [-area, axis + 1, axis];
  }
  const flat: number[] = [];
  for (let i = 0; i < corners.length; i++) flat.push(offset(i, u), offset(i, v));
  return flat;
}

function turn(flat: readonly number[], a: number, b: number, c: number): number {
  return (
    (flat[2 * b] - flat[2 * a]) * (flat[2 * c + 1] - flat[2 * a + 1]) -
    (flat[2 * b + 1] - flat[2 * a + 1]) * (flat[2 * c] - flat[2 * a])
  );
}

/** Earcut drops corners that lie on a straight line. Neighbouring faces use them, so each gap gets flat triangles. */
function closeGaps(triangles: number[], count: number): number[] | undefined {
  const ordered = [];
  const edges = new Set<number>();
  for (let at = 0; at < triangles.length; at += 3) {
    // Corners in the polygon's own order face the way that it does.
    const [a, b, c] = triangles.slice(at, at + 3).sort((p, q) => p - q);
    ordered.push(a, b, c);
    for (const edge of [a * count + b, b * count + c, c * count + a]) edges.add(edge);
  }
  // What is left to cover: the outline, and each edge that has a triangle on only one side, reversed.
  const onward = Array.from({ length: count }, (_, i) =>
    edges.has(i * count + ((i + 1) % count)) ? [] : [(i + 1) % count],
  );
  for (const edge of edges) {
    const [from, to] = [Math.floor(edge / count), edge % count];
    if (to !== (from + 1) % count && !edges.has(to * count + from)) onward[to].push(from);
  }
  for (let first = 0; first < count; first++) {
    for (let last = onward[first].pop(); last !== undefined; last = onward[first].pop()) {
      for (let next = onward[last].pop(); next !== first && next !== undefined; next = onward[last].pop()) {
        ordered.push(first, last, next);
        last = next;
      }
    }
  }
  return ordered.length === 3 * (count - 2) ? ordered : undefined;
}

/**
 * Returns two triangles fewer than there are corners, as indices into `corners`. It uses a fan from the first corner if
 * that covers the polygon.
 */
export function triangulate(vertices: Float64Array, corners: readonly number[]): number[] {
  const flat = flatten(vertices, corners);
  const fan: number[] = [];
  let covers = true;
  for (let i = 2; i < corners.length; i++) {
    fan.push(0, i - 1, i);
    covers &&= turn(flat, 0, i - 1, i) > 0;
  }
  return covers ? fan : (closeGaps(earcut(flat), corners.length) ?? fan);
}
