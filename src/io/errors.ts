// The error for bad input, and the wording that its messages share.

import { printable } from '../base/errors.js';

/** The user's file or argument is at fault; the message says how, and needs no stack. */
export class InputError extends Error {
  override readonly name: string = 'InputError';
}

export { printable };

const LONGEST_QUOTE = 60;

export function quote(text: string): string {
  return `"${printable(text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE)}…` : text)}"`;
}

export function quoteList(texts: readonly string[], most = 8): string {
  const shown = texts.slice(0, most).map(quote).join(', ');
  return texts.length > most ? `${shown} and ${texts.length - most} more` : shown;
}

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'there is no such file or folder. Check the path',
  ENOTDIR: 'part of the path is not a folder. Check the path',
  EISDIR: 'it is a folder. Name a file',
  EACCES: 'permission is denied. Change its permissions or use another path',
  EROFS: 'the file system is read-only. Use another path',
  ENOSPC: 'the disk is full. Make room or use another path',
  Z_BUF_ERROR: 'its gzip data is cut short. Copy or download it again',
  Z_DATA_ERROR: 'its gzip data is damaged. Copy or download it again',
};

/** Rewords what the system or zlib reports about a file. Any other error passes through. */
export function fileError(verb: 'read' | 'write', path: string, error: unknown): unknown {
  if (!(error instanceof Error && 'errno' in error && 'code' in error)) return error;
  const reason = REASONS[String(error.code)] ?? printable(error.message);
  return new InputError(`Cannot ${verb} ${printable(path)}: ${reason}.`, { cause: error });
}

/** A `catch` handler for a promise that reads `path`. */
export const rethrowReading =
  (path: string) =>
  (error: unknown): never => {
    throw fileError('read', path, error);
  };
