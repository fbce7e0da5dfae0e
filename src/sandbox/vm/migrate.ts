import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { isFileBased, parseVolumeName } from '../storage/names.ts';
import { existing, type Location, type Store, storageOf } from '../storage/storages.ts';
import { fileName, freeName, locate, storedSize, supportedFormat } from '../storage/volumes.ts';
import { type Drive, isCloudInit, isDriveSlot, isRemovable, printDrive, volumesOf } from './drives.ts';
import { hostDevicesOf, mappingOn } from './host-devices.ts';
import type { Config, Vm } from './state.ts';
import { checkUnlocked, loadVm, save, withConfigLock, withVmLock } from './vm.ts';

export interface Migration {
  target: string;
  withLocalDisks?: boolean;
  /** Root may move a stopped VM that uses the host's devices. */
  force?: boolean;
  /** The target's storage for a local storage. Unset: the same. */
  storageFor?: (source: string) => string;
}

/** A volume that only the VM's node has. */
export interface LocalVolume {
  slot: string;
  drive: Drive;
  location: Location;
  /** Copied by QEMU while the guest runs. Any other is copied as a stream of bytes. */
  mirrored: boolean;
  snapshotted: boolean;
}

function sectionsOf(vm: Vm): Config[] {
  return [vm.config, vm.pending, ...vm.snapshots.values()];
}

export function localVolumes(job: Job, vm: Vm): LocalVolume[] {
  const found = new Map<string, LocalVolume>();
  for (const section of sectionsOf(vm)) {
    for (const [slot, drive] of volumesOf(section)) {
      const location = storageOf(drive.file) ? locate(job, drive.file) : undefined;
      if (!location || location.store.storage.shared) continue;
      const attached = section === vm.config && isDriveSlot(slot) && slot !== 'tpmstate0' && drive.media !== 'cdrom';
      const local = found.get(drive.file) ?? {
        slot,
        drive,
        location,
        mirrored: attached && !!vm.process,
        snapshotted: false,
      };
      local.snapshotted ||=
        section !== vm.config && section !== vm.pending && isDriveSlot(slot) && drive.media !== 'cdrom';
      found.set(drive.file, local);
    }
  }
  return [...found.values()];
}

/** The keys of devices that tie the VM to its node. */
export function localDevices(config: Config): string[] {
  const passed = hostDevicesOf(config).filter(([, { host }]) => host && !/^spice/i.test(host));
  const ports = Object.entries(config).filter(([key, value]) => /^(serial|parallel)\d/.test(key) && value !== 'socket');
  return [...passed, ...ports].map(([key]) => key);
}

function checkDevices(job: Job, vm: Vm, { target, force }: Migration): void {
  const local = localDevices(vm.config);
  if (local.length > 0 && (vm.process || !force))
    fail(`can't migrate VM which uses local devices: ${local.join(', ')}`);
  for (const [key, { mapping: id }] of hostDevicesOf(vm.config)) {
    if (!id) continue;
    const mapping =
      mappingOn(job.cluster, target, key, id) ?? fail(`can't migrate to '${target}': missing mapped devices ${key}`);
    if (vm.process && !mapping.settings['live-migration-capable']) {
      fail(`can't live migrate running VM which uses following mapped devices: ${key}:${id}`);
    }
  }
}

function obstacle(vm: Vm, local: LocalVolume, migration: Migration): string | undefined {
  const { store, name } = local.location;
  if (isRemovable(local.drive)) return 'local cdrom image';
  if (name.owner !== vm.id) return `owned by other VM (owner = VM ${name.owner})`;
  if (local.snapshotted && vm.process) return 'online storage migration not possible if non-replicated snapshot exists';
  if (local.snapshotted && name.format !== 'qcow2' && store.storage.type !== 'zfspool')
    return 'non-migratable snapshot exists';
  if (store.hasClonesOf(name)) return 'referenced by linked clone(s)';
  if (local.mirrored && !migration.withLocalDisks)
    return "can't live migrate attached local disks without with-local-disks option";
  return undefined;
}

