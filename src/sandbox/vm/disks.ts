import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { isFileBased, pathOf } from '../storage/names.ts';
import { GIB, KIB, MIB, printSize, roundUp } from '../storage/sizes.ts';
import { existing, type Location, type Store, storageOf, type Volume } from '../storage/storages.ts';
import { allocate, discard, fileName, free, locate, makeBase, supportedFormat } from '../storage/volumes.ts';
import { isTemplate } from './config.ts';
import {
  addUnused,
  type Drive,
  drivesOf,
  isCloudInit,
  isRemovable,
  isUsedElsewhere,
  newDiskRequest,
  printDrive,
} from './drives.ts';
import { needSpace } from './permissions.ts';
import type { Config, Vm } from './state.ts';

const CLOUD_INIT_BYTES = 4 * MIB;
const TPM_BYTES = 4 * MIB;
const EFI_BYTES = { '2m': 128 * KIB, '4m': 528 * KIB };

/** Collects the volumes that some work allocates, and frees them if it fails. */
export async function undoable<T>(job: Job, work: (made: string[]) => Promise<T>): Promise<T> {
  const made: string[] = [];
  try {
    return await work(made);
  } catch (error) {
    await discard(job, made);
    throw error;
  }
}

/** The drive, pointing at a new volume. */
export function withVolume(drive: Drive, store: Store, volume: Volume, bytes = volume.size): Drive {
  const { format: _format, 'import-from': _source, ...options } = drive;
  return { ...options, file: store.volid(volume), size: printSize(bytes) };
}

export interface Copy {
  vmid: number;
  store: Store;
  format?: string;
  snapshot?: string;
  /** KiB/s. */
  bwlimit?: number;
  made: string[];
}

/** Makes an independent copy, in the source's format if the target storage has it. */
export async function copyVolume(job: Job, source: Location, copy: Copy): Promise<Volume> {
  const { vmid, store, snapshot, made } = copy;
  const format = supportedFormat(store, copy.format ?? source.name.format);
  const cloudInit = isCloudInit({ file: source.volid });
  const origin = cloudInit ? undefined : existing(source);
  const file = cloudInit ? fileName(store, `vm-${vmid}-cloudinit`, format) : undefined;
  const volume = await allocate(job, store, { vmid, format, file, bytes: origin?.size ?? CLOUD_INIT_BYTES });
  made.push(store.volid(volume));
  job.log(`allocated target volume '${store.volid(volume)}'`);
  if (!origin) return volume;
  const { id, bootable, used } = ((snapshot && origin.snapshots?.get(snapshot)) || origin).data;
  const limit = copy.bwlimit ?? Number(/default=([\d.]+)/.exec(store.storage.bwlimit ?? '')?.[1] ?? 0);
  await job.cluster.time.wait(limit > 0 ? used / KIB / limit : 0, job.signal).catch(() => {
    const command = `/usr/bin/qemu-img convert -p -n ${source.path} ${pathOf(store.storage, volume)}`;
    fail(`copy failed: command '${command}' failed: interrupted by signal`);
  });
  store.write(volume, { id, bootable, used });
  return volume;
}

/** Root may name a file by its path. Only files on a storage exist here. */
function locateByPath(job: Job, path: string): Location {
  for (const store of job.cluster.storages.onNode(job.node)) {
    const volume = store.all().find((candidate) => pathOf(store.storage, candidate) === path);
    if (volume) return locate(job, store.volid(volume));
  }
  return fail(`unable to find file '${path}'`);
}

async function importDisk(job: Job, from: string, copy: Copy): Promise<Volume> {
  if (!storageOf(from)) return copyVolume(job, locateByPath(job, from), { ...copy, format: copy.format ?? 'raw' });
  const source = locate(job, from);
  const refuse = (why: string): never => fail(`cannot import from '${from}' - ${why}`);
  if (!source.volume) {
    if (source.name.content === 'import') fail(`failed to stat '${source.path}'`);
    refuse(`could not get size of ${from}`);
  }
  if (/^ov[af]$/.test(source.name.format)) refuse('full clone feature is not supported');
  if (isCloudInit({ file: from })) refuse('cannot import from cloudinit disk');
  const owner = job.cluster.vms.get(source.name.owner ?? 0);
  if (owner && owner.node !== job.node) refuse(`owner VM ${owner.id} not on local node`);
  if (owner?.id === copy.vmid && owner.process && drivesOf(owner.config).some(([, { file }]) => file === from))
    refuse('cannot change drive name when cloning disk from/to the same VM');
  job.log(`create full clone of drive (${from})`);
  return copyVolume(job, source, copy);
}

