// What the shim and Freshet say to each other. The C gets these constants when it is built.

export const SOCKET_VARIABLE = 'FRESHET_CUDART_SOCKET';

/** A request is its message, its flags, the arguments and the stack, in words of 8 bytes. */
export const ARGUMENTS = 10;
export const FRAMES = 24;
export const REQUEST_BYTES = 8 * (2 + ARGUMENTS + FRAMES);

/** How many pageable addresses the shim's `free` looks out for. */
export const WATCHED = 64;

/** From `FirstCall` on, a message is a place in the list of exports. */
export const Message = {
  Process: 0,
  Thread: 1,
  Fault: 2,
  Transfer: 3,
  Free: 4,
  NextHostFunction: 5,
  Exit: 6,
  Driver: 7,
  FirstCall: 8,
} as const;

/** The low byte of the flags is the runtime's major version. */
export const Flag = { Chevrons: 256, Forked: 512 } as const;

/** An answer is a list of actions that ends with `Return`. Each has four values, and text follows a `Print`. */
export const Action = { Return: 0, Protect: 1, Print: 2, Exit: 3 } as const;
export const ACTION_BYTES = 40;

/** What to do after a fault. `Step` runs one instruction and then protects the page again. */
export const Fault = { Foreign: 0, Retry: 1, Step: 2 } as const;

export function definitions(): string[] {
  const capitals = (name: string): string => name.replace(/(?<=.)[A-Z]/g, '_$&').toUpperCase();
  const members = Object.entries({ Message, Flag, Action, Fault }).flatMap(([group, values]) =>
    Object.entries(values).map(([name, value]) => [capitals(group + name), value]),
  );
  const plain = Object.entries({ ARGUMENTS, FRAMES, WATCHED, SOCKET_VARIABLE: `"${SOCKET_VARIABLE}"` });
  return [...plain, ...members].map(([name, value]) => `-D${name}=${value}`);
}
