// Making a VM. Any other client may take the same id at the same moment, and a reply may be lost, so a new VM carries
// a mark of ours, and counts as made only once that has been read back.

import { randomUUID } from 'node:crypto';
import { needsSerialConsole } from '../../../guests/vm/implied.ts';
import { type Problem, Refusal } from '../../../schema/problem.ts';
import { poll, retry, withGrace } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { VmCreation } from '../../vm-driver.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { storageNamed } from '../cluster/storage.ts';
import { atVm, configById, readConfig, refOf, type VmConfig, vmPath } from '../cluster/vms.ts';
import { stamp } from '../volumes/marks.ts';
import { DISK_KEY, isSeedIso, kindOf, storageOf, volumeAt, volumesIn } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { hasStatus, isLocked, mayHaveRun, says } from '../wire/errors.ts';
import { perform, type Write } from '../wire/perform.ts';
import { awaitEarlierClones, checkNamesakes } from './namesakes.ts';
import { cloneStorage, nodeForNewVm } from './placement.ts';
import { descriptionIn, markFor, markIn, setDescription } from './unfinished.ts';
import { insertMedium } from './update/disks.ts';
import { Editor } from './update/editor.ts';
import { storageBesideDisks } from './update/firmware.ts';
import { blamingPool } from './update/pool.ts';

const ID_TAKEN = /VM \d+ already exists|config file already exists|qemu-server\/\d+\.conf.*File exists/;
const MOST_IDS_TRIED = 100;
// How long news of a VM may take to reach the node that we talk to.
const SPREAD_MS = 10_000;

interface Recipe {
  /** The id that the user asked for, or 0. */
  readonly id: number;
  request(id: number): Write;
  hasMark(config: VmConfig): boolean;
}

/** The VM with this id, once whoever is making it has finished. */
function awaitMade(
  cluster: Cluster,
  id: number,
  mustExist: boolean,
  signal: AbortSignal,
): Promise<{ config: VmConfig | undefined }> {
  const ask = async (elapsedMs: number): Promise<{ config: VmConfig | undefined } | undefined> => {
    // An earlier index could show the VM that last had this id, and its pool.
    const config = await atVm(cluster, String(id), signal, (guest) => readConfig(cluster.api, guest, signal), 'recent');
    const isUnderWay = config
      ? /^(clone|create)$/.test(config.running.text('lock'))
      : mustExist && elapsedMs < SPREAD_MS;
    return isUnderWay ? undefined : { config };
  };
  return poll(ask, { signal });
}

/** A create reserves its id before it forks, and only root can unlock what it then leaves. */
async function warnOfStub(cluster: Cluster, id: number, task: Task): Promise<undefined> {
  const stub = await configById(cluster, String(id), task.signal).catch(() => undefined);
  if (stub?.running.get('lock') === 'create' && stub.uuid === '')
    task.warn(
      `Proxmox VE lost a worker, and left the empty VM ${id}. Remove it with: qm unlock ${id}; qm destroy ${id}`,
    );
}

/** Undefined if another VM got the id. */
async function makeAt(cluster: Cluster, id: number, recipe: Recipe, task: Task): Promise<VmConfig | undefined> {
  const { signal } = task;
  let isInDoubt = false;
  const tookEffect = async (late: AbortSignal): Promise<boolean> => {
    isInDoubt = true;
    return !(await cluster.ids.isFree(id, late));
  };
  let failure: unknown;
  let hasLostWorker = false;
  const onLostWorker = (): void => {
    hasLostWorker = true;
  };
  try {
    await perform(cluster.api, { ...recipe.request(id), tookEffect, onLostWorker, doneIf: ID_TAKEN }, task);
  } catch (error) {
    if (says(error, ID_TAKEN)) return hasLostWorker ? warnOfStub(cluster, id, task) : undefined;
    if (!isInDoubt && !signal.aborted && !mayHaveRun(error)) throw error;
    failure = error;
  }
  const succeeded = !isInDoubt && !failure;
  const { config } = await withGrace(signal, (late) => awaitMade(cluster, id, succeeded, late)).catch((error) => {
    const doubt = `VM ${id} may have been made, but could not be read. If it exists and is this VM, import it or delete it.`;
    throw new Error(`${doubt} ${error.message}`, { cause: error });
  });
  if (config && recipe.hasMark(config)) return config;
  if (succeeded) throw new Error(`Proxmox VE made VM ${id}, but someone deleted or edited it at once. Check that VM.`);
  if (failure && !isLocked(failure)) throw failure;
  if (!config && recipe.id)
    throw new Error(`The task that was to make VM ${id} failed, and its reply was lost. Apply again.`);
  return undefined;
}

