// Seeded inputs for the kernel tests.

export function range(length, make = (i) => i) {
  return Array.from({ length }, (_, i) => make(i));
}

/** A linear congruential generator, of which only the well-mixed high bits are used. */
export function seeded(seed) {
  let state = BigInt(seed);
  const next = () => {
    state = BigInt.asUintN(64, state * 6364136223846793005n + 1442695040888963407n);
    return Number(state >> 32n);
  };
  const below = (bound) => Math.floor((next() / 2 ** 32) * bound);
  next();
  return { next, below, pick: (items) => items[below(items.length)] };
}
