// What kernel-tests.ts imports.

export const twice = (x) => 2 * x;
export const OFFSET = 1;

export default function clamp(x, most = 5) {
  if (x > most && most > 0) return most;
  return x < 0 ? -x : x;
}
