// The public names of freshet/algorithms.

export {
  Balancer,
  type Chunk as BalancerChunk,
  type Job as BalancerJob,
  type Report as BalancerReport,
} from './balancer.js';
export { partitionedMatmul, partitionedReduce } from './partitioned.js';
export { createPool, type Pool, poolAllocate, poolFree } from './pool.js';
export { cooperativeSum, type FaultTolerantResult, faultTolerantSum } from './sums.js';
