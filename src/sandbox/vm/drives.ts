import { DRIVE_OPTIONS, UNUSED_OPTIONS } from '../schema/drive-options.ts';
import { type Properties, parseProperties, printProperties, splitList } from '../schema/spec.ts';
import { VM_OPTIONS } from '../schema/vm-options.ts';
import { parseSize, printSize } from '../storage/sizes.ts';
import type { Config, Vm } from './state.ts';

export type Drive = Properties & { file: string };

const SLOTS = new Map(Object.keys(DRIVE_OPTIONS).map((slot, rank) => [slot, rank]));
const DIRECTIONS = ['', '_rd', '_wr'];

export function isDriveSlot(key: string): boolean {
  return SLOTS.has(key);
}

export function parseDrive(slot: string, value: string): Drive {
  const drive: Drive = { file: '', ...parseProperties(DRIVE_OPTIONS[slot] ?? UNUSED_OPTIONS[slot], value) };
  if (drive.size) drive.size = printSize(parseSize(drive.size));
  return drive;
}

export function printDrive(drive: Drive): string {
  return printProperties(DRIVE_OPTIONS.scsi0, drive);
}

/** In the order in which Proxmox looks for a disk to boot from. */
export function drivesOf(config: Config): [string, Drive][] {
  return Object.entries(config)
    .filter(([key]) => isDriveSlot(key))
    .sort(([a], [b]) => (SLOTS.get(a) ?? 0) - (SLOTS.get(b) ?? 0))
    .map(([slot, value]) => [slot, parseDrive(slot, value)]);
}

/** Drives, unused disks and saved memory. */
export function volumesOf(config: Config): [string, Drive][] {
  const others = Object.entries(config).filter(([key]) => key.startsWith('unused') || key === 'vmstate');
  return [...drivesOf(config), ...others.map(([key, file]): [string, Drive] => [key, { file }])];
}

export function isCloudInit({ file }: Drive): boolean {
  return /[:/](vm-\d+-)?cloudinit(\.(raw|qcow2|vmdk))?$/.test(file);
}

/** A CD drive other than the cloud-init drive. Its medium never belongs to the VM. */
export function isRemovable(drive: Drive): boolean {
  return drive.media === 'cdrom' && !isCloudInit(drive);
}

/** `storage:GiB` asks for a new disk. */
export function newDiskRequest({ file }: Drive): { storage: string; gibibytes: number } | undefined {
  const [, storage, size] = /^([^/:\s]+):(\d+(\.\d+)?)$/.exec(file) ?? [];
  return storage ? { storage, gibibytes: Number(size) } : undefined;
}

/** Options that are valid one by one but that Proxmox cannot read together. */
export function isContradictory(slot: string, drive: Drive): boolean {
  const set = (option: string): boolean => Number(drive[option] ?? 0) > 0;
  const lacksBase = DIRECTIONS.some(
    (way) =>
      (set(`mbps${way}_max`) && !set(`mbps${way}`)) ||
      (set(`bps${way}_max_length`) && !set(`mbps${way}_max`)) ||
      (set(`iops${way}_max_length`) && !set(`iops${way}_max`)),
  );
  const doubled = ['mbps', 'iops'].some((total) => set(total) && (set(`${total}_rd`) || set(`${total}_wr`)));
  const oddCd = drive.media === 'cdrom' && (set('snapshot') || 'format' in drive || slot.startsWith('virtio'));
  return lacksBase || doubled || oddCd;
}

/** Whether a slot other than this one, or any snapshot, refers to the volume. */
export function isUsedElsewhere(vm: Vm, slot: string, volid: string): boolean {
  const inConfig = drivesOf(vm.config).some(([key, drive]) => key !== slot && drive.file === volid);
  return inConfig || [...vm.snapshots.values()].some((snap) => drivesOf(snap).some(([, { file }]) => file === volid));
}

export function addUnused(config: Config, volid: string): void {
  if (Object.entries(config).some(([key, value]) => key.startsWith('unused') && value === volid)) return;
  let index = 0;
  while (config[`unused${index}`]) index++;
  config[`unused${index}`] = volid;
}

export function bootOrder(boot: string | undefined): string[] {
  return splitList(parseProperties(VM_OPTIONS.boot, boot).order);
}

export function printBootOrder(devices: string[]): string {
  return devices.length > 0 ? `order=${devices.join(';')}` : ' ';
}

/** The disks that the firmware may boot from, in order. */
export function bootDisks(config: Config): [string, Drive][] {
  const disks = drivesOf(config).filter(([slot, drive]) => drive.media !== 'cdrom' && !/^(efi|tpm)/.test(slot));
  const order = bootOrder(config.boot);
  return order.length === 0 ? disks : order.flatMap((device) => disks.filter(([slot]) => slot === device));
}
