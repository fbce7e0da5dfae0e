import { randomUUID } from 'node:crypto';
import { mountsOf } from '../container/config.ts';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { MIB } from '../storage/sizes.ts';
import { existing, storageOf } from '../storage/storages.ts';
import { allocate, discard, fileName, imageStore, locate, supports } from '../storage/volumes.ts';
import { isTemplate, memoryOf } from './config.ts';
import { ownsVolume } from './disks.ts';
import { addUnused, drivesOf } from './drives.ts';
import { halt, launch } from './power.ts';
import type { Config, Vm } from './state.ts';
import { checkUnlocked, loadGuest, save, withConfigLock, withVmLock } from './vm.ts';

/** These belong to the VM, and are neither saved nor rolled back. */
const TIMELESS = /^(description|lock|unused\d+)$/;

function pick(config: Config, keep: (key: string) => boolean): Config {
  return Object.fromEntries(Object.entries(config).filter(([key]) => keep(key)));
}

function disksOf(config: Config): string[] {
  const drives = drivesOf(config).flatMap(([, drive]) => (drive.media === 'cdrom' ? [] : drive.file));
  return [...drives, ...mountsOf(config).map(([, mount]) => mount.volume)];
}

export function snapshotOf(vm: Vm, name: string): Config {
  return vm.snapshots.get(name) ?? fail(`snapshot '${name}' does not exist`);
}

/** Whether every disk's storage can do it. */
export function hasFeature(job: Job, config: Config, feature: string, snapshot?: string): boolean {
  return disksOf(config).every((volid) => storageOf(volid) && supports(locate(job, volid), feature, snapshot));
}

async function saveMemory(job: Job, vm: Vm, name: string): Promise<string> {
  const store = imageStore(job, vm.config.vmstatestorage ?? storageOf(disksOf(vm.config)[0] ?? '') ?? 'local');
  const file = fileName(store, `vm-${vm.id}-state-${name}`, 'raw');
  return store.volid(
    await allocate(job, store, { vmid: vm.id, file, bytes: (memoryOf(vm.config.memory) * 2 + 500) * MIB }),
  );
}

export function takeSnapshot(
  job: Job,
  vmid: number,
  name: string,
  description: string | undefined,
  withMemory: boolean,
): Promise<void> {
  return withVmLock(job, vmid, () => {
    const vm = loadGuest(job, vmid);
    if (isTemplate(vm.config)) fail("you can't take a snapshot if it's a template");
    checkUnlocked(vm);
    if (vm.snapshots.has(name)) fail(`snapshot name '${name}' already used`);
    if (!hasFeature(job, vm.config, 'snapshot')) fail('snapshot feature is not available');
    return withConfigLock(job, vm, 'snapshot', async () => {
      const volumes = disksOf(vm.config).map((volid) => existing(locate(job, volid)));
      await job.work();
      const snapshot = pick(vm.config, (key) => !TIMELESS.test(key));
      snapshot.snaptime = String(job.cluster.time.epoch());
      if (description?.trim()) snapshot.description = description.trimEnd();
      if (withMemory && vm.process) snapshot.vmstate = await saveMemory(job, vm, name);
      for (const volume of volumes) {
        volume.snapshots = new Map(volume.snapshots).set(name, { size: volume.size, data: volume.data });
      }
      vm.snapshots.set(name, snapshot);
      vm.config.parent = name;
    });
  });
}

function restoreDisk(job: Job, volid: string, snapshot: string): void {
  const { store, volume } = locate(job, volid);
  const saved = volume?.snapshots?.get(snapshot);
  if (!volume || !saved) return;
  volume.size = saved.size;
  store.write(volume, saved.data);
}

export function deleteSnapshot(job: Job, vmid: number, name: string): Promise<void> {
  return withVmLock(job, vmid, () => {
    const vm = loadGuest(job, vmid);
    checkUnlocked(vm);
    const snapshot = snapshotOf(vm, name);
    return withConfigLock(job, vm, 'snapshot-delete', async () => {
      await job.work();
      if (snapshot.vmstate) await discard(job, [snapshot.vmstate]);
      for (const volid of disksOf(snapshot)) locate(job, volid).volume?.snapshots?.delete(name);
      vm.snapshots.delete(name);
      for (const child of [vm.config, ...vm.snapshots.values()].filter(({ parent }) => parent === name)) {
        if (snapshot.parent) child.parent = snapshot.parent;
        else delete child.parent;
      }
    });
  });
}

/** Stops the VM. It runs again only if the snapshot holds its memory. */
export function rollBack(job: Job, vmid: number, name: string): Promise<void> {
  return withVmLock(job, vmid, async () => {
    const vm = loadGuest(job, vmid);
    const snapshot = snapshotOf(vm, name);
    checkUnlocked(vm);
    if (vm.container) vm.process = undefined;
    else await halt(job, vm);
    await withConfigLock(job, vm, 'rollback', () => job.work());
    const restored: Config = {
      ...pick(snapshot, (key) => !/^(description|snaptime|vmstate)$/.test(key)),
      ...pick(vm.config, (key) => TIMELESS.test(key)),
      parent: name,
    };
    for (const volid of disksOf(vm.config)) if (ownsVolume(job, vm, volid)) addUnused(restored, volid);
    for (const volid of disksOf(snapshot)) restoreDisk(job, volid, name);
    if (restored.vmgenid) restored.vmgenid = randomUUID();
    vm.config = restored;
    save(job.cluster, vm);
    if (snapshot.vmstate) await launch(job, vm);
  });
}

export function listSnapshots(vm: Vm): Record<string, unknown>[] {
  const taken = [...vm.snapshots].map(([name, { description = '', parent, snaptime, vmstate }]) => ({
    name,
    description: vm.container && description ? `${description}\n` : description,
    parent,
    snaptime: Number(snaptime),
    vmstate: vm.container ? undefined : Number(Boolean(vmstate)),
  }));
  const current = { name: 'current', description: 'You are here!', digest: vm.digest, parent: vm.config.parent };
  return [...taken, { ...current, running: vm.process ? 1 : 0 }];
}
