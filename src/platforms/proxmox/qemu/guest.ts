// Questions to the guest's agent.

import type { GuestAddresses } from '../../../guests/observation.ts';
import type { Params } from '../../remote.ts';
import { CLOUD_INIT_RESULT, isCloudInitDone } from '../../shared/cloud-init.ts';
import { HttpsError } from '../../shared/https-error.ts';
import { type Row, rowOf, textOf } from '../../shared/rows.ts';
import { unlessAborted } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { type VmConfig, vmPath } from '../cluster/vms.ts';
import { addressesIn } from '../guest/addresses.ts';
import { ApiError, hasStatus, isUnreachable } from '../wire/errors.ts';

// A refresh asks once, and must not stall on an agent that hangs. Only a wait asks again, and can give it longer.
const FIRST_PATIENCE_MS = 1000;
const LONGEST_ANSWER_MS = 5000;

const askedBefore = new WeakSet<VmConfig>();

/** Undefined if the guest is silent, or its answer is an error. */
async function ask(
  cluster: Cluster,
  vm: VmConfig,
  command: string,
  params: Params,
  signal: AbortSignal,
): Promise<Row | undefined> {
  if (!vm.running.inner('agent', 'enabled').flag('enabled')) return undefined;
  const patienceMs = askedBefore.has(vm) ? LONGEST_ANSWER_MS : FIRST_PATIENCE_MS;
  askedBefore.add(vm);
  const request = {
    method: 'GET',
    path: vmPath(vm, `/agent/${command}`),
    params,
    timeoutMs: LONGEST_ANSWER_MS,
  } as const;
  // The worker stays busy after we have stopped waiting, so the turn lasts until it answers.
  const answer = new Promise<Row | undefined>((resolve, reject) => {
    void cluster.on(vm.node).agents(async () => {
      const timer = setTimeout(resolve, patienceMs, undefined);
      await cluster.api.once(request, signal).then((reply) => resolve(rowOf(reply)), reject);
      clearTimeout(timer);
    });
  });
  try {
    return await unlessAborted(answer, signal);
  } catch (error) {
    const isSilence = isUnreachable(error) || (error instanceof HttpsError && error.failure === 'too-large');
    const isForGood = error instanceof ApiError && /has been disabled|is not allowed/.test(error.detail);
    if (isSilence || (hasStatus(error, 500) && !isForGood)) return undefined;
    throw error;
  }
}

export async function addresses(cluster: Cluster, vm: VmConfig, { signal }: Task): Promise<GuestAddresses | undefined> {
  const answer = await ask(cluster, vm, 'network-get-interfaces', {}, signal);
  return addressesIn(answer?.result);
}

/** Reading the result file needs a lesser privilege than running `cloud-init status`. */
export async function cloudInitFinished(cluster: Cluster, vm: VmConfig, { signal }: Task): Promise<boolean> {
  return isCloudInitDone(textOf((await ask(cluster, vm, 'file-read', { file: CLOUD_INIT_RESULT }, signal))?.content));
}
