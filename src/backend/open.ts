// Chooses and opens a back end.

import { DeviceUnavailable } from '../base/errors.js';
import type { Settings } from '../command/protocol.js';
import type { Backend, FaultSink } from './backend.js';

export async function openBackend(settings: Settings, sink: FaultSink): Promise<Backend> {
  if (settings.kind !== 'cpu') {
    const [{ GpuBackend }, { VENDORS }] = await Promise.all([import('./gpu/backend.js'), import('./vendors.js')]);
    if (settings.kind !== undefined) return new GpuBackend(VENDORS[settings.kind], settings, sink);
    for (const vendor of Object.values(VENDORS)) {
      try {
        return new GpuBackend(vendor, settings, sink);
      } catch (error) {
        if (!(error instanceof DeviceUnavailable)) throw error;
      }
    }
  }
  const { CpuBackend } = await import('./cpu/backend.js');
  return new CpuBackend(settings, sink);
}
