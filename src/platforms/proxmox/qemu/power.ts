// For a VM under HA, each of these requests only asks the HA manager, so the outcome is awaited on the VM itself.

import type { PowerState } from '../../../guests/observation.ts';
import type { Shutdown } from '../../driver.ts';
import { poll } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { atVm, type VmAddress, vmPath } from '../cluster/vms.ts';
import type { Api, Params } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { taskType } from '../wire/tasks.ts';
import { flagOf, rowOf, textOf } from '../wire/values.ts';
import { withHaAside } from './ha.ts';

export interface Status {
  readonly node: string;
  readonly power: PowerState;
  readonly pid: string;
  readonly lock: string;
  /** Undefined unless HA manages the VM. */
  readonly haState: string | undefined;
}

const TASK_TYPES = {
  start: ['qmstart', 'hastart'],
  shutdown: ['qmshutdown', 'hastop'],
  stop: ['qmstop', 'hastop'],
};

export async function readStatus(api: Api, vm: VmAddress, signal: AbortSignal): Promise<Status> {
  const status = rowOf(await api.get(vmPath(vm, '/status/current'), {}, signal));
  const isPaused = /^(paused|suspended|prelaunch|io-error|internal-error|guest-panicked)$/.test(
    textOf(status.qmpstatus),
  );
  const ha = rowOf(status.ha);
  return {
    node: vm.node,
    power: status.status === 'stopped' ? 'off' : isPaused ? 'paused' : 'on',
    pid: textOf(status.pid),
    lock: textOf(status.lock),
    haState: flagOf(ha.managed) ? textOf(ha.state) : undefined,
  };
}

/** Follows the VM from node to node until `isDone`. */
export function awaitStatus(
  cluster: Cluster,
  id: string,
  signal: AbortSignal,
  isDone: (status: Status, elapsedMs: number) => boolean,
): Promise<Status> {
  const ask = async (elapsedMs: number): Promise<Status | undefined> => {
    const status = await atVm(cluster, id, signal, (guest) => readStatus(cluster.api, guest, signal));
    if (!status) throw new Error(`VM ${id} was deleted while Steady waited for it.`);
    if (isDone(status, elapsedMs)) return status;
    if (status.haState !== 'error') return undefined;
    throw new Error(
      `HA has given up on VM ${id}. See its tasks for the cause, then disable its HA resource and enable it again.`,
    );
  };
  return poll(ask, { signal });
}

/** Returns whether the request went to the HA manager. */
async function request(
  api: Api,
  vm: VmAddress,
  action: keyof typeof TASK_TYPES,
  params: Params,
  task: Task,
): Promise<boolean> {
  const kind = { node: vm.node, id: vm.id, types: TASK_TYPES[action] };
  const path = vmPath(vm, `/status/${action}`);
  const upid = await perform(
    api,
    { method: 'POST', path, params, task: kind, cancellable: action === 'shutdown' },
    task,
  );
  return taskType(upid).startsWith('ha');
}

export async function start(cluster: Cluster, vm: VmAddress, task: Task): Promise<void> {
  const { signal } = task;
  let isUnderHa = false;
  try {
    isUnderHa = await request(cluster.api, vm, 'start', {}, task);
  } catch (error) {
    if (!says(error, /already running/)) throw error;
  }
  if (isUnderHa) await awaitStatus(cluster, vm.id, signal, ({ power }) => power !== 'off');
}

/** HA cuts the power of a guest that does not shut down in time. Unless that is allowed, it is told to stand aside. */
export async function shutDown(
  cluster: Cluster,
  vm: VmAddress,
  { timeoutMs, mayForce }: Shutdown,
  task: Task,
): Promise<boolean> {
  const ask = async (): Promise<boolean> => {
    try {
      if (await request(cluster.api, vm, 'shutdown', { timeout: Math.ceil(timeoutMs / 1000) }, task))
        await awaitStoppedByHa(cluster, vm, task.signal);
      return true;
    } catch (error) {
      if (says(error, /quit\/powerdown failed/)) return false;
      throw error;
    }
  };
  if (mayForce || (await readStatus(cluster.api, vm, task.signal)).haState === undefined) return ask();
  const isOff = await withHaAside(cluster, vm.id, ask, task);
  if (isOff) await awaitStoppedByHa(cluster, vm, task.signal);
  return isOff;
}

export async function powerOff(cluster: Cluster, vm: VmAddress, task: Task): Promise<void> {
  const { signal } = task;
  const [{ haState }, canOverrule] = await Promise.all([
    readStatus(cluster.api, vm, signal),
    cluster.isAtLeast(8, 2, signal),
  ]);
  // A shutdown that somebody else began holds the VM's lock until it ends.
  const params = canOverrule && haState === undefined ? { 'overrule-shutdown': true } : {};
  if (await request(cluster.api, vm, 'stop', params, task)) await awaitStoppedByHa(cluster, vm, signal);
}

/** Until HA has noted the stop, it may start the VM again by itself. */
function awaitStoppedByHa(cluster: Cluster, vm: VmAddress, signal: AbortSignal): Promise<Status> {
  return awaitStatus(
    cluster,
    vm.id,
    signal,
    ({ power, haState }) => power === 'off' && !/^(started|request_stop)$/.test(haState ?? ''),
  );
}
