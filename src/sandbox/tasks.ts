import { ApiError, describe, fail } from './errors.ts';
import type { Job } from './job.ts';
import { succeeded, type Task } from './task-history.ts';

const FORK_MS = 1;

/** Starts a worker for the parent's caller, on its node. The parent goes on before the worker begins. */
export function forkTask(parent: Job, type: string, id: string | number, run: (job: Job) => unknown): Task {
  const { cluster, node, caller } = parent;
  const { time, tuning } = cluster;
  const mayRace = caller !== cluster.access.root && cluster.workers.running(node) > 0;
  if (mayRace && cluster.workers.losesFork(tuning.workerRace)) fail('got no worker upid - start worker failed');
  cluster.workers.count(node, 1);
  const pid = cluster.tasks.nextPid();
  const pstart = Math.floor((time.now() - cluster.startedAt) / 10) + 1;
  const starttime = time.epoch();
  const stamp = [pid, pstart, starttime].map((part) => part.toString(16).toUpperCase().padStart(8, '0'));
  const abort = new AbortController();
  const log: string[] = [];
  let warnings = 0;
  const job: Job = {
    cluster,
    node,
    caller,
    signal: abort.signal,
    log: (line) => void log.push(line),
    warn(line) {
      warnings++;
      log.push(`WARN: ${line}`);
    },
    work: async () => {
      await time.sleep(tuning.taskMs, abort.signal);
      const fault = cluster.tasks.faults.take((candidate) => candidate.type === type);
      if (fault) fail(fault.message);
    },
  };
  const finish = (status: string, prefix: string): void => {
    log.push(prefix + status);
    task.exitStatus = status;
    cluster.workers.count(node, -1);
    task.endtime = time.epoch();
  };
  const task: Task = {
    upid: `UPID:${node}:${stamp.join(':')}:${type}:${id}:${caller.id}:`,
    node,
    pid,
    pstart,
    starttime,
    type,
    id: String(id),
    owner: caller.id,
    log,
    interrupt: () => abort.abort(new ApiError(500, 'received interrupt')),
    finished: time
      .sleep(FORK_MS)
      .then(() => run(job))
      .then(
        () => finish(warnings ? `WARNINGS: ${warnings}` : 'OK', 'TASK '),
        (error) => finish(describe(error), 'TASK ERROR: '),
      ),
  };
  cluster.tasks.add(task);
  return task;
}

/** Forks a task and gives its id, which is what most writing endpoints answer. */
export function startTask(parent: Job, type: string, id: string | number, run: (job: Job) => unknown): string {
  return forkTask(parent, type, id, run).upid;
}

/** For calls that may wait for their task: null on success, the task's id if it outlasts the wait. */
export async function awaitBriefly(job: Job, task: Task, seconds?: number, prefix = ''): Promise<string | null> {
  if (!seconds) return task.upid;
  if (!(await job.cluster.time.until(() => task.exitStatus !== undefined, seconds))) return task.upid;
  return succeeded(task) ? null : fail(prefix + task.exitStatus);
}
