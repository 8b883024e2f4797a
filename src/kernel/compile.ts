// Takes a kernel's definition through the front end and the analyses to a program.

import { inferAccesses, streamedArrays } from './analysis/accesses.js';
import { findDivergentWarp } from './analysis/lanes.js';
import { loaderOf } from './analysis/loader.js';
import { proveRanges } from './analysis/ranges.js';
import { findDivergentBarrier } from './analysis/uniformity.js';
import { KernelError, UnreadConstant } from './error.js';
import type { Builder } from './front/builder.js';
import { lower } from './front/lower.js';
import { checkDefinition, type Definition } from './front/source/definition.js';
import { isInFreshet } from './front/source/locate.js';
import { unreadConstants } from './front/source/mentions.js';
import { errorAt, positionOf } from './front/source/source.js';
import { spreadTiles } from './front/tiles/spread.js';
import { type Child, isDynamic, type Origin, type Parameter, PROVED, type Program, type Site, safeName } from './ir.js';
import type { Constants } from './thread.js';
import { eachAccess, eachStatement, someStatement, synchronises } from './walk.js';

export function compileProgram(definition: Definition): Program {
  const { name, whole = [] } = definition;
  const { declared, form } = checkDefinition(definition);
  const builder = lower(definition, { declared, form });
  const tiling = spreadTiles(builder);
  const promises = { ...definition.promises, ...(tiling && { block: 32 * tiling.warps }) };
  const { arrays, variables, body } = builder;
  const code = { arrays, variables, body };

  for (const scope of ['block', 'grid'] as const) {
    const divergent = findDivergentBarrier(code, scope);
    const place = divergent && builder.barriers.get(divergent);
    if (!place) continue;
    const what = { collective: 'reduction or scan', tiled: 'use of a tile' }[divergent.kind as string] ?? 'barrier';
    throw errorAt(
      place,
      `Some threads of a ${scope} may not reach this ${what}: it is under a condition, or after a return, break or ` +
        `continue, that can differ between threads. Put the work under the condition and the ${what} outside it.`,
    );
  }
  const parted = findDivergentWarp(code);
  const partedAt = parted && builder.barriers.get(parted);
  if (partedAt) {
    throw errorAt(
      partedAt,
      'Every lane of a warp must reach this call, but it is under a condition on t.lane. Make the call outside the ' +
        'condition, and use its result inside.',
    );
  }
  const grid = [...builder.barriers].find(([statement]) => statement.kind === 'gridBarrier');
  if (grid && builder.children.length > 0) {
    throw errorAt(grid[1], 'A kernel with a grid barrier cannot launch children. Split it in two.');
  }
  const params = inferAccesses(code, declared, whole, builder.children);
  const undeclared = params.find((it) => it.writes && definition.writes?.includes(it.name) === false);
  if (undeclared) throw new KernelError(name, `It writes ${undeclared.name}, which its option \`writes\` must list.`);
  if (tiling) checkTiling(builder, params);
  proveRanges(code, promises);

  const [sites, prints] = [numberSites(builder), [...builder.prints]];
  const origins = builder.origins.map(
    ({ place, array, early }): Origin => ({
      ...positionOf(place),
      kernel: name,
      array: array === undefined ? undefined : arrays[array].name,
      early,
      allowRaces: definition.allowRaces,
    }),
  );
  const kernels = builder.children.map((program): Child => {
    const child = { program, firstSite: sites.length, firstOrigin: origins.length, firstPrint: prints.length };
    for (const site of program.sites) sites.push({ kernel: program.name, ...site });
    for (const origin of program.origins) origins.push(origin);
    for (const print of program.prints) prints.push(print);
    return child;
  });
  return {
    ...code,
    name,
    entry: `k_${safeName(name)}`,
    caller: definition.callers?.[0],
    params,
    form: form.fields.every(([, { kind }]) => kind === 'plain') ? undefined : form,
    needsBlocks: tiling !== undefined || synchronises(body) || arrays.some((array) => array.space === 'shared'),
    generated: definition.promises !== undefined,
    own: definition.promises !== undefined || isInFreshet(definition.callers?.[0]),
    block: promises.block,
    ...definition.tuning,
    cooperative: grid !== undefined,
    dynamicShared: arrays.some(isDynamic),
    streamed: streamedArrays(code),
    warpTiles: someStatement(body, (it) => 'tile' in it),
    tiling,
    children: kernels.length > 0,
    kernels,
    prints,
    sites,
    origins,
  };
}

/** Refuses what the warps that load a kernel's tiles could not take part in. */
function checkTiling(builder: Builder, params: readonly Parameter[]): void {
  const { arrays, barriers, children, tiles } = builder;
  const [first] = tiles.places.values();
  if (children.length > 0 || arrays.some(isDynamic) || [...barriers.keys()].some((it) => it.kind === 'gridBarrier')) {
    throw errorAt(first, 'A kernel with block tiles cannot have children, a grid barrier or dynamic shared memory.');
  }
  const written = arrays.flatMap((it, id) => (it.space === 'global' && params[it.parameter].writes ? id : []));
  const { obstacle } = loaderOf(builder, new Set(written));
  if (obstacle === undefined) return;
  const load = [...barriers].find(([it]) => it.kind === 'tiled' && it.operation === 'load');
  throw errorAt(
    load?.[1] ?? first,
    `Which tiles this kernel loads depends on ${obstacle}. Loads run ahead of the rest, so their places and the loops ` +
      'and conditions around them may depend only on t.block, scalars, and arrays that the kernel does not write.',
  );
}

/** Refuses a new value for a constant that the kernel's source does not read, since it would change nothing. */
export function checkReplaceable(definition: Definition, replacements: Constants): void {
  const changed = Object.keys(replacements).filter((key) => !Object.is(replacements[key], definition.constants?.[key]));
  const [name] = changed.length > 0 ? unreadConstants(definition, changed) : [];
  if (name === undefined) return;
  throw new UnreadConstant(
    definition.name,
    `Its text never reads the constant ${name}, so a new value would change nothing. If the source does read it, Bun ` +
      `or a minifier has inlined the old value: take it from the third parameter, as in (args, t, { ${name} }) => ...`,
  );
}

/** Keeps the sites that can still fault, and renumbers them from zero. */
function numberSites(builder: Builder): Site[] {
  const users = new Set<{ site: number }>();
  eachAccess(builder.body, (access) => access.site !== PROVED && users.add(access));
  const withRows = new Set<number>();
  eachStatement(builder.body, (statement) => {
    if (statement.kind !== 'fail') return;
    users.add(statement);
    if (statement.row) withRows.add(statement.site);
  });
  const kept = [...new Set([...users].map((user) => user.site))].sort((a, b) => a - b);
  const numbers = new Map(kept.map((site, number) => [site, number]));
  for (const user of users) user.site = numbers.get(user.site) as number;
  return kept.map((site): Site => {
    const { place, array, name, message } = builder.sites[site];
    const argument = array === undefined ? name : builder.arrays[array].name;
    if (argument === undefined) return { kind: 'assert', message, hasRow: withRows.has(site), ...positionOf(place) };
    return { kind: 'index', argument, ...positionOf(place) };
  });
}
