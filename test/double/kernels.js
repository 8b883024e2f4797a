// Runs a launch on the double: reads its parameters as kernel/abi.ts lays them out, and runs its program as JavaScript.

import { DTYPES, widened } from '../../dist/base/dtype.js';
import { fromBits } from '../../dist/base/elements.js';
import { FAULT_LOG, PRINT_LOG } from '../../dist/kernel/abi.js';
import { buildCpuKernel } from '../../dist/kernel/print/js/run.js';
import { demand, get32, get64 } from './status.js';

/** The program and the variant that each text of C was printed from. */
export const printed = new Map();
const scripts = new WeakMap();

/** The back end's own kernels, as ops. */
const OWN = {
  freshet_deliver: ({ memory }, [to, from, bytes, counter, position]) => ({
    reads: memory.ranges(from(), bytes()),
    writes: memory.ranges(to(), bytes()),
    signals: true,
    run: bound([to, from, bytes, counter, position], (to, from, bytes, counter, position) => {
      memory.view(Uint8Array, to, bytes).set(memory.view(Uint8Array, from, bytes));
      memory.view(Uint32Array, counter, 1)[0] = position;
    }),
  }),
  freshet_decide: (card, [handle, value, stop, replay]) => ({
    reads: card.memory.ranges(value(), 4),
    run: bound([handle, value, stop, replay], (handle, ...addresses) => {
      const [value, stopped, replay] = addresses.map((at) => at && card.memory.view(Uint32Array, at, 1)[0]);
      card.get('condition', handle).value = stopped !== 0 && stopped === replay ? 0 : value;
    }),
  }),
  freshet_stamp: ({ memory }, [entries, counts, tag]) => ({
    run: bound([entries, counts, tag], (entries, counts, tag) => {
      const total = memory.view(BigUint64Array, counts, 1);
      total[0] += tag === 0xffff ? (1n << 48n) + 1n : 1n;
      const [count, launch] = [Number(total[0] & 0xffffffffn), Number(total[0] >> 48n) - 1];
      const ns = Math.round(performance.now() * 1e6);
      memory
        .view(Uint32Array, entries + 16 * ((count - 1) % 2 ** 17), 4)
        .set([count, (launch << 16) | tag, ns, ns / 2 ** 32]);
    }),
  }),
};

/** Parameters are read at the launch, and the kernel runs later. */
function bound(parameters, body) {
  const values = parameters.map((read) => read());
  return () => body(...values);
}

/** Fills a record of the pinned log, unless that is full. */
function writeRecord(memory, host, layout, count, fill) {
  const flags = memory.view(Uint32Array, host, 2);
  const at = host + layout.recordsOffset + (count % layout.records) * layout.recordBytes;
  const words = memory.view(Uint32Array, at, layout.recordBytes / 4);
  if (words[0] !== 0) {
    flags[1] = 1;
  } else {
    fill(words, memory.view(BigInt64Array, at, layout.recordBytes / 8));
    words[0] = 1;
  }
  flags[0] = 1;
}

/** What `freshet_fault` and `freshet_print` do. */
function reporters(memory, program, [log, origin, replay]) {
  const words = memory.view(Uint32Array, log, FAULT_LOG.deviceBytes / 4);
  const [faults, , prints] = memory.view(BigUint64Array, log, 3);
  const turn = replay && memory.view(Uint32Array, replay, 1)[0];
  let faulted = false;
  return {
    fault(site, index, bound, thread, block, row) {
      if (replay) words[FAULT_LOG.stopsOffset / 4 + ((replay >>> 6) & 255)] = turn;
      if (faulted) return;
      faulted = true;
      writeRecord(memory, Number(faults), FAULT_LOG, words[2]++, (record, longs) => {
        record.set([site, turn, ...thread, ...block, row], 1);
        longs.set([origin, index, bound].map(BigInt), 5);
      });
    },
    print(print, values) {
      const order = words[3]++;
      const bitsOf = (value, i) =>
        /f/.test(program.prints[print].dtypes[i]) ? new BigInt64Array(Float64Array.of(value).buffer)[0] : BigInt(value);
      writeRecord(memory, Number(prints), PRINT_LOG, order, (record, longs) => {
        record.set([print, turn, order], 1);
        longs.set([BigInt(origin), 0n, ...values.map(bitsOf)], 2);
      });
    },
  };
}

/** The op for a launch of `code`, whose parameters `table` points at. */
export function launchOp(card, code, { blocks, block: launched, sharedBytes, table, early }) {
  // The warps that load a kernel's tiles are not among the threads that its program sees.
  const block = code.program?.tiling ? [code.program.block, 1, 1] : launched;
  const { memory, profile } = card;
  const name = code.program?.name ?? code.entry;
  const slotOf = (i) => get64(table + 8 * i);
  if (OWN[code.entry])
    return {
      name,
      ...OWN[code.entry](
        card,
        [0, 1, 2, 3, 4].map((i) => () => get64(slotOf(i))),
      ),
    };

  const { program, variant } = code;
  demand(program, 'the double cannot run a raw kernel');
  demand(!early || variant.overlapped, 'a kernel starts early, and does not wait for the one before it');
  let place = 0;
  const next = () => slotOf(place++);
  const [reads, writes] = [[], []];
  const args = program.params.map((param) => {
    const slot = next();
    if (!param.array) return fromBits(widened(param.dtype), get32(slot), get32(slot + 4));
    const { storage, bytes } = DTYPES[param.dtype];
    const [address, length] = [get64(slot), get64(next())];
    demand(!variant.aligned || length === 0 || address % 16 === 0, `${param.name} of ${name} is not aligned`);
    if (param.reads || param.writes) (param.writes ? writes : reads).push(...memory.ranges(address, length * bytes));
    return () => memory.view(storage, address, length);
  });
  const threads = [get64(next()), get32(next()), get32(next())];
  const hidden = [next(), next(), next()].map(get64);
  if (program.cooperative) writes.push(...memory.ranges(get64(next()), 8));
  const needed = threads.map((count, axis) => Math.max(1, Math.ceil(count / block[axis])));
  // A grid may have its x folded into z.
  const covered = blocks[0] * (blocks[2] / needed[2]) >= needed[0] && blocks[1] === needed[1];
  demand(covered, `the grid of ${name} does not cover its threads`);
  const run = () => {
    if (card.skipsKernels) return;
    if (!scripts.has(program)) scripts.set(program, buildCpuKernel(program, profile.warpSize));
    const launch = {
      args: args.map((arg) => (typeof arg === 'function' ? arg() : arg)),
      blocks: needed,
      block,
      threads,
    };
    const count = needed[0] * needed[1] * needed[2];
    scripts.get(program)({ ...launch, sharedBytes, ...reporters(memory, program, hidden) }, 0, count);
  };
  return { name, reads, writes, run };
}
