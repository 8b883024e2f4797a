// Solves a Poisson problem by conjugate gradients. The device tests the residual, so the whole solve is one graph launch.

import { pathToFileURL } from 'node:url';
import { compile, kernel, open, whileLoop } from 'freshet';

/** The five-point Laplacian on an n × n grid, with zeros beyond its edges. */
const laplacian = kernel({ n: 'i32', u: 'f32[]', out: 'f32[]' }, ({ n, u, out }, t) => {
  const i = t.global.x;
  const x = i % n;
  const across = (x > 0 ? u[i - 1] : 0) + (x < n - 1 ? u[i + 1] : 0);
  const along = (i >= n ? u[i - n] : 0) + (i + n < u.length ? u[i + n] : 0);
  out[i] = 4 * u[i] - across - along;
});

function apply(u) {
  const out = u.stream.empty('f32', u.size);
  u.stream.launch(laplacian, { threads: u.size }, { n: u.shape[0], u, out });
  return out.asTensor(u.shape);
}

const dot = (a, b) => a.mul(b).sum();

/** Runs until the residual is `tolerance` times that of zero, or for 1,000 steps. */
export const solve = compile((b, tolerance) => {
  const first = dot(b, b);
  const enough = first.mul(tolerance.square());
  const { x, steps } = whileLoop(
    ({ rr, steps }) => rr.gt(enough).mul(steps.lt(1000)),
    ({ x, r, p, rr, steps }) => {
      const ap = apply(p);
      const alpha = rr.div(dot(p, ap));
      const rest = r.sub(ap.mul(alpha));
      const next = dot(rest, rest);
      return { x: x.add(p.mul(alpha)), r: rest, p: rest.add(p.mul(next.div(rr))), rr: next, steps: steps.add(1) };
    },
    { x: b.mul(0), r: b, p: b, rr: first, steps: b.device.zeros([], 'i32') },
  );
  return { x, steps, residual: b.sub(apply(x)).square().sum().div(first).sqrt() };
});

if (import.meta.url === pathToFileURL(process.argv[1]).href) {
  const gpu = await open();
  const { x, steps, residual } = solve(gpu.full([64, 64], 1), 1e-5);
  console.log(`${await steps.item()} steps, relative residual ${(await residual.item()).toExponential(1)}`);
  console.log(`The solution peaks at ${(await x.max().item()).toFixed(1)}.`);
  await gpu.close();
}
