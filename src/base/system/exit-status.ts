// The status that the process will end with.

/** Sets exit status 1, unless a failure status is already set. `exitCode` may be a string. */
export function failProcess(): void {
  if (!Number(process.exitCode)) process.exitCode = 1;
}
