// A rank of mpirun that looks like a task of `srun --mpi=pmix`. Its argument is the number of tasks.

import { openGroup } from 'freshet';

const { env } = process;
Object.assign(env, {
  SLURM_STEP_ID: '0',
  SLURM_STEP_NUM_TASKS: process.argv[2],
  SLURM_PROCID: env.OMPI_COMM_WORLD_RANK,
  SLURM_LOCALID: env.OMPI_COMM_WORLD_LOCAL_RANK,
});
for (const name of Object.keys(env)) if (name.startsWith('OMPI_COMM_WORLD_')) delete env[name];

const group = await openGroup('cpu');
const sum = group.device.tensor([group.rank + 1]);
group.allReduce(sum);
console.log(`${group.rank} of ${group.size}: ${await sum.item()}`);
await group.close();
