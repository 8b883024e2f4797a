// Signed distance from its definition, in f64, and meshes to try it on. A mesh here has arrays of triples.

const minus = (a, b) => a.map((value, i) => value - b[i]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const norm = (a) => Math.hypot(...a);

/** The corners are relative to the point. */
function toTriangle(corners) {
  const edges = corners.map((from, i) => [from, minus(corners[(i + 1) % 3], from)]);
  const normal = cross(edges[0][1], edges[1][1]);
  const over =
    norm(normal) > 1e-9 * norm(edges[0][1]) * norm(edges[1][1]) &&
    edges.every(([from, edge]) => dot(cross(from, edge), normal) > 0);
  if (over) return Math.abs(dot(corners[0], normal)) / norm(normal);
  const toEdge = ([from, edge]) =>
    norm(from.map((value, i) => value + edge[i] * Math.min(1, Math.max(0, -dot(from, edge) / dot(edge, edge) || 0))));
  return Math.min(...edges.map(toEdge));
}

function solidAngle([a, b, c]) {
  const [x, y, z] = [a, b, c].map(norm);
  return 2 * Math.atan2(dot(a, cross(b, c)), x * y * z + dot(a, b) * z + dot(b, c) * x + dot(c, a) * y);
}

export function measure({ vertices, faces }, point) {
  const triangles = faces.map((face) => face.map((vertex) => minus(vertices[vertex], point)));
  const each = triangles.map(toTriangle);
  return {
    each,
    distance: Math.min(...each),
    winding: triangles.reduce((sum, triangle) => sum + solidAngle(triangle), 0) / (4 * Math.PI),
  };
}

/** A closed surface around the origin, at the distance that `radius` gives for each vertex. */
export function ball(rings, radius) {
  const around = 2 * rings;
  const directions = [
    [0, 0, 1],
    [0, 0, -1],
  ];
  for (let i = 0; i < rings * around; i++) {
    const [down, turn] = [(Math.PI * (Math.floor(i / around) + 1)) / (rings + 1), (2 * Math.PI * i) / around];
    directions.push([Math.sin(down) * Math.cos(turn), Math.sin(down) * Math.sin(turn), Math.cos(down)]);
  }
  const at = (ring, i) => (ring < 0 ? 0 : ring === rings ? 1 : 2 + ring * around + (i % around));
  const faces = [];
  for (let ring = -1; ring < rings; ring++) {
    for (let i = 0; i < around; i++)
      faces.push(
        [at(ring, i), at(ring + 1, i), at(ring + 1, i + 1)],
        [at(ring, i), at(ring + 1, i + 1), at(ring, i + 1)],
      );
  }
  const scaled = (direction) => {
    const length = radius();
    return direction.map((value) => value * length);
  };
  return { vertices: directions.map(scaled), faces: faces.filter((face) => new Set(face).size === 3) };
}

/** Coordinates become exact in f32. */
export const moved = ({ vertices, faces }, move) => ({
  vertices: vertices.map((vertex) => move(vertex).map(Math.fround)),
  faces,
});

export const joined = (a, b) => ({
  vertices: [...a.vertices, ...b.vertices],
  faces: [...a.faces, ...b.faces.map((face) => face.map((vertex) => vertex + a.vertices.length))],
});

/** Near corners, edges and faces, at all scales. */
export function pointsNear({ vertices, faces }, random, count) {
  return Array.from({ length: count }, (_, i) => {
    const corners = random.pick(faces).map((vertex) => vertices[vertex]);
    const weights = corners.map((_, corner) => (corner <= i % 3 ? random.next() + 1e-3 : 0));
    const [total, reach] = [weights[0] + weights[1] + weights[2], 10 ** (0.3 - 4 * random.next())];
    return [0, 1, 2].map((axis) =>
      Math.fround(
        dot(
          weights,
          corners.map((corner) => corner[axis]),
        ) /
          total +
          reach * (2 * random.next() - 1),
      ),
    );
  });
}
