#!/usr/bin/env node
// The `freshet` command: picks a subcommand, and turns its outcome into an exit status.

import { InputError, printable, quote } from '../io/errors.js';
import { takeOption, UsageError } from './arguments.js';
import { printJson } from './output.js';
import { guardOutput } from './stdio.js';
import { version } from './version.js';

/** What a command's module exports. `run` resolves to the exit status, and throws `InputError` for bad input. */
interface Command {
  readonly usage: string;
  run(args: readonly string[]): Promise<number>;
  /** The arguments among which a `--help` is the command's, if that is not all of them. */
  helpArguments?(args: readonly string[]): readonly string[];
}

interface Entry {
  readonly summary: string;
  /** It runs on a device in this process, and so takes --profile. */
  readonly computes?: boolean;
  /** Lazy, so that a command pays only for its own imports. */
  load(): Promise<Command>;
}

const COMMANDS: Readonly<Record<string, Entry>> = {
  train: {
    summary: 'train a classifier or a regression on a CSV file or IDX files',
    computes: true,
    load: () => import('./commands/train.js'),
  },
  predict: { summary: 'apply a trained model to data', computes: true, load: () => import('./commands/predict.js') },
  generate: {
    summary: 'generate text from a language model',
    computes: true,
    load: () => import('./commands/generate.js'),
  },
  finetune: {
    summary: 'train a language model, or an adapter for it, on text or chats',
    computes: true,
    load: () => import('./commands/finetune.js'),
  },
  serve: {
    summary: "serve a language model with OpenAI's API",
    computes: true,
    load: () => import('./commands/serve.js'),
  },
  run: {
    summary: 'run an ONNX model on .npy files, or describe it',
    computes: true,
    load: () => import('./commands/run.js'),
  },
  sdf: { summary: 'find signed distances to a mesh', computes: true, load: () => import('./commands/sdf.js') },
  check: { summary: 'find races in a trace or a program, with no GPU', load: () => import('./commands/check.js') },
  profile: { summary: "show where a program's time goes on its devices", load: () => import('./commands/profile.js') },
  bench: { summary: 'measure the runtime on this machine', computes: true, load: () => import('./commands/bench.js') },
  doctor: { summary: 'list devices and libraries, and what to install', load: () => import('./commands/doctor.js') },
};

const USAGE = `Usage: freshet COMMAND [options]

${Object.entries(COMMANDS)
  .map(([name, { summary }]) => `  ${name.padEnd(10)}${summary}`)
  .join('\n')}

\`freshet COMMAND --help\` lists a command's options, and \`freshet --version\` prints the version.
Exit status: 0 fine, 1 findings or a device fault, 2 bad input or usage.`;

const PROFILE_USAGE = '--profile FILE.html also writes a profile of the run, as `freshet profile` does.';

const isHelp = (arg: string): boolean => arg === '--help' || arg === '-h';

function print(text: string): number {
  console.log(text);
  return 0;
}

async function dispatch([name, ...args]: readonly string[]): Promise<number> {
  if (name === undefined) {
    console.error(USAGE);
    return 2;
  }
  if (name === '--version' || name === '-v') return print(version());
  if (name === 'help' && args.length > 0) return dispatch([args[0], '--help']);
  if (name === 'help' || isHelp(name)) return print(USAGE);
  if (!Object.hasOwn(COMMANDS, name)) {
    throw new UsageError(`There is no command ${quote(name)}. The commands are ${Object.keys(COMMANDS).join(', ')}.`);
  }
  const command = await COMMANDS[name].load();
  const { computes } = COMMANDS[name];
  // What follows `--` is an operand, or belongs to a program.
  const options = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
  if ((command.helpArguments?.(options) ?? options).some(isHelp))
    return print(computes ? `${command.usage}\n\n${PROFILE_USAGE}` : command.usage);
  const { value: path, rest } = computes ? takeOption(args, 'profile') : { value: undefined, rest: args };
  if (path === undefined) return command.run(args);
  const { profiled } = await import('./commands/profile.js');
  return profiled(path, ['freshet', name, ...rest].join(' '), () => command.run(rest));
}

/** Undefined for an error that nobody expected, which is a bug and keeps its stack. */
async function statusOf(error: unknown): Promise<number | undefined> {
  if (error instanceof InputError) return 2;
  const { DeviceFault, DeviceLost, DeviceUnavailable, OutOfMemory } = await import('../index.js');
  if (error instanceof DeviceUnavailable) return 2;
  return [DeviceFault, DeviceLost, OutOfMemory].some((type) => error instanceof type) ? 1 : undefined;
}

guardOutput();

const args = process.argv.slice(2);
try {
  process.exitCode = await dispatch(args);
} catch (error) {
  const status = await statusOf(error);
  if (status === undefined || !(error instanceof Error)) throw error;
  const { rank, size } = (await import('../backend/group/launcher.js')).placeInJob();
  console.error(`freshet: ${size > 1 ? `rank ${rank}: ` : ''}${error.message.split('\n').map(printable).join('\n')}`);
  if (error instanceof UsageError) {
    console.error(`See \`freshet ${Object.hasOwn(COMMANDS, args[0]) ? `${args[0]} ` : ''}--help\`.`);
  }
  if (args.includes('--json') && rank === 0) printJson({ error: error.message });
  process.exitCode = status;
  // Unfinished collectives would keep this rank alive, and mpirun ends the job only when it exits.
  if (size > 1) process.exit();
}
