// The public names of freshet/algorithms.

export { createPool, type Pool, poolAllocate, poolFree } from './pool.js';
export { cooperativeSum, faultTolerantSum } from './sums.js';
