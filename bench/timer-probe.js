// How late a 1 ms timer runs, which is what a program's other work would feel.

/** Resolves to the result of `work`, and the lateness of each tick meanwhile. `work` can watch that list grow. */
export async function withTimer(work) {
  const delays = [];
  let timer;
  const tick = () => {
    const dueAt = performance.now() + 1;
    timer = setTimeout(() => {
      delays.push(Math.max(0, performance.now() - dueAt));
      tick();
    }, 1);
  };
  tick();
  return [await work(delays).finally(() => clearTimeout(timer)), delays];
}

export function summary(delays) {
  const sorted = delays.toSorted((a, b) => a - b);
  return { p99: sorted[Math.floor(0.99 * sorted.length)], max: sorted.at(-1), samples: sorted.length };
}
