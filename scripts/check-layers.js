// Checks the layout of the source: imports point down the layers and form no cycle, no layer adds to another's classes
// unless it is listed here, and folders stay small. Takes the source folder, by default src/.

import { readdirSync, readFileSync, statSync } from 'node:fs';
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
  algorithms: ['base', 'index'],
  nn: APPLICATION,
  llm: [...APPLICATION, 'nn/index'],
  mesh: APPLICATION,
  onnx: [...APPLICATION, 'nn/index'],
  apps: [...APPLICATION, 'nn', 'llm/index'],
  profile: [...APPLICATION, 'command', 'kernel'],
  cli: [...CORE, 'runtime', 'tensor', 'index', 'io', 'nn', 'llm', 'mesh', 'onnx', 'apps', 'profile'],
};
const MAY_IMPORT_TYPES = { command: ['kernel'] };
/** What a folder may import besides what its layer may. */
const FOLDER_MAY_IMPORT = { 'apps/cudart/': ['check', 'kernel', 'backend/kernel-cache', 'backend/shared-file'] };
const PACKAGE_OWNERS = { koffi: 'backend' };
/** Folders that a folder may not import from, though they are in its layer. */
const KEPT_APART = { 'backend/gpu/': ['backend/cuda/', 'backend/hip/'] };
/** The files that add methods to the classes of another layer, and that layer. */
const MAY_EXTEND = { 'tensor/runtime-methods.ts': 'runtime' };
const MOST_FILES = 16;

/** Static imports and re-exports; then bare and dynamic imports, `require`, and a worker's URL. */
const IMPORT =
  /^[ \t]*(?:import|export)\s+(type\s)?[^'";=()]*?\bfrom\s*['"]([^'"]+)['"]|(?:^[ \t]*import\s*|\b(?:import|require|new URL|createRequire\([^)]*\))\(\s*)['"`]([^'"`]+)['"`]/gm;

function layerOf(path) {
  return path.split('/')[0].replace(/\.[jt]s$/, '');
}

function targetOf(file, specifier) {
  return posix.join(posix.dirname(file), specifier);
}

function problemWith(file, specifier, typesOnly) {
  const from = layerOf(file);
  if (!specifier.startsWith('.')) {
    const name = specifier.split('/')[0];
    if (name === 'freshet') return 'import by relative path, so that the layer shows';
    const owner = PACKAGE_OWNERS[name] ?? from;
    return owner === from ? undefined : `only ${owner} may import ${name}`;
  }
  const target = targetOf(file, specifier);
  const to = layerOf(target);
  for (const [folder, others] of Object.entries(KEPT_APART)) {
    const other = others.find((it) => target.startsWith(it));
    if (other && file.startsWith(folder)) return `${folder} may not import from ${other}`;
  }
  const extra = Object.entries(FOLDER_MAY_IMPORT).flatMap(([folder, more]) => (file.startsWith(folder) ? more : []));
  const allowed = [...MAY_IMPORT[from], ...extra];
  if (allowed.includes(target.replace(/\.js$/, ''))) return;
  if (to === from || allowed.includes(to) || (to === '..' && specifier.endsWith('/package.json'))) return;
  if (MAY_IMPORT_TYPES[from]?.includes(to)) return typesOnly ? undefined : `${from} may import only types from ${to}`;
  return `${from} may not import ${to}, only ${[from, ...allowed].join(', ')}`;
}

/** Where a file adds to a module's types, or reaches the prototype of a class that it imports, with that module. */
function* extensionsIn(text) {
  for (const match of text.matchAll(/^declare module ['"](\.[^'"]*)['"]/gm)) yield [match.index, match[1]];
  const imports = [...text.matchAll(/^import\s([^'";]*?)\bfrom\s*['"](\.[^'"]*)['"]/gm)];
  for (const match of text.matchAll(/\b(\w+)(?:\.\w+)*(?:\.prototype\b|\[['"]prototype['"]\])/g)) {
    const origin = imports.find(([, names]) => names.split(/\W+/).includes(match[1]));
    if (origin) yield [match.index, origin[2]];
  }
}

/** One cycle for each import that closes one, as the files along it. */
function cyclesIn(imports) {
  const [cycles, done] = [[], new Set()];
  const visit = (file, path) => {
    if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file]);
    else if (!done.has(file)) {
      for (const next of imports.get(file) ?? []) visit(next, [...path, file]);
      done.add(file);
    }
  };
  for (const file of imports.keys()) visit(file, []);
  return cycles;
}

const source = process.argv[2] ?? join(dirname(fileURLToPath(import.meta.url)), '..', 'src');
const everyFile = readdirSync(source, { recursive: true })
  .filter((path) => statSync(join(source, path)).isFile())
  .map((path) => path.replaceAll(sep, '/'))
  .sort();
const files = everyFile.filter((path) => path.endsWith('.ts'));
const problems = [];
/** What each file loads when it runs. `import { type A }` still loads its module, and only `import type` does not. */
const imports = new Map(files.map((file) => [file, new Set()]));
for (const file of files) {
  const from = layerOf(file);
  if (!Object.hasOwn(MAY_IMPORT, from)) {
    problems.push(`${file}: ${from} is not a layer. Move the file, or add the layer to check-layers.js.`);
    continue;
  }
  const text = readFileSync(join(source, file), 'utf8');
  const report = (at, problem) => problems.push(`${file}:${text.slice(0, at).split('\n').length}: ${problem}.`);
  for (const match of text.matchAll(IMPORT)) {
    const [specifier, typesOnly] = [match[2] ?? match[3], match[1] !== undefined];
    const problem = problemWith(file, specifier, typesOnly);
    if (problem) report(match.index, `'${specifier}': ${problem}`);
    // A worker's URL starts another thread, and loads nothing into this one.
    if (specifier.startsWith('.') && !typesOnly && !match[0].startsWith('new URL')) {
      imports.get(file).add(targetOf(file, specifier).replace(/\.js$/, '.ts'));
    }
  }
  for (const [at, specifier] of extensionsIn(text)) {
    const to = layerOf(targetOf(file, specifier));
    if (to === from || to === MAY_EXTEND[file]) continue;
    report(at, `${from} may not add to the classes of ${to}. Write a function, or see MAY_EXTEND in check-layers.js`);
  }
}
for (const cycle of cyclesIn(imports)) problems.push(`These files import each other: ${cycle.join(' -> ')}.`);
const folders = everyFile.map((path) => posix.dirname(path));
for (const folder of new Set(folders)) {
  const count = folders.filter((it) => it === folder).length;
  if (count > MOST_FILES)
    problems.push(`${folder}/ has ${count} files. Split it, so that it has at most ${MOST_FILES}.`);
}
for (const problem of problems) console.error(problem);
if (problems.length === 0) console.log(`Imports point down, with no cycles, in all ${files.length} files.`);
process.exitCode = problems.length > 0 ? 1 : 0;
