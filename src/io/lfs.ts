// Recognises the stub that a clone without Git LFS leaves in place of a large file.

import { InputError, printable } from './errors.js';

const POINTER = Buffer.from('version https://git-lfs');

export function refuseLfsPointer(path: string, firstBytes: Uint8Array): void {
  if (!POINTER.equals(firstBytes.subarray(0, POINTER.length))) return;
  throw new InputError(
    `${printable(path)} is a Git LFS pointer, not the file itself. Run "git lfs pull" in its folder.`,
  );
}
