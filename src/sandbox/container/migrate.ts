import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import type { Location } from '../storage/storages.ts';
import { storageOf } from '../storage/storages.ts';
import { freeName, locate } from '../storage/volumes.ts';
import type { Vm } from '../vm/state.ts';
import { checkUnlocked, loadContainer, save, withConfigLock, withVmLock } from '../vm/vm.ts';
import { mountsOf, mountType } from './config.ts';
import { bootContainer } from './power.ts';
import { containerStore, isInUse } from './volumes.ts';

export interface ContainerMigration {
  target: string;
  restart?: boolean;
  storageFor?: (source: string) => string;
}

function localMounts(job: Job, container: Vm): Location[] {
  const sections = [container.config, container.pending, ...container.snapshots.values()];
  const unused = Object.entries(container.config).flatMap(([key, volid]) => (key.startsWith('unused') ? volid : []));
  const volids = new Set([...sections.flatMap(mountsOf).map(([, mount]) => mount.volume), ...unused]);
  return [...volids]
    .flatMap((volid) => (storageOf(volid) ? locate(job, volid) : []))
    .filter(({ store }) => !store.storage.shared);
}

/** Puts the container and its own local volumes on the target, without any check. One that ran boots there. */
export function relocateContainer(job: Job, container: Vm, { target, storageFor }: ContainerMigration): void {
  const { cluster } = job;
  for (const { store, volume, volid } of localMounts(job, container)) {
    if (volume?.owner !== container.id) continue;
    const destination = cluster.storages.store(storageFor?.(store.storage.id) ?? store.storage.id, target);
    const keepsName = destination.storage === store.storage && !destination.get(volume);
    const moved = { ...volume, ...(keepsName ? {} : freeName(destination, container.id, volume.format)) };
    store.remove(volume);
    destination.add({ ...moved, ctime: destination.timeFor(moved, cluster.time.epoch()) });
    for (const section of [container.config, container.pending, ...container.snapshots.values()]) {
      for (const [key, value] of Object.entries(section))
        if (value.split(',')[0] === volid) section[key] = value.replace(volid, destination.volid(moved));
    }
  }
  container.node = target;
  if (container.process) bootContainer(cluster, container);
  save(cluster, container);
}

function checkMovable(job: Job, container: Vm, { target, restart, storageFor }: ContainerMigration): void {
  checkUnlocked(container);
  if (container.process && !restart) fail('lxc live migration is currently not implemented');
  for (const [key, mount] of mountsOf(container.config))
    if (mountType(mount) !== 'volume' && mount.shared !== '1')
      fail(`cannot migrate local ${mountType(mount)} mount point '${key}'`);
  if (!job.cluster.node(target).online) fail("Can't connect to destination address using public key");
  for (const { volid, store, name } of localMounts(job, container)) {
    const { id, type } = store.storage;
    const refuse = (why: string): never => fail(`can't migrate local volume '${volid}': ${why}`);
    const destination = containerStore({ ...job, node: target }, storageFor?.(id) ?? id);
    if (name.owner !== container.id) refuse(`owned by other guest (owner = ${name.owner})`);
    if (type !== 'zfspool' && type !== 'btrfs' && isInUse(container.snapshots.values(), volid))
      refuse('non-migratable snapshot exists');
    if ((type === 'zfspool') !== (destination.storage.type === 'zfspool'))
      refuse(`cannot migrate from storage type '${type}'`);
  }
}

export async function migrateContainer(job: Job, vmid: number, migration: ContainerMigration): Promise<void> {
  try {
    await withVmLock(job, vmid, async () => {
      const container = loadContainer(job, vmid);
      checkMovable(job, container, migration);
      await withConfigLock(job, container, 'migrate', async () => {
        await job.work();
        relocateContainer(job, container, migration);
      });
    });
  } catch (error) {
    job.log(`ERROR: migration aborted (duration 00:00:00): ${describe(error)}`);
    fail('migration aborted');
  }
}
