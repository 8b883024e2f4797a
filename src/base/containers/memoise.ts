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

/** Returns the map's value for `key`, first storing what `make` returns if there is none. */
export function getOrInsert<Key, Value>(
  map: { get(key: Key): Value | undefined; set(key: Key, value: Value): unknown },
  key: Key,
  make: () => NoInfer<Value>,
): Value {
  let value = map.get(key);
  if (value === undefined) {
    value = make();
    map.set(key, value);
  }
  return value;
}

/** Remembers the result for each object, for as long as that object lives. */
export function memoiseWeakly<Key extends object, Result>(make: (key: Key) => Result): (key: Key) => Result {
  const made = new WeakMap<Key, Result>();
  return (key) => {
    const known = made.get(key);
    return (known !== undefined || made.has(key) ? known : made.set(key, make(key)).get(key)) as Result;
  };
}

let objects = 0;

/** A number that no other object has, for use in a key that is text. */
export const identityOf: (value: object) => number = memoiseWeakly(() => objects++);
