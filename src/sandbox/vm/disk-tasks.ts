import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { DRIVE_OPTIONS } from '../schema/drive-options.ts';
import { problemsOf } from '../schema/spec.ts';
import { isFileBased } from '../storage/names.ts';
import { parseSize, printSize } from '../storage/sizes.ts';
import { existing, storageOf } from '../storage/storages.ts';
import { discard, giveTo, imageStore, locate, storedSize } from '../storage/volumes.ts';
import { isTemplate } from './config.ts';
import { copyVolume, freezeDisks, undoable, withVolume } from './disks.ts';
import * as drives from './drives.ts';
import { hotplugPending } from './pending.ts';
import { needSpace } from './permissions.ts';
import type { Vm } from './state.ts';
import { checkDigest, checkUnlocked, loadVm, save, withVmLock } from './vm.ts';

const SECTOR = 512;

/** One disk of one VM, with the digest that the caller saw. */
export interface DiskRef {
  vmid: number;
  slot: string;
  digest?: string;
}

type Work = (worker: Job) => Promise<void>;

function driveIn(vm: Vm, slot: string): drives.Drive {
  return drives.parseDrive(slot, vm.config[slot] ?? fail(`disk '${slot}' does not exist`));
}

function checkUnmodified(vm: Vm, digest: string | undefined, prefix = ''): void {
  if (digest && digest !== vm.digest) {
    fail(`${prefix}detected modified configuration - file changed by other user? Try again.`);
  }
}

export function resizeDisk(job: Job, { vmid, slot, digest }: DiskRef, size: string, skiplock: boolean): Promise<void> {
  return withVmLock(job, vmid, async () => {
    const vm = loadVm(job, vmid);
    checkDigest(vm, digest);
    if (!skiplock) checkUnlocked(vm);
    const drive = driveIn(vm, slot);
    if (drive.media === 'cdrom') fail("you can't resize a cdrom");
    const location = locate(job, drive.file);
    needSpace(job, location.store.storage.id);
    const volume = existing(location);
    const bytes = parseSize(size) + (size.startsWith('+') ? volume.size : 0);
    if (bytes < volume.size) fail('shrinking disks is not supported');
    if (bytes === volume.size) return;
    if (volume.format === 'vmdk') fail("can't resize this image format");
    if (volume.isBase && isFileBased(location.store.storage)) {
      job.log(`qemu-img: Could not open '${location.path}': Permission denied`);
      fail(`command '/usr/bin/qemu-img resize -f ${volume.format} ${location.path} ${bytes}' failed: exit code 1`);
    }
    await job.work();
    volume.size = storedSize(location.store, bytes, SECTOR);
    location.store.touch(volume, job.cluster.time.epoch());
    vm.config[slot] = drives.printDrive({ ...drive, size: printSize(bytes) });
    save(job.cluster, vm);
  });
}

export interface Move {
  storage: string;
  format?: string;
  deleteSource: boolean;
  bwlimit?: number;
}

export function prepareMove(job: Job, { vmid, slot, digest }: DiskRef, move: Move): Work {
  const { storage, format, bwlimit } = move;
  const load = (): [Vm, drives.Drive] => {
    const vm = loadVm(job, vmid);
    checkUnlocked(vm);
    checkUnmodified(vm, digest);
    const drive = driveIn(vm, slot);
    if (drives.isRemovable(drive)) fail("you can't move a cdrom");
    const { store, name } = locate(job, drive.file);
    if (store.storage.id === storage && (format ?? name.format) === name.format) {
      fail("you can't move to the same storage with same format");
    }
    imageStore(job, storage);
    if (move.deleteSource && drives.isUsedElsewhere(vm, slot, drive.file)) {
      fail("you can't move a disk with snapshots and delete the source");
    }
    return [vm, drive];
  };
  needSpace(job, storage);
  load();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const [vm, drive] = load();
      const store = imageStore(worker, storage);
      const volume = await undoable(worker, async (made) => {
        if (vm.process && slot === 'tpmstate0') fail('cannot move TPM state while VM is running');
        worker.log(`create full clone of drive ${slot} (${drive.file})`);
        await worker.work();
        return copyVolume(worker, locate(worker, drive.file), { vmid, store, format, bwlimit, made });
      }).catch((error) => fail(`storage migration failed: ${describe(error)}`));
      vm.config[slot] = drives.isDriveSlot(slot)
        ? drives.printDrive(withVolume(drive, store, volume))
        : store.volid(volume);
      if (!move.deleteSource) drives.addUnused(vm.config, drive.file);
      if (isTemplate(vm.config)) await freezeDisks(worker, vm.config, slot);
      save(job.cluster, vm);
      if (move.deleteSource) await discard(worker, [drive.file]);
    });
}

