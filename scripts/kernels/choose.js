// Chooses, from dumped kernels, few enough to compile that still hold all that the printers can print.

import { PROVED } from '../../dist/kernel/ir.js';
import { eachExpression, eachStatement } from '../../dist/kernel/walk.js';

/** A kernel's name and file, which its specialisations share; or undefined for one whose text was generated. */
function originOf({ name, sites, generated, tiling }) {
  if (generated) return tiling && name;
  if (sites.length === 0) return name;
  const site = sites.find(({ file }) => file !== undefined);
  return site && `${name} in ${site.file}`;
}

/** Each feature is something that a printer tells apart. `size` stands for the time to compile it. */
export function profile(program) {
  const features = new Set(program.params.map(({ dtype, array }) => `parameter ${dtype} ${array}`));
  const array = (id) => `${program.arrays[id].space} ${program.arrays[id].dtype}`;
  const access = (it) => it && `${array(it.array)} ${it.site === PROVED}`;
  let size = 0;
  eachExpression(program.body, (it) => {
    size++;
    features.add([it.kind, it.type, it.operator, it.operands?.[0].type, it.name, it.dtype, access(it.access)].join());
  });
  eachStatement(program.body, (it) => {
    const places = it.places?.map((place) => array(place.array));
    const type = it.source === undefined ? undefined : program.variables[it.source].type;
    const vector = it.kind === 'vector' && `${it.direction} ${array(it.array)}`;
    features.add(
      [it.kind, it.operator, it.scope, it.scan, type, access(it.access), vector, places, !it.transposed].join(),
    );
    if (it.kind === 'tiled') features.add([it.operation, it.dtype, it.tf32, !it.box].join());
  });
  for (const trait of ['dynamicShared', 'maxThreads', 'minBlocks', 'maxRegisters', 'block']) {
    if (program[trait]) features.add(trait);
  }
  return { size, features, origin: originOf(program) };
}

/** The smallest from each origin, and then the smallest that has each feature still missing. */
export function choose(profiles) {
  const bySize = profiles.toSorted((a, b) => a.size - b.size);
  const written = new Map();
  for (const one of bySize) if (one.origin !== undefined && !written.has(one.origin)) written.set(one.origin, one);
  const chosen = [...written.values()];
  const covered = new Set(chosen.flatMap(({ features }) => [...features]));
  for (const one of bySize) {
    if ([...one.features].every((feature) => covered.has(feature))) continue;
    for (const feature of one.features) covered.add(feature);
    chosen.push(one);
  }
  return { chosen, written: written.size, features: covered.size };
}
