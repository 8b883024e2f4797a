// The public names of freshet/algorithms.

export { Balancer, type Chunk, type Job, type Report } from './balancer.js';
export { partitionedMatmul, partitionedReduce } from './partitioned.js';
export { createPool, type Pool, poolAllocate, poolFree } from './pool.js';
export { cooperativeSum, type FaultTolerantResult, faultTolerantSum } from './sums.js';
