// Tells the user why a GPU could not be opened.

const warned = new Set<string>();

/** A cause may end with a line that holds a command, and a full stop after that would be copied with it. */
export function withDoctor(cause: string): string {
  return `${cause}${cause.endsWith('\n') ? '' : '. '}"freshet doctor" shows what is here.`;
}

/** Warns once per process for each cause. */
export function warnOfUnusableGpu(cause: string): void {
  if (warned.has(cause)) return;
  warned.add(cause);
  process.emitWarning(`Freshet is running on the CPU device. ${withDoctor(cause)} FRESHET_DEVICE=cpu silences this.`, {
    code: 'FRESHET_GPU_UNUSABLE',
  });
}
