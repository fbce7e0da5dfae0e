import { randomUUID } from 'node:crypto';
import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { fileLock, type LockRequest } from '../locks.ts';
import { isFileBased, parseVolumeName, pathOf, type VolumeName } from './names.ts';
import { KIB, MIB, roundUp } from './sizes.ts';
import { existing, type Location, type Store, storageOf, type Volume } from './storages.ts';

const LVM_EXTENT = 4 * MIB;

export function locate(job: Job, volid: string): Location {
  return job.cluster.storages.locate(volid, job.node);
}

export function imageStore(job: Job, id: string): Store {
  const store = job.cluster.storages.store(id, job.node);
  if (!store.storage.content.includes('images'))
    rejectParams({ storage: `storage '${id}' does not support vm images` });
  return store;
}

export function storageLock({ storage, node }: Store): LockRequest {
  if (node) return fileLock(`/var/lock/pve-manager/pve-storage-${storage.id}`, node, 10);
  const name = `storage-${storage.id}`;
  return { name, seconds: 10, timeoutMessage: `cfs-lock '${name}' error: got lock request timeout` };
}

async function locked<T>(job: Job, store: Store, work: () => T): Promise<T> {
  store.activate();
  return job.cluster.locks.hold(storageLock(store), job, work);
}

/** The size that a volume really gets when `bytes` are asked for. */
export function storedSize(store: Store, bytes: number, fileUnit = KIB): number {
  return roundUp(bytes, isFileBased(store.storage) ? fileUnit : LVM_EXTENT);
}

/** The given format if the storage has it, and otherwise raw. */
export function supportedFormat(store: Store, format: string): string {
  const { type } = store.storage;
  if (format === 'subvol') return type.startsWith('lvm') ? 'raw' : format;
  return isFileBased(store.storage) && type !== 'btrfs' && /^(qcow2|vmdk)$/.test(format) ? format : 'raw';
}

export function fileName(store: Store, stem: string, format: string): string {
  return isFileBased(store.storage) ? `${stem}.${format}` : stem;
}

function nameIn(store: Store, vmid: number, file: string): VolumeName {
  return parseVolumeName(store.storage, isFileBased(store.storage) ? `${vmid}/${file}` : file);
}

/** The lowest free number is reused, counted for each storage by itself. */
export function freeName(store: Store, vmid: number, format: string): VolumeName {
  const taken = new Set(
    store.ownedBy(vmid).map(({ key }) => /(?:vm|base|subvol|basevol)-\d+-disk-(\d+)/.exec(key)?.[1]),
  );
  let index = 0;
  while (taken.has(String(index))) index++;
  return nameIn(store, vmid, fileName(store, `${format === 'subvol' ? 'subvol' : 'vm'}-${vmid}-disk-${index}`, format));
}

export interface Allocation {
  vmid: number;
  bytes: number;
  format?: string;
  /** Unset: the next free `vm-ID-disk-N`. */
  file?: string;
}

export function allocate(job: Job, store: Store, { vmid, bytes, format = 'raw', file }: Allocation): Promise<Volume> {
  return locked(job, store, () => {
    const fileBased = isFileBased(store.storage);
    if (supportedFormat(store, format) !== format) fail(`unsupported format '${format}'`);
    if (file && !fileBased && !file.startsWith(`vm-${vmid}-`))
      fail(`illegal name '${file}' - should be 'vm-${vmid}-*'`);
    if (file && fileBased && !/^[^/\s]+\.(raw|qcow2|vmdk)$/.test(file))
      fail(`unable to parse volume filename '${file}'`);
    const name = file ? nameIn(store, vmid, file) : freeName(store, vmid, format);
    const lvcreate = `lvcreate 'pve/${name.key}' error:  `;
    if (!fileBased && bytes === 0) fail(`${lvcreate} --virtualsize may not be zero.`);
    if (store.get(name)) {
      fail(
        fileBased
          ? `disk image '${pathOf(store.storage, name)}' already exists`
          : `${lvcreate} Logical Volume "${name.key}" already exists in volume group "pve"`,
      );
    }
    const data = { id: randomUUID(), bootable: false, used: 4 * KIB };
    const ctime = store.timeFor(name, job.cluster.time.epoch());
    const volume: Volume = { ...name, size: storedSize(store, bytes), ctime, data };
    store.add(volume);
    return volume;
  });
}

