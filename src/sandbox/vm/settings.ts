import { randomUUID } from 'node:crypto';
import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { randomMac } from '../macs.ts';
import { splitList } from '../schema/spec.ts';
import { storageOf } from '../storage/storages.ts';
import { locate } from '../storage/volumes.ts';
import { devicesOf, parseOption, printOption } from './config.ts';
import { type Drive, drivesOf, isContradictory, newDiskRequest, printDrive } from './drives.ts';
import type { Config } from './state.ts';

export const MAX_CPU_UNITS = 10_000;
const NEEDED_TO_IMPORT: Record<string, string[]> = {
  efidisk0: ['efitype', 'pre-enrolled-keys'],
  tpmstate0: ['version'],
};

/** What create and update do to their parameters before anything else. */
export function normaliseSettings(job: Job, given: Config): Config {
  const { cdrom, ...settings } = given;
  if (cdrom) settings.ide2 = cdrom.includes('media=') ? cdrom : `${cdrom},media=cdrom`;
  for (const [key, value] of Object.entries(settings)) {
    if (key !== 'description' && /[\r\n]/.test(value)) {
      fail(`unable to parse value of '${key}' - property contains a line feed`);
    }
  }
  if (settings.sshkeys !== undefined) checkSshKeys(settings.sshkeys);
  if (settings.cpuunits) settings.cpuunits = String(Math.min(Number(settings.cpuunits), MAX_CPU_UNITS));
  if (settings.vmgenid === '1') settings.vmgenid = randomUUID();
  if (settings.tags !== undefined)
    settings.tags = [...new Set(splitList(settings.tags.toLowerCase()))].sort().join(';');
  for (const [slot, drive] of drivesOf(settings)) settings[slot] = printDrive(checkedDrive(job, slot, drive));
  for (const [key, nic] of devicesOf(settings, 'net'))
    settings[key] = printOption(key, { macaddr: randomMac(), ...nic });
  return settings;
}

function checkedDrive(job: Job, slot: string, drive: Drive): Drive {
  const refuse = (problem: string): never => rejectParams({ [slot]: problem });
  if (isContradictory(slot, drive)) refuse('unable to parse drive options');
  const request = newDiskRequest(drive);
  if (drive['import-from']) {
    if (request?.gibibytes !== 0)
      refuse("'import-from' requires special syntax - use <storage ID>:0,import-from=<source>");
    const missing = NEEDED_TO_IMPORT[slot]?.find((option) => !(option in drive));
    if (missing) refuse(`need to specify '${missing}' when using 'import-from'`);
  }
  if (/^(none|cdrom)$/.test(drive.file)) return { media: 'cdrom', ...drive };
  const existing = storageOf(drive.file) && !request && !drive.file.endsWith(':cloudinit');
  if (existing && locate(job, drive.file).name.content === 'iso' && drive.media !== 'cdrom') {
    refuse("explicit 'media=cdrom' is required for iso images");
  }
  return drive;
}

export function decodeSshKeys(encoded: string): string[] {
  const bytes = encoded.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
  const lines = Buffer.from(bytes, 'latin1').toString().split('\n');
  return lines.filter((line) => line.trim() !== '');
}

/** Like ssh-keygen, wants a key whose blob begins with its own type and consists of whole fields. */
export function checkSshKeys(encoded: string): void {
  for (const line of decodeSshKeys(encoded).filter((key) => !key.trimStart().startsWith('#'))) {
    const [, type = '', base64 = ''] = /(?:^|\s)((?:ssh|ecdsa|sk)-\S+)\s+(\S+)/.exec(line) ?? [];
    const blob = Buffer.from(base64, 'base64');
    const fields: Buffer[] = [];
    let at = 0;
    while (at + 4 <= blob.length) {
      const end = at + 4 + blob.readUInt32BE(at);
      fields.push(blob.subarray(at + 4, end));
      at = end;
    }
    if (at !== blob.length || fields.length < 2 || fields[0]?.toString() !== type)
      fail('SSH public key validation error');
  }
}

export function isWindows(ostype: string | undefined): boolean {
  return ostype?.startsWith('w') === true;
}

/** Windows guests get a machine of a fixed version. Returns nothing if the machine stays as it is. */
export function pinnedMachine(job: Job, machine: string | undefined, ostype: string | undefined): string | undefined {
  const properties = parseOption('machine', machine);
  const { type = 'pc' } = properties;
  if (!isWindows(ostype) || !/^(pc|q35)$/.test(type)) return undefined;
  const version = job.cluster.release.qemu.replace(/\.\d+$/, '');
  const pinned = `pc-${type === 'q35' ? 'q35' : 'i440fx'}-${version}+pve1`;
  job.log(`pinning machine type to '${pinned}' for Windows guest OS`);
  return printOption('machine', { ...properties, type: pinned });
}