function targetStore(job: Job, { location }: LocalVolume, { target, storageFor }: Migration): Store {
  const source = location.store.storage.id;
  return job.cluster.storages.store(storageFor?.(source) ?? source, target);
}

function checkVolumes(job: Job, vm: Vm, migration: Migration): void {
  const locals = localVolumes(job, vm);
  const complaints = locals.flatMap((local) => {
    const why = obstacle(vm, local, migration);
    return why ? `can't migrate local disk '${local.drive.file}': ${why}` : [];
  });
  for (const [, { file, shared }] of volumesOf(vm.config)) {
    if (file === 'cdrom') complaints.push("can't migrate local cdrom drive");
    if (file.startsWith('/') && shared !== '1')
      complaints.push(`can't migrate local disk '${file}': local file/device`);
  }
  for (const complaint of complaints) job.log(complaint);
  if (complaints.length > 0) fail("Problem found while scanning volumes - can't migrate VM - check log");
  for (const local of locals) {
    const { volid, name, store } = local.location;
    const { base } = existing(local.location);
    if (base) fail(`Problem found while scanning volumes - can't migrate '${volid}' as it's a clone of '${base}'`);
    const destination = targetStore(job, local, migration);
    const isOneZfs = (store.storage.type === 'zfspool') !== (destination.storage.type === 'zfspool');
    if (!local.mirrored && (isOneZfs || supportedFormat(destination, name.format) !== name.format)) {
      const types = `from storage type '${store.storage.type}' to '${destination.storage.type}'`;
      fail(`storage migration for '${volid}' to storage '${destination.storage.id}' failed - cannot migrate ${types}`);
    }
  }
}

/** Puts the VM and its own local volumes on the target, without any check. A running VM gets a new process. */
export function relocate(job: Job, vm: Vm, migration: Migration): void {
  for (const local of localVolumes(job, vm)) {
    const { store, volume, volid } = local.location;
    if (volume?.owner !== vm.id) continue;
    const destination = targetStore(job, local, migration);
    const format = supportedFormat(destination, volume.format);
    const file = fileName(destination, volume.key.replace(/^\d+\/|\.(raw|qcow2|vmdk)$/g, ''), format);
    const same = parseVolumeName(destination.storage, isFileBased(destination.storage) ? `${vm.id}/${file}` : file);
    const renamed = local.mirrored || (destination.get(same) && !isCloudInit(local.drive));
    const moved = { ...volume, ...(renamed ? freeName(destination, vm.id, format) : same) };
    store.remove(volume);
    const ctime = destination.timeFor(moved, job.cluster.time.epoch());
    destination.add({ ...moved, size: storedSize(destination, volume.size, 1), ctime });
    for (const section of sectionsOf(vm)) {
      for (const [slot, drive] of volumesOf(section)) {
        if (drive.file === volid) section[slot] = printDrive({ ...drive, file: destination.volid(moved) });
      }
    }
  }
  vm.node = migration.target;
  if (vm.process) vm.process = { ...vm.process, pid: job.cluster.tasks.nextPid() };
  save(job.cluster, vm);
}

/** Whatever goes wrong, the task only says that it aborted. The reason is in its log. */
export async function migrateVm(job: Job, vmid: number, migration: Migration): Promise<void> {
  try {
    await withVmLock(job, vmid, async () => {
      const vm = loadVm(job, vmid);
      checkUnlocked(vm);
      checkDevices(job, vm, migration);
      if (!job.cluster.node(migration.target).online) fail("Can't connect to destination address using public key");
      job.log(`starting migration of VM ${vmid} to node '${migration.target}'`);
      checkVolumes(job, vm, migration);
      await withConfigLock(job, vm, 'migrate', async () => {
        await job.work();
        relocate(job, vm, migration);
      });
    });
  } catch (error) {
    job.log(`ERROR: migration aborted (duration 00:00:00): ${describe(error)}`);
    fail('migration aborted');
  }
  job.log('migration finished successfully (duration 00:00:00)');
}
