import { rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { vmId } from '../schema/formats.ts';
import { each, flag, integer, oneOf, splitList, text } from '../schema/spec.ts';
import { succeeded, type Task } from '../task-history.ts';
import { Page, type Params, type Route, route } from './route.ts';

const UPID = /^UPID:[a-zA-Z0-9-]+:[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:[^:\s]+:[^:\s]*:[^:\s]+:$/;
const PAGE = 50;

function isOwn({ caller }: Job, task: Task): boolean {
  return task.owner === caller.id || task.owner.startsWith(`${caller.id}!`);
}

/** A task is known only to the node that ran it. */
function taskOf(job: Job, params: Params, privilege = 'Sys.Audit'): Task {
  const upid = params.text('upid');
  if (!UPID.test(upid)) rejectParams({ upid: 'unable to parse worker upid' });
  const task = job.cluster.tasks.get(upid);
  if (task?.node !== job.node) return rejectParams({ upid: 'no such task' });
  if (!isOwn(job, task)) job.caller.need(`/nodes/${job.node}`, privilege);
  return task;
}

function identity({ upid, node, pid, pstart, starttime, type, id, owner }: Task): Record<string, unknown> {
  const [user, tokenid] = owner.split('!');
  return { upid, node, pid, pstart, starttime, type, id, user, tokenid };
}

function listEntry(task: Task): Record<string, unknown> {
  if (task.exitStatus !== undefined) return { ...identity(task), status: task.exitStatus, endtime: task.endtime };
  return { ...identity(task), user: task.owner, tokenid: undefined, status: 'RUNNING', saved: '0' };
}

function outcome(task: Task): string {
  if (task.exitStatus === undefined) return 'unknown';
  if (task.exitStatus === 'OK') return 'ok';
  return succeeded(task) ? 'warning' : 'error';
}

/** Newest first. Unless `source` says otherwise, running tasks are left out. */
function listTasks(job: Job, params: Params): Page {
  const source = params.optional('source') ?? 'archive';
  const outcomes = params.flag('errors') ? ['warning', 'error'] : splitList(params.optional('statusfilter'));
  const seesAll = job.caller.has(`/nodes/${job.node}`, 'Sys.Audit');
  const matches = (task: Task): boolean =>
    task.node === job.node &&
    (seesAll || isOwn(job, task)) &&
    (source === 'all' || (source === 'active') === (task.exitStatus === undefined)) &&
    task.type === (params.optional('typefilter') ?? task.type) &&
    task.owner.includes(params.text('userfilter')) &&
    task.starttime >= (params.number('since') ?? 0) &&
    task.starttime <= (params.number('until') ?? Infinity) &&
    (outcomes.length === 0 || outcomes.includes(outcome(task)));
  const { tasks } = job.cluster;
  const vmid = params.optional('vmid');
  const entries = (vmid === undefined ? tasks.all() : tasks.about(vmid)).filter(matches).reverse().map(listEntry);
  return new Page(entries, params.number('start') ?? 0, params.number('limit') ?? PAGE);
}

const paging = each('start limit', integer(0));

export const taskRoutes: Route[] = [
  route('GET /nodes/{node}/tasks/{upid}/status', {}, (job, params) => {
    const task = taskOf(job, params);
    return {
      ...identity(task),
      status: task.exitStatus === undefined ? 'running' : 'stopped',
      exitstatus: task.exitStatus,
    };
  }),
  route('GET /nodes/{node}/tasks/{upid}/log', { params: paging }, (job, params) => {
    const lines = taskOf(job, params).log.map((t, index) => ({ n: index + 1, t }));
    return new Page(lines, params.number('start') ?? 0, params.number('limit') ?? PAGE);
  }),
  route('DELETE /nodes/{node}/tasks/{upid}', {}, (job, params) => taskOf(job, params, 'Sys.Modify').interrupt()),
  route(
    'GET /nodes/{node}/tasks',
    {
      params: {
        ...paging,
        ...each('since until', integer()),
        ...each('statusfilter typefilter userfilter', text),
        errors: flag,
        source: oneOf('archive active all'),
        vmid: vmId,
      },
    },
    listTasks,
  ),
  route('GET /cluster/tasks', {}, (job) => {
    const visible = job.cluster.tasks.all().filter((task) => isOwn(job, task) || job.caller.has('/', 'Sys.Audit'));
    const recent = visible.filter((task, index) => task.exitStatus === undefined || index >= visible.length - PAGE);
    return recent.map((task) => ({ ...listEntry(task), status: task.exitStatus })).reverse();
  }),
];
