import type { PowerState, VmRef } from '../../../guests/observation.ts';
import type { BySlot, Disk, PartialSpec, SettingsOf } from '../../../guests/vm/spec.ts';
import type { Observed, Task } from '../../driver.ts';
import { readFields } from '../../shared/field-rules.ts';
import { OTHERS_DIRECTORIES, slotsInOthersDirectories } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { type Data, numberAt, textAt } from '../wire/data.ts';
import { parsePath } from '../wire/datastores.ts';
import { type DeviceFamily, keyOf, volumeOf } from './devices.ts';
import { factsOf, isMultiWriter } from './facts.ts';
import { diskFields, kindOf } from './fields/disks.ts';
import { readExtraConfig } from './fields/extra-config.ts';
import { pciFields, serialFields, usbFields } from './fields/host-devices.ts';
import { nicFields } from './fields/nics.ts';
import type { DeviceTable, TaggedMachine } from './fields/table.ts';
import { vmFields } from './fields/vm.ts';
import { locate, type Machine } from './machine.ts';
import { FORMER_CORES, notedText, SEED_SLOT } from './notes.ts';
import { DEFAULT_SEED_SLOT, SEED_KEYS } from './update/seed.ts';

/** From this many VMs on, a refresh reads several at a time, and lists all tags at once. */
const FLEET_SIZE = 8;

export async function observe(
  client: Client,
  vm: VmRef,
  { signal, isRefresh }: Task,
): Promise<Observed<TaggedMachine> | undefined> {
  const isFleet = isRefresh === true && client.refreshed++ >= FLEET_SIZE;
  if (isFleet) await client.convoy.join();
  const tagsOn = async (id: string): Promise<string[] | undefined> =>
    (await client.session.isVcenter(signal)) ? client.tagging.namesOn(id, signal, isFleet) : undefined;
  const tags = tagsOn(vm.id);
  // They count only once the VM is known to be there.
  tags.catch(() => undefined);
  const machine = await locate(client, vm, signal);
  if (!machine) return undefined;
  const seen = observationOf({ ...machine, tags: await (machine.ref.id === vm.id ? tags : tagsOn(machine.ref.id)) });
  const elsewhere = await slotsInOthersDirectories(client, machine, signal);
  return { ...seen, borrowed: [...new Set([...seen.borrowed, ...elsewhere])] };
}

export function powerOf(state: string | undefined): PowerState {
  if (state === 'poweredOff') return 'off';
  return state === 'poweredOn' ? 'on' : 'paused';
}

export function observationOf(machine: TaggedMachine): Observed<TaggedMachine> {
  const { ref, uuid, host, values, slots } = machine;
  return {
    id: ref.id,
    uuid,
    host: host?.name ?? '',
    power: powerOf(textAt(values, 'runtime', 'powerState')),
    stored: storedSpec(machine),
    // vSphere refuses what a running guest cannot take, so it runs with all that is stored. Only the NICs' addresses
    // can wait for a boot, and nobody tells which ones the guest booted with.
    running: { vm: {}, nics: Object.fromEntries([...slots.nics.keys()].map((slot) => [slot, {}])) },
    boot: textAt(values, 'runtime', 'bootTime') ?? '',
    borrowed: [...slots.disks].flatMap(([slot, disk]) => (isBorrowed(machine, disk) ? slot : [])),
    facts: factsOf(machine),
    native: machine,
  };
}

export function isBorrowed({ devices }: Machine, disk: Data): boolean {
  if (disk.$type !== 'VirtualDisk') return false;
  const controller = devices.find((device) => keyOf(device) === numberAt(disk, 'controllerKey'));
  const onSharedBus = (textAt(controller, 'sharedBus') ?? 'noSharing') !== 'noSharing';
  const directory = parsePath(volumeOf(disk))?.directory ?? '';
  return disk.vDiskId !== undefined || isMultiWriter(disk) || onSharedBus || OTHERS_DIRECTORIES.includes(directory);
}

/** A seed that another tool wrote counts too, so that an import does not write it anew. */
export function seedSlotOf({ notes, extraConfig }: Machine): string {
  return notedText(notes, SEED_SLOT) ?? (SEED_KEYS.some((key) => extraConfig.has(key)) ? DEFAULT_SEED_SLOT : '');
}

function storedSpec(machine: TaggedMachine): PartialSpec {
  const read = <F extends DeviceFamily>(family: F, table: DeviceTable<F>): BySlot<Partial<SettingsOf<F>>> =>
    Object.fromEntries(
      [...machine.slots[family]].map(([slot, device]) => [slot, readFields(family, table, { machine, slot, device })]),
    );
  const disks: Record<string, Partial<Disk>> = { ...read('disks', diskFields) };
  for (const [slot, device] of machine.slots.disks) {
    const kind = kindOf(device);
    disks[slot] = { ...disks[slot], kind, volume: kind === 'volume' ? volumeOf(device) : '' };
  }
  const seedSlot = seedSlotOf(machine);
  if (/^[a-z]+\d+$/.test(seedSlot)) disks[seedSlot] ??= { kind: 'seed' };
  return {
    vm: {
      ...readFields('vm', vmFields, machine),
      [FORMER_CORES]: Number.parseInt(notedText(machine.notes, FORMER_CORES) ?? '', 10) || 0,
    },
    disks,
    nics: read('nics', nicFields),
    serials: read('serials', serialFields),
    pci: read('pci', pciFields),
    usb: read('usb', usbFields),
    'vsphere.extra_config': readExtraConfig(machine),
  };
}
