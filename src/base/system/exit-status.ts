// The status that the process will end with.

/** Keeps a status that already says failure. It may have been given as text. */
export function failProcess(): void {
  if (!Number(process.exitCode)) process.exitCode = 1;
}
