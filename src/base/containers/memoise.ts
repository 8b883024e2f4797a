// Functions that work out each result once.

/** `make` takes plain data, and results are kept for good: this is for small families, such as kernels by dtype. */
export function memoise<Args extends readonly unknown[], Result>(
  make: (...args: Args) => Result,
): (...args: Args) => Result {
  const made = new Map<string, Result>();
  return (...args) => {
    const key = JSON.stringify(args);
    if (!made.has(key)) made.set(key, make(...args));
    return made.get(key) as Result;
  };
}
