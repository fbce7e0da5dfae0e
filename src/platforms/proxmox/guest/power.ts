// For a VM under HA, each of these requests only asks the HA manager, so the outcome is awaited on the VM itself.

import type { PowerState } from '../../../guests/observation.ts';
import type { Shutdown } from '../../driver.ts';
import type { Params } from '../../remote.ts';
import { flagOf, rowOf, textOf } from '../../shared/rows.ts';
import { pause, poll } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { atGuest, titleOf, toolOf, type VmAddress, type VmConfig, vmPath } from '../cluster/vms.ts';
import type { Api } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { taskType } from '../wire/tasks.ts';
import { clearHaError, whyHaFailed, withHaAside } from './ha.ts';

export interface Status {
  readonly node: string;
  readonly power: PowerState;
  readonly pid: string;
  readonly lock: string;
  /** Undefined unless HA manages the VM. */
  readonly haState: string | undefined;
}

const LONGEST_CLEAN_UP_MS = 5000;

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
  outlastsError = false,
): Promise<Status> {
  const ask = async (elapsedMs: number): Promise<Status | undefined> => {
    const status = await atGuest(cluster, id, signal, (guest) => readStatus(cluster.api, guest, signal));
    if (!status) throw new Error(`Guest ${id} was deleted while Steady waited for it.`);
    if (isDone(status, elapsedMs)) return status;
    if (status.haState !== 'error' || outlastsError) return undefined;
    throw new Error(
      `HA has given up on guest ${id}. See its tasks for the cause, then disable its HA resource and enable it again.`,
    );
  };
  return poll(ask, { signal });
}

/** Returns whether the request went to the HA manager. */
async function request(
  api: Api,
  vm: VmAddress,
  action: 'start' | 'shutdown' | 'stop',
  params: Params,
  task: Task,
): Promise<boolean> {
  const kind = {
    node: vm.node,
    id: vm.id,
    types: [toolOf(vm).task + action, action === 'start' ? 'hastart' : 'hastop'],
  };
  const path = vmPath(vm, `/status/${action}`);
  const isInEffect = async (signal: AbortSignal): Promise<boolean> =>
    ((await readStatus(api, vm, signal)).power === 'off') !== (action === 'start');
  const write = { method: 'POST', path, params, task: kind, isInEffect, cancellable: action === 'shutdown' } as const;
  const upid = await perform(api, write, task).catch((error) => {
    if (action === 'start' || !says(error, /CT \d+ not running/)) throw error;
  });
  return taskType(upid).startsWith('ha');
}

/** A request that meets a lock waits for it by itself. The HA manager gives up instead, and the VM then has no failover. */
export function awaitUnlocked(cluster: Cluster, id: string, signal: AbortSignal): Promise<Status> {
  return awaitStatus(
    cluster,
    id,
    signal,
    ({ lock, haState }) => haState === undefined || ['', 'suspended'].includes(lock),
  );
}

/**
 * After QEMU has ended, Proxmox starts a clean-up that the API does not show. If that finds the VM running again, it
 * holds the VM's lock for 30 s. How long the stop took is the only measure of how slow the node is.
 */
async function notingCleanUp<T>(cluster: Cluster, { id, isContainer }: VmAddress, stop: () => Promise<T>): Promise<T> {
  const began = performance.now();
  const result = await stop();
  const now = performance.now();
  cluster.cleanedUpAt.set(id, isContainer ? now : now + Math.min(2 * (now - began), LONGEST_CLEAN_UP_MS));
  return result;
}

export async function start(cluster: Cluster, vm: VmConfig, task: Task): Promise<void> {
  const { signal } = task;
  const cleanedUpAt = cluster.cleanedUpAt.get(vm.id);
  if (cleanedUpAt) await pause(Math.max(cleanedUpAt - performance.now(), 0), signal);
  if (vm.running.has('lock')) await awaitUnlocked(cluster, vm.id, signal);
  const since = cluster.api.serverTime();
  let isUnderHa = false;
  try {
    isUnderHa = await request(cluster.api, vm, 'start', {}, task);
  } catch (error) {
    if (!says(error, /already running/)) throw error;
  }
  if (!isUnderHa) return;
  const status = await awaitStatus(
    cluster,
    vm.id,
    signal,
    ({ power, haState }) => power !== 'off' || haState === 'error',
  );
  if (status.power !== 'off') return;
  const reason = await whyHaFailed(cluster, { ...vm, node: status.node }, since, signal);
  // A VM that this process stopped has to be startable again.
  const isCleared = cleanedUpAt !== undefined && (await clearHaError(cluster, vm, task));
  if (isCleared) await awaitStatus(cluster, vm.id, signal, ({ haState }) => haState !== 'error', true);
  throw new Error(
    `HA could not start ${titleOf(vm)}. ${reason}${isCleared ? '' : ' Then disable its HA resource, and enable it again.'}`,
  );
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
      if (says(error, /quit\/powerdown failed|container did not stop/)) return false;
      throw error;
    }
  };
  const { haState } = await awaitUnlocked(cluster, vm.id, task.signal);
  if (mayForce || haState === undefined) return notingCleanUp(cluster, vm, ask);
  const isOff = await withHaAside(cluster, vm, () => notingCleanUp(cluster, vm, ask), task);
  if (isOff) await awaitStoppedByHa(cluster, vm, task.signal);
  return isOff;
}

export async function powerOff(cluster: Cluster, vm: VmAddress, task: Task): Promise<void> {
  const { signal } = task;
  const [{ haState }, canOverrule] = await Promise.all([
    awaitUnlocked(cluster, vm.id, signal),
    cluster.isAtLeast(8, 2, signal),
  ]);
  // A shutdown that somebody else began holds the VM's lock until it ends.
  const params = canOverrule && haState === undefined ? { 'overrule-shutdown': true } : {};
  if (await notingCleanUp(cluster, vm, () => request(cluster.api, vm, 'stop', params, task)))
    await awaitStoppedByHa(cluster, vm, signal);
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
