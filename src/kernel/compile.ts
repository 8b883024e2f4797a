// Takes a kernel's definition through the front end and the analyses to a program.

import { inferAccesses } from './analysis/accesses.js';
import { proveRanges } from './analysis/ranges.js';
import { findDivergentBarrier } from './analysis/uniformity.js';
import type { Builder } from './front/builder.js';
import { checkDefinition, type Definition } from './front/definition.js';
import { lower } from './front/lower.js';
import { errorAt, positionOf } from './front/source.js';
import { isDynamic, PROVED, type Program, type Site, safeName } from './ir.js';
import { eachAccess, eachStatement, someStatement, synchronises } from './walk.js';

export function compileProgram(definition: Definition): Program {
  const { name, promises = {}, whole = [] } = definition;
  const declared = checkDefinition(definition);
  const builder = lower(definition, declared);
  const { arrays, variables, body } = builder;
  const code = { arrays, variables, body };

  for (const scope of ['block', 'grid'] as const) {
    const divergent = findDivergentBarrier(code, scope);
    const place = divergent && builder.barriers.get(divergent);
    if (!place) continue;
    const what = divergent.kind === 'collective' ? 'reduction or scan' : 'barrier';
    throw errorAt(
      place,
      `Some threads of a ${scope} may not reach this ${what}: it is under a condition, or after a return, break or ` +
        `continue, that can differ between threads. Put the work under the condition and the ${what} outside it.`,
    );
  }
  proveRanges(code, promises);
  return {
    ...code,
    name,
    entry: `k_${safeName(name)}`,
    params: inferAccesses(code, declared, whole),
    needsBlocks: synchronises(body) || arrays.some((array) => array.space === 'shared'),
    block: promises.block,
    ...definition.tuning,
    cooperative: someStatement(body, (it) => it.kind === 'gridBarrier'),
    dynamicShared: arrays.some(isDynamic),
    children: false,
    prints: builder.prints,
    sites: numberSites(builder),
  };
}

/** Keeps the sites that can still fault, and renumbers them from zero. */
function numberSites(builder: Builder): Site[] {
  const users = new Set<{ site: number }>();
  eachAccess(builder.body, (access) => access.site !== PROVED && users.add(access));
  eachStatement(builder.body, (statement) => statement.kind === 'fail' && users.add(statement));
  const kept = [...new Set([...users].map((user) => user.site))].sort((a, b) => a - b);
  const numbers = new Map(kept.map((site, number) => [site, number]));
  for (const user of users) user.site = numbers.get(user.site) as number;
  return kept.map((site): Site => {
    const { place, array, message } = builder.sites[site];
    if (array === undefined) return { kind: 'assert', message, ...positionOf(place) };
    return { kind: 'index', argument: builder.arrays[array].name, ...positionOf(place) };
  });
}
