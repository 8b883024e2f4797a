// Kernels written in TypeScript: they type-check, and positions name their own lines after any compiler.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { kernel } from 'freshet';
import { installed, needs } from '../../support/installed.js';

const SOURCE = `import { KernelError, kernel, DeviceFault, open } from 'freshet';

interface Unused {
  readonly lines: 'that compilers drop';
}

const at = (x: { readonly [i: number]: number }, i: number): number => {
  return x[i]; // helper
};
const child = kernel({ y: 'f32[]' }, ({ y }, t) => {
  const p = t.vector(t.vector(1, 2) * 3);

  y[t.global.x] = p.x + t.dot(p, p); // child
});
const parent = kernel({ n: 'i32', y: 'f32[]' }, ({ n, y }, t, { at, child }) => {
  t.launch(child, { threads: at(y, n - 2) === 0 && n === 2 ? n : 0 }, { y });
}, { helpers: { at }, kernels: { child } });

const places: unknown[] = [];
try {
  kernel({ y: 'f32[]' }, ({ y }) => {
    y[0] = Math.random(); // error
  });
} catch (error) {
  if (error instanceof KernelError) places.push([error.file, error.line]);
}
const gpu = await open();
for (const n of [2, 9]) {
  const stream = gpu.stream();
  const y = stream.zeros('f32', 1);
  stream.launch(parent, { threads: 1 }, { n, y });
  await stream.download(y).catch((error) => error instanceof DeviceFault && places.push([error.file, error.line]));
}
await gpu.close();
console.log(JSON.stringify(places));
`;

const root = fileURLToPath(new URL('../../..', import.meta.url));
const folder = realpathSync(mkdtempSync(join(tmpdir(), 'freshet-toolchains-')));
after(() => rmSync(folder, { recursive: true }));
const file = join(folder, 'program.mts');
writeFileSync(file, SOURCE);
mkdirSync(join(folder, 'node_modules'));
symlinkSync(root, join(folder, 'node_modules', 'freshet'), 'junction');

const node = (...args) => execFileSync(process.execPath, args, { cwd: folder, encoding: 'utf8', timeout: 120_000 });
const lines = SOURCE.split('\n');
const expected = ['error', 'child', 'helper'].map((mark) => [
  file,
  lines.findIndex((it) => it.endsWith(`// ${mark}`)) + 1,
]);

test('after tsc', needs('typescript'), () => {
  const types = [
    '--types',
    'node',
    '--typeRoots',
    installed('@types'),
    '--skipLibCheck',
    '--lib',
    'es2024,esnext.disposable',
  ];
  node(
    installed('typescript/bin/tsc'),
    file,
    '--strict',
    '--sourceMap',
    '--module',
    'nodenext',
    '--outDir',
    'out',
    ...types,
  );
  assert.deepEqual(JSON.parse(node('out/program.mjs')), expected);
});

test('under tsx', needs('tsx'), () => {
  assert.deepEqual(JSON.parse(node(installed('tsx/dist/cli.mjs'), file)), expected);
});

for (const [tool, helper, constant] of [
  ['tsc', '(0, helpers_1.twice)', 'exports.K'],
  ['esbuild', '(0, import_helpers.twice)', 'import_helpers.K'],
  ['Vite', '(0,__vite_ssr_import_0__.twice)', '__vite_ssr_import_1__.K'],
  ['istanbul', '(cov_a1().b[0][1]++, twice)', '(cov_a1().s[2]++, K)'],
]) {
  test(`a helper and a constant, as ${tool} rewrites them, compile to the same code`, () => {
    const options = { helpers: { twice: (x) => 2 * x }, constants: { K: 3 } };
    const code = (body) => kernel({ y: 'f32[]' }, new Function(`return ({ y }, t) => { ${body} }`)(), options);
    const lines = (value) => `const v_1 = t.vector(y[0], 1); y[0] = ${value} + v_1.x;`;
    assert.equal(code(lines(`${helper}(${constant})`)).source('cpu'), code(lines('twice(K)')).source('cpu'));
  });
}

test("a captured object's field is not taken for a variable of the same name", () => {
  const point_1 = { y: [1] };
  assert.throws(
    () =>
      kernel({ y: 'f32[]' }, ({ y }) => {
        y[0] = point_1.y[0];
      }),
    /cannot capture variables/,
  );
});

test('after esbuild, minified, with the map inline', needs('esbuild'), async () => {
  const { buildSync } = await import('esbuild');
  buildSync({
    entryPoints: [file],
    outfile: join(folder, 'small.mjs'),
    minify: true,
    sourcemap: 'inline',
    format: 'esm',
  });
  assert.deepEqual(JSON.parse(node('small.mjs')), expected);
});
