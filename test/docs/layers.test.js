// The layer check passes a sound layout, and catches each kind of fault in one.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';

const SCRIPT = fileURLToPath(new URL('../../scripts/check-layers.js', import.meta.url));
const check = (files) => spawnSync(process.execPath, [SCRIPT, folderOf(files)], { encoding: 'utf8' });

test('imports that point down pass', () => {
  const { status, stderr } = check({
    'command/a.ts': "import type { A } from '../kernel/a.js';",
    'backend/cuda/a.ts': "import koffi from 'koffi';\nimport { a } from '../../kernel/a.js';",
    'index.ts': "export * from './tensor/a.js';",
    'nn/a.ts': "import { a } from '../index.js';\nimport { b } from '../io/b.js';",
    'cli/a.ts': "await import('../backend/a.js');",
  });
  assert.equal(status, 0, stderr);
});

for (const [file, source, message] of [
  ['runtime/a.ts', "\nimport {\n  a,\n} from '../tensor/a.js';", /runtime\/a\.ts:2: .*runtime may not import tensor/],
  ['command/a.ts', "import { a } from '../kernel/a.js';", /only types from kernel/],
  ['nn/a.ts', "export type { A } from '../tensor/a.js';", /nn may not import tensor/],
  ['io/a.ts', "const a = await import('../index.js');", /io may not import index/],
  ['base/a.ts', "import '../io/a.js';", /base may not import io/],
  ['cli/a.ts', "const koffi = createRequire(import.meta.url)('koffi');", /only backend may import koffi/],
  [
    'backend/gpu/a/b.ts',
    "import type { A } from '../../cuda/a.js';",
    /backend\/gpu\/ may not import from backend\/cuda/,
  ],
  ['backend/gpu/a.ts', "await import('../hip/a.js');", /may not import from backend\/hip/],
  ['tensor/a.ts', "declare module '../runtime/a.js' {}", /a\.ts:1: tensor may not add to the classes of runtime/],
  ['nn/a.ts', "import { A as B } from '../index.js';\nB.prototype.b = () => {};", /a\.ts:2: nn may not add to/],
  ['cli/a.ts', "import * as all from '../io/a.js';\nObject.assign(all.A.prototype, {});", /cli may not add to/],
  ['tensor/runtime-methods.ts', "declare module '../kernel/a.js' {}", /may not add to the classes of kernel/],
  ['misc/a.ts', '', /misc is not a layer/],
]) {
  test(`catches ${message.source}`, () => {
    const { status, stderr } = check({ [file]: source });
    assert.equal(status, 1);
    assert.match(stderr, message);
  });
}

const emptyFiles = (count) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`io/${at}.ts`, '']));

test('a cycle of types or through a worker, a listed extension and a full folder pass', () => {
  const { status, stderr } = check({
    'base/a.ts': "import './b.js';\nimport './c.js';",
    'base/b.ts': "import type { A } from './a.js';\nimport './c.js';",
    'base/c.ts': "new Worker(new URL('./a.js', import.meta.url));",
    'tensor/a.ts': "import { B } from './b.js';\ndeclare module './b.js' {}\nB.prototype.a = Array.prototype.at;",
    'tensor/runtime-methods.ts': "import { A } from '../runtime/a.js';\nA.prototype.b = () => {};",
    'backend/cuda/a.ts': "import '../gpu/a.js';",
    ...emptyFiles(16),
  });
  assert.equal(status, 0, stderr);
});

test('catches a cycle, and shows its files', () => {
  const { status, stderr } = check({
    'base/a.ts': "import { type B } from './b.js';",
    'base/b.ts': "export * from './more/c.js';",
    'base/more/c.ts': "await import('../a.js');",
  });
  assert.equal(status, 1);
  assert.match(stderr, /base\/a\.ts -> base\/b\.ts -> base\/more\/c\.ts -> base\/a\.ts/);
});

test('catches a folder with too many files, of any kind', () => {
  const { status, stderr } = check({ ...emptyFiles(16), 'io/a.css': '' });
  assert.equal(status, 1);
  assert.match(stderr, /io\/ has 17 files/);
});
