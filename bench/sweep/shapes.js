// Shapes from real models. Each function draws one of about `size` elements, by choosing how many rows or images it has.

/** Hidden and feed-forward widths: MiniLM, SmolLM2, BERT, GPT-2, Qwen and Llama. */
const WIDTHS = [384, 576, 768, 896, 1024, 1536, 1600, 2048, 3072, 4096, 4864, 5120, 8192, 11008, 14336];
/** Experts, classes and vocabularies. */
const CLASSES = [64, 256, 1000, 21843, 30522, 32000, 49152, 50257, 128256, 151936];
/** The channels and sides of the stages of small classifiers, ResNet and a U-Net. */
const STAGES = [
  [16, 8],
  [32, 14],
  [64, 112],
  [64, 56],
  [128, 28],
  [256, 14],
  [512, 7],
  [320, 64],
  [640, 32],
];
/** Samples in a frame of audio. */
const FRAMES = [400, 512, 1024, 2048, 4096];

export const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

/** Half of the counts are multiples of 8, as padded batches are. */
function countOf({ random, size }, each) {
  const count = Math.ceil(size / each);
  return count > 32 && random.chance(0.5) ? 8 * Math.ceil(count / 8) : count;
}

/** One of the choices that is at most a quarter of the size, or else the first, which is the smallest. */
const fitting = ({ random, size }, choices, elementsOf) =>
  random.pick(choices.filter((one) => 4 * elementsOf(one) <= size)) ?? choices[0];

const rowsOf = (widths) => (draw) => {
  const width = fitting(draw, widths, (one) => one);
  return [countOf(draw, width), width];
};

export const activations = rowsOf(WIDTHS);
export const logits = rowsOf(CLASSES);
export const frames = rowsOf(FRAMES);
export const vector = (draw) => [countOf(draw, 1)];

export function images(draw) {
  const [channels, side] = fitting(draw, STAGES, ([channels, side]) => channels * side * side);
  return [countOf(draw, channels * side * side), channels, side, side];
}

/** [rows, heads, length, size] */
export function heads(draw) {
  const choices = [3, 8, 12, 32].flatMap((count) => [64, 128].map((size) => [count, size]));
  const [count, size] = fitting(draw, choices, ([count, size]) => 2 * count * size);
  const tokens = countOf(draw, count * size);
  const length = Math.min(tokens, draw.random.pick([197, 512, 1000]));
  return [Math.ceil(tokens / length), count, length, size];
}
