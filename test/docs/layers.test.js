// The layer check passes imports that point down, and catches each kind that does not.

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
  ['misc/a.ts', '', /misc is not a layer/],
]) {
  test(`catches ${message.source}`, () => {
    const { status, stderr } = check({ [file]: source });
    assert.equal(status, 1);
    assert.match(stderr, message);
  });
}
