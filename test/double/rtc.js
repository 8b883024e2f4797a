// NVRTC's and hiprtc's functions. Their code is the source itself, with what it was compiled by and for, as JSON.

import { bytesAt, demand, get64, listAt, put32, put64, refuseUnless, textAt } from './status.js';

export function rtcFunctions(prefix, { version, archs }) {
  const programs = new Map();
  let last = 0;
  const output = (name, kind) => {
    const bytesOf = (program) => {
      const { log = '', code } = programs.get(program);
      demand(name === 'ProgramLog' || code.kind === kind, `the program has no ${name}`);
      return Buffer.from(`${name === 'ProgramLog' ? log : JSON.stringify(code)}\0`);
    };
    return {
      [`Get${name}Size`]: (program, result) => put64(result, bytesOf(program).length),
      [`Get${name}`]: (program, result) => bytesOf(program).copy(bytesAt(result, bytesOf(program).length)),
    };
  };
  const functions = {
    Version(major, minor) {
      put32(major, Math.floor(version / 1000));
      put32(minor, (version % 1000) / 10);
    },
    GetNumSupportedArchs: (result) => put32(result, archs.length),
    GetSupportedArchs: (result) => archs.map((arch, i) => put32(result + 4 * i, arch)),
    CreateProgram(result, source, _name, _count, _headers, _names) {
      programs.set(++last, { source });
      put64(result, last);
    },
    DestroyProgram: (address) => programs.delete(get64(address)),
    CompileProgram(handle, count, table) {
      const program = programs.get(handle);
      const options = listAt(table, count).map(textAt).join(' ');
      const [, form, number, gfx] = /-arch=(?:(sm|compute)_(\d+)|(gfx\S+))/.exec(options);
      if (!gfx && !archs.includes(Number(number))) program.log = 'invalid value for --gpu-architecture (-arch)';
      if (version < 12040 && program.source.includes('cudaGraphSetConditional')) program.log = 'unknown builtin';
      refuseUnless(!program.log, 'INVALID_VALUE');
      const kind = form === 'compute' ? 'ptx' : 'machine';
      program.code = {
        kind,
        arch: gfx ?? Number(number),
        version,
        relocatable: /-rdc/.test(options),
        source: program.source,
      };
    },
    ...output('ProgramLog'),
    ...output('CUBIN', 'machine'),
    ...output('Code', 'machine'),
    ...output('PTX', 'ptx'),
  };
  return Object.fromEntries(Object.entries(functions).map(([name, body]) => [prefix + name, body]));
}
