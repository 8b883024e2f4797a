// What is left when a device or a stream ends.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { compile, kernel, open } from 'freshet';
import { collectGarbage } from '../../../dist/base/system/gc.js';
import { runChosen } from '../../../dist/runtime/graph/timed.js';
import { device, openWithThread } from '../../support/devices.js';

async function survivors(references) {
  await nextTurn();
  collectGarbage();
  return references.filter((reference) => reference.deref()).length;
}

test('a device whose thread ends while it is idle is lost, and later work says so', async () => {
  const [cpu, worker] = await openWithThread('cpu');
  const x = cpu.tensor([1, 2]);
  await x.read();
  // An idle device does not keep the process alive, so something else must while its thread ends.
  const alive = setInterval(() => {}, 1000);
  await worker.terminate();
  clearInterval(alive);
  for (const use of [() => x.read(), () => x.add(1), () => cpu.memory(), () => cpu.main.finished()]) {
    await assert.rejects(async () => use(), { name: 'DeviceLost', message: /the device thread ended/ });
  }
  await cpu.close();
});

/** A device, and a function that loses it at once. */
async function doomed() {
  const [cpu, worker] = await openWithThread('cpu');
  return [cpu, () => worker.emit('error', new Error('doomed'))];
}

test('a loss that rejects a question of the program has been seen, so close does not repeat it', async () => {
  const nothing = kernel({ y: 'f32[]' }, ({ y }) => {
    y[0] = 0;
  });
  for (const ask of [(cpu) => cpu.memory(), (cpu) => cpu.prepare(nothing)]) {
    const [cpu, lose] = await doomed();
    const answer = ask(cpu);
    lose();
    await assert.rejects(answer, { name: 'DeviceLost' });
    await cpu.close();
  }
});

test('onFault hears of a loss, even that of an idle device, and it is then seen', async () => {
  const [cpu, worker] = await openWithThread('cpu');
  const heard = [];
  cpu.onFault((error) => heard.push(error.name));
  const alive = setInterval(() => {}, 1000);
  await worker.terminate();
  await nextTurn();
  clearInterval(alive);
  assert.deepEqual(heard, ['DeviceLost']);
  await cpu.close();
});

test('a loss that only timing in the background met is still unseen, so close rejects with it', async () => {
  const [cpu, lose] = await doomed();
  runChosen({ next: () => ({ variant: 0, timed: true }), record() {} }, cpu.main, () => {});
  lose();
  await nextTurn();
  await assert.rejects(cpu.close(), { name: 'DeviceLost' });
});

test('a loss that an access meets is seen by its promise, but not in a graph, where it has none', async () => {
  for (const inGraph of [false, true]) {
    const [cpu, lose] = await doomed();
    const { link } = cpu.context;
    const ask = link.ask.bind(link);
    const met = new Promise((resolve) => {
      link.ask = (query) => {
        const answer = ask(query);
        resolve(lose());
        return answer;
      };
    });
    const host = cpu.main.pinned('f32', 1);
    const access = () => host.access('read', () => {});
    if (inGraph) cpu.graph(() => void access()).launch();
    else await assert.rejects(access(), { name: 'DeviceLost' });
    await met;
    await nextTurn();
    assert.equal(await cpu.close().catch((error) => error.name), inGraph ? 'DeviceLost' : undefined);
  }
});

test('freed streams that waited for one another are not kept', async () => {
  const gpu = await device();
  const x = gpu.main.zeros('u32', 1);
  let release;
  // While this holds them, each stream's clock names the one before.
  gpu.main.callback(() => new Promise((resolve) => (release = resolve)), { writes: [x] });
  const states = Array.from({ length: 50 }, (_, i) => {
    const stream = gpu.stream();
    stream.fill(x, i);
    stream.free();
    return new WeakRef(stream.state);
  });
  while (!release) await nextTurn();
  release();
  await gpu.trim();
  // The abandoned streams' finalizers hold their states for one more collection.
  for (let i = 0; i < 3; i++) await survivors(states);
  assert.ok((await survivors(states)) <= 2);
  assert.deepEqual([...(await gpu.main.download(x))], [49]);
});

test('a compiled function lets go of closed devices', async () => {
  const double = compile((x) => x.mul(2));
  const use = async () => {
    const gpu = await open();
    assert.equal(await double(gpu.tensor(3)).item(), 6);
    await gpu.close();
    return new WeakRef(gpu.context);
  };
  const first = [await use()];
  await use();
  for (let i = 0; i < 1000 && (await survivors(first)) > 0; i++)
    await new Promise((resolve) => setTimeout(resolve, 20));
  assert.equal(await survivors(first), 0);
  double.free();
});
