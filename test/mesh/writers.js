// Writes { points, polygons } in each mesh format, from the formats' descriptions.

export const CUBE = {
  points: Array.from({ length: 8 }, (_, i) => [i & 1, (i >> 1) & 1, i >> 2]),
  polygons: ['0231', '4576', '0154', '2673', '0462', '1375'].map((corners) => [...corners].map(Number)),
};

export function obj({ points, polygons }) {
  const corner = (index, form) =>
    [`${index + 1}`, `${index + 1}/1`, `${index - points.length}//1`, `${index + 1}/1/1`][form % 4];
  const faces = polygons.map((corners, i) => `f ${corners.map((index) => corner(index, i)).join(' ')}\n`);
  return `# mesh\no a\n${points.map((point) => `v ${point.join(' ')} 1 0 0\n`).join('')}vt 0 0\nvn 0 0 1\n${faces.join('')}`;
}

export function textStl({ points, polygons }) {
  const loop = (corners) => corners.map((index) => `  vertex ${points[index].join(' ')}\n`).join('');
  const facets = polygons.map((corners) => `facet normal nan 0 0\n outer loop\n${loop(corners)} endloop\nendfacet\n`);
  return `solid vertex facet\n${facets.join('')}endsolid vertex\n`;
}

export function binaryStl({ points, polygons }) {
  const bytes = Buffer.alloc(84 + 50 * polygons.length, ' ').fill(0, 80);
  bytes.write('solid part\n');
  bytes.writeUInt32LE(polygons.length, 80);
  for (const [facet, corners] of polygons.entries()) {
    for (const [i, value] of corners.flatMap((index) => points[index]).entries())
      bytes.writeFloatLE(value, 96 + 50 * facet + 4 * i);
  }
  return bytes;
}

/** The faces come first, and the axes out of order among other properties. */
export function ply({ points, polygons }, format = 'ascii') {
  const header = `ply\nformat ${format} 1.0\ncomment element vertex 9
element face ${polygons.length}\nproperty list uchar float texcoord\nproperty list uchar int vertex_indices
element edge 1\nproperty int vertex1
element vertex ${points.length}\nproperty double z\nproperty uchar red\nproperty float x\nproperty float32 y\nend_header\n`;
  const rows = [
    ...polygons.map((corners) => [
      ['Uint8', 1],
      ['Float32', 0.5],
      ['Uint8', corners.length],
      ...corners.map((index) => ['Int32', index]),
    ]),
    [['Int32', 7]],
    ...points.map(([x, y, z]) => [
      ['Float64', z],
      ['Uint8', 10],
      ['Float32', x],
      ['Float32', y],
    ]),
  ];
  if (format === 'ascii') return header + rows.map((row) => `${row.map(([, value]) => value).join(' ')}\n`).join('');
  const values = rows.flat().map(([type, value]) => {
    const view = new DataView(new ArrayBuffer(type.match(/\d+/)[0] / 8));
    view[`set${type}`](0, value, format === 'binary_little_endian');
    return Buffer.from(view.buffer);
  });
  return Buffer.concat([Buffer.from(header), ...values]);
}
