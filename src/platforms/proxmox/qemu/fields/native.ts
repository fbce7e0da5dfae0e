// `proxmox.config`: the keys that no attribute stands for.

import type { VmDeviceRules, VmSituation } from '../../../../guests/vm/rules.ts';
import { equal } from '../../../../schema/field.ts';
import type { Path } from '../../../../schema/problem.ts';
import type { FieldRules } from '../../../shared/field-rules.ts';
import type { Properties } from '../../properties.ts';
import type { ProxmoxFacts } from '../facts.ts';

export interface NativeKey {
  readonly key: string;
  readonly config: Properties;
}

/** The attribute that manages each modelled key, with the key's number left out. */
const ATTRIBUTES = new Map(
  Object.entries({
    name: 'name',
    description: 'description',
    tags: 'tags',
    template: 'template',
    start_on_boot: 'onboot',
    protect: 'protection',
    cpus: 'cores vcpus',
    cpu_sockets: 'sockets smp',
    cpu_model: 'cpu',
    memory: 'memory',
    min_memory: 'balloon',
    firmware: 'bios efidisk',
    tpm: 'tpmstate',
    boot_order: 'boot bootdisk',
    agent: 'agent',
    disks: 'scsi virtio sata ide cdrom',
    nics: 'net ipconfig',
    serials: 'serial',
    pci: 'hostpci',
    usb: 'usb',
    cloud_init: 'ciuser cipassword sshkeys nameserver searchdomain',
    'proxmox.vm_id': 'vmid',
    'proxmox.pool': 'pool',
    'proxmox.machine': 'machine',
    'proxmox.hotplug': 'hotplug',
    'proxmox.scsi_controller': 'scsihw',
    'proxmox.os_type': 'ostype',
    'proxmox.display': 'vga',
    'proxmox.startup': 'startup',
  }).flatMap(([attribute, keys]) => keys.split(' ').map((key) => [key, attribute])),
);

/** Proxmox's own bookkeeping, and the parameters of a request that are no settings. */
const NOT_SETTINGS =
  /^(unused\d+|running.*|snap.*|digest|meta|lock|parent|vmstate|vmgenid|node|delete|revert|force|skiplock|background_delay|import-working-storage)$/;

const ALWAYS_LIVE =
  /^(hookscript|migrate_downtime|migrate_speed|shares|vmstatestorage|cpulimit|cpuunits|cicustom|citype|ciupgrade)$/;

function attributeFor(key: string): string | undefined {
  if (key === 'numa') return 'proxmox.numa';
  return ATTRIBUTES.get(key.replace(/\d+$/, ''));
}

/** The input that a key of Proxmox's comes from. */
export function pathOfKey(key: string): Path {
  return attributeFor(key)?.split('.') ?? ['proxmox', 'config', key];
}

/** The UUID in `smbios1` is the VM's identity, so it is kept out of what the user reads and writes. */
function withoutUuid(smbios: string): string {
  return smbios.replace(/(^|,)uuid=[^,]*/, '').replace(/^,/, '');
}

export function nativeKeysIn(config: Properties): string[] {
  return config
    .keys(/^[a-z]/)
    .filter(
      (key) => !attributeFor(key) && !NOT_SETTINGS.test(key) && (key !== 'smbios1' || withoutUuid(config.text(key))),
    );
}

/** HCL turns `true` into "true", which Proxmox refuses. */
function spelt(value: string): string {
  return value.replace(/^true$/, '1').replace(/^false$/, '0');
}

/** Not `Properties`, which keeps one value for each name: `affinity` is a list such as `0,2,4`. */
function partsOf(value: string): string[] {
  return value
    .split(',')
    .filter((part) => part.trim() !== '')
    .sort();
}

export function setNativeKey({ key, config }: NativeKey, value: string | undefined): void {
  const uuid = key === 'smbios1' ? config.inner(key, '').get('uuid') : undefined;
  if (uuid) config.put(key, [`uuid=${uuid}`, value].filter(Boolean).join(','));
  else config.put(key, value && spelt(value));
}

const impact = {
  when: 'for `cpulimit`, `cpuunits`, `shares`, `tablet`, `hookscript`, `vmstatestorage` and the `migrate_` and `ci` keys',
  live: ({ slot, running, desired }: VmSituation<ProxmoxFacts>) =>
    ALWAYS_LIVE.test(slot) ||
    (slot === 'tablet' && [running, desired].every(({ vm }) => vm['proxmox.hotplug'].includes('usb'))),
};

export const nativeFields = {
  value: {
    read: ({ key, config }) => (key === 'smbios1' ? withoutUuid(config.text(key)) : config.text(key)),
    write: setNativeKey,
    // Order counts only in `args`, which is a command line.
    same: (wanted, found, { slot }) =>
      slot !== 'args' && (Number(spelt(wanted)) === Number(found) || equal(partsOf(wanted), partsOf(found))),
    check(value, { slot }) {
      if (value.trim() === '') return 'This is empty. Give a value, or leave the key out.';
      if (value.trim() !== value) return 'Proxmox VE drops spaces around a value. Remove them.';
      return slot === 'smbios1' && withoutUuid(value) !== value
        ? "The UUID is the VM's identity. Leave it out."
        : undefined;
    },
    impact,
  },
} satisfies FieldRules<'proxmox.config', 'proxmox', ProxmoxFacts, NativeKey>;

export const nativeRules = {
  fields: nativeFields,
  add: impact,
  remove: impact,
  checkSlot(key: string): string | undefined {
    const attribute = attributeFor(key);
    if (attribute) return `Steady manages this key. Set ${attribute} instead.`;
    return NOT_SETTINGS.test(key) ? 'Proxmox VE keeps this key for itself. Remove it.' : undefined;
  },
} satisfies VmDeviceRules<ProxmoxFacts>;
