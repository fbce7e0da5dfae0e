// A change of each field, for the generated test of what the plan says about restarts.
import { type Inputs, withInput } from '../../src/schema/inputs.ts';
import { platform } from './platform.ts';

export interface Sample {
  /** A field (`memory`, `disks.cache`), or a family with `add` or `remove` (`nics.add`). */
  covers: string;
  /** Inputs over the base VM's, by dotted path, before and after. Null removes one. */
  from?: Record<string, unknown>;
  to: Record<string, unknown>;
  /** The change needs a guest that takes part, as an unplug does. */
  guest?: boolean;
  /** The change is in the seed or in a volume, so the platform's definition may stay as it was. */
  outsideDefinition?: boolean;
}

/** `test/<name>/field-samples.ts` exports this as `own`. Its samples replace the portable ones that cover the same. */
export interface OwnSamples {
  samples: Sample[];
  /** Fields that cannot be changed in this test, each with the limit of the platform or its stand-in that is why. */
  exempt: Record<string, string>;
  /** Whether the platform takes the change on a running VM, by its documents and not by the driver's rules. */
  goesLive(sample: Sample): boolean;
}

/** Whether a sample is of one of these fields. A name covers what is below it. */
export function isOf({ covers }: Sample, fields: string) {
  return fields.split(/\s+/).some((field) => covers === field || covers.startsWith(`${field}.`));
}

/** These can wait for the guest's next boot. An address cannot, since it is to be in effect after the apply. */
export const OF_SEED = 'cloud_init ignition combustion';
/** The slot that a sample plugs in or out. */
export const slotOf = ({ to }: Sample) => Object.keys(to)[0].split('.')[1];
export const growsBelowCeiling = ({ covers, from = {}, to }: Sample) =>
  Boolean(from[`max_${covers}`]) && (covers === 'memory' || Number(to.cpus) > Number(from.cpus ?? 1));

export const [lan, other] = platform.networks;

export function over(inputs: Inputs, edits: Record<string, unknown> = {}): Inputs {
  return Object.entries(edits).reduce((all, [path, value]) => withInput(all, path.split('.'), value), inputs);
}

export const vm = (key: string, to: unknown, from: Record<string, unknown> = {}): Sample => ({
  covers: key,
  from,
  to: { [key]: to },
});
export const disk = (key: string, to: unknown, from: Record<string, unknown> = {}): Sample => ({
  covers: `disks.${key}`,
  from: { 'disks.scsi0.size': '1GiB', ...from },
  to: { [`disks.scsi0.${key}`]: to },
});
export const nic = (key: string, to: unknown, from: Record<string, unknown> = {}): Sample => ({
  covers: `nics.${key}`,
  from: { 'nics.net0.network': lan, ...from },
  to: { [`nics.net0.${key}`]: to },
});
const inSeed = (sample: Sample): Sample => ({ ...sample, outsideDefinition: true });
const cloudInit = (key: string, to: unknown) => inSeed(vm(`cloud_init.${key}`, to, { 'cloud_init.hostname': 'old' }));
const limit = (key: string) => disk(`limits.${key}`, 200, { [`disks.scsi0.limits.${key.replace('_burst', '')}`]: 100 });

/** Adds the device to one VM, and removes it from another. */
export function plug(family: string, slot: string, entry: unknown, guest = false): Sample[] {
  return [
    { covers: `${family}.add`, to: { [`${family}.${slot}`]: entry } },
    { covers: `${family}.remove`, from: { [`${family}.${slot}`]: entry }, to: { [`${family}.${slot}`]: null }, guest },
  ];
}

const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f test';
const V4 = { 'nics.net0.ipv4.address': '192.0.2.10/24' };
const V6 = { 'nics.net0.ipv6.address': '2001:db8::10/64' };

export const portableSamples: Sample[] = [
  vm('description', 'New'),
  vm('tags', ['new']),
  vm('start_on_boot', true),
  vm('protect', false, { protect: true }),
  vm('cpus', 2),
  vm('cpus', 2, { max_cpus: 4 }),
  vm('cpus', 4, { max_cpus: 4 }),
  vm('cpus', 1, { cpus: 2, max_cpus: 4 }),
  vm('max_cpus', 4),
  vm('max_cpus', null, { max_cpus: 4 }),
  vm('cpu_sockets', 2, { cpus: 2 }),
  vm('memory', '256MiB'),
  vm('memory', '64MiB'),
  vm('memory', '1536MiB', { memory: '1GiB', max_memory: '2GiB' }),
  vm('max_memory', '2GiB', { memory: '1GiB' }),
  vm('min_memory', '96MiB'),
  vm('min_memory', '96MiB', { min_memory: '64MiB' }),
  vm('os', 'windows'),
  vm('firmware', 'efi'),
  vm('secure_boot', true, { firmware: 'efi' }),
  vm('tpm', true, { firmware: 'efi' }),
  vm('boot_order', ['net0', 'scsi0'], { 'disks.scsi0.size': '1GiB', 'nics.net0.network': lan }),
  vm('agent', true),

  ...plug('disks', 'scsi1', { size: '1GiB' }, true),
  ...plug('disks', 'sata1', { size: '1GiB' }),
  ...plug('disks', 'ide2', { iso: '' }),
  inSeed(disk('size', '2GiB')),
  disk('storage', platform.storages[1]),
  disk('cache', 'writeback'),
  disk('aio', 'threads'),
  disk('discard', true),
  disk('ssd', true),
  disk('iothread', true),
  disk('read_only', true),
  disk('serial', 'data-1'),
  disk('wwn', '5000c500a1b2c3d4'),
  disk('backup', false),
  disk('replicate', false),
  ...['read', 'write'].flatMap((way) =>
    ['iops', 'iops_burst', 'mibps', 'mibps_burst'].map((unit) => limit(`${way}_${unit}`)),
  ),

  ...plug('nics', 'net1', { network: lan }, true),
  nic('network', other),
  nic('vlan', 10),
  { ...nic('mac', '00:50:56:01:02:03'), guest: true },
  { ...nic('model', 'e1000'), guest: true },
  { ...nic('mtu', 1400), guest: true },
  { ...nic('queues', 2), guest: true },
  nic('connected', false),
  nic('firewall', true),
  nic('rate_limit', 10),
  inSeed(nic('ipv4.address', '192.0.2.11/24', V4)),
  inSeed(nic('ipv4.gateway', '192.0.2.1', V4)),
  inSeed(nic('ipv6.address', '2001:db8::11/64', V6)),
  inSeed(nic('ipv6.gateway', '2001:db8::1', V6)),
  ...plug('serials', 'serial0', {}),

  inSeed(vm('cloud_init.user', 'ops')),
  cloudInit('user', 'ops'),
  cloudInit('password', 'correct horse'),
  cloudInit('ssh_keys', [KEY]),
  cloudInit('hostname', 'new'),
  cloudInit('dns_servers', ['192.0.2.53']),
  cloudInit('dns_domain', 'example.com'),
  cloudInit('user_data', '#cloud-config\nruncmd: [date]'),
  cloudInit('vendor_data', '#cloud-config\n{}'),
  cloudInit('network_config', 'version: 2\nethernets: {}'),
  cloudInit('meta_data', 'role: web'),
  cloudInit('format', 'configdrive'),
  inSeed(vm('combustion', '#!/bin/sh\nnew', { combustion: '#!/bin/sh\nold' })),
  inSeed(vm('ignition', '{"ignition":{"version":"3.4.0"}}', { ignition: '{"ignition":{"version":"3.3.0"}}' })),
];
