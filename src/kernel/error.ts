// The error for a kernel that does not compile.

import type { Position } from './ir.js';

/** A kernel's text is outside the language. The message shows the line, and says what to write instead. */
export class KernelError extends Error {
  override readonly name = 'KernelError';
  readonly kernel: string;
  /** Absent when the function's text was not found in a file. Then `line` counts from the function's start. */
  readonly file?: string;
  readonly line?: number;
  readonly column?: number;

  /** @internal `caret` is the offset into the position's text, which is an excerpt when the line is long. */
  constructor(kernel: string, problem: string, position?: Position, caret = 0) {
    let message = `Kernel ${JSON.stringify(kernel)}: ${problem}`;
    if (position) {
      const { file, line, column, text } = position;
      const place = file ? `${file}:${line}:${column}` : `line ${line}, column ${column} of the function`;
      message += `\n  at ${place}\n    ${text}\n    ${text.slice(0, caret).replace(/[^\t]/g, ' ')}^`;
    }
    super(message);
    this.kernel = kernel;
    this.file = position?.file;
    this.line = position?.line;
    this.column = position?.column;
  }
}

/** `with` was given a new value for a constant that the text does not read. */
export class UnreadConstant extends KernelError {}
