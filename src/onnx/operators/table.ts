// The operators that are plain tensor code, by type. Those outside ONNX's own domain have theirs as a prefix.

import { CASTS } from './casts.js';
import { ELEMENTWISE } from './elementwise.js';
import { GENERATORS } from './generators.js';
import { CONVOLUTIONS } from './images/convolution.js';
import { DETECTION } from './images/detection.js';
import { POOLING } from './images/pooling.js';
import { RESIZING } from './images/resize.js';
import { SAMPLING } from './images/sampling.js';
import { INDEXING } from './indexing.js';
import { LOSSES } from './losses.js';
import { MATMULS } from './matmul.js';
import { NORMS } from './norms.js';
import type { Operators } from './operands.js';
import { LINEAR_QUANTISATION } from './quantised/linear.js';
import { PACKED } from './quantised/packed.js';
import { QUANTISED_PRODUCTS } from './quantised/products.js';
import { CELLS } from './recurrent/cells.js';
import { LINEAR_ATTENTION } from './recurrent/linear-attention.js';
import { REDUCTIONS } from './reductions.js';
import { ROTARY } from './rotary.js';
import { SELECTING } from './selecting.js';
import { SEQUENCES } from './sequences.js';
import { SHAPES } from './shapes.js';
import { SIGNAL } from './signal.js';

export const OPERATORS: Operators = {
  ...CASTS,
  ...ELEMENTWISE,
  ...GENERATORS,
  ...CONVOLUTIONS,
  ...DETECTION,
  ...POOLING,
  ...RESIZING,
  ...SAMPLING,
  ...INDEXING,
  ...LOSSES,
  ...MATMULS,
  ...NORMS,
  ...LINEAR_QUANTISATION,
  ...PACKED,
  ...QUANTISED_PRODUCTS,
  ...CELLS,
  ...LINEAR_ATTENTION,
  ...REDUCTIONS,
  ...ROTARY,
  ...SELECTING,
  ...SEQUENCES,
  ...SHAPES,
  ...SIGNAL,
};
