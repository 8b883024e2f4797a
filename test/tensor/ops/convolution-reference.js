// A convolution and both its gradients, as one direct loop in f64.

/** Arrays are flat. `dy` is the result's gradient, and the weight is always [outputs, inputs / groups, height, width]. */
export function directConvolution(problem, x, w, dy) {
  const { batch, inputs, outputs, groups, image, window, result, stride, padding, dilation, channelsLast } = problem;
  const at = (n, c, channels, i, j, [height, width]) =>
    channelsLast ? ((n * height + i) * width + j) * channels + c : ((n * channels + c) * height + i) * width + j;
  const [y, dx, dw] = [dy, x, w].map(({ length }) => new Float64Array(length));
  const each = inputs / groups;
  for (let tap = 0; tap < w.length; tap++) {
    const [r, s] = [Math.floor(tap / window[1]) % window[0], tap % window[1]];
    const filter = Math.floor(tap / (window[0] * window[1]));
    const o = Math.floor(filter / each);
    const c = Math.floor(o / (outputs / groups)) * each + (filter % each);
    for (let n = 0; n < batch; n++) {
      for (let p = 0; p < result[0]; p++) {
        for (let q = 0; q < result[1]; q++) {
          const i = p * stride[0] - padding[0] + r * dilation[0];
          const j = q * stride[1] - padding[1] + s * dilation[1];
          if (i < 0 || j < 0 || i >= image[0] || j >= image[1]) continue;
          const from = at(n, c, inputs, i, j, image);
          const to = at(n, o, outputs, p, q, result);
          y[to] += x[from] * w[tap];
          dx[from] += dy[to] * w[tap];
          dw[tap] += dy[to] * x[from];
        }
      }
    }
  }
  return { y, dx, dw };
}
