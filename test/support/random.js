// Seeded choices for property tests.

export function seeded(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  const next = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  for (let i = 0; i < 4; i++) next();
  const below = (count) => Math.floor(next() * count);
  return { next, below, pick: (list) => list[below(list.length)], chance: (share) => next() < share };
}

/** The size of a long sweep: all of it with FRESHET_TEST_FULL=1, which CI sets in a step of its own, and otherwise a quarter. */
export const sweep = (count) => (process.env.FRESHET_TEST_FULL ? count : count / 4);
