// Making a VM.

import { randomUUID } from 'node:crypto';
import { needsSerialConsole } from '../../../guests/vm/implied.ts';
import type { Task } from '../../task.ts';
import type { VmCreation } from '../../vm-driver.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { storageNamed } from '../cluster/storage.ts';
import { descriptionIn, markIn } from '../cluster/unfinished.ts';
import { refOf, type VmConfig, vmPath } from '../cluster/vms.ts';
import { cloneStorage, isAllShared } from '../guest/clone-storage.ts';
import { Editor } from '../guest/editor.ts';
import { make, newMark } from '../guest/make.ts';
import { awaitEarlierClones, checkNamesakes } from '../guest/namesakes.ts';
import { blamingPool } from '../guest/pool.ts';
import { isDisowned } from '../volumes/marks.ts';
import { DISK_KEY, isSeedIso, kindOf, storageOf, volumeAt } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { hasStatus } from '../wire/errors.ts';
import type { Write } from '../wire/perform.ts';
import { observationWhileOff, type ProxmoxVm } from './observe.ts';
import { nodeForNewVm } from './placement.ts';
import { insertMedium, mayEditDisks } from './update/disks.ts';
import { stampInherited } from './update/draft.ts';
import { storageBesideDisks } from './update/firmware.ts';

/** A VM without devices. */
export function createBare(
  cluster: Cluster,
  vm: {
    readonly node: string;
    readonly id: number;
    readonly name: string;
    readonly pool: string;
    readonly hasConsole?: boolean;
  },
  task: Task,
): Promise<VmConfig> {
  const uuid = randomUUID();
  const description = newMark(cluster, uuid);
  const request = (vmid: number): Write => ({
    method: 'POST',
    path: path`/nodes/${vm.node}/qemu`,
    params: {
      vmid,
      name: vm.name,
      description,
      smbios1: `uuid=${uuid}`,
      pool: vm.pool || undefined,
      serial0: vm.hasConsole ? 'socket' : undefined,
    },
  });
  return make(cluster, { id: vm.id, node: vm.node, request, hasMark: (config) => config.uuid === uuid }, task);
}

export async function create(cluster: Cluster, creation: VmCreation, task: Task): Promise<ProxmoxVm> {
  const { signal } = task;
  const { name, 'proxmox.vm_id': id, 'proxmox.pool': pool } = creation.desired.vm;
  await checkNamesakes(cluster, name, 0, task);
  const node = await nodeForNewVm(cluster, creation.desired, signal);
  const hasConsole = needsSerialConsole(creation.desired);
  const config = await createBare(cluster, { node, id, name, pool, hasConsole }, task).catch(blamingPool);
  creation.created(refOf(config));
  return observationWhileOff(config, pool);
}

/** Proxmox clones straight to another node only within shared storage. Otherwise the update that follows migrates. */
async function destinationOf(
  cluster: Cluster,
  source: VmConfig,
  { desired, policy }: VmCreation,
  signal: AbortSignal,
): Promise<{ target?: string; storage?: string }> {
  // A disk that is cloned straight to where it belongs is copied only once.
  const disks = source.stored
    .keys(DISK_KEY)
    .filter((slot) => desired.disks[slot]?.kind === 'volume' && kindOf(source.stored.inner(slot, 'file')) === 'volume');
  const declared = disks
    .map((slot) => desired.disks[slot])
    .filter((disk, at) => disk?.storage && disk.storage !== storageOf(volumeAt(source.stored, disks[at] ?? '')));
  const [largest] =
    declared.length === disks.length && !policy['clone.linked']
      ? declared.sort((a, b) => (b?.size ?? 0) - (a?.size ?? 0))
      : [];
  const wanted = largest?.storage ?? cloneStorage(cluster, policy);
  const storage = wanted ? await storageNamed(cluster, source.node, wanted, signal) : undefined;
  const isElsewhere = !['', source.node].includes(desired.vm.host);
  const isDirect = isElsewhere && (wanted === '' || storage?.shared) && (await isAllShared(cluster, source, signal));
  return { target: isDirect ? desired.vm.host : undefined, storage: storage?.name };
}

export async function clone(cluster: Cluster, source: VmConfig, creation: VmCreation, task: Task): Promise<ProxmoxVm> {
  const { signal } = task;
  const { desired, policy } = creation;
  if (!desired.vm['proxmox.vm_id']) cluster.ids.prefetch();
  const notBefore = await awaitEarlierClones(cluster, source, task);
  // The check would ask for this list only once it has the index, and reports any failure.
  cluster
    .on(source.node)
    .vms.since(notBefore, signal)
    .catch(() => {});
  await checkNamesakes(cluster, desired.vm.name, notBefore, task);
  const destination = await destinationOf(cluster, source, creation, signal);
  // A clone's UUID is not ours to choose, so only the mark tells that it is ours.
  const mark = newMark(cluster, randomUUID());
  const request = (newid: number): Write => ({
    method: 'POST',
    path: vmPath(source, '/clone'),
    params: {
      newid,
      name: desired.vm.name,
      description: [descriptionIn(source.stored).trimEnd(), mark].filter(Boolean).join('\n\n'),
      full: !policy['clone.linked'],
      snapname: policy['clone.snapshot'] || undefined,
      pool: desired.vm['proxmox.pool'] || undefined,
      ...destination,
    },
    cancellable: true,
  });
  const hasMark = (config: VmConfig): boolean => markIn(config.stored) === mark;
  const config = await make(
    cluster,
    { id: desired.vm['proxmox.vm_id'], node: destination.target ?? source.node, request, hasMark },
    task,
  ).catch(blamingPool);
  creation.created(refOf(config));

  const editor = new Editor(cluster, config, false, task);
  await editor.toTheEnd(async () => {
    if (!(await mayStampLater(editor))) await stampDisks(editor);
    // The source's seed would give the clone its source's identity, and goes when the source does.
    for (const slot of config.stored.keys(DISK_KEY).filter((key) => isSeedIso(volumeAt(config.stored, key)))) {
      await insertMedium(editor, slot, `${(await storageBesideDisks(editor, 'cloud_init')).name}:cloudinit`);
      await editor.edit((draft) => draft.put('boot', config.stored.get('boot')));
    }
  });
  return observationWhileOff(editor.vm, desired.vm['proxmox.pool']);
}

/** The write that follows can stamp the disks in passing, unless the core would first take one for another's. */
async function mayStampLater({ cluster, vm, signal }: Editor): Promise<boolean> {
  const isMarked = vm.stored.keys(DISK_KEY).some((slot) => isDisowned(vm.stored.inner(slot, 'file')));
  return !isMarked && mayEditDisks(cluster, vm, signal);
}

async function stampDisks(editor: Editor): Promise<void> {
  const stamping = editor.edit((draft) => stampInherited(draft, editor.vm.stored));
  // Cloning takes no right to edit disks.
  await stamping.catch((error) => (hasStatus(error, 403) ? undefined : Promise.reject(error)));
}
