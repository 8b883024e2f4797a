// `freshet doctor`: the devices and libraries on this machine, and how to install what is missing.

import { type Survey, surveyMachine } from '../../backend/survey.js';
import { printable } from '../../io/errors.js';
import { parseArguments } from '../arguments.js';
import { printJson } from '../output.js';
import { version } from '../version.js';

export const usage = `Usage: freshet doctor [--json]

Lists the devices and libraries on this machine, and how to install each library that is missing.

  --json  print the survey as one JSON object`;

function describeDevice({ name, model, memoryBytes, processors, warpSize, target }: Survey['devices'][number]): string {
  const facts = [
    model,
    `${(memoryBytes / 2 ** 30).toFixed(1)} GiB`,
    `${processors} processors`,
    `warps of ${warpSize}`,
  ];
  return `  ${name.padEnd(8)}${[...facts, ...(target ? [target] : [])].join(', ')}`;
}

function describeLibrary(library: Survey['libraries'][number]): string[] {
  const { name, purpose, required, path, problem, install } = library;
  if (path !== undefined && problem === undefined) {
    return [`  ${name}: ${library.version ?? 'found'}, at ${path}`];
  }
  return [
    `  ${name}: not available`,
    `    ${required ? 'Needed on a GPU' : 'Optional'}: ${purpose}`,
    ...(problem
      ?.trimEnd()
      .split('\n')
      .map((line) => `    ${line}`) ?? []),
    `    To install: ${install}`,
  ];
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags } = parseArguments(args, { json: 'boolean' }, []);
  const survey = await surveyMachine();
  const host = { version: version(), node: process.versions.node, platform: `${process.platform}-${process.arch}` };
  if (flags.json) {
    printJson({ ...host, ...survey });
    return 0;
  }
  const lines = [
    `Freshet ${host.version}, Node ${host.node}, ${host.platform}`,
    '',
    'Devices',
    ...survey.devices.map(describeDevice),
    ...(survey.devices.every((device) => device.kind === 'cpu') ? ['  No GPU found, so the CPU device serves.'] : []),
    '',
    'Libraries',
    ...survey.libraries.flatMap(describeLibrary),
    '',
    ...survey.install.flatMap((command) => ['This installs all that makes the card fast:', `  ${command}`, '']),
    ...survey.caveats,
    `Compiled kernels are cached in ${survey.cacheFolder}`,
  ];
  console.log(lines.map(printable).join('\n'));
  return 0;
}
