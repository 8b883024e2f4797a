// Gathers what is found in all the processes of a run, and gives it source lines once they have ended.

import { Collection, MOST_DETAILED } from '../../../check/report/collection.js';
import type { Finding, OpFinding, Site } from '../../../check/report/finding.js';
import type { Kind } from '../../../check/report/kinds.js';
import { repeatKey } from '../../../check/report/report.js';
import type { Origin, Stack } from '../host/stacks.js';
import type { Allocation } from '../memory/allocation.js';
import { usesResult } from './result-use.js';
import { sourceLines } from './source-lines.js';

/** A finding that the ordering checker does not make. */
export interface Problem {
  readonly kind: Kind;
  readonly message: string;
  readonly fix: string;
  readonly origin: Origin;
  readonly kernelAt?: string;
  readonly earlier?: Origin;
  readonly allocation?: Allocation;
  /** It is no finding if the code at any of these calls uses the result. */
  readonly unlessUsedAt?: readonly Stack[];
}

interface Entry {
  readonly finding: Finding;
  readonly unlessUsedAt: readonly Stack[];
  repeats: number;
}

/** An algorithm such as `thrust::sort` leaves the wait to the free of its own storage, and no caller can change that. */
function isThrustTemporary(finding: Finding): boolean {
  if (finding.kind !== 'implicit-sync' || 'launch' in finding) return false;
  const { access, earlier, allocation } = finding;
  // Without `-g`, the calls of an inlined algorithm have only their function in common.
  const isOneCall = new Set([access, earlier, allocation].map((site) => site?.at?.replace(/\+0x\w+/, ''))).size === 1;
  return access.type === 'free' && isOneCall && /^(?:cub|thrust)::/.test(earlier?.name ?? '');
}

export class Findings {
  /** What stopped a process, since Freshet cannot do it. */
  readonly unsupported: [message: string, at: Site | undefined][] = [];
  readonly notes: [message: string, at: Site | undefined][] = [];
  readonly #entries = new Map<string, Entry>();
  readonly #unplaced = new Map<object, Stack>();

  /** A copy of the site that `collect` will give its lines. */
  place<S extends Omit<Site, 'mode'>>(site: S, origin: Origin | undefined): S {
    if (origin === undefined) return site;
    const placed = { ...site, launch: origin.launch && this.callSite(origin.launch, site.op) };
    this.#unplaced.set(placed, origin.stack);
    return placed;
  }

  callSite(origin: Origin, op = 0, kernelAt?: string): Site {
    return this.place({ op, type: 'call', name: origin.name, stream: null, kernelAt }, origin);
  }

  /** `make` is called only for the first finding with this key. */
  add(key: string, make: () => Finding, unlessUsedAt: readonly Stack[] = []): void {
    const known = this.#entries.get(key);
    if (known) known.repeats++;
    else if (this.#entries.size < MOST_DETAILED) this.#entries.set(key, { finding: make(), unlessUsedAt, repeats: 0 });
  }

  addProblem(pid: number, op: number, problem: Problem): void {
    const { kind, message, fix, origin, kernelAt, earlier, allocation } = problem;
    const siteOf = ({ origin, bytes, kind, device }: Allocation): OpFinding['allocation'] =>
      this.place(
        {
          op,
          type: 'call',
          name: origin.name,
          stream: null,
          bytes,
          memory: kind,
          device,
        },
        origin,
      );
    const make = (): OpFinding => ({
      kind,
      buffer: allocation?.name ?? null,
      op,
      message,
      access: this.callSite(origin, op, kernelAt),
      earlier: earlier ? this.callSite(earlier, op) : null,
      allocation: allocation && allocation.origin !== origin ? siteOf(allocation) : null,
      fix,
    });
    this.add([pid, kind, origin.stack.id, kernelAt, earlier?.stack.id].join(), make, problem.unlessUsedAt);
  }

  /** Findings of one kind between the same lines become one, with a count of its repeats. */
  async collect(): Promise<Collection> {
    const linesOf = await sourceLines(new Set(this.#unplaced.values()));
    for (const [site, stack] of this.#unplaced) {
      const [at, ...calledFrom] = linesOf(stack);
      Object.assign(site, { at, calledFrom });
    }
    const merged = new Map<string, Finding>();
    for (const { finding, unlessUsedAt, repeats } of this.#entries.values()) {
      let used = false;
      for (const stack of unlessUsedAt) used ||= await usesResult(stack);
      if (used || isThrustTemporary(finding)) continue;
      const key = repeatKey(finding);
      const first = merged.get(key);
      merged.set(key, { ...(first ?? finding), repeats: repeats + (first ? (first.repeats ?? 0) + 1 : 0) });
    }
    const collection = new Collection();
    for (const finding of merged.values()) collection.add(finding);
    return collection;
  }
}
