import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { storageOf } from '../storage/storages.ts';
import { imageStore, locate, needVolumeAccess } from '../storage/volumes.ts';
import { aclPathOf } from './bridges.ts';
import { devicesOf, parseOption } from './config.ts';
import { type Drive, drivesOf, isCloudInit, newDiskRequest } from './drives.ts';
import type { Config } from './state.ts';

/** A VM that exists, or one about to be created in a pool. */
export interface Subject {
  vmid: number;
  pool?: string;
}

/** Any one of the privileges allows the keys. A key that is not here is root's. */
const KEY_PRIVILEGES: [RegExp, string[]][] = [
  [/^(cores|cpu|cpulimit|cpuunits|numa\d*|smp|sockets|vcpus)$/, ['VM.Config.CPU']],
  [/^(allow-ksm|balloon|memory|shares)$/, ['VM.Config.Memory']],
  [/^(acpi|audio0|hotplug|kvm|machine|rng0|scsihw|smbios1|tablet|vga|watchdog)$/, ['VM.Config.HWType']],
  [/^(agent|autostart|bios|description|keyboard|localtime|migrate_\w+|name|onboot)$/, ['VM.Config.Options']],
  [/^(ostype|protection|reboot|startdate|startup|tags|tdf|template)$/, ['VM.Config.Options']],
  [/^freeze$/, ['VM.PowerMgmt']],
  [/^(boot|bootdisk|vmstatestorage)$/, ['VM.Config.Disk']],
  [/^net\d+$/, ['VM.Config.Network']],
  [/^(ci\w+|ipconfig\d+|nameserver|searchdomain|sshkeys)$/, ['VM.Config.Cloudinit', 'VM.Config.Network']],
];

/** For these, what is needed depends on the value. */
const JUDGED_BY_VALUE = /^(ide|sata|scsi|virtio|efidisk|tpmstate|unused|serial|usb|hostpci|virtiofs)\d+$/;

export function needKeys({ caller }: Job, { vmid, pool }: Subject, keys: string[]): void {
  if (caller.isRoot) return;
  for (const key of keys.filter((candidate) => !JUDGED_BY_VALUE.test(candidate))) {
    const [, privileges] =
      KEY_PRIVILEGES.find(([pattern]) => pattern.test(key)) ?? fail(`only root can set '${key}' config`);
    caller.needOnVm(vmid, pool, ...privileges);
    if (key === 'startup') caller.need('/', 'Sys.Modify');
  }
}

/** The right to the host's device that a value names, if it names one. */
export function needHostDevice({ caller }: Job, key: string, value: string): void {
  if (caller.isRoot) return;
  const kind = /^(usb|hostpci|rng|virtiofs)\d+$/.exec(key)?.[1];
  if (!kind) return;
  const { host, mapping, source, dirid, romfile } = parseOption(key, value);
  if (kind === 'virtiofs') caller.need(`/mapping/dir/${dirid}`, 'Mapping.Use');
  else if (kind === 'rng') {
    if (source === '/dev/hwrng') caller.need('/mapping/hwrng', 'Mapping.Use');
  } else if (host) {
    if (kind === 'hostpci') fail(`only root can set '${key}' config for non-mapped devices`);
    if (!/^spice/i.test(host)) fail(`only root can set '${key}' config for real devices`);
  } else if (mapping) caller.need(`/mapping/${kind === 'usb' ? 'usb' : 'pci'}/${mapping}`, 'Mapping.Use');
  else fail("either 'host' or 'mapping' must be set.");
  if (romfile) rejectParams({ [key]: "only root@pam can set 'romfile' option" });
}

/** The right to set, replace or delete a device other than a drive. */
export function needDevice(job: Job, { vmid, pool }: Subject, key: string, value: string, verb: string): void {
  const { caller } = job;
  if (/^serial\d/.test(key) && value !== 'socket' && !caller.isRoot) {
    fail(`only root can ${verb} '${key}' config for real devices`);
  }
  if (/^(serial|usb|hostpci)\d/.test(key)) caller.needOnVm(vmid, pool, 'VM.Config.HWType');
  if (/^virtiofs\d/.test(key)) caller.needOnVm(vmid, pool, 'VM.Config.Disk');
  needHostDevice(job, key, value);
  needBridges(job, { [key]: value });
}

export function needBridges({ cluster, caller }: Job, config: Config): void {
  for (const [, { bridge, tag, trunks }] of devicesOf(config, 'net')) {
    if (!bridge) continue;
    const vlans = [tag, ...(trunks?.split(/[;-]/) ?? [])].flatMap((vlan) => (vlan ? `/${vlan}` : []));
    for (const vlan of vlans.length > 0 ? vlans : ['']) caller.need(`${aclPathOf(cluster, bridge)}${vlan}`, 'SDN.Use');
  }
}

export function needDrive({ caller }: Job, vmid: number, drive: Drive): void {
  if (isCloudInit(drive)) caller.need(`/vms/${vmid}`, 'VM.Config.Cloudinit');
  caller.need(`/vms/${vmid}`, isCloudInit(drive) || drive.media === 'cdrom' ? 'VM.Config.CDROM' : 'VM.Config.Disk');
}

export function needSpace({ caller }: Job, storage: string | undefined): void {
  caller.need(`/storage/${storage}`, 'Datastore.AllocateSpace');
}

/** The right to every volume that the settings name, allocate or import. */
export function needStorage(job: Job, vmid: number, settings: Config): void {
  for (const [slot, drive] of drivesOf(settings)) {
    const request = drive.media === 'cdrom' ? undefined : newDiskRequest(drive);
    if (drive.file === 'cdrom') job.caller.need('/', 'Sys.Console');
    else if (request) {
      needSpace(job, request.storage);
      imageStore(job, request.storage);
    } else if (drive.file !== 'none' && !drive.file.endsWith(':cloudinit')) {
      needVolumeAccess(job, drive.file, vmid);
      if (storageOf(drive.file) && !/^(images|iso)$/.test(locate(job, drive.file).name.content)) {
        rejectParams({ [slot]: "content type needs to be 'images' or 'iso'" });
      }
    }
    if (drive['import-from']) needImportSource(job, slot, drive['import-from']);
  }
  for (const [, { file = '' }] of devicesOf(settings, 'unused')) needVolumeAccess(job, file, vmid);
  if (settings.vmstatestorage) needSpace(job, settings.vmstatestorage);
}

function needImportSource(job: Job, slot: string, source: string): void {
  const name = storageOf(source) ? locate(job, source).name : undefined;
  if (name && name.content !== 'images' && name.content !== 'import') {
    rejectParams({ [slot]: `${source} has wrong type '${name.content}' - needs to be 'images' or 'import'` });
  }
  if (name?.owner) job.caller.need(`/vms/${name.owner}`, 'VM.Clone');
  else needVolumeAccess(job, source);
}
