// The text of programs that send ops to the process's sink.

const MODULE = new URL('../../dist/check/session.js', import.meta.url).href;

/** Emits `ops` on streams a and b, and then runs `rest`. */
export function programOf(ops, rest = '') {
  return `
    const sink = (await import(${JSON.stringify(MODULE)})).traceSink();
    for (const name of ['a', 'b']) sink?.declareStream(name, 0);
    for (const op of ${JSON.stringify(ops)}) sink?.emit(op);
    ${rest}`;
}
