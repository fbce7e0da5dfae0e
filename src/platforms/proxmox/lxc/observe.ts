import type { PartialContainerSpec } from '../../../guests/container/spec.ts';
import type { GuestAddresses, GuestRef, PowerState } from '../../../guests/observation.ts';
import type { BySlot } from '../../../guests/spec.ts';
import type { Values } from '../../../schema/field.ts';
import type { Observed } from '../../driver.ts';
import { readValues } from '../../shared/field-rules.ts';
import type { Task } from '../../task.ts';
import type { Cluster, Guest } from '../cluster/cluster.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { atGuest, isSameVm, readConfig, vmPath } from '../cluster/vms.ts';
import { addressesIn } from '../guest/addresses.ts';
import type { GuestSource } from '../guest/fields.ts';
import { readStatus } from '../guest/power.ts';
import { volumeFactsOf } from '../guest/succession.ts';
import type { Properties } from '../properties.ts';
import { MOUNT_KEY, sizeOf, volumeAt } from '../volumes/names.ts';
import { hasStatus, isUnreachable } from '../wire/errors.ts';
import { deviceFields } from './fields/devices.ts';
import { isHostPath, mountFields } from './fields/mounts.ts';
import { environmentFields, environmentOf, nativeFields, nativeKeysIn } from './fields/native.ts';
import { nicFields } from './fields/nics.ts';
import { settingRules } from './fields/settings.ts';
import type { ContainerFacts } from './fields/types.ts';

export type ProxmoxContainer = Observed<PartialContainerSpec, VmConfig>;

/** A refresh shares each node's list, and so costs one request for each container, and one more for its addresses. */
export function observe(
  cluster: Cluster,
  ref: GuestRef,
  { signal, isRefresh }: Task,
): Promise<ProxmoxContainer | undefined> {
  const readPower = async (guest: Guest): Promise<{ power: PowerState; pid: string }> => {
    const listed = isRefresh ? (await cluster.on(guest.node).containers.sinceLastWrite(signal)).get(ref.id) : undefined;
    return listed
      ? { power: listed.status === 'stopped' ? 'off' : 'on', pid: listed.pid }
      : readStatus(cluster.api, guest, signal);
  };
  const read = async (guest: Guest): Promise<ProxmoxContainer | undefined> => {
    if (!guest.isContainer) return undefined;
    const [config, { power, pid }, plugsDevices] = await Promise.all([
      readConfig(cluster.api, guest, signal),
      readPower(guest),
      cluster.isAtLeast(9, 0, signal),
    ]);
    if (!isSameVm(config, ref.uuid)) return undefined;
    const { id, node } = config;
    const facts: ContainerFacts = { ...volumeFactsOf(config), ...(plugsDevices && { plugsDevices }) };
    const specIn = (view: Properties): PartialContainerSpec =>
      specOf({ id, node, pool: guest.pool, config: view }, config);
    const stored = specIn(config.stored);
    return {
      id,
      uuid: ref.uuid,
      host: node,
      power,
      boot: pid,
      stored,
      running: config.running.equals(config.stored) ? stored : specIn(config.running),
      borrowed: facts.borrowed ?? [],
      marks: {},
      facts,
      native: { ...config, uuid: ref.uuid },
    };
  };
  return atGuest(cluster, ref.id, signal, read, isRefresh ? 'sinceLastWrite' : 'once');
}

function specOf(source: GuestSource, { running }: VmConfig): PartialContainerSpec {
  const { config } = source;
  const each = (keys: Iterable<string>, read: (key: string) => Values): BySlot<Values> =>
    Object.fromEntries([...keys].map((key) => [key, read(key)]));
  const mountAt = (slot: string): Values => {
    const options = config.inner(slot, 'file');
    const [mount, volume] = [readValues(mountFields, { slot, options }), options.text('file')];
    if (isHostPath(options)) return { ...mount, kind: 'device' };
    // A resize does not reach the size that is noted in a pending change of the same mount.
    const size = volumeAt(running, slot) === volume ? sizeOf(running.inner(slot, 'file')) : undefined;
    return { ...mount, kind: 'volume', volume, size: size ?? mount.size };
  };
  return {
    vm: readValues(settingRules, source),
    mounts: each(config.keys(MOUNT_KEY), mountAt),
    nics: each(config.keys(/^net\d+$/), (key) => readValues(nicFields, config.inner(key, ''))),
    devices: each(config.keys(/^dev\d+$/), (key) => readValues(deviceFields, config.inner(key, 'path'))),
    environment: each(environmentOf(config).keys(), (key) => readValues(environmentFields, { key, config })),
    'proxmox.config': each(nativeKeysIn(config), (key) => readValues(nativeFields, { key, config })),
  };
}

export async function addresses(
  { api }: Cluster,
  container: VmConfig,
  { signal }: Task,
): Promise<GuestAddresses | undefined> {
  // The node fails to look into a container that is just starting or stopping.
  const silence = (error: unknown): undefined => {
    if (!hasStatus(error, 500) && !isUnreachable(error)) throw error;
  };
  return addressesIn(await api.once({ method: 'GET', path: vmPath(container, '/interfaces') }, signal).catch(silence));
}
