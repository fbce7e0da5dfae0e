import { listInWords } from '../../../schema/problem.ts';
import type { Destruction, Task } from '../../driver.ts';
import { withGrace } from '../../shared/grace.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { deleteVolume, listVolumes } from '../cluster/storage.ts';
import { configById, type VmConfig, vmPath } from '../cluster/vms.ts';
import { FIRMWARE_KEY, isNativeSeed, ownerOf, storageOf, volumesIn } from '../volumes/names.ts';
import { NO_VOLUME, NOT_ON_NODE, says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { seedIsosOf } from './update/seed.ts';

/** What Proxmox deletes with the VM: every volume that it refers to and that bears its id, even an unused one. */
function doomedVolumes({ stored, running, id }: VmConfig): [key: string, volume: string][] {
  return [stored, running].flatMap(volumesIn).filter(([, volume]) => ownerOf(volume) === id);
}

function checkSurvivors(vm: VmConfig, { owned, force }: Destruction): void {
  const others = doomedVolumes(vm).filter(
    ([key, volume]) => !owned.has(volume) && !FIRMWARE_KEY.test(key) && !isNativeSeed(volume),
  );
  if (force || others.length === 0) return;
  const names = listInWords([...new Set(others.map(([key, volume]) => `${volume} (${key})`))]);
  throw new Error(
    `Proxmox VE would delete ${names} with the VM, which Steady does not own. To keep such a disk, reassign it to ` +
      'another VM first. To let it go, delete it, or apply force_destroy = true.',
  );
}

export async function deleteVm(cluster: Cluster, vm: VmConfig, signal: AbortSignal): Promise<void> {
  cluster.ids.reserve(Number(vm.id));
  const task = { node: vm.node, id: vm.id, types: ['qmdestroy'] };
  const tookEffect = async (late: AbortSignal): Promise<boolean> =>
    (await configById(cluster, vm.id, late))?.uuid !== vm.uuid;
  // Purging takes the VM out of HA, replication and backup jobs.
  await perform(
    cluster.api,
    { method: 'DELETE', path: vmPath(vm), params: { purge: true }, task, tookEffect, doneIf: NOT_ON_NODE },
    signal,
  );
}

export async function destroy(
  cluster: Cluster,
  seen: VmConfig,
  destruction: Destruction,
  { signal, warn }: Task,
): Promise<void> {
  checkSurvivors(seen, destruction);
  if (seen.stored.flag('protection')) {
    throw new Error(
      `VM ${seen.id} has protection turned on in Proxmox VE. Apply protect = false first, or turn it off there.`,
    );
  }
  await destruction.stop();
  // A shutdown takes time, in which a disk may have been attached or the VM moved.
  const vm = await configById(cluster, seen.id, signal);
  if (vm?.uuid !== seen.uuid) return;
  checkSurvivors(vm, destruction);

  const seeds = await seedIsosOf(cluster, vm, signal);
  try {
    await deleteVm(cluster, vm, signal);
    // With the VM gone, nothing would lead to its seeds again.
    await withGrace(signal, async (late) => {
      for (const iso of seeds) await deleteVolume(cluster, vm.node, iso, late).catch(unlessGone);
    });
  } catch (error) {
    if (seeds.length > 0) warn(`If the VM is gone, delete its seed ${listInWords(seeds)}, which may hold secrets.`);
    throw error;
  }
  await checkLeftovers(cluster, vm, signal);
}

function unlessGone(error: unknown): void {
  if (!says(error, NO_VOLUME)) throw error;
}

/** Proxmox only warns of a volume that it failed to delete. Deleting it here could hit the next owner of the id. */
async function checkLeftovers(cluster: Cluster, vm: VmConfig, signal: AbortSignal): Promise<void> {
  const doomed = doomedVolumes(vm).map(([, volume]) => volume);
  const storages = [...new Set(doomed.map(storageOf))];
  const listed = await Promise.all(
    storages.map((storage) => listVolumes(cluster, vm.node, storage, { content: 'images', vmid: vm.id }, signal)),
  );
  const left = listed.flat().filter((volume) => doomed.includes(volume));
  if (left.length === 0 || !(await cluster.ids.isFree(vm.id, signal))) return;
  throw new Error(
    `VM ${vm.id} is gone, but Proxmox VE left ${listInWords(left)} behind on ${vm.node}. Delete that from its storage.`,
  );
}
