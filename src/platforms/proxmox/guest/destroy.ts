// Deleting a guest, or what it has let go. Nothing else in the driver deletes through a guest.

import type { Cleared } from '../../../lifecycle/volumes.ts';
import { listInWords, messageOf } from '../../../schema/problem.ts';
import { withGrace } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { listVolumes, refOn } from '../cluster/storage.ts';
import { guestById, isSameGuestAs, titleOf, toolOf, type VmConfig, vmPath } from '../cluster/vms.ts';
import { deleteVolume } from '../volumes/delete.ts';
import { isSeedIsoOf, storageOf, UNUSED_KEY, volumesIn } from '../volumes/names.ts';
import { NOT_ON_NODE } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { Editor } from './editor.ts';
import { boundVolumes, seedIsosOf } from './holdings.ts';
import { release, unprotected } from './release.ts';

/** The VM as it is now: a shutdown or a write takes time, in which it may have been edited or moved. */
async function reread(cluster: Cluster, observed: VmConfig, signal: AbortSignal): Promise<VmConfig | undefined> {
  const vm = await guestById(cluster, observed.id, signal);
  return vm && isSameGuestAs(observed, vm) ? vm : undefined;
}

/** The keys of the drives that hold any of these volumes. */
function drivesWith({ stored, running }: VmConfig, volumes: readonly string[]): string[] {
  const held = [stored, running]
    .flatMap(volumesIn)
    .filter(([key, id]) => !UNUSED_KEY.test(key) && volumes.includes(id));
  return [...new Set(held.map(([key]) => key))];
}

export async function discard(
  cluster: Cluster,
  observed: VmConfig,
  volumes: readonly Cleared[],
  task: Task,
): Promise<void> {
  const vm = await reread(cluster, observed, task.signal);
  let rest = volumes;
  if (vm) {
    const editor = new Editor(cluster, vm, true, task);
    const here = volumes.filter(({ host }) => !host || host === vm.node);
    const held = drivesWith(
      vm,
      here.map(({ id }) => id),
    );
    if (held.length > 0) throw new Error(`${titleOf(vm)} has ${listInWords(held)} again, so that is kept. Plan again.`);
    const unused = here.filter(({ id }) => editor.unusedKeysOf([id]).length > 0);
    if (unused.length > 0) {
      const bound = await boundVolumes(cluster, vm, task.signal);
      await unprotected(editor, () => editor.deleteUnused(unused));
      rest = volumes.filter((volume) => !(unused.includes(volume) && bound.includes(volume.id)));
    }
  }
  for (const volume of rest) await deleteVolume(cluster, volume, task);
}

export async function destroy(
  cluster: Cluster,
  observed: VmConfig,
  volumes: readonly Cleared[],
  task: Task,
): Promise<void> {
  const { signal } = task;
  const vm = await reread(cluster, observed, signal);
  if (!vm) return;
  if (vm.stored.flag('protection')) {
    throw new Error(
      `${titleOf(vm)} has protection turned on in Proxmox VE. Apply protect = false first, or turn it off there.`,
    );
  }
  const bound = await boundVolumes(cluster, vm, signal);
  const withVm = volumes.filter(({ id, host }) => bound.includes(id) && (!host || host === vm.node));
  const survivors = bound.filter((id) => !withVm.some((volume) => volume.id === id));
  if (survivors.length > 0) await setFree(new Editor(cluster, vm, false, task), survivors);

  const others = volumes.filter((volume) => !withVm.includes(volume));
  const left = new Set(others);
  try {
    await warnOfStraySeeds(cluster, vm, task);
    await deleteVm(cluster, vm, task);
    // With the VM gone, nothing would lead to these again.
    await withGrace(signal, async (late) => {
      for (const volume of others) {
        await deleteVolume(cluster, volume, { ...task, signal: late });
        left.delete(volume);
      }
    });
  } catch (error) {
    const names = [...left].map(({ id, host }) => (host ? `${id} on ${host}` : id));
    if (names.length > 0) task.warn(`If the guest is gone, delete ${listInWords(names)}. A seed may hold secrets.`);
    throw error;
  }
  await checkLeftovers(cluster, vm, withVm, signal);
}

/** Takes volumes out of a stopped VM altogether. */
async function setFree(editor: Editor, volumes: readonly string[]): Promise<void> {
  try {
    await editor.write({ remove: drivesWith(editor.vm, volumes) });
    await release(editor, volumes);
    const held = drivesWith(editor.vm, volumes);
    if (held.length > 0) throw new Error(`It still has ${listInWords(held)}.`);
  } catch (error) {
    const kept = `${titleOf(editor.vm)} is kept, since Proxmox VE would delete ${listInWords(volumes)} with it, which is not its own.`;
    throw new Error(`${kept} ${messageOf(error)}`, { cause: error });
  }
}

/** After a failover, a seed on local storage is still on the node that failed. */
async function warnOfStraySeeds(cluster: Cluster, vm: VmConfig, { signal, warn }: Task): Promise<void> {
  const offline = (await cluster.nodes.lately(signal)).filter(({ online }) => !online).map(({ name }) => name);
  if (offline.length === 0) return;
  const found = await seedIsosOf(cluster, vm, signal);
  for (const [, id] of volumesIn(vm.stored).filter(([, each]) => isSeedIsoOf(each, vm.uuid))) {
    const seed = await refOn(cluster, vm.node, id, signal);
    if (seed.host && !found.some((each) => each.id === id))
      warn(
        `The seed ${id} may hold secrets, and is probably on ${listInWords(offline, 'or')}, which is offline. Delete it there.`,
      );
  }
}

async function deleteVm(cluster: Cluster, vm: VmConfig, task: Task): Promise<void> {
  cluster.ids.reserve(Number(vm.id));
  await perform(
    cluster.api,
    {
      method: 'DELETE',
      path: vmPath(vm),
      // Purging takes the VM out of HA, replication and backup jobs.
      params: { purge: true },
      task: { node: vm.node, id: vm.id, types: [`${toolOf(vm).task}destroy`] },
      tookEffect: async (late) => !(await reread(cluster, vm, late)),
      doneIf: NOT_ON_NODE,
    },
    task,
  );
}

/** Proxmox only warns of a volume that it failed to delete. Deleting it here could hit the next owner of the id. */
async function checkLeftovers(
  cluster: Cluster,
  vm: VmConfig,
  volumes: readonly Cleared[],
  signal: AbortSignal,
): Promise<void> {
  const storages = [...new Set(volumes.map(({ id }) => storageOf(id)))];
  const listed = await Promise.all(
    storages.map((storage) => listVolumes(cluster, vm.node, storage, { vmid: vm.id }, signal)),
  );
  const left = listed.flat().flatMap(({ volume }) => (volumes.some(({ id }) => id === volume) ? volume : []));
  if (left.length === 0 || !(await cluster.ids.isFree(vm.id, signal))) return;
  throw new Error(
    `${titleOf(vm)} is gone, but Proxmox VE left ${listInWords(left)} behind on ${vm.node}. Delete that from its storage.`,
  );
}
