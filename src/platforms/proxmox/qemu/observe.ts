import type { GuestRef, Observation, PowerState } from '../../../guests/observation.ts';
import type { BySlot } from '../../../guests/spec.ts';
import type { PartialVmSpec } from '../../../guests/vm/spec.ts';
import { readFields } from '../../shared/field-rules.ts';
import { unlessAborted } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { ObservedVm } from '../../vm-driver.ts';
import type { Cluster, Guest } from '../cluster/cluster.ts';
import { atVm, findVm, isSameVm, readConfig, refOf, type VmConfig } from '../cluster/vms.ts';
import type { GuestSource } from '../guest/fields.ts';
import { readStatus } from '../guest/power.ts';
import { slotOfKey } from '../guest/slots.ts';
import type { Properties } from '../properties.ts';
import { DISK_KEY, kindOf, sizeOf, volumeAt } from '../volumes/names.ts';
import { factsOf } from './facts.ts';
import { onlyFollowsDrives } from './fields/boot-order.ts';
import { diskFields } from './fields/disks.ts';
import { pciFields, serialFields, usbFields } from './fields/host-devices.ts';
import { nativeFields, nativeKeysIn } from './fields/native.ts';
import { addressKeyOf, nicFields } from './fields/nics.ts';
import { folderFields } from './fields/shared-folders.ts';
import { vmRules } from './fields/vm.ts';

export type ProxmoxVm = ObservedVm<VmConfig>;

// From this many VMs on, one list of each node's VMs is cheaper than asking for each VM's status.
const FLEET_SIZE = 4;

/**
 * A refresh of many VMs shares the cluster's index and each node's list, and so costs one request for each VM. An apply
 * takes only the pool from the index, which it reads again when it makes a VM or changes a pool.
 */
export async function observe(
  cluster: Cluster,
  vm: GuestRef,
  { signal, isRefresh }: Task,
): Promise<ProxmoxVm | undefined> {
  const isFleet = isRefresh && cluster.refreshed++ >= FLEET_SIZE;

  const readPower = async (guest: Guest): Promise<{ power: PowerState; pid: string }> => {
    const listed = isFleet ? (await cluster.on(guest.node).vms.sinceLastWrite(signal)).get(vm.id) : undefined;
    // A node's list shows a paused VM as running. The index does tell, a little late.
    if (!listed || !['running', 'stopped', 'unknown'].includes(guest.status))
      return readStatus(cluster.api, guest, signal);
    return { power: listed.status === 'stopped' ? 'off' : 'on', pid: listed.pid };
  };
  const read = async (guest: Guest): Promise<ProxmoxVm | undefined> => {
    const [config, { power, pid }] = await Promise.all([readConfig(cluster.api, guest, signal), readPower(guest)]);
    return isSameVm(config, vm.uuid)
      ? { ...observationOf(config, guest.pool), power, boot: pid, native: config }
      : undefined;
  };
  return atVm(cluster, vm.id, signal, read, isRefresh ? 'sinceLastWrite' : 'once');
}

/** Of a VM that is known to be off, such as one that this process has made and not started yet. */
export function observationWhileOff(vm: VmConfig, pool: string): ProxmoxVm {
  return { ...observationOf(vm, pool), power: 'off', boot: '', native: vm };
}