/** Allocates, imports or checks the volume that a drive asks for, and returns the drive as it is stored. */
export async function provideDisk(job: Job, vm: Vm, slot: string, drive: Drive, made: string[]): Promise<string> {
  const { file, size: _size, ...options } = drive;
  if (file === 'none' || file === 'cdrom') return printDrive({ ...options, file });
  if (isCloudInit(drive)) {
    const other = [...drivesOf(vm.config), ...drivesOf(vm.pending)].find(
      ([key, it]) => key !== slot && isCloudInit(it),
    );
    if (other) fail(`${slot} - cloud-init drive is already attached at '${other[0]}'`);
  }
  const request = newDiskRequest(drive);
  if (!request && !file.endsWith(':cloudinit')) return printDrive(measured(job, slot, drive));
  const store = job.cluster.storages.store(storageOf(file) ?? '', job.node);
  const source = drive['import-from'];
  let created: Drive;
  if (source) {
    created = withVolume(
      drive,
      store,
      await importDisk(job, source, { vmid: vm.id, store, format: drive.format, made }),
    );
  } else {
    created = await (request
      ? blankDisk(job, vm, slot, drive, store, request.gibibytes)
      : seedDrive(job, vm, drive, store));
    made.push(created.file);
  }
  job.log(`${slot}: successfully created disk '${printDrive(created)}'`);
  return printDrive(created);
}

function measured(job: Job, slot: string, drive: Drive): Drive {
  // The host's devices are not simulated: each exists, and has 100 GiB.
  if (!storageOf(drive.file)) return { ...drive, size: printSize(100 * GIB) };
  const location = locate(job, drive.file);
  if (drive.format && drive.format !== location.name.format) {
    const conflict = `'format=${drive.format}' option different from storage format '${location.name.format}'`;
    fail(`drive '${slot}' - volume '${drive.file}' - ${conflict}`);
  }
  return { ...drive, size: printSize(existing(location).size) };
}

async function seedDrive(job: Job, vm: Vm, drive: Drive, store: Store): Promise<Drive> {
  const { format = isFileBased(store.storage) ? 'qcow2' : 'raw', ...options } = drive;
  const file = fileName(store, `vm-${vm.id}-cloudinit`, format);
  const volume = await allocate(job, store, { vmid: vm.id, format, file, bytes: CLOUD_INIT_BYTES });
  return { ...options, file: store.volid(volume), media: 'cdrom' };
}

async function blankDisk(
  job: Job,
  vm: Vm,
  slot: string,
  drive: Drive,
  store: Store,
  gibibytes: number,
): Promise<Drive> {
  const efi = slot === 'efidisk0';
  let bytes = slot === 'tpmstate0' ? TPM_BYTES : roundUp(gibibytes * GIB, KIB);
  if (slot === 'tpmstate0' && (drive.format ?? 'raw') !== 'raw' && job.cluster.release.major < 9)
    rejectParams({ tpmstate0: 'invalid format' });
  if (efi) bytes = EFI_BYTES[drive.efitype === '4m' ? '4m' : '2m'];
  const volume = await allocate(job, store, { vmid: vm.id, format: drive.format, bytes });
  // Only an EFI disk is measured afterwards. Other drives state the size asked for, whatever LVM made of it.
  const created = withVolume(drive, store, volume, efi ? volume.size : bytes);
  const { tuning, release } = job.cluster;
  if (drive['pre-enrolled-keys'] === '1' && tuning.hostKeys2023 && release.major >= 9) created['ms-cert'] = '2023k';
  if (isTemplate(vm.config)) created.file = await makeBase(job, locate(job, created.file));
  return created;
}

export function ownsVolume(job: Job, vm: Vm, volid: string): boolean {
  return storageOf(volid) !== undefined && locate(job, volid).name.owner === vm.id;
}

/** A disk that leaves its slot stays as `unusedN` if the VM owns it. The cloud-init drive is deleted. */
export async function retire(job: Job, vm: Vm, drive: Drive): Promise<void> {
  if (isCloudInit(drive)) {
    await discard(job, [drive.file]);
    vm.staleCloudInit.clear();
  } else if (drive.media !== 'cdrom' && ownsVolume(job, vm, drive.file)) addUnused(vm.config, drive.file);
}

/** Deletes the volume in a slot, if the VM owns it. */
export async function erase(job: Job, vm: Vm, slot: string, drive: Drive): Promise<void> {
  if (isRemovable(drive) || !ownsVolume(job, vm, drive.file)) return;
  needSpace(job, storageOf(drive.file));
  if (isUsedElsewhere(vm, slot, drive.file))
    fail(`unable to delete '${drive.file}' - volume is still in use (snapshot?)`);
  await free(job, drive.file);
}

/** Turns the disks, or one of them, into base volumes that linked clones can share. */
export async function freezeDisks(job: Job, config: Config, only?: string): Promise<void> {
  for (const [slot, drive] of drivesOf(config)) {
    if (drive.media === 'cdrom' || (only && slot !== only) || !storageOf(drive.file)) continue;
    const location = locate(job, drive.file);
    if (!location.name.isBase) config[slot] = printDrive({ ...drive, file: await makeBase(job, location) });
  }
}
