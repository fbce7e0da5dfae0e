// The order of a write's steps. None deletes: a volume that leaves its drive stays on its storage.

import type { Change } from '../../../../guests/change.ts';
import { EditConflict } from '../../../driver.ts';
import type { Task } from '../../../task.ts';
import type { VmChangeSet } from '../../../vm-driver.ts';
import type { Cluster } from '../../cluster/cluster.ts';
import { Editor } from '../../guest/editor.ts';
import { copyOf, keysOf, patchBetween, sets } from '../../guest/patch.ts';
import { changePool } from '../../guest/pool.ts';
import { release, rememberDrives } from '../../guest/release.ts';
import { keyOfSlot } from '../../guest/slots.ts';
import { throwIfRefused } from '../../guest/update.ts';
import { isSeedIso, volumeAt } from '../../volumes/names.ts';
import { automaticOrder, bootOrderOf, drivesIn, setBootOrder } from '../fields/boot-order.ts';
import { copiesOwnDisk } from '../fields/disks.ts';
import { observationWhileOff, type ProxmoxVm } from '../observe.ts';
import { locateContent } from '../placement.ts';
import { addDisk, changeCd, detachedFrom, insertMedium, mayEditDisks, reshapeDisk } from './disks.ts';
import { draftSettings, stampInherited } from './draft.ts';
import { addFirmwareState, endedFirmwareKeys, followDisks, moveFirmwareState } from './firmware.ts';
import { migrate, stagedDisks, unstage } from './migrate.ts';
import { draftSeedKeys, isSeedEjected, writeSeed, writeSeedPassword } from './seed.ts';
import { type Work, wasRefused, writeChanges } from './work.ts';

export async function write(
  cluster: Cluster,
  vm: ProxmoxVm,
  changeSet: VmChangeSet,
  task: Task,
): Promise<ProxmoxVm | undefined> {
  const editor = new Editor(cluster, vm.native, vm.power !== 'off', task);
  const work: Work = { ...changeSet, editor, before: vm.native, refused: [], unplugged: [] };
  rememberDrives(editor);
  const { changes, desired } = work;
  try {
    // These come before their sources are detached, so that a copy that fails leaves the VM whole.
    const early = diskAdditions(work).filter(
      ({ slot }) => copiesOwnDisk(slot, vm.stored, desired) && !detachedFrom(work, slot),
    );
    await addDisks(work, early);
    await prepare(work);
    await removeDevices(work);
    const waiting = diskAdditions(work).filter((change) => !early.includes(change));
    const added = sets(changes, 'host') ? await migrateWithDisks(work, waiting) : [];
    await reshapeDisks(work);
    await followDisks(work);
    await moveFirmwareState(work);
    await writeSettings(work);
    await writeSeedPassword(work);
    await addDisks(
      work,
      waiting.filter((change) => !added.includes(change)),
    );
    await addFirmwareState(work);
    await writeSeed(work);
  } catch (error) {
    if (editor.hasWritten && !(error instanceof EditConflict)) await recover(work);
    throw error;
  }
  await tidy(work);
  if (sets(changes, 'proxmox.pool'))
    await changePool(editor, vm.stored.vm['proxmox.pool'] ?? '', desired.vm['proxmox.pool']);
  if (sets(changes, 'template'))
    await editor.run('/template', ['qmtemplate'], { method: 'POST', doneIf: /template to a template/ });
  throwIfRefused(work, work.unplugged);
  // HA may start or move a guest.
  const isAtRest = work.isNew && !changes.some(({ path }) => path[0] === 'ha');
  return isAtRest ? observationWhileOff(editor.vm, desired.vm['proxmox.pool']) : undefined;
}

/** A VM is not left unprotected, unbootable or without its seed because a later step failed. */
async function recover(work: Work): Promise<void> {
  const { editor } = work;
  const mend = async (): Promise<void> => {
    await editor.reload();
    try {
      if (isSeedEjected(work)) await writeSeed(work);
    } finally {
      await tidy(work);
    }
  };
  await editor
    .toTheEnd(mend)
    .catch((failure) => editor.task.log(`Could not tidy VM ${editor.vm.id}: ${failure.message}`));
}

/** Proxmox checks a request against the configuration as it was, so these cannot share one with what they permit. */
function prepare({ editor, changes, desired }: Work): Promise<void> {
  const dropsDrives =
    changes.some(({ part, action }) => part === 'disks' && action === 'remove') ||
    sets(changes, 'firmware', 'secure_boot', 'tpm');
  return editor.edit((draft) => {
    if (dropsDrives && draft.flag('protection')) draft.put('protection', undefined);
    if (sets(changes, 'memory') && desired.vm.min_memory === 0 && draft.number('balloon') > 0)
      draft.put('balloon', undefined);
  });
}

async function removeDevices(work: Work): Promise<void> {
  const { editor } = work;
  const removals = work.changes.filter(({ action, part }) => action === 'remove' && part !== 'proxmox.config');
  for (const { slot, impact } of removals) {
    // Nothing would delete the ISO of a drive that goes only at the next start.
    if (impact === 'restart' && isSeedIso(detachedFrom(work, slot))) await insertMedium(editor, slot, '');
  }
  for (const isLive of [true, false]) {
    const group = removals.filter(({ impact }) => (impact === 'live') === isLive);
    await writeChanges(work, { remove: group.map(({ slot }) => keyOfSlot(slot)) }, group);
  }
  await editor.write({ remove: endedFirmwareKeys(work) });
}