/** A clone's plan and apply ask for its source several times, and so does every other clone of it. */
export function observeSource(cluster: Cluster, reference: string, task: Task): Promise<ProxmoxVm | undefined> {
  const { api, sources, sourceSearches } = cluster;
  const known = sources.get(reference);
  if (known) return Promise.resolve(known);
  const search = async (): Promise<ProxmoxVm | undefined> => {
    const signal = api.lifetime;
    // The checks of a copy need these listings next, one after the other.
    for (const listing of [cluster.nodes, cluster.permissions]) listing.prefetch();
    const writesBefore = api.writes;
    const found = await findVm(cluster, reference, signal);
    if (found)
      for (const listing of [cluster.on(found.node).storages, cluster.on(found.node).networks]) listing.prefetch();
    const writes = api.writesTo(found?.id ?? '');
    const listed = found?.stored.flag('template') && (await cluster.index.once(signal)).get(found.id);
    // A template never runs, so the reading that found it is all there is to know.
    const vm =
      found && listed && api.writes === writesBefore
        ? observationWhileOff(found, listed.pool)
        : found && (await observe(cluster, refOf(found), { ...task, signal }));
    if (vm) sources.set(reference, vm.id, vm, writes);
    return vm;
  };
  // One that is under way may have begun before this run changed the guest, so only what it leaves in `sources` counts.
  const earlier = sourceSearches.get(reference)?.catch(() => undefined);
  const next = Promise.resolve(earlier).then(() => sources.get(reference) ?? search());
  sourceSearches.set(reference, next);
  return unlessAborted(next, task.signal);
}

export function observationOf(vm: VmConfig, pool: string): Omit<Observation, 'power' | 'boot'> {
  const { id, uuid, node } = vm;
  const stored = specOf({ id, node, pool, config: vm.stored }, vm);
  const whole = vm.running.equals(vm.stored) ? stored : specOf({ id, node, pool, config: vm.running }, vm);
  const running = { ...whole, nics: nicsOf(vm.running, { withAddresses: false }) };
  const bootOrder = onlyFollowsDrives(vm.stored, vm.running) ? undefined : running.vm.boot_order;
  const facts = factsOf(vm);
  return {
    id,
    uuid,
    host: node,
    stored,
    running: { ...running, vm: { ...running.vm, boot_order: bootOrder } },
    borrowed: facts.borrowed ?? [],
    // A stamp that is missing proves nothing by itself, so `identify` weighs it.
    marks: {},
    facts,
  };
}

function each<T>(keys: readonly string[], read: (key: string) => T): BySlot<T> {
  return Object.fromEntries(keys.map((key) => [slotOfKey(key), read(key)]));
}

function nicsOf(config: Properties, { withAddresses }: { readonly withAddresses: boolean }): PartialVmSpec['nics'] {
  return each(config.keys(/^net\d+$/), (key) =>
    readFields('nics', nicFields, {
      options: config.inner(key, 'model'),
      addresses: withAddresses ? config.inner(addressKeyOf(key), '') : undefined,
    }),
  );
}

function specOf(source: GuestSource, { running }: VmConfig): PartialVmSpec {
  const { config } = source;
  return {
    vm: readFields('vm', vmRules, source),
    disks: each(config.keys(DISK_KEY), (slot) => {
      const options = config.inner(slot, 'file');
      const kind = kindOf(options);
      const disk = { ...readFields('disks', diskFields, { slot, options }), kind };
      if (kind !== 'volume') return disk;
      // A resize does not reach the size that is noted in a pending change of the same disk.
      const volume = options.text('file');
      return {
        ...disk,
        volume,
        size: volumeAt(running, slot) === volume ? sizeOf(running.inner(slot, 'file')) : disk.size,
      };
    }),
    nics: nicsOf(config, { withAddresses: true }),
    serials: each(config.keys(/^serial\d+$/), (key) => readFields('serials', serialFields, config.inner(key, 'host'))),
    pci: each(config.keys(/^hostpci\d+$/), (key) => readFields('pci', pciFields, config.inner(key, 'host'))),
    usb: each(config.keys(/^usb\d+$/), (key) => readFields('usb', usbFields, config.inner(key, 'host'))),
    shared_folders: each(config.keys(/^virtiofs\d+$/), (key) =>
      readFields('shared_folders', folderFields, config.inner(key, 'dirid')),
    ),
    'proxmox.config': Object.fromEntries(
      nativeKeysIn(config).map((key) => [key, readFields('proxmox.config', nativeFields, { key, config })]),
    ),
  };
}
