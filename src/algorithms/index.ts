// The public names of freshet/algorithms.

export { Balancer } from './balancer.js';
export { partitionedMatmul, partitionedReduce } from './partitioned.js';
export { createPool, type Pool, poolAllocate, poolFree } from './pool.js';
export { cooperativeSum, faultTolerantSum } from './sums.js';
