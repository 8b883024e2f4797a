// Runs a kernel's text on a device and as plain JavaScript, which is the reference.

import assert from 'node:assert/strict';
import { kernel } from 'freshet';
import { run } from '../run.js';

const STORAGE = { 'u8[]': Uint8Array, 'i32[]': Int32Array, 'u32[]': Uint32Array, 'f32[]': Float32Array };

/** A kernel whose body is `text`. It has its arguments, `t`, and its helpers and constants, all by name. */
export function kernelOf(schema, text, { helpers, constants } = {}) {
  const names = [schema, { ...helpers, ...constants }].map((it) => Object.keys(it).join(', '));
  const fn = new Function(`return ({ ${names[0]} }, t, { ${names[1]} }) => { ${text} }`)();
  return { fn, compiled: kernel(schema, fn, { helpers, constants }) };
}

/** `args` are as for `run`. Integers have no negative zero, so the sign of a zero is not compared. */
export async function agrees(schema, text, args, { threads = 1, ...options } = {}) {
  const { fn, compiled } = kernelOf(schema, text, options);
  const copies = Object.fromEntries(
    Object.entries(args).map(([name, value]) => [
      name,
      schema[name].endsWith('[]') ? new (STORAGE[schema[name]] ?? Float64Array)(value) : value,
    ]),
  );
  for (let x = 0; x < threads; x++) fn(copies, { global: { x } }, { ...options.helpers, ...options.constants });
  const numbers = (values) => [...values].map((it) => Number(it) + 0);
  for (const [name, values] of Object.entries(await run(compiled, { threads }, args))) {
    assert.deepEqual(numbers(values), numbers(copies[name]), `${name} differs from JavaScript's in\n${text}`);
  }
  compiled.free();
}