/** Asks nobody whether a VM still has the volume attached, as Proxmox does not. */
export function free(job: Job, volid: string): Promise<void> {
  const { store, name, path } = locate(job, volid);
  return locked(job, store, () => {
    if (store.hasClonesOf(name)) fail(`base volume '${name.key}' is still in use by linked clones`);
    if (!store.get(name)) job.log(`disk image '${path}' does not exist`);
    store.remove(name);
  });
}

/** Cleans up after a failure, even one that interrupted the job. Its own failures leave the volume behind. */
export async function discard(job: Job, volids: string[]): Promise<void> {
  const uninterrupted = { ...job, signal: new AbortController().signal };
  for (const volid of volids) await free(uninterrupted, volid).catch(() => job.log(`could not remove '${volid}'`));
}

function rename(job: Job, location: Location, nameFor: (volume: Volume) => VolumeName): Promise<string> {
  const { store } = location;
  return locked(job, store, () => {
    const volume = existing(location);
    const renamed = { ...volume, ...nameFor(volume) };
    store.remove(volume);
    store.add(renamed);
    store.touch(renamed, job.cluster.time.epoch());
    return store.volid(renamed);
  });
}

export function makeBase(job: Job, location: Location): Promise<string> {
  return rename(job, location, ({ key }) =>
    parseVolumeName(location.store.storage, key.replace(/vm-/, 'base-').replace(/subvol-/, 'basevol-')),
  );
}

export function giveTo(job: Job, location: Location, vmid: number): Promise<string> {
  return rename(job, location, ({ format }) => freeName(location.store, vmid, format));
}

/** On files this is a qcow2 overlay that names its base. A thin LVM snapshot stands on its own. */
export function linkClone(job: Job, source: Location, vmid: number, snapshot?: string): Promise<Volume> {
  const { store } = source;
  return locked(job, store, () => {
    const origin = existing(source);
    const { size, data } = (snapshot && origin.snapshots?.get(snapshot)) || origin;
    const isOverlay = supportedFormat(store, 'qcow2') === 'qcow2';
    const base = isOverlay ? origin.key : undefined;
    const name = freeName(store, vmid, isOverlay ? 'qcow2' : origin.format);
    const volume = { ...name, size, data, base, ctime: store.timeFor(name, job.cluster.time.epoch()) };
    store.add(volume);
    return volume;
  });
}

export function supports({ store, name }: Location, feature: string, snapshot?: string): boolean {
  const { type } = store.storage;
  if (type === 'lvm') return feature === 'copy' && !snapshot;
  if (type === 'zfspool' && snapshot && name.format !== 'subvol') return feature === 'snapshot';
  const thin = !isFileBased(store.storage) || type === 'btrfs';
  const snapshots = thin || name.format === 'qcow2';
  if (feature === 'snapshot') return snapshots && !name.isBase;
  if (feature === 'clone') return snapshot ? thin : name.isBase === true;
  return !snapshot || snapshots;
}

/** Proxmox's rule for who may use an existing volume. */
export function needVolumeAccess(job: Job, volid: string, vmid?: number): void {
  const { caller } = job;
  const id = storageOf(volid);
  if (!id) {
    if (caller.isRoot) return;
    fail('Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.');
  }
  const { content, owner } = locate(job, volid).name;
  const path = `/storage/${id}`;
  if (caller.has(path, 'Datastore.Allocate') || (owner !== undefined && owner === vmid)) return;
  if (content === 'snippets') fail(`missing privileges to access ${volid}`);
  if (owner === undefined) caller.need(path, 'Datastore.AllocateSpace', 'Datastore.Audit');
  else {
    caller.need(path, 'Datastore.Audit');
    caller.need(`/vms/${owner}`, 'VM.Config.Disk');
  }
}
