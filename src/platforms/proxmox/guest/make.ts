// Making a guest. Any other client may take the same id at the same moment, and a reply may be lost, so a new one carries
// a mark of ours, and counts as made only once that has been read back.

import type { Problem } from '../../../schema/problem.ts';
import { Refusal } from '../../../schema/problem.ts';
import { poll, retry, withGrace } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { markedNotes, notesIn } from '../cluster/container-identity.ts';
import { descriptionIn, markFor, markIn } from '../cluster/unfinished.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { atGuest, guestById, readConfig, titleOf, toolOf } from '../cluster/vms.ts';
import { isLocked, mayHaveRun, says } from '../wire/errors.ts';
import type { Write } from '../wire/perform.ts';
import { perform } from '../wire/perform.ts';
import { Editor } from './editor.ts';

const ID_TAKEN = /(VM|CT) \d+ already exists|config file already exists|(qemu-server|lxc)\/\d+\.conf.*File exists/;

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
    const config = await atGuest(
      cluster,
      String(id),
      signal,
      (guest) => readConfig(cluster.api, guest, signal),
      'recent',
    );
    const isUnderWay = config
      ? /^(clone|create)$/.test(config.running.text('lock'))
      : mustExist && elapsedMs < SPREAD_MS;
    return isUnderWay ? undefined : { config };
  };
  return poll(ask, { signal });
}

/** A create reserves its id before it forks, and only root can unlock what it then leaves. */
async function warnOfStub(cluster: Cluster, id: number, task: Task): Promise<undefined> {
  const stub = await guestById(cluster, String(id), task.signal).catch(() => undefined);
  if (stub?.running.get('lock') !== 'create' || markIn(stub.stored)) return;
  const { command } = toolOf(stub);
  task.warn(
    `Proxmox VE lost a worker, and left the empty ${titleOf(stub)}. Remove it with: ${command} unlock ${id}; ${command} destroy ${id}`,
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
    const request = recipe.request(id);
    // A create that loses its worker leaves a stub, and an id that was asked for has no substitute.
    const prefersAlone = recipe.id > 0 && !request.path.endsWith('/clone');
    await perform(cluster.api, { ...request, prefersAlone, tookEffect, onLostWorker, doneIf: ID_TAKEN }, task);
  } catch (error) {
    if (says(error, ID_TAKEN)) return hasLostWorker ? warnOfStub(cluster, id, task) : undefined;
    if (!isInDoubt && !signal.aborted && !mayHaveRun(error)) throw error;
    failure = error;
  }
  const succeeded = !isInDoubt && !failure;
  const { config } = await withGrace(signal, (late) => awaitMade(cluster, id, succeeded, late)).catch((error) => {
    const doubt = `Guest ${id} may have been made, but could not be read. If it exists and is this one, import it or delete it.`;
    throw new Error(`${doubt} ${error.message}`, { cause: error });
  });
  if (config && recipe.hasMark(config)) return config;
  if (succeeded)
    throw new Error(`Proxmox VE made guest ${id}, but someone deleted or edited it at once. Check that guest.`);
  if (failure && !isLocked(failure)) throw failure;
  if (!config && recipe.id)
    throw new Error(`The task that was to make guest ${id} failed, and its reply was lost. Apply again.`);
  return undefined;
}

export function make(cluster: Cluster, recipe: Recipe, task: Task): Promise<VmConfig> {
  const { signal } = task;
  const lost = new Error(
    `Other clients took each of ${MOST_IDS_TRIED} free ids first. Apply again, or set proxmox.vm_id.`,
  );
  const attempt = async (): Promise<VmConfig> => {
    const id = recipe.id || (await cluster.ids.take(await cluster.index.lately(signal), signal));
    const config = await makeAt(cluster, id, recipe, task);
    if (config) {
      cluster.made.add(config.id);
      return config;
    }
    signal.throwIfAborted();
    throw recipe.id ? new Refusal(idInUse(id)) : lost;
  };
  return retry(attempt, { signal, longestMs: 800, when: (error, count) => error === lost && count < MOST_IDS_TRIED });
}

export function idInUse(id: number): Problem {
  return {
    path: ['proxmox', 'vm_id'],
    message: `The id ${id} is in use. Choose another, leave it unset, or import or delete that guest.`,
    takenBy: String(id),
  };
}

export function newMark(cluster: Cluster, uuid: string, isContainer = false): string {
  const mark = markFor(uuid, isContainer);
  cluster.marks.add(mark);
  return mark;
}

export async function finish(cluster: Cluster, observed: VmConfig, task: Task): Promise<void> {
  if (!markIn(observed.stored)) return;
  // The wait for the guest can be long, and any edit meanwhile outdates the digest.
  const vm = await guestById(cluster, observed.id, task.signal);
  if (vm?.uuid !== observed.uuid) return;
  await new Editor(cluster, vm, false, task).edit((draft) =>
    draft.put('description', vm.isContainer ? markedNotes(notesIn(draft), vm, []) : descriptionIn(draft) || undefined),
  );
}
