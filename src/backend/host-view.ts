// Lets the JavaScript thread see unified memory. This makes no call into the driver.

import koffi from 'koffi';

/** Touching the result after the memory has been freed kills the process. */
export function viewAt(address: number, bytes: number): ArrayBuffer {
  return koffi.view(BigInt(address), bytes);
}
