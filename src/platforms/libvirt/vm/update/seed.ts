// The first-boot seed: a CD that belongs to the VM, and for Ignition also a file that QEMU hands to the firmware.

import type { Change } from '../../../../guests/change.ts';
import type { BySlot } from '../../../../guests/spec.ts';
import type { Nic, PartialVmSpec, VmSpec } from '../../../../guests/vm/spec.ts';
import { compareSlots } from '../../../../schema/slots.ts';
import { append, children, element, removeChildren } from '../../../shared/xml.ts';
import { type NewVolumes, sourceOf } from '../../volumes/new-volumes.ts';
import type { Definition } from '../domain/definition.ts';
import { FILES_NOTE } from '../domain/own-files.ts';
import type { DiskSource } from '../domain/sources.ts';
import { ADDRESS_KEYS, hasAddress } from '../fields/nics.ts';

const IGNITION_ENTRIES = ['opt/com.coreos/config', 'opt/org.flatcar-linux/config'];

export interface SeedFiles {
  readonly slot: string;
  readonly medium: DiskSource;
  readonly ignitionPath: string | undefined;
}

export function seedSlotOf({ disks }: PartialVmSpec): string | undefined {
  return Object.keys(disks ?? {}).find((slot) => disks?.[slot]?.kind === 'seed');
}

/** A new seed makes cloud-init run again, so a NIC that the seed does not mention leaves it alone. */
export function changesSeed(changes: readonly Change[], stored: PartialVmSpec, desired: VmSpec): boolean {
  const nics: BySlot<Partial<Nic>>[] = [stored.nics ?? {}, desired.nics];
  const { 'cloud_init.dns_servers': servers, 'cloud_init.dns_domain': domain } = desired.vm;
  const hasNetworkConfig = servers.length > 0 || domain !== '' || Object.values(desired.nics).some(hasAddress);
  const isMentioned = (slot: string): boolean =>
    nics.some(
      (each) => hasAddress(each[slot]) || (hasNetworkConfig && Object.keys(each).sort(compareSlots)[0] === slot),
    );
  return changes.some((change) => {
    const key = change.action === 'set' ? change.key : undefined;
    if (change.part === 'vm') return change.path[0] === 'cloud_init' || key === 'ignition';
    if (change.part === 'disks') return change.slot === seedSlotOf(desired);
    const isAddressing = key === undefined || key === 'mac' || ADDRESS_KEYS.some((each) => each === key);
    return change.part === 'nics' && isAddressing && isMentioned(change.slot);
  });
}

/** Every NIC in `desired` must have its MAC. */
export async function uploadSeed(volumes: NewVolumes, uuid: string, slot: string, desired: VmSpec): Promise<SeedFiles> {
  const { renderSeed, seedIso } = await import('../../../../media/seed.ts');
  const { vm, nics, disks } = desired;
  const cloudInit = Object.entries(vm).flatMap(([key, value]) =>
    key.startsWith('cloud_init.') ? [[key.slice('cloud_init.'.length), value]] : [],
  );
  const seed = renderSeed({
    instanceId: uuid,
    name: vm.name,
    os: vm.os,
    cloudInit: Object.fromEntries(cloudInit),
    ignition: vm.ignition,
    nics: Object.entries(nics).map(([nicSlot, nic]) => ({
      slot: nicSlot,
      mac: nic.mac,
      ipv4: { address: nic['ipv4.address'], gateway: nic['ipv4.gateway'] },
      ipv6: { address: nic['ipv6.address'], gateway: nic['ipv6.gateway'] },
    })),
  });
  const besideDisk = Object.values(disks).find((disk) => disk.kind === 'volume' && disk.storage)?.storage;
  const pool = await volumes.pool(disks[slot]?.storage, besideDisk);
  if (vm.ignition && !pool.holdsFiles) {
    throw new Error(
      `Ignition needs a file, and the pool "${pool.ref.name}" holds none. Set disks.${slot} = { cloud_init = true, storage = "…" }.`,
    );
  }
  const medium = await volumes.upload(pool, 'seed', '.iso', seedIso(seed));
  const ignition = vm.ignition ? await volumes.upload(pool, 'ignition', '.json', Buffer.from(vm.ignition)) : undefined;
  return { slot, medium: sourceOf(medium), ignitionPath: ignition?.path };
}

export function writeIgnitionEntries(domain: Definition, path: string | undefined): void {
  const tables = children(domain.root, 'sysinfo').filter(({ attributes }) => attributes.type === 'fwcfg');
  const isReplaced = (file = ''): boolean => path !== undefined || domain.notes.list(FILES_NOTE).includes(file);
  for (const table of tables) {
    removeChildren(table, ({ attributes: { name = '', file } }) => IGNITION_ENTRIES.includes(name) && isReplaced(file));
  }
  const table = tables[0] ?? element('sysinfo', { type: 'fwcfg' });
  if (tables.length === 0) append(domain.root, table);
  if (path)
    append(
      table,
      IGNITION_ENTRIES.map((name) => element('entry', { name, file: path })),
    );
  removeChildren(domain.root, (each) => each === table && children(table).length === 0);
}
