import { createHash } from 'node:crypto';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { specFor } from '../schema/spec.ts';
import { CLOUD_INIT_OPTIONS } from '../schema/vm-options.ts';
import { MIB } from '../storage/sizes.ts';
import { existing } from '../storage/storages.ts';
import { allocate, locate } from '../storage/volumes.ts';
import { devicesOf, parseOption, shownValue } from './config.ts';
import { drivesOf, isCloudInit } from './drives.ts';
import { decodeSshKeys } from './settings.ts';
import type { Vm } from './state.ts';

export function isCloudInitInput(key: string): boolean {
  return key === 'name' || /^net\d/.test(key) || specFor(CLOUD_INIT_OPTIONS, key) !== undefined;
}

function userData({ id, config }: Vm): string {
  const { name = `VM${id}`, searchdomain, ciuser, cipassword, sshkeys, ciupgrade } = config;
  const fqdn = searchdomain && !name.includes('.') ? `${name}.${searchdomain}` : name;
  const lines = ['#cloud-config', `hostname: ${name.split('.')[0]}`, 'manage_etc_hosts: true', `fqdn: ${fqdn}`];
  if (ciuser) lines.push(`user: ${ciuser}`);
  if (ciuser === 'root') lines.push('disable_root: False');
  if (cipassword) lines.push(`password: ${cipassword}`);
  if (sshkeys) lines.push('ssh_authorized_keys:', ...decodeSshKeys(sshkeys).map((key) => `  - ${key}`));
  lines.push('chpasswd:', '  expire: False');
  if (ciuser !== 'root') lines.push('users:', '  - default');
  if (ciupgrade !== '0') lines.push('package_upgrade: true');
  return `${lines.join('\n')}\n`;
}

function subnet(address: string | undefined, gateway: string | undefined, family: 4 | 6): string[] {
  if (!address || address === 'manual') return [];
  if (address === 'dhcp') return [`      - type: dhcp${family}`];
  if (address === 'auto') return ['      - type: ipv6_slaac'];
  const [host, prefix] = address.split('/');
  const mask = [0, 8, 16, 24].map((bit) => 256 - 2 ** (8 - Math.min(8, Math.max(0, Number(prefix) - bit))));
  const fields = family === 4 ? [`address: '${host}'`, `netmask: '${mask.join('.')}'`] : [`address: '${address}'`];
  if (gateway) fields.push(`gateway: '${gateway}'`);
  return [`      - type: static${family === 6 ? '6' : ''}`, ...fields.map((field) => `        ${field}`)];
}

function networkData({ config }: Vm): string {
  const lines = ['version: 1', 'config:'];
  for (const [key, nic] of devicesOf(config, 'net')) {
    const index = key.slice('net'.length);
    const ipconfig = config[`ipconfig${index}`];
    if (!ipconfig) continue;
    const { ip, gw, ip6, gw6 } = parseOption('ipconfig0', ipconfig);
    lines.push('    - type: physical', `      name: eth${index}`, `      mac_address: '${nic.macaddr?.toLowerCase()}'`);
    lines.push('      subnets:');
    // A gateway without a static address makes Proxmox drop the whole setting.
    if (!(gw && ip === 'dhcp') && !(gw6 && !ip6?.includes(':')))
      lines.push(...subnet(ip, gw, 4), ...subnet(ip6, gw6, 6));
  }
  const listed = (title: string, value: string | undefined): string[] =>
    value?.trim() ? [`      ${title}:`, ...value.split(/\s+/).map((item) => `      - '${item}'`)] : [];
  const resolver = [...listed('address', config.nameserver), ...listed('search', config.searchdomain)];
  if (resolver.length > 0) lines.push('    - type: nameserver', ...resolver);
  return `${lines.join('\n')}\n`;
}

/** The files of the native cloud-init drive, in NoCloud form. */
export function generateSeed(vm: Vm): Record<string, string> {
  const user = userData(vm);
  const network = networkData(vm);
  const instance = createHash('sha1').update(user + network);
  return { 'user-data': user, 'network-config': network, 'meta-data': `instance-id: ${instance.digest('hex')}\n` };
}

/** Writes the cloud-init drive, if the VM has one, and allocates it again if it is gone. */
export async function rebuildCloudInit(job: Job, vm: Vm): Promise<void> {
  const drive = drivesOf(vm.config).find(([, candidate]) => isCloudInit(candidate))?.[1];
  if (!drive) return;
  for (const volid of Object.values(parseOption('cicustom', vm.config.cicustom))) {
    const snippet = locate(job, volid);
    if (snippet.name.content !== 'snippets') fail(`${volid} is not in the snippets directory`);
    existing(snippet);
  }
  job.log('generating cloud-init ISO');
  const { store, name, volume } = locate(job, drive.file);
  const allocation = {
    vmid: name.owner ?? vm.id,
    bytes: 4 * MIB,
    format: name.format,
    file: name.key.split('/').at(-1),
  };
  const target = volume ?? (await allocate(job, store, allocation));
  store.write(target, { ...target.data, seed: generateSeed(vm) });
  vm.staleCloudInit.clear();
}

/** Each setting as the drive holds it, and as it will be once the drive is rebuilt. */
export function listCloudInit({ config, staleCloudInit }: Vm): Record<string, unknown>[] {
  return [...new Set([...Object.keys(config), ...staleCloudInit.keys()])].flatMap((key): Record<string, unknown>[] => {
    const [old, now] = [staleCloudInit.get(key), config[key]].map((value) => value && shownValue(key, value));
    if (now === undefined) return [{ key, delete: 1 }];
    if (staleCloudInit.has(key) && old === undefined) return [{ key, pending: now }];
    if (!now || !specFor(CLOUD_INIT_OPTIONS, key) || key.startsWith('ipconfig')) return [];
    return [old ? { key, value: old, pending: now } : { key, value: now }];
  });
}
