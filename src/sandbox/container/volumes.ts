import { ApiError, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { KIB, MIB, parseSize, printSize } from '../storage/sizes.ts';
import type { Location, Store, Volume } from '../storage/storages.ts';
import { existing } from '../storage/storages.ts';
import { allocate, free, giveTo, locate, makeBase, storedSize, supportedFormat } from '../storage/volumes.ts';
import { isTemplate } from '../vm/config.ts';
import { needSpace } from '../vm/permissions.ts';
import type { Config, Vm } from '../vm/state.ts';
import { checkUnlocked, loadContainer, save, withConfigLock, withVmLock } from '../vm/vm.ts';
import type { Mount } from './config.ts';
import { mountsOf, mountType, newVolumeRequest, parseMount, printMount } from './config.ts';

/** What an empty ext4 takes. */
const FILE_SYSTEM_BYTES = 1324 * KIB;

export function containerStore(job: Job, id: string): Store {
  const store = job.cluster.storages.store(id, job.node);
  if (!store.storage.content.includes('rootdir'))
    fail(`content type 'rootdir' is not available or configured on storage '${id}'`);
  return store;
}

async function allocateFormatted(job: Job, store: Store, vmid: number, bytes: number): Promise<Volume> {
  const format = store.storage.type === 'zfspool' || bytes === 0 ? 'subvol' : 'raw';
  const volume = await allocate(job, store, { vmid, bytes, format: supportedFormat(store, format) });
  store.write(volume, { ...volume.data, used: FILE_SYSTEM_BYTES, hasFileSystem: true });
  return volume;
}

/** The mount with the volume that it asks for. Its size is noted as asked, whatever the storage rounds it to. */
export async function provideMount(job: Job, vmid: number, mount: Mount): Promise<Mount> {
  const request = newVolumeRequest(mount);
  if (!request) return mount;
  const [store, bytes] = [containerStore(job, request.storage), Math.floor(request.gibibytes * 1024) * MIB];
  return { ...mount, volume: store.volid(await allocateFormatted(job, store, vmid, bytes)), size: printSize(bytes) };
}

/** A copy of the files, in a new file system. */
export async function copyMount(
  job: Job,
  mount: Mount,
  vmid: number,
  storage: string,
  snapshot?: string,
): Promise<Mount> {
  const original = existing(locate(job, mount.volume));
  const { data } = (snapshot && original.snapshots?.get(snapshot)) || original;
  const [store, bytes] = [
    containerStore(job, storage),
    Math.floor((parseSize(mount.size) || original.size) / (4 * KIB)) * 4 * KIB,
  ];
  if (!data.hasFileSystem) fail(`command 'mount ${mount.volume}' failed: exit code 32`);
  const copy = await allocateFormatted(job, store, vmid, bytes);
  store.write(copy, data);
  return { ...mount, volume: store.volid(copy), size: printSize(copy.size) };
}

export function checkMountable(job: Job, mount: Mount): void {
  if (mountType(mount) !== 'volume' || existing(locate(job, mount.volume)).data.hasFileSystem) return;
  job.log('mount: wrong fs type, bad option, bad superblock, missing codepage or helper program, or other error.');
  fail(`command 'mount ${locate(job, mount.volume).path}' failed: exit code 32`);
}

export function noteUnused(config: Config, volid: string): void {
  if (Object.entries(config).some(([key, value]) => key.startsWith('unused') && value === volid)) return;
  let index = 0;
  while (`unused${index}` in config) index++;
  config[`unused${index}`] = volid;
}

export function isInUse(sections: Iterable<Config>, volid: string): boolean {
  return [...sections].some((section) => mountsOf(section).some(([, mount]) => mount.volume === volid));
}

/** A volume goes only with the container whose id is in its name. */
export async function deleteIfOwned(job: Job, vmid: number, volid: string): Promise<void> {
  if (!volid.startsWith('/') && locate(job, volid).name.owner === vmid) await free(job, volid);
}

export function checkContainerDigest(container: Vm, digest: string | undefined): void {
  if (digest && digest !== container.digest)
    fail('detected modified configuration - file changed by other user? Try again.');
}

function mountAt(container: Vm, key: string): Mount {
  const missing = 'property is missing and it is not optional';
  if (!container.config[key]) throw new ApiError(500, 'format error', { mp: missing, volume: missing });
  return parseMount(key, container.config[key]);
}

interface MountRef {
  vmid: number;
  key: string;
  digest: string | undefined;
}

export function prepareResize(job: Job, { vmid, key, digest }: MountRef, size: string): (worker: Job) => Promise<void> {
  const check = (): { container: Vm; mount: Mount; location: Location; bytes: number } => {
    const container = loadContainer(job, vmid);
    checkUnlocked(container);
    checkContainerDigest(container, digest);
    const mount = mountAt(container, key);
    const location = locate(job, mount.volume);
    if (location.name.owner !== vmid)
      fail(`can't resize mount point owned by another container (${location.name.owner})`);
    needSpace(job, location.store.storage.id);
    const present = existing(location).size;
    const bytes = parseSize(size) + (size.startsWith('+') ? present : 0);
    if (bytes < present) fail('unable to shrink disk size');
    return bytes === present ? fail('disk is already at specified size') : { container, mount, location, bytes };
  };
  check();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const { container, mount, location, bytes } = check();
      if (location.name.isBase)
        fail(`command '/usr/bin/qemu-img resize ${location.path} ${bytes}' failed: exit code 1`);
      await worker.work();
      existing(location).size = storedSize(location.store, bytes);
      container.config[key] = printMount({ ...mount, size: printSize(bytes) });
      save(job.cluster, container);
    });
}

export function prepareMountMove(
  job: Job,
  { vmid, key, digest }: MountRef,
  storage: string,
  deletes: boolean,
): (worker: Job) => Promise<void> {
  const container = loadContainer(job, vmid);
  checkUnlocked(container);
  if (container.process) fail('cannot move volumes of a running container');
  const mount = mountAt(container, key);
  if (deletes && isInUse(container.snapshots.values(), mount.volume))
    fail("you can't move a volume with snapshots and delete the source");
  checkContainerDigest(container, digest);
  return (worker) =>
    withConfigLock(worker, container, 'disk', async () => {
      await worker.work();
      const copy = await copyMount(worker, mount, vmid, storage);
      const volume = isTemplate(container.config) ? await makeBase(worker, locate(worker, copy.volume)) : copy.volume;
      container.config[key] = printMount({ ...copy, volume });
      if (deletes) await free(worker, mount.volume);
      else noteUnused(container.config, mount.volume);
    });
}

export function prepareMountHandover(job: Job, from: MountRef, to: MountRef): (worker: Job) => Promise<void> {
  const [source, target] = [loadContainer(job, from.vmid), loadContainer(job, to.vmid)];
  if ([from.key, to.key].includes('rootfs')) fail("Cannot move to/from 'rootfs'");
  if (target.config[to.key]) fail(`Target volume key '${to.key}' is already in use for container '${to.vmid}'`);
  const mount = mountAt(source, from.key);
  return async (worker) => {
    const volume = await giveTo(worker, locate(worker, mount.volume), to.vmid);
    delete source.config[from.key];
    target.config[to.key] = printMount({ ...mount, volume });
    for (const container of [source, target]) save(job.cluster, container);
  };
}
