// Chooses and opens a back end.

import { DeviceUnavailable } from '../base/errors.js';
import type { Settings } from '../command/protocol.js';
import type { Backend, FaultSink } from './backend.js';

export async function openBackend(settings: Settings, sink: FaultSink): Promise<Backend> {
  if (settings.kind !== 'cpu') {
    try {
      const { GpuBackend } = await import('./gpu/backend.js');
      return new GpuBackend(settings, sink);
    } catch (error) {
      if (settings.kind === 'cuda' || !(error instanceof DeviceUnavailable)) throw error;
    }
  }
  const { CpuBackend } = await import('./cpu/backend.js');
  return new CpuBackend(settings, sink);
}
