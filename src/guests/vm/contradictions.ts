// Inputs that cannot go together, on any platform and whatever the VM has.

import { IP_FAMILIES, staticAddress } from '../../schema/addresses.ts';
import { type Inputs, inputAt, isUnknown } from '../../schema/inputs.ts';
import { listInWords, type Path, type Problem } from '../../schema/problem.ts';
import { parseSlot } from '../../schema/slots.ts';
import type { Intent } from '../kind.ts';
import { DISK_BUSES } from './disk-fields.ts';
import { type PartialVmSpec, vmLayout } from './spec.ts';

const DISK_CONTENTS = ['image', 'copy_of', 'attach', 'device', 'iso', 'cloud_init'];
const DEVICE_BUSES: readonly string[] = [...DISK_BUSES, 'net', 'serial', 'pci', 'usb'];

export function findContradictions(written: Inputs, { declared, policy }: Intent<PartialVmSpec>): Problem[] {
  const problems: Problem[] = [];
  const refuse = (path: Path, message: string): number => problems.push({ path, message });
  const isSet = (path: Path): boolean => {
    const value = inputAt(written, path);
    return value !== null && value !== false && !isUnknown(value);
  };
  const atMostOne = (at: Path, names: readonly string[]): void => {
    const given = names.filter((name) => isSet([...at, name]));
    if (given.length > 1) refuse([...at, ...given.slice(-1)], `${listInWords(given)} cannot go together. Keep one.`);
  };

  for (const [key, twin] of vmLayout.secrets) {
    if (isSet(twin)) atMostOne(twin.slice(0, -1), [...key.split('.').slice(-1), ...twin.slice(-1)]);
  }
  for (const raw of ['user_data', 'user_data_wo'].filter((name) => isSet(['cloud_init', name]))) {
    for (const plain of ['user', 'password', 'password_wo', 'ssh_keys']) atMostOne(['cloud_init'], [raw, plain]);
  }
  for (const other of ['ignition', 'ignition_wo', 'combustion', 'combustion_wo']) atMostOne([], ['cloud_init', other]);
  for (const input of policy.rebuild_on.filter((each) => policy.replace_on.includes(each))) {
    refuse(['rebuild_on'], `replace_on lists "${input}" too. Keep it in one of the two.`);
  }

  if (declared.vm.template && declared.vm.power === 'on') {
    refuse(['power'], 'A template is never started. Remove power, or set template = false.');
  }

  const disks = Object.entries(declared.disks ?? {});
  for (const [slot, disk] of disks) {
    atMostOne(['disks', slot], DISK_CONTENTS);
    const notOurs = disk.kind !== 'volume' || disk.attach !== undefined;
    for (const key of ['size', 'format', 'storage'] as const) {
      if (notOurs && disk[key] !== undefined && !(key === 'storage' && disk.kind === 'seed')) {
        refuse(['disks', slot, key], `Only a disk that the VM owns takes ${key}. Remove it here.`);
      }
    }
  }
  const seeds = disks.flatMap(([slot, disk]) => (disk.kind === 'seed' ? slot : []));
  if (seeds.length > 1) refuse(['disks'], `${listInWords(seeds)} each have cloud_init = true. Keep one.`);

  const macs = new Map<string, string>();
  for (const [slot, nic] of Object.entries(declared.nics ?? {})) {
    const twin = macs.get(nic.mac ?? '');
    if (twin) refuse(['nics', slot, 'mac'], `${twin} has this MAC too. Give each NIC its own, or leave it unset.`);
    if (nic.mac) macs.set(nic.mac, slot);
    for (const family of IP_FAMILIES) {
      const address = nic[`${family}.address`];
      if (nic[`${family}.gateway`] && address !== undefined && !staticAddress(address)) {
        refuse(['nics', slot, family, 'gateway'], 'A gateway goes with a static address. Remove it, or give one.');
      }
      if (declared.vm.combustion && staticAddress(address ?? '')) {
        refuse(['nics', slot, family, 'address'], 'Combustion takes no addresses from nics. Set this in the script.');
      }
    }
  }
  for (const slot of Object.keys(declared.pci ?? {})) atMostOne(['pci', slot], ['address', 'mapping']);
  for (const slot of Object.keys(declared.usb ?? {})) atMostOne(['usb', slot], ['device', 'mapping']);

  for (const slot of policy.remove) {
    const place = vmLayout.placesIn(declared).find((each) => each.slot === slot);
    if (!DEVICE_BUSES.includes(parseSlot(slot).bus)) {
      refuse(['remove'], `${JSON.stringify(slot)} is not a slot. Write one such as "net1" or "scsi1".`);
    } else if (place) {
      refuse(['remove'], `${vmLayout.labelOf(place)} is both declared and removed. Keep one of the two.`);
    }
  }
  return problems;
}
