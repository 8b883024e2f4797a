import assert from 'node:assert/strict';
import { test } from 'node:test';
import { adaptive, compile, kernel } from 'freshet';
import { Chooser } from '../../../dist/runtime/graph/chooser.js';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertMatches, Reference } from '../../support/reference.js';

const [, gpu] = (await tunedDevices()).at(-1);

/** Times have 20% of noise, one in twenty is an outlier, and each comes eight calls late. Gives the choice at each call. */
function simulate(seed, calls, meanOf) {
  const [random, chooser, late] = [seeded(seed), new Chooser(2), []];
  return Array.from({ length: calls }, (_, call) => {
    const { variant, timed } = chooser.next();
    const noise = (1 + 0.2 * (2 * random.next() - 1)) * (random.chance(0.05) ? 10 : 1);
    late.push(timed && [variant, meanOf(variant, call) * noise]);
    const arrived = late.length > 8 && late.shift();
    if (arrived) chooser.record(...arrived);
    return chooser.best;
  });
}

const switches = (choices) => choices.filter((choice, i) => i > 0 && choice !== choices[i - 1]).length;

test('fed noisy timings, the choice settles on the faster variant, stays there, and follows a real change', () => {
  for (let seed = 0; seed < 30; seed++) {
    const choices = simulate(seed, 10_000, (variant, call) => ((variant === 1) === call < 5000 ? 1 : 1.5));
    assert.deepEqual([choices[1000], choices[4999], choices[6000], choices[9999]], [1, 1, 0, 0], `seed ${seed}`);
    assert.equal(switches(choices.slice(1000)), 1, `seed ${seed}`);
  }
});

test('between equal variants, noise does not make it oscillate', () => {
  for (let seed = 0; seed < 30; seed++)
    assert.ok(switches(simulate(seed, 10_000, () => 1).slice(100)) <= 1, `seed ${seed}`);
});

test('adaptive finds the variant that does a thousandth of the work', async () => {
  const crawl = kernel({ rounds: 'i32', x: 'f32[]' }, ({ rounds, x }) => {
    let value = x[0];
    for (let i = 0; i < rounds; i++) value = Math.sqrt(value * value);
    x[0] = value + 1;
  });
  const step = adaptive([300_000, 300].map((rounds) => (x) => gpu.main.launch(crawl, { threads: 1 }, { rounds, x })));
  const x = gpu.zeros([1]);
  for (let i = 0; i < 30; i++) step(x);
  assert.equal(await x.item(), 30);
  await gpu.memory();
  await gpu.memory();
  assert.equal(step.choice(x), 1);
});

test('a compiled function whose kernel spills also tries a segmented graph, with the same results', async () => {
  const inspect = gpu.inspectLaunch;
  gpu.inspectLaunch = async (...args) => ({ ...(await inspect.apply(gpu, args)), localBytes: 64 });
  const x = Reference.random([33], seeded(1));
  const chain = (start) =>
    Array.from({ length: 30 }).reduce((value) => value.mul(0.5).add(value.tanh()).sub(start), start);
  const [compiled, input] = [compile(chain), x.to(gpu)];
  const sizes = new Set();
  const { timeline } = gpu.context;
  const enqueue = timeline.enqueue;
  timeline.enqueue = (command) => {
    if (command.subject?.type === 'graph') sizes.add(command.subject.steps.length);
    enqueue.call(timeline, command);
  };
  // The second graph is built in the background, while the first one serves.
  for (let i = 0; i < 5000 && sizes.size < 2; i++) await assertMatches(compiled(input), chain(x), 1e-4);
  assert.ok(sizes.size === 2 && Math.max(...sizes) > 2 * Math.min(...sizes), `${[...sizes]} steps`);
});
