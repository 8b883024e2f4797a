// Runs a program in a process of its own.

import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const cwd = fileURLToPath(new URL('../..', import.meta.url));

export function runProgram(source, variables = {}) {
  return new Promise((resolve) => {
    const options = { cwd, env: { ...process.env, ...variables }, timeout: 120_000, killSignal: 'SIGKILL' };
    execFile(
      process.execPath,
      [...process.execArgv, '--input-type=module', '--eval', source],
      options,
      (error, stdout, stderr) =>
        resolve({ status: error ? (error.code ?? error.signal) : 0, stdout: stdout.trim(), stderr }),
    );
  });
}
