// Finds the kernel that a report from the device is about.

import { fallbackOf } from '../../backend/fallback/fallbacks.js';
import type { KernelDefinition } from '../../command/command.js';
import type { FallbackLaunch } from '../../command/fallback.js';
import type { DeviceInfo } from '../../command/protocol.js';
import type { Program } from '../../kernel/ir.js';
import type { Subject } from '../order/stream-state.js';

/** The subject itself if it is a kernel, or the kernels that its caller gave as a library call's fallback. */
export function givenKernelsOf(subject: Subject | undefined): KernelDefinition[] {
  if (subject?.type === 'kernel') return [subject];
  return subject && 'fallback' in subject ? (subject.fallback?.launches.map(({ kernel }) => kernel) ?? []) : [];
}

/** Undefined unless the subject is a library call that has a fallback. */
export function fallbackLaunchOf(
  subject: Subject | undefined,
  device: DeviceInfo,
  part = 0,
): FallbackLaunch | undefined {
  if (subject === undefined || subject.type === 'kernel' || subject.type === 'graph' || subject.type === 'timer')
    return;
  return (subject.fallback ?? fallbackOf(subject, device))?.launches[part];
}

/** The subject's own kernel, or that of the launch numbered `part` in its fallback. */
export function programOf(subject: Subject | undefined, device: DeviceInfo, part?: number): Program | undefined {
  return subject?.type === 'kernel' ? subject.program : fallbackLaunchOf(subject, device, part)?.kernel.program;
}