function diskAdditions(work: Work): Change[] {
  return work.changes.filter(
    ({ part, action, slot }) => part === 'disks' && action === 'add' && work.desired.disks[slot]?.kind !== 'seed',
  );
}

async function addDisks(work: Work, additions: readonly Change[]): Promise<void> {
  for (const change of additions) {
    const disk = work.desired.disks[change.slot];
    if (disk && !wasRefused(work, change)) await addDisk(work, change, disk);
  }
}

/** A copy whose source only this node can read is made here, and travels with the VM. Returns those additions. */
async function migrateWithDisks(work: Work, additions: readonly Change[]): Promise<Change[]> {
  const { editor, desired } = work;
  const early: Change[] = [];
  for (const change of additions) {
    const disk = desired.disks[change.slot];
    const isCopy = disk && (disk.image || disk['copy_of.vm']);
    if (isCopy && (await locateContent(editor.cluster, desired.vm.host, disk, editor.signal)) === undefined)
      early.push(change);
  }
  const staged = await stagedDisks(work, early);
  await addDisks({ ...work, desired: { ...desired, disks: { ...desired.disks, ...staged } } }, early);
  // What was detached stays on this node, under the id by which the core knows it.
  const detached = work.changes.map(({ slot }) => detachedFrom(work, slot));
  await release(editor, [...detached, ...endedFirmwareKeys(work).map((key) => volumeAt(work.before.stored, key))]);
  await migrate(work);
  for (const slot of Object.keys(staged)) await unstage(work, slot);
  return early;
}

async function reshapeDisks(work: Work): Promise<void> {
  for (const [slot, disk] of Object.entries(work.desired.disks)) {
    const changed = work.changes.flatMap((change) =>
      change.part === 'disks' && change.slot === slot && change.action === 'set' ? change.key : [],
    );
    if (changed.includes('iso')) await changeCd(work, slot, disk);
    if (disk.kind === 'volume' && changed.some((key) => ['size', 'storage', 'format'].includes(key)))
      await reshapeDisk(work, slot, disk, changed);
  }
}

/**
 * Proxmox applies a key whole or not at all. So live changes go first, on top of what the guest runs with, and the
 * changes that wait follow, together with whatever was waiting in those keys before.
 */
async function writeSettings(work: Work): Promise<void> {
  const { editor, desired } = work;
  const { stored, running } = editor.vm;
  const changes = work.changes.filter((change) => !wasRefused(work, change));
  const live = changes.filter(({ impact }) => impact === 'live');
  const livePatch = patchBetween(running, draftSettings(copyOf(running, running), live, desired));
  await writeChanges(work, livePatch, live);

  const taken = live.filter((change) => !wasRefused(work, change));
  const withWaiting = draftSettings(copyOf(stored, running), taken, desired);
  const draft = copyOf(editor.vm.stored, editor.vm.running);
  for (const key of new Set([...stored.keys(/./), ...running.keys(/./)])) {
    const wasWaiting = stored.get(key) !== running.get(key);
    if (wasWaiting && (keysOf(livePatch).includes(key) || withWaiting.get(key) !== stored.get(key)))
      draft.put(key, withWaiting.get(key));
  }
  const others = changes.filter(({ impact }) => impact !== 'live');
  draftSeedKeys(work, draftSettings(draft, others, desired));
  if (work.isNew && (await mayEditDisks(editor.cluster, editor.vm, editor.signal)))
    stampInherited(draft, work.before.stored);
  await writeChanges(work, patchBetween(editor.vm.stored, draft), others);
}

/** Lets go of disks that are not the VM's, sets the boot order, which Proxmox edits as drives come and go, and protects the VM. */
async function tidy(work: Work): Promise<void> {
  const { editor, before, changes, desired } = work;
  const given = changes.filter((change) => change.action === 'remove' && !change.deletes);
  await release(
    editor,
    given.map(({ slot }) => detachedFrom(work, slot)),
  ).catch((error) =>
    editor.task.warn(
      `A detached disk is still listed as unused in VM ${editor.vm.id}. Removing it there would delete it. ${error.message}`,
    ),
  );
  await editor.edit((draft) => {
    const wasOrder = bootOrderOf(before.stored);
    const followsDrives =
      sets(changes, 'boot_order') || changes.some(({ part, action }) => part === 'disks' && action !== 'set');
    const isAutomatic = desired.vm.boot_order.length === 0 && followsDrives;
    const order = sets(changes, 'boot_order') ? desired.vm.boot_order : wasOrder;
    setBootOrder(
      draft,
      isAutomatic ? automaticOrder(drivesIn(draft)) : order.filter((slot) => draft.has(keyOfSlot(slot))),
    );
    const isProtected = sets(changes, 'protect') ? desired.vm.protect : before.stored.flag('protection');
    if (draft.flag('protection') !== isProtected) draft.put('protection', isProtected || undefined);
  });
}
