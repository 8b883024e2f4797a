// Derives the waits between streams from what commands read and write.

import { conflict, covers, Mode } from '../../command/command.js';
import type { Block } from '../memory/memory.js';
import { type Clock, type Command, type StreamState, Use } from './stream-state.js';

/** Past this many unfinished accesses to one block, the older are merged, which can only add waits. */
const LONGEST_HISTORY = 4096;

/**
 * Whether `use` depends on `earlier` in a way that the program cannot see. That is so if `earlier` belongs to a
 * previous allocation in the same block, or if it set the block up, which even an untouched argument needs for its
 * address.
 */
function isHidden(earlier: Use, use: Use): boolean {
  return earlier === use.memory.block.setup || (earlier.memory !== use.memory && conflict(earlier, use));
}

/** The commands on other streams that these accesses must follow and are not yet ordered after, newest first. */
export function conflictsOf(stream: StreamState, accesses: readonly Use[]): Command[] | undefined {
  let conflicts: Command[] | undefined;
  for (let i = 0; i < accesses.length; i++) {
    const use = accesses[i];
    const history = use.memory.block.history;
    for (let j = 0; j < history.length; j++) {
      const earlier = history[j];
      if (!stream.follows(earlier.command) && (isHidden(earlier, use) || (!stream.manual && conflict(earlier, use)))) {
        conflicts ??= [];
        conflicts.push(earlier.command);
      }
    }
  }
  return conflicts?.sort((a, b) => b.number - a.number);
}

/** The stream's clock once it has waited for `source`. What has finished is left out, to keep it short. */
export function clockAfter(stream: StreamState, source: Command): Clock {
  const clock = new Map<StreamState, number>();
  for (const [other, position] of [...stream.clock, ...source.clock, [source.stream, source.position] as const]) {
    if (other !== stream && position > Math.max(other.past, clock.get(other) ?? 0)) clock.set(other, position);
  }
  return clock;
}

/** Adds an access to its block's history, and drops the earlier accesses that it supersedes. */
export function remember(use: Use): void {
  const block = use.memory.block;
  if (!block.tracked) return;
  const { history } = block;
  const { stream } = use.command;
  const writes = (use.mode & Mode.Write) !== 0;
  let kept = 0;
  for (let i = 0; i < history.length; i++) {
    const earlier = history[i];
    const { command } = earlier;
    if (command.past) continue;
    const weaker =
      writes || (command.stream === stream && earlier.mode <= use.mode && (earlier.mode & Mode.Write) === 0);
    if (weaker && earlier !== block.setup && covers(use, earlier) && stream.follows(command)) continue;
    history[kept++] = earlier;
  }
  // Most histories stay short, and V8 reserves 17 slots for an array that grows, so short ones are built at their exact
  // size.
  if (kept === history.length && kept < 3) {
    block.history = kept === 0 ? [use] : kept === 1 ? [history[0], use] : [history[0], history[1], use];
    return;
  }
  history[kept++] = use;
  while (history.length > kept) history.pop();
  if (kept > LONGEST_HISTORY) coarsen(block);
}

/** As `remember`, for a command that may have later ones behind it. It supersedes nothing. */
export function rememberLate(use: Use, command: Command): void {
  use.command = command;
  use.memory.block.history.push(use);
}

/** Drops the accesses that nothing needs to wait for any more. */
export function forgetPast({ history }: Block): void {
  let kept = 0;
  for (let i = 0; i < history.length; i++) if (!history[i].command.past) history[kept++] = history[i];
  while (history.length > kept) history.pop();
}

function coarsen({ history, setup }: Block): void {
  const merged = new Map<string, Use>();
  for (const use of history.splice(0, LONGEST_HISTORY / 2)) {
    const key = use === setup ? 'setup' : `${use.command.stream.id} ${use.mode} ${use.memory.live}`;
    const other = merged.get(key);
    if (other === undefined) {
      merged.set(key, use);
      continue;
    }
    const start = Math.min(use.offset, other.offset);
    const end = Math.max(use.offset + use.bytes, other.offset + other.bytes);
    const hull = new Use(use.memory, start, end - start, use.mode);
    hull.command = use.command;
    merged.set(key, hull);
  }
  history.unshift(...merged.values());
}

/** The newest unfinished user of the block on each stream. */
export function lastUsers(block: Block): Command[] {
  const users = new Map<StreamState, Command>();
  for (const { command } of block.history) {
    if (!command.past && command.position > (users.get(command.stream)?.position ?? 0)) {
      users.set(command.stream, command);
    }
  }
  return [...users.values()];
}
