// The rule for where an op runs, for ops that launch kernels of their own. `tensor/dispatch.ts` has it inline, for speed.

/** The first stream that is not its device's main one, or else the first. */
export function chooseStream<S extends { readonly device: { readonly main: unknown } }>(streams: readonly S[]): S {
  return streams.find((stream) => stream !== stream.device.main) ?? streams[0];
}
