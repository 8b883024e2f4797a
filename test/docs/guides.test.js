// Follows the tutorial and each guide as a reader would, in a project of its own.
//
// A block whose first line is a comment with a file's name is saved as that file, and every `ts` block must be one.
// In a `console` block, each `$ npx` line is run. The lines under it must come in its output, in that order, where `…`
// stands for any text. It must succeed, unless `$ echo $?` follows with another status.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';
import { installed, needs } from '../support/installed.js';
import { pagesOf } from './links.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const PAGES = pagesOf(ROOT).filter((page) => /^docs\/(tutorial\.md|guides\/)/.test(page));
const LINKS = {
  'node_modules/freshet': ROOT,
  'node_modules/tsx': installed('tsx'),
  // A folder that exists is taken before a name on the Hub, so the guides get a tiny model and download nothing.
  'HuggingFaceTB/SmolLM2-135M-Instruct': join(ROOT, 'test/fixtures/models/llama'),
};
/** `npx tsx` runs what tsc has emitted. Through the link above, tsx would take all of Freshet for source, which is slow. */
const TOOLS = {
  tsx: ([file, ...args]) => [file.replace(/\.ts$/, '.js'), ...args],
  freshet: (args) => [join(ROOT, 'dist/cli/main.js'), ...args],
};
const NEEDS = { skip: needs('typescript').skip || needs('tsx').skip };

function parse(page) {
  const [files, commands] = [{}, []];
  const text = readFileSync(join(ROOT, page), 'utf8').replaceAll('\r\n', '\n');
  for (const [, language, body] of text.matchAll(/^```(\w+)\n(.*?)^```/gms)) {
    const name = /^(?:\/\/|#) ([\w.-]+\.\w+)\n/.exec(body)?.[1];
    if (name) files[name] = body;
    else assert.notEqual(language, 'ts', `${page} has a block that does not start with its file's name:\n${body}`);
    if (language !== 'console') continue;
    for (const entry of body.split(/^\$ /m).slice(1)) {
      const [line, ...output] = entry.trimEnd().split('\n');
      if (line === 'echo $?') commands.at(-1).status = Number(output[0]);
      else commands.push({ line, output, status: 0 });
    }
  }
  return { files, commands };
}

function node(cwd, args) {
  const env = { ...process.env, FORCE_COLOR: '0', NODE_TEST_CONTEXT: undefined };
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd, env, encoding: 'utf8' });
  return { status, printed: stdout + stderr };
}

function patternOf(lines) {
  const escaped = lines.map((line) => line.trim().replace(/[$()*+.?[\\\]^{|}]/g, '\\$&'));
  return new RegExp(escaped.map((line) => `^ *${line.replaceAll('…', '.*')}$`).join('[^]*'), 'm');
}

const workspace = folderOf({ 'package.json': '{ "type": "module" }' });
const projects = PAGES.map((page) => {
  const { files, commands } = parse(page);
  const folder = join(workspace, basename(page, '.md'));
  for (const [path, target] of Object.entries(LINKS)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    symlinkSync(target, join(folder, path), 'junction');
  }
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return { page, folder, files, commands };
});

function compileAll() {
  const compilerOptions = { noEmit: false, sourceMap: true, typeRoots: [installed('@types')] };
  const config = { extends: './tutorial/tsconfig.json', compilerOptions, include: ['*/*.ts'] };
  writeFileSync(join(workspace, 'tsconfig.json'), JSON.stringify(config));
  return node(workspace, [installed('typescript/bin/tsc')]);
}
const checked = NEEDS.skip ? undefined : compileAll();

test("every listing passes the type check, with the tutorial's settings", NEEDS, () => {
  assert.equal(checked.status, 0, checked.printed);
});

for (const { page, folder, files, commands } of projects) {
  test(page, NEEDS, () => {
    const uses = [...commands.map(({ line }) => line), ...Object.values(files).map((text) => text.replace(/.*/, ''))];
    for (const name of Object.keys(files).filter((name) => name.endsWith('.ts'))) {
      const used = uses.some((text) => text.includes(` ${name}`) || text.includes(`./${basename(name, '.ts')}.js`));
      assert.ok(used, `Nothing runs or imports ${name}.`);
    }
    for (const { line, output, status } of commands) {
      const [npx, tool, ...args] = line.split(' ');
      assert.ok(npx === 'npx' && tool in TOOLS, `This test cannot run: ${line}`);
      const result = node(folder, [...process.execArgv, ...TOOLS[tool](args)]);
      assert.equal(result.status, status, `${line}\n${result.printed}`);
      assert.match(result.printed, patternOf(output));
    }
  });
}
