// Whether this machine has a vendor's card, when there is no working driver to ask.

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Vendor } from '../vendor.js';

/** The PCI classes of display controllers and of accelerators. */
const CLASSES = [0x03, 0x12];
/** A Radeon with less memory than this is taken for a processor's built-in graphics. Only amdgpu reports the size. */
const LEAST_MEMORY_BYTES = 4 * 2 ** 30;

function numberIn(folder: string, file: string): number {
  try {
    return Number(readFileSync(join(folder, file), 'utf8'));
  } catch {
    return Number.NaN;
  }
}

export function hasCard({ pciVendor }: Vendor, bus = '/sys/bus/pci/devices'): boolean {
  try {
    return readdirSync(bus)
      .map((name) => join(bus, name))
      .some(
        (device) =>
          numberIn(device, 'vendor') === pciVendor &&
          CLASSES.includes(numberIn(device, 'class') >> 16) &&
          !(numberIn(device, 'mem_info_vram_total') < LEAST_MEMORY_BYTES),
      );
  } catch {
    return false;
  }
}

/** Whether the user, or a scheduler, has hidden all of them on purpose. */
export function areHidden({ visibleDevices }: Vendor): boolean {
  return visibleDevices.some((name) => /^(|-1|none|NoDevFiles)$/i.test(process.env[name]?.trim() ?? 'all'));
}