function loadForReassign(job: Job, from: DiskRef, to: DiskRef): [Vm, Vm, drives.Drive] {
  const { vms } = job.cluster;
  const { node } = vms.get(from.vmid) ?? fail(`could not find VM ${from.vmid}`);
  const { node: targetNode } = vms.get(to.vmid) ?? fail(`could not find target VM ${to.vmid}`);
  if (node !== targetNode) fail(`Both VMs need to be on the same node (${node} != ${targetNode})`);
  const source = loadVm(job, from.vmid);
  const target = loadVm(job, to.vmid);
  checkUnlocked(source);
  checkUnlocked(target);
  if (isTemplate(source.config) || isTemplate(target.config)) fail("Can't move disks from or to template VMs");
  checkUnmodified(source, from.digest, `VM ${from.vmid}: `);
  checkUnmodified(target, to.digest, `VM ${to.vmid}: `);
  if (!source.config[from.slot]) fail(`Disk '${from.slot}' for VM '${from.vmid}' does not exist`);
  if (target.config[to.slot]) fail(`Target disk key '${to.slot}' is already in use for VM '${to.vmid}'`);
  const drive = driveIn(source, from.slot);
  if (drives.isRemovable(drive)) fail("CD drive contents can't be moved to another VM");
  if (!storageOf(drive.file)) fail(`Volume '${drive.file}' not managed by PVE`);
  if (drives.isUsedElsewhere(source, from.slot, drive.file)) fail("Can't move disk used by a snapshot to another VM");
  if (locate(job, drive.file).name.isBase) fail('Storage does not support moving of this disk to another VM');
  if (source.process && drives.isDriveSlot(from.slot)) {
    fail('Cannot move disk to another VM while the source VM is running - detach first');
  }
  if (drives.isDriveSlot(to.slot) && problemsOf(DRIVE_OPTIONS, { [to.slot]: drives.printDrive(drive) }).size > 0) {
    fail('failed to parse source disk for target disk format - ');
  }
  return [source, target, drive];
}

/** Gives a disk to another VM, which renames its volume. */
export function prepareReassign(job: Job, from: DiskRef, to: DiskRef): Work {
  needSpace(job, storageOf(loadForReassign(job, from, to)[2].file));
  return (worker) =>
    withVmLock(worker, from.vmid, () =>
      withVmLock(worker, to.vmid, async () => {
        const [source, target, drive] = loadForReassign(worker, from, to);
        worker.log(`reassign disk '${from.slot}' from VM '${from.vmid}' as '${to.slot}' to VM '${to.vmid}'`);
        await worker.work();
        const file = await giveTo(worker, locate(worker, drive.file), to.vmid);
        const order = drives.bootOrder(source.config.boot);
        if (order.includes(from.slot))
          source.config.boot = drives.printBootOrder(order.filter((it) => it !== from.slot));
        delete source.config[from.slot];
        save(job.cluster, source);
        const attached = drives.isDriveSlot(to.slot);
        const size = printSize(existing(locate(worker, file)).size);
        const section = attached && target.process ? target.pending : target.config;
        section[to.slot] = attached ? drives.printDrive({ ...drive, file, size }) : file;
        if (section === target.pending) await hotplugPending(worker, target, new Set([to.slot]));
        save(job.cluster, target);
      }),
    );
}

export function prepareTemplate(job: Job, vmid: number, slot: string | undefined): Work {
  const load = (): Vm => {
    const vm = loadVm(job, vmid);
    checkUnlocked(vm);
    if (vm.snapshots.size > 0) fail('unable to create template, because VM contains snapshots');
    if (isTemplate(vm.config) && !slot) fail("you can't convert a template to a template");
    if (vm.process) fail("you can't convert a VM to template if VM is running");
    return vm;
  };
  load();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const vm = load();
      await worker.work();
      vm.config.template = '1';
      await freezeDisks(worker, vm.config, slot).finally(() => save(job.cluster, vm));
    });
}
