// Questions to the guest's agent.

import type { GuestAddresses } from '../../../guests/observation.ts';
import { CLOUD_INIT_RESULT, isCloudInitDone } from '../../shared/cloud-init.ts';
import { HttpsError } from '../../shared/https.ts';
import type { Task } from '../../task.ts';
import { type VmConfig, vmPath } from '../cluster/vms.ts';
import type { Api, Params } from '../wire/client.ts';
import { ApiError, hasStatus, isUnreachable } from '../wire/errors.ts';
import { type Row, rowOf, textOf } from '../wire/values.ts';

// A refresh asks once, and must not stall on an agent that hangs. Only a wait asks again, and can give it longer.
const FIRST_PATIENCE_MS = 1000;
const LATER_PATIENCE_MS = 5000;

const askedBefore = new WeakSet<VmConfig>();

/** Undefined if the guest is silent, or its answer is an error. */
async function ask(
  api: Api,
  vm: VmConfig,
  command: string,
  params: Params,
  signal: AbortSignal,
): Promise<Row | undefined> {
  if (!vm.running.inner('agent', 'enabled').flag('enabled')) return undefined;
  const timeoutMs = askedBefore.has(vm) ? LATER_PATIENCE_MS : FIRST_PATIENCE_MS;
  askedBefore.add(vm);
  try {
    return rowOf(await api.once({ method: 'GET', path: vmPath(vm, `/agent/${command}`), params, timeoutMs }, signal));
  } catch (error) {
    const isSilence = isUnreachable(error) || (error instanceof HttpsError && error.failure === 'too-large');
    const isForGood = error instanceof ApiError && /has been disabled|is not allowed/.test(error.detail);
    if (isSilence || (hasStatus(error, 500) && !isForGood)) return undefined;
    throw error;
  }
}

function rowsIn(value: unknown): Row[] {
  return Array.isArray(value) ? value.map(rowOf) : [];
}

export async function addresses(api: Api, vm: VmConfig, { signal }: Task): Promise<GuestAddresses | undefined> {
  const answer = await ask(api, vm, 'network-get-interfaces', {}, signal);
  if (!Array.isArray(answer?.result)) return undefined;
  const byMac = new Map<string, string[]>();
  // Bridges, bonds and VLANs in the guest share the MAC of their NIC.
  for (const nic of rowsIn(answer.result)) {
    const mac = textOf(nic['hardware-address']).toLowerCase();
    const own = rowsIn(nic['ip-addresses']).map((address) => textOf(address['ip-address']));
    byMac.set(mac, [...(byMac.get(mac) ?? []), ...own]);
  }
  return byMac;
}

/** Reading the result file needs a lesser privilege than running `cloud-init status`. */
export async function cloudInitFinished(api: Api, vm: VmConfig, { signal }: Task): Promise<boolean> {
  return isCloudInitDone(textOf((await ask(api, vm, 'file-read', { file: CLOUD_INIT_RESULT }, signal))?.content));
}