function make(cluster: Cluster, recipe: Recipe, task: Task): Promise<VmConfig> {
  const { signal } = task;
  const lost = new Error(
    `Other clients took each of ${MOST_IDS_TRIED} free ids first. Apply again, or set proxmox.vm_id.`,
  );
  const attempt = async (): Promise<VmConfig> => {
    const id = recipe.id || (await cluster.ids.take(await cluster.index.lately(signal), signal));
    const config = await makeAt(cluster, id, recipe, task);
    if (config) return config;
    signal.throwIfAborted();
    throw recipe.id ? new Refusal(idInUse(id)) : lost;
  };
  return retry(attempt, { signal, longestMs: 800, when: (error, count) => error === lost && count < MOST_IDS_TRIED });
}

export function idInUse(id: number): Problem {
  return {
    path: ['proxmox', 'vm_id'],
    message: `The id ${id} is in use. Choose another, leave it unset, or import or delete that VM.`,
    takenBy: String(id),
  };
}

function newMark(cluster: Cluster, uuid: string): string {
  cluster.marks.add(markFor(uuid));
  return markFor(uuid);
}

export async function finish(cluster: Cluster, observed: VmConfig, task: Task): Promise<void> {
  if (!markIn(observed.stored)) return;
  // The wait for the guest can be long, and any edit meanwhile outdates the digest.
  const vm = await configById(cluster, observed.id, task.signal);
  if (vm?.uuid !== observed.uuid) return;
  await new Editor(cluster, vm, false, task).edit((draft) =>
    draft.put('description', descriptionIn(draft) || undefined),
  );
}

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
  return make(cluster, { id: vm.id, request, hasMark: (config) => config.uuid === uuid }, task);
}

export async function create(cluster: Cluster, creation: VmCreation, task: Task): Promise<void> {
  const { signal } = task;
  const { name, 'proxmox.vm_id': id, 'proxmox.pool': pool } = creation.desired.vm;
  await checkNamesakes(cluster, name, 'recent', task);
  const node = await nodeForNewVm(cluster, creation.desired, signal);
  creation.created(
    refOf(
      await createBare(cluster, { node, id, name, pool, hasConsole: needsSerialConsole(creation.desired) }, task).catch(
        blamingPool,
      ),
    ),
  );
}

export async function isAllShared(cluster: Cluster, source: VmConfig, signal: AbortSignal): Promise<boolean> {
  const volumes = volumesIn(source.running).filter(([key, volume]) => !key.startsWith('unused') && volume !== 'none');
  const storages = await Promise.all(
    volumes.map(([, volume]) => storageNamed(cluster, source.node, storageOf(volume), signal)),
  );
  return storages.every((storage) => storage?.shared);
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

export async function clone(cluster: Cluster, source: VmConfig, creation: VmCreation, task: Task): Promise<void> {
  const { signal } = task;
  const { desired, policy } = creation;
  await awaitEarlierClones(cluster, source, task);
  await checkNamesakes(cluster, desired.vm.name, 'fresh', task);
  const destination = await destinationOf(cluster, source, creation, signal);
  // A clone's UUID is not ours to choose, so only the mark tells that it is ours.
  const mark = newMark(cluster, randomUUID());
  const request = (newid: number): Write => ({
    method: 'POST',
    path: vmPath(source, '/clone'),
    params: {
      newid,
      name: desired.vm.name,
      description: mark,
      full: !policy['clone.linked'],
      snapname: policy['clone.snapshot'] || undefined,
      pool: desired.vm['proxmox.pool'] || undefined,
      ...destination,
    },
    cancellable: true,
  });
  const hasMark = (config: VmConfig): boolean => markIn(config.stored) === mark;
  const config = await make(cluster, { id: desired.vm['proxmox.vm_id'], request, hasMark }, task).catch(blamingPool);
  creation.created(refOf(config));

  const editor = new Editor(cluster, config, false, task);
  await editor.toTheEnd(async () => {
    await editor.edit((draft) => setDescription(draft, descriptionIn(source.stored)));
    await stampDisks(editor);
    // The source's seed would give the clone its source's identity, and goes when the source does.
    for (const slot of config.stored.keys(DISK_KEY).filter((key) => isSeedIso(volumeAt(config.stored, key)))) {
      await insertMedium(editor, slot, `${(await storageBesideDisks(editor, 'cloud_init')).name}:cloudinit`);
      await editor.edit((draft) => draft.put('boot', config.stored.get('boot')));
    }
  });
}

async function stampDisks(editor: Editor): Promise<void> {
  const stamping = editor.edit((draft) => {
    const slots = draft.keys(DISK_KEY).filter((slot) => kindOf(draft.inner(slot, 'file')) === 'volume');
    for (const slot of slots) draft.edit(slot, 'file', stamp);
  });
  // Cloning takes no right to edit disks.
  await stamping.catch((error) => (hasStatus(error, 403) ? undefined : Promise.reject(error)));
}
