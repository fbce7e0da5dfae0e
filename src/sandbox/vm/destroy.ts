import type { Cluster } from '../cluster.ts';
import { describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { splitList } from '../schema/spec.ts';
import { tidied } from '../settings.ts';
import { storageOf } from '../storage/storages.ts';
import { free, locate } from '../storage/volumes.ts';
import { isTemplate } from './config.ts';
import { ownsVolume } from './disks.ts';
import { isRemovable, volumesOf } from './drives.ts';
import { removeFromHa } from './ha.ts';
import type { Vm } from './state.ts';
import { checkUnlocked, checkUnprotected, loadVm, unregisterVm, withVmLock } from './vm.ts';

export interface Destruction {
  purge: boolean;
  /** Also deletes volumes that carry the VM's id but that its configuration does not mention. */
  unreferenced: boolean;
  skiplock: boolean;
}

export function prepareDestroy(job: Job, vmid: number, options: Destruction): (worker: Job) => Promise<void> {
  const { cluster } = job;
  const load = (): Vm => {
    const vm = loadVm(job, vmid);
    checkUnprotected(vm, `can't remove VM ${vmid}`);
    if (cluster.ha.has(vmid) && !options.purge) {
      fail(`unable to remove VM ${vmid} - used in HA resources and purge parameter not set.`);
    }
    if (vm.process) fail(`VM ${vmid} is running - destroy failed`);
    return vm;
  };
  load();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const vm = load();
      if (!options.skiplock) checkUnlocked(vm);
      const volids = doomedVolumes(worker, vm, options.unreferenced);
      for (const { volid, store, name } of isTemplate(vm.config) ? volids.map((it) => locate(worker, it)) : []) {
        if (store.hasClonesOf(name)) fail(`base volume '${volid}' is still in use by linked cloned`);
      }
      await worker.work();
      for (const volid of volids) {
        await free(worker, volid).catch((error) =>
          worker.warn(`Could not remove disk '${volid}', check manually: ${describe(error)}`),
        );
      }

      if (options.purge) worker.log(`purging VM ${vmid} from related configurations..`);
      if (cluster.ha.has(vmid)) worker.log(`NOTE: removed VM ${vmid} from HA resource configuration.`);
      forgetGuest(cluster, vmid, options.purge);
    });
}

/** A volume goes with the VM whose id is in its name, whoever made it. */
function doomedVolumes(job: Job, vm: Vm, unreferenced: boolean): string[] {
  const referenced = [...volumesOf(vm.config), ...volumesOf(vm.pending)].filter(([, drive]) => !isRemovable(drive));
  const states = [...vm.snapshots.values()].flatMap((snapshot) => snapshot.vmstate ?? []);
  const stores = unreferenced ? job.cluster.storages.onNode(job.node) : [];
  const strays = stores.flatMap((store) => store.ownedBy(vm.id).map((volume) => store.volid(volume)));
  const volids = new Set([...referenced.map(([, { file }]) => file), ...states, ...strays]);
  return [...volids].filter((volid) => {
    const storage = storageOf(volid);
    if (!storage || job.cluster.storages.definitions.has(storage)) return ownsVolume(job, vm, volid);
    job.warn(`Could not remove disk '${volid}', check manually: storage '${storage}' does not exist`);
    return false;
  });
}

/** Takes a guest off the cluster, and out of what lists it. */
export function forgetGuest(cluster: Cluster, vmid: number, purge: boolean): void {
  cluster.access.forgetVm(vmid);
  removeFromHa(cluster, vmid, true);
  cluster.firewalls.guests.delete(vmid);
  if (purge) {
    cluster.replicated.delete(vmid);
    purgeFromBackups(cluster, vmid);
  }
  unregisterVm(cluster, vmid);
}

/** A job goes with its last guest. */
function purgeFromBackups({ backupJobs }: Cluster, vmid: number): void {
  for (const [id, job] of backupJobs) {
    for (const key of ['vmid', 'exclude'].filter((each) => job[each]))
      job[key] = splitList(String(job[key]))
        .filter((each) => each !== String(vmid))
        .join(',');
    if (job.vmid === '') backupJobs.delete(id);
    else backupJobs.set(id, tidied(job));
  }
}
