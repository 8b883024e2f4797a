// Checks that imports point down the layers. Takes the source folder, by default src/.

import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, posix, sep } from 'node:path';
import { fileURLToPath } from 'node:url';

const CORE = ['base', 'command', 'kernel', 'backend', 'check'];
const APPLICATION = ['base', 'io', 'index'];

/** What each layer may import besides itself: layers, or single modules. The public API, src/index.ts, is the layer "index". */
const MAY_IMPORT = {
  base: [],
  io: ['base'],
  kernel: ['base'],
  command: ['base'],
  backend: ['base', 'command', 'kernel', 'check'],
  check: ['base', 'command', 'kernel'],
  runtime: CORE,
  tensor: [...CORE, 'runtime'],
  index: [...CORE, 'runtime', 'tensor'],
  algorithms: ['index', 'base/dtype'],
  nn: APPLICATION,
  llm: [...APPLICATION, 'nn/index'],
  mesh: APPLICATION,
  apps: [...APPLICATION, 'nn'],
  profile: [...APPLICATION, 'command', 'kernel'],
  cli: [...CORE, 'runtime', 'tensor', 'index', 'io', 'nn', 'llm', 'mesh', 'apps', 'profile'],
};
const MAY_IMPORT_TYPES = { command: ['kernel'] };
const PACKAGE_OWNERS = { koffi: 'backend' };

/** Static imports and re-exports; then bare and dynamic imports, `require`, and a worker's URL. */
const IMPORT =
  /^[ \t]*(?:import|export)\s+(type\s)?[^'";=()]*?\bfrom\s*['"]([^'"]+)['"]|(?:^[ \t]*import\s*|\b(?:import|require|new URL|createRequire\([^)]*\))\(\s*)['"`]([^'"`]+)['"`]/gm;

function layerOf(path) {
  return path.split('/')[0].replace(/\.[jt]s$/, '');
}

function problemWith(file, specifier, typesOnly) {
  const from = layerOf(file);
  if (!specifier.startsWith('.')) {
    const name = specifier.split('/')[0];
    if (name === 'freshet') return 'import by relative path, so that the layer shows';
    const owner = PACKAGE_OWNERS[name] ?? from;
    return owner === from ? undefined : `only ${owner} may import ${name}`;
  }
  const target = posix.join(posix.dirname(file), specifier);
  const to = layerOf(target);
  if (MAY_IMPORT[from].includes(target.replace(/\.js$/, ''))) return;
  if (to === from || MAY_IMPORT[from].includes(to) || (to === '..' && specifier.endsWith('/package.json'))) return;
  // A layer's own files that are not built are reached from dist/ by way of the package's root.
  if (target.startsWith(`../src/${from}/`)) return;
  if (MAY_IMPORT_TYPES[from]?.includes(to)) return typesOnly ? undefined : `${from} may import only types from ${to}`;
  return `${from} may not import ${to}, only ${[from, ...MAY_IMPORT[from]].join(', ')}`;
}

const source = process.argv[2] ?? join(dirname(fileURLToPath(import.meta.url)), '..', 'src');
const files = readdirSync(source, { recursive: true })
  .map((path) => path.replaceAll(sep, '/'))
  .filter((path) => path.endsWith('.ts'))
  .sort();
const problems = [];
for (const file of files) {
  if (!Object.hasOwn(MAY_IMPORT, layerOf(file))) {
    problems.push(`${file}: ${layerOf(file)} is not a layer. Move the file, or add the layer to check-layers.js.`);
    continue;
  }
  const text = readFileSync(join(source, file), 'utf8');
  for (const match of text.matchAll(IMPORT)) {
    const specifier = match[2] ?? match[3];
    const problem = problemWith(file, specifier, match[1] !== undefined);
    if (problem) problems.push(`${file}:${text.slice(0, match.index).split('\n').length}: '${specifier}': ${problem}.`);
  }
}
for (const problem of problems) console.error(problem);
if (problems.length === 0) console.log(`Imports point down in all ${files.length} files.`);
process.exitCode = problems.length > 0 ? 1 : 0;
