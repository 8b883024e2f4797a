// Chooses and opens a back end.

import { DeviceUnavailable } from '../base/errors.js';
import type { Settings } from '../command/protocol.js';
import type { Backend, FaultSink } from './backend.js';

export async function openBackend(settings: Settings, sink: FaultSink): Promise<Backend> {
  const unusable: string[] = [];
  if (settings.kind !== 'cpu') {
    const [{ GpuBackend }, { NoCard }, { VENDORS }] = await Promise.all([
      import('./gpu/backend.js'),
      import('./gpu/driver/driver.js'),
      import('./vendors.js'),
    ]);
    if (settings.kind !== undefined) return await GpuBackend.open(VENDORS[settings.kind], settings, sink);
    for (const vendor of Object.values(VENDORS)) {
      try {
        return await GpuBackend.open(vendor, settings, sink);
      } catch (error) {
        if (!(error instanceof DeviceUnavailable)) throw error;
        if (!(error instanceof NoCard)) unusable.push(`${vendor.maker}'s GPU cannot be used: ${error.message}`);
      }
    }
  }
  const { CpuBackend } = await import('./cpu/backend.js');
  const backend = new CpuBackend(settings, sink);
  if (unusable.length > 0) Object.assign(backend.info, { whyNoGpu: unusable.join('\n') });
  return backend;
}
