// A finding as users see it: what raced with what, where, and the change that would fix it.

import type { Access, Hazard, MemoryHazard, Mode, Source } from '../engine/model.js';
import type { KernelProblem, ThreadSite } from '../kernel/finding.js';
import type { Memory, Op } from '../trace/trace.js';
import type { Kind } from './kinds.js';
import { quoted } from './quoting.js';

/** An op, and the bytes that it touches. `stream` is null on the host. */
export interface Site {
  readonly op: number;
  /** `call` is a CUDA program's call that made no op of its own. */
  readonly type: Op['op'] | 'call';
  readonly name?: string;
  readonly stream: string | null;
  readonly at?: string;
  /** In a CUDA program, the lines that led to `at`, innermost first. */
  readonly calledFrom?: readonly string[];
  /** In a CUDA program, the kernel's line that made the access. */
  readonly kernelAt?: string;
  readonly mode?: Mode;
  readonly offset?: number;
  readonly bytes?: number;
  /** For an op in a graph, the launch that replayed it. */
  readonly launch?: Site;
}

export interface BriefFinding {
  readonly kind: Kind;
  readonly buffer: string | null;
  readonly op: number;
  /** How many more times it happened, where those are not listed. */
  readonly repeats?: number;
}

/** Between the threads of one launch, which is `op`. `buffer` is null for shared memory. */
export interface KernelFinding extends KernelProblem, Omit<BriefFinding, 'kind'> {
  readonly launch: Site;
  /** As the launch's site, but `at` the line of the kernel. */
  readonly access: Omit<Site, 'mode'> & ThreadSite;
  readonly earlier: KernelFinding['access'] | null;
  readonly allocation: null;
}

export type Finding = OpFinding | KernelFinding;

export interface OpFinding extends BriefFinding {
  readonly message: string;
  readonly access: Site;
  readonly earlier: Site | null;
  readonly allocation: (Site & { readonly memory: Memory | 'managed' | 'registered'; readonly device: number }) | null;
  readonly fix: string;
}

export function brief(found: Hazard | Finding): BriefFinding {
  if ('op' in found) return { kind: found.kind, buffer: found.buffer, op: found.op };
  return { kind: found.kind, buffer: found.buffer?.name ?? null, op: found.source.index };
}

function siteOf({ index, type, name, stream, at }: Source): Site {
  return { op: index, type, name, stream: stream?.name ?? null, at };
}

function accessSite({ step, mode, start, end }: Access): Site {
  const launch = step.replayed && siteOf(step.source);
  return { ...siteOf(step.replayed?.source ?? step.source), mode, offset: start, bytes: end - start, launch };
}

function streamOf({ stream }: Source): string {
  return stream ? `stream ${quoted(stream.name)}` : 'the host';
}

function waitBetween({ step: first }: Access, { step: second }: Access): string {
  // Two steps of one replay can be ordered only inside the graph, and any others only outside it.
  const inside = first.source === second.source;
  const from = inside && first.replayed ? first.replayed.source : first.source;
  const to = inside && second.replayed ? second.replayed.source : second.source;
  if (to.stream === undefined)
    return `Make the host sync ${streamOf(from)} between op ${from.index} and op ${to.index}.`;
  return (
    `${inside ? 'In the capture, record' : 'Record'} an event on ${streamOf(from)} after op ${from.index}, ` +
    `and make ${streamOf(to)} wait for it before op ${to.index}.`
  );
}

const NOUNS: Readonly<Record<Mode, string>> = {
  read: 'a read',
  write: 'a write',
  accumulate: 'an accumulation',
  alloc: 'its allocation',
  free: 'the free',
};

function wording({ kind, buffer, access, earlier, firstUnwritten }: MemoryHazard): [message: string, fix: string] {
  const name = quoted(buffer.name);
  const subject = `${NOUNS[access.mode]} ${access.mode === 'accumulate' ? 'into' : 'of'} ${name}`;
  const { index } = access.step.source;
  if (kind === 'uninitialized-read') {
    const own = (access.step.replayed ?? access.step).source.index;
    return [
      `${subject} includes bytes that were never written, the first at offset ${firstUnwritten}`,
      `Write those bytes before op ${own}, with a memset if they should be zero, or leave them out of its range.`,
    ];
  }
  if (earlier === undefined) {
    return [
      `${subject} comes before its allocation, which a capture has stored or refused`,
      `Launch the graph that allocates it before op ${index}, or allocate it outside the capture.`,
    ];
  }
  if (earlier.mode === 'free') {
    const free = (earlier.step.replayed ?? earlier.step).source.index;
    if (kind !== 'double-free') {
      return [`${subject} comes after its free`, `Move the free at op ${free} to follow the buffer's last use.`];
    }
    const replayedTwice = earlier.step.replayed !== undefined && earlier.step.replayed === access.step.replayed;
    const fix = replayedTwice
      ? 'Allocate it in the graph that frees it, or free it outside.'
      : 'Remove one of the frees.';
    return [`${name} is freed a second time`, fix];
  }
  const conflicting = earlier.mode === 'alloc' ? NOUNS.alloc : `an earlier ${NOUNS[earlier.mode].split(' ')[1]}`;
  const message =
    kind === 'implicit-sync'
      ? `${subject} follows ${conflicting} only because a legacy stream, a plain free or a pageable copy happens to wait`
      : `${subject} is not ordered after ${conflicting}`;
  return [message, waitBetween(earlier, access)];
}

export function explain(hazard: Hazard | Finding): Finding {
  if ('op' in hazard) return hazard;
  if (hazard.buffer === null) {
    const { message, source, earlier, fix } = hazard;
    return { ...brief(hazard), message, access: siteOf(source), earlier: siteOf(earlier), allocation: null, fix };
  }
  const { source, bytes, memory, device } = hazard.buffer;
  const [message, fix] = wording(hazard);
  return {
    ...brief(hazard),
    message,
    access: accessSite(hazard.access),
    earlier: hazard.earlier ? accessSite(hazard.earlier) : null,
    allocation: { ...siteOf(source), bytes, memory, device },
    fix,
  };
}
