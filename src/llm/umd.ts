// Loads a WebAssembly library that is a UMD script labelled as a module. It sets globals, so only Freshet's own threads call it.

import { createRequire } from 'node:module';
import { dirname } from 'node:path';

/** Such a script needs CommonJS's names, and exports to the global named `exported`. */
export async function importUmd<Library>(name: string, exported: string): Promise<Library> {
  const require = createRequire(import.meta.url);
  const file = require.resolve(name);
  Object.assign(globalThis, { require, __filename: file, __dirname: dirname(file) });
  const imported = await import(name);
  // Bun runs it as CommonJS, whatever its label.
  return ((globalThis as Record<string, unknown>)[exported] as Library) ?? imported;
}
