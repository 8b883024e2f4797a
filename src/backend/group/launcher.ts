// This process's place in a job, from the variables that its launcher set.

import { readFileSync } from 'node:fs';

export interface Place {
  readonly rank: number;
  readonly size: number;
  /** Among the ranks on this machine. */
  readonly localRank: number;
}

export interface Launch extends Place {
  /** Why these ranks cannot form a group, if they cannot. */
  readonly obstacle?: string;
}

const ALONE: Place = { rank: 0, size: 1, localRank: 0 };
/** Slurm numbers a batch script and salloc's shell as steps from here up. */
const FIRST_SPECIAL_STEP = 0xfffffff0;

export const SRUN_ADVICE =
  'Start it with "srun --mpi=pmix", or with "mpirun" inside the allocation. ' +
  'For tasks that should each work alone, use "srun env SLURM_STEP_NUM_TASKS=1 COMMAND"';

function placeFrom(rank = '0', size = '1', localRank = '0'): Place {
  return { rank: Number(rank), size: Number(size) || 1, localRank: Number(localRank) };
}

/** What Linux says of a process, or nothing if it will not. */
function about(proc: string, pid: string | undefined, file: string): string {
  try {
    return readFileSync(`${proc}/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

/** Whether this process runs once, though the variables that it has inherited describe a step of several tasks. */
function runsOnce(env: NodeJS.ProcessEnv, proc: string): boolean {
  // The fields after the command's name, which may hold spaces.
  const [, parent, , , terminal] = about(proc, env.SLURM_TASK_PID, 'stat')
    .replace(/^.*\) /s, '')
    .split(' ');
  // A batch script that was submitted from a step keeps that step's variables.
  if (about(proc, parent, 'cmdline').includes('.batch]')) return true;
  // After `srun --pty bash`, only the first task has a terminal, and what is typed there runs once.
  return env.SLURM_PTY_PORT !== undefined && Number(terminal) > 0 && Number(env.SLURM_TASK_PID) !== process.pid;
}

/** SLURM_NTASKS and SLURM_PROCID are also set for the one process that runs a batch script, so only a step counts. */
function placeInStep(env: NodeJS.ProcessEnv, proc: string): Place {
  if (!(Number(env.SLURM_STEP_ID ?? env.SLURM_STEPID) < FIRST_SPECIAL_STEP)) return ALONE;
  const place = placeFrom(env.SLURM_PROCID, env.SLURM_STEP_NUM_TASKS ?? env.SLURM_NTASKS, env.SLURM_LOCALID);
  return place.size === 1 || runsOnce(env, proc) ? ALONE : place;
}

export function placeInJob(env: NodeJS.ProcessEnv = process.env, proc = '/proc'): Launch {
  // mpirun starts its daemons with srun, so its ranks inherit variables that describe the daemons' step.
  if (env.OMPI_COMM_WORLD_SIZE !== undefined)
    return placeFrom(env.OMPI_COMM_WORLD_RANK, env.OMPI_COMM_WORLD_SIZE, env.OMPI_COMM_WORLD_LOCAL_RANK);
  const step = placeInStep(env, proc);
  // `srun --mpi=pmi2` sets PMI_JOBID beside PMI_SIZE, and MPICH's launcher does not.
  const isSlurmsPmi = env.PMI_JOBID !== undefined && env.SLURM_JOB_ID !== undefined;
  if (Number(env.PMI_SIZE) > 1 && !isSlurmsPmi) {
    const obstacle = "Another MPI's launcher started this job. Start it with Open MPI's mpirun.";
    return { ...placeFrom(env.PMI_RANK, env.PMI_SIZE), obstacle };
  }
  if (step.size === 1 || env.PMIX_RANK !== undefined || env.PMI_FD !== undefined) return step;
  const obstacle = `srun started ${step.size} tasks with neither PMIx nor PMI, so they cannot find each other. ${SRUN_ADVICE}.`;
  return { ...step, obstacle };
}
