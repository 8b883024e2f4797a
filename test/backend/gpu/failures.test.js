// Each call of the driver, from each place that makes it, fails in turn: nothing may leak, hang or come out wrong.
// That takes a minute, so only CI does it all, with FRESHET_TEST_FULL=1.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BroadcastChannel } from 'node:worker_threads';
import { DeviceLost } from 'freshet';
import { CUDA } from '../../../dist/backend/cuda/vendor.js';
import { Control } from '../../double/control.js';
import { openDouble } from '../../double/open.js';
import { WORKLOADS } from '../../double/workloads.js';
import { seeded } from '../../support/random.js';

const SAMPLED_SITES = 6;
const channel = 'sites of calls';
/** These need a second card, or another library's memory or code. */
const UNREACHED = ['cuDeviceCanAccessPeer', 'cuMemPoolSetAccess', 'cuPointerGetAttribute', 'cuStreamQuery'];

/** Gives the error, if there was one: an `AssertionError` if results came and were wrong. */
async function attempt({ profile, workload }, setUp) {
  let gpu;
  let failure;
  try {
    gpu = await openDouble(profile, { channel, ...setUp });
    assert.deepEqual(...(await WORKLOADS[workload](gpu)));
  } catch (error) {
    failure = error;
  }
  await gpu?.close().catch((error) => {
    failure ??= error;
  });
  return failure;
}

/** For each site, the first workload that reaches it. */
async function findSites() {
  const sites = new Map();
  const news = new BroadcastChannel(channel);
  const runs = Object.keys(WORKLOADS).map((workload) => ({ profile: 'h100', workload }));
  for (const run of [...runs, { profile: 'no-pools', workload: 'memory' }]) {
    news.onmessage = ({ data }) => sites.has(data) || sites.set(data, run);
    assert.equal(await attempt(run), undefined);
    await nextTurn();
  }
  news.close();
  return sites;
}

test('with a call of the driver made to fail, nothing leaks, hangs or is silently wrong', async (t) => {
  const sites = await findSites();
  const reached = new Set([...sites.keys()].map((site) => site.split(' ')[0]));
  const missed = Object.values(CUDA.calls).filter(([symbol]) => !reached.has(symbol) && !UNREACHED.includes(symbol));
  assert.deepEqual(missed, []);

  const random = seeded(1);
  const all = [...sites.keys()].sort();
  const chosen = process.env.FRESHET_TEST_FULL ? all : Array.from({ length: SAMPLED_SITES }, () => random.pick(all));
  const wrong = [];
  let failed = 0;
  for (const failAt of chosen) {
    const control = new Control();
    const failure = await attempt(sites.get(failAt), { control, failAt });
    // The host may still see a lost device's unified memory, so that and its context are kept.
    const kept = failure instanceof DeviceLost && sites.get(failAt).workload === 'memory' ? 2 : 0;
    // The double answers a misuse with its own stack.
    if (/test\/double/.test(failure?.message) || failure instanceof assert.AssertionError || control.live > kept)
      wrong.push(`${failAt} leaves ${control.live} objects, after: ${failure?.message}`);
    failed += control.failed;
  }
  assert.deepEqual(wrong, []);
  t.diagnostic(`${failed} of ${chosen.length} sites were reached and failed, of ${all.length} in all`);
  // A few sites are reached only with the right timing.
  assert.ok(failed >= 0.8 * chosen.length);
});
