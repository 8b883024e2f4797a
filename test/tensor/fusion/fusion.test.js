import { describe, test } from 'node:test';
import { compile, scope } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertMatches, Reference } from '../../support/reference.js';
import { randomProgram } from '../expressions.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? 40);
const seeds = Array.from({ length: SEEDS }, (_, seed) => seed);

for (const [name, gpu] of await tunedDevices()) {
  describe(name, () => {
    test('random expressions match the reference, eagerly and compiled', async () => {
      await Promise.all(
        seeds.flatMap((seed) => {
          const { inputs, rows, run } = randomProgram(seed);
          const expected = run(inputs, rows);
          const args = [inputs.map((input) => input.to(gpu)), rows.to(gpu, 'i32')];
          return Object.entries({ eager: scope(() => run(...args)), compiled: compile(run)(...args) }).flatMap(
            ([how, results]) =>
              results.map((result, i) => assertMatches(result, expected[i], 1e-4, `seed ${seed}, ${how}, output ${i}`)),
          );
        }),
      );
    });

    test('random writes in place happen in program order', async () => {
      await Promise.all(
        seeds.map(async (seed) => {
          const random = seeded(seed);
          const initial = [[4, 4], [4, 4], [4, 4], [4], []].map((shape) => Reference.random(shape, random));
          const steps = Array.from({ length: 5 }, () => {
            const [to, a, b] = [random.below(5), random.below(5), random.below(3)];
            const mix = random.pick([
              (v) => v[b],
              (v) => v[b].transpose(),
              (v) => v[a].add(v[b]).mul(0.5),
              (v) => v[b].transpose().sub(v[a]).tanh(),
              (v) => v[b].matmul(v[b]).tanh(),
              (v) => v[b].softmax(0).add(v[a]),
            ]);
            return [to, (v) => (to < 3 ? mix(v) : mix(v).mean(to === 3 ? 0 : undefined)), to < 3 && random.chance(0.2)];
          });
          const state = initial.map((value) => value.to(gpu));
          const step = compile(() => {
            const before = state[0].add(state[3]);
            for (const [to, value, flipped] of steps)
              (flipped ? state[to].transpose() : state[to]).assign(value(state));
            return [before, state[1]];
          });
          const expected = [...initial];
          const checks = [];
          for (let call = 0; call < 2; call++) {
            const before = expected[0].add(expected[3]);
            for (const [to, value, flipped] of steps)
              expected[to] = flipped ? value(expected).transpose() : value(expected);
            const wanted = [before, expected[1], ...expected];
            checks.push(
              ...[...step(), ...state].map((tensor, i) =>
                assertMatches(tensor, wanted[i], 1e-4, `seed ${seed}, call ${call}, tensor ${i}`),
              ),
            );
          }
          await Promise.all(checks);
        }),
      );
    });

    test('a chain far longer than one kernel holds', async () => {
      const x = Reference.random([7], seeded(1));
      const chain = (start) =>
        Array.from({ length: 300 }).reduce((value) => value.mul(0.5).add(value.tanh()).sub(start), start);
      await assertMatches(compile(chain)(x.to(gpu)), chain(x), 1e-4);
    });

    test('more tensors than one kernel takes', async () => {
      const many = Array.from({ length: 300 }, (_, i) => Reference.random([3], seeded(i)));
      const total = (list) => list.reduce((a, b) => a.add(b));
      await assertMatches(compile(total)(many.map((one) => one.to(gpu))), total(many), 1e-4);
    });
  });
}
