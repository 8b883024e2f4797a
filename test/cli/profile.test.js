// `freshet profile`, and `--profile` on another command.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { supervise } from '../../dist/base/system/program.js';
import { fileOf, folderOf } from '../io/scratch.js';
import { needsMpi, runRanks } from '../runtime/distributed/mpirun.js';
import { freshet } from './freshet.js';

const LIBRARY = JSON.stringify(new URL('../../dist/index.js', import.meta.url).href);
const programOf = (rest, name = 'bump') =>
  fileOf(
    `import { kernel, open } from ${LIBRARY};
    const gpu = await open();
    const x = gpu.main.zeros('f32', 512);
    const bump = kernel({ x: 'f32[]' }, ({ x }, t) => { x[t.global.x] += 1; }, { name: ${JSON.stringify(name)} });
    for (let i = 0; i < 5; i++) gpu.main.launch(bump, { threads: 512 }, { x });
    console.log((await gpu.main.download(x))[0], ...process.argv.slice(2));
    ${rest}`,
    'program.mjs',
  );

test('--json has the kernel table and the ceilings, and the program keeps its arguments', () => {
  const { cwd, status, stdout, stderr } = freshet([
    'profile',
    programOf(''),
    'a',
    '--json',
    '--out',
    'run',
    '--',
    '--out',
    'b',
    '--help',
  ]);
  assert.deepEqual([status, stderr], [0, '5 a --out b --help\n']);
  const { version, report, trace, program, devices } = JSON.parse(stdout);
  assert.deepEqual([version, report, trace, program], [1, 'run.html', 'run.trace.json', { status: 0, signal: null }]);
  assert.deepEqual(readdirSync(cwd).sort(), [report, trace]);
  const [{ kernels, ceilings }] = devices;
  assert.deepEqual(kernels.map(({ name, calls }) => `${calls} ${name}`).sort(), ['1 download', '1 fill', '5 bump']);
  const bump = kernels.find(({ name }) => name === 'bump');
  assert.deepEqual([bump.line, bump.entry, bump.operations, bump.bytes], [4, 'k_bump', 512, 4096]);
  assert.ok(bump.minUs > 0 && bump.minUs <= bump.medianUs && bump.medianUs <= bump.maxUs);
  assert.ok(
    ceilings.bytesPerSecond > 0 && ceilings.operationsPerSecond.f32 > 0 && ceilings.operationsPerSecond.f64 > 0,
  );
  const { traceEvents } = JSON.parse(readFileSync(join(cwd, trace), 'utf8'));
  assert.equal(traceEvents.filter(({ name }) => name === 'bump').length, 5);
});

test('a program that fails keeps its status and gets its report, in which a name cannot steer the terminal', () => {
  const { cwd, status, stdout } = freshet(['profile', programOf('process.exit(5);', 'red\x1b[31m\n')]);
  assert.equal(status, 5);
  assert.match(
    stdout,
    /^5\n.*busy for.*red.*\[31m.* \(program\.mjs:4\).*ended with status 5.*The report is profile\.html/s,
  );
  assert.ok(!stdout.includes('\x1b'));
  assert.deepEqual(readdirSync(cwd).sort(), ['profile.html', 'profile.trace.json']);
});

test('a program that opens no device gets no files, and its signal is passed on', () => {
  const { cwd, status, stderr } = freshet(['profile', fileOf("process.kill(process.pid, 'SIGKILL');", 'program.mjs')]);
  assert.deepEqual([status, readdirSync(cwd)], [137, []]);
  assert.match(stderr, /opened no device/);
});

test('a program may take its time over the first signal', async (t) => {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const path = fileOf(
    `process.once('SIGTERM', () => process.exit(7));
    process.kill(process.ppid, 'SIGTERM');
    setTimeout(() => {}, 60_000);`,
    'program.mjs',
  );
  const ending = supervise({ path, args: [], nodeFlags: [] }, {}, { patient: true });
  await once(process, 'SIGTERM');
  t.mock.timers.tick(60_000);
  assert.deepEqual(await ending, { status: 7, signal: null, interruption: 'SIGTERM' });
});

test('bad input leaves an earlier report as it was', () => {
  const earlier = '<!doctype html><title>Freshet profile</title>';
  const report = fileOf(earlier, 'run.html');
  const { status, stderr } = freshet(['train', 'missing.csv', '--profile', report]);
  assert.deepEqual([status, readFileSync(report, 'utf8')], [2, earlier]);
  assert.match(stderr, /freshet: Cannot read missing\.csv/);
});

test('bad usage is refused before anything runs', () => {
  const program = fileOf("console.log('ran');", 'program.mjs');
  for (const [args, message, env] of [
    [['profile', program, '--detail', 'all'], /--detail takes one of kernels, graphs/],
    [['profile', program, '--out', 'missing/report.html'], /Cannot write missing\/report\.html/],
    [['profile', fileOf('1,2')], /is not a program/],
    [['profile', folderOf()], /holds no recording/],
    [['bench', '--profile', '--json'], /--profile needs a value/],
    [['bench', '--profile', 'run'], /DETAIL takes one of kernels, graphs/, { FRESHET_PROFILE_DETAIL: 'all' }],
  ]) {
    const { status, stdout, stderr } = freshet(args, { env });
    assert.deepEqual([status, stdout.includes('ran')], [2, false]);
    assert.match(stderr, message);
  }
});

test("--profile leaves a command's own output alone", () => {
  const mesh = fileOf('v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n', 'corner.obj');
  const { cwd, status, stdout, stderr } = freshet([
    'sdf',
    mesh,
    '--grid',
    '2',
    '--profile=run.json',
    '--out',
    'd.npy',
    '--json',
  ]);
  assert.deepEqual([status, JSON.parse(stdout).out], [0, 'd.npy'], stderr);
  assert.match(stderr, /busy for.*The report is run\.html/s);
  assert.ok(JSON.parse(readFileSync(join(cwd, 'run.json'), 'utf8')).traceEvents.some(({ cat }) => cat === 'kernel'));
});

test("a job's ranks record into one folder, and make one report", needsMpi, async () => {
  const program = fileOf(
    `import { openGroup } from ${LIBRARY};
    const group = await openGroup();
    const x = group.device.tensor([1, 2]);
    group.allReduce(x);
    await x.read();
    await group.close();`,
    'rank.mjs',
  );
  const folder = folderOf();
  const job = await runRanks(2, program, [], { env: { FRESHET_PROFILE: folder } });
  assert.equal(job.status, 0, job.stderr);
  const { devices } = JSON.parse(freshet(['profile', folder, '--json']).stdout);
  assert.deepEqual(devices.map(({ name }) => name.split(', ')[1]).sort(), ['rank 0', 'rank 1']);
  for (const { kernels } of devices)
    assert.ok(kernels.some(({ name, bytes }) => name === 'allReduce f32' && bytes === 8));
});
