// The order of an update's steps.

import type { Change } from '../../../../guests/change.ts';
import { EditConflict, LiveChangeRefused, type Task, type Update } from '../../../driver.ts';
import { withGrace } from '../../../shared/grace.ts';
import type { Cluster } from '../../cluster/cluster.ts';
import { isSeedIso, UNUSED_KEY, volumeAt } from '../../volumes/names.ts';
import { automaticOrder, bootOrderOf, drivesIn, setBootOrder } from '../fields/boot-order.ts';
import { keyOfSlot } from '../fields/slots.ts';
import type { ProxmoxVm } from '../observe.ts';
import { locateContent } from '../placement.ts';
import { addDisk, changeCd, insertMedium, reshapeDisk } from './disks.ts';
import { copyOf, draftSettings, keysOf, patchBetween } from './draft.ts';
import { Editor } from './editor.ts';
import { writeFirmwareState } from './firmware.ts';
import { migrate } from './migrate.ts';
import { changePool } from './pool.ts';
import { discardIso, isSeedEjected, writeSeed } from './seed.ts';
import { sets, type Work, wasRefused, writeChanges } from './work.ts';

export async function update(cluster: Cluster, vm: ProxmoxVm, request: Update, task: Task): Promise<void> {
  const editor = new Editor(cluster, vm.native, vm.power !== 'off', task.signal);
  const work: Work = { ...request, editor, task, refused: [], discarded: new Set() };
  const { changes, desired } = work;
  try {
    await prepare(work);
    await removeDevices(work);
    const added = sets(changes, 'host') ? await migrateWithDisks(work) : [];
    await reshapeDisks(work);
    await writeSettings(work);
    await resendPassword(work, vm);
    await addDisks(
      work,
      diskAdditions(work).filter((change) => !added.includes(change)),
    );
    await writeFirmwareState(work);
    await writeSeed(work);
  } catch (error) {
    if (editor.hasWritten && !(error instanceof EditConflict)) await recover(work, vm);
    throw error;
  }
  await tidy(work, vm);
  if (sets(changes, 'proxmox.pool'))
    await changePool(editor, vm.stored.vm['proxmox.pool'] ?? '', desired.vm['proxmox.pool']);
  if (sets(changes, 'template'))
    await editor.run('/template', ['qmtemplate'], { method: 'POST', doneIf: /template to a template/ });
  if (work.refused.length === 0) return;
  const reasons = new Set(work.refused.map(({ reason }) => reason));
  throw new LiveChangeRefused(
    work.refused.map(({ path }) => path),
    [...reasons].join('\n'),
  );
}

/** A VM is not left unprotected, unbootable or without its seed because a later step failed. */
async function recover(work: Work, before: ProxmoxVm): Promise<void> {
  const { cluster, vm, isRunning } = work.editor;
  await withGrace(work.task.signal, async (signal) => {
    const again = { ...work, editor: new Editor(cluster, vm, isRunning, signal) };
    await again.editor.reload();
    try {
      if (isSeedEjected(again)) await writeSeed(again);
    } finally {
      await tidy(again, before);
    }
  }).catch((failure) => cluster.api.log(`Could not tidy VM ${vm.id}: ${failure.message}`));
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
  const { editor, task } = work;
  const removals = work.changes.filter(({ action, part }) => action === 'remove' && part !== 'proxmox.config');
  const deletes = (change: Change): boolean => change.action === 'remove' && change.deletes;
  const drives = removals
    .filter(({ part }) => part === 'disks')
    .map((change) => ({ change, volume: volumeAt(editor.vm.stored, change.slot) }));
  for (const { change, volume } of drives) {
    // Nothing would delete the ISO of a drive that goes only at the next start.
    if (isSeedIso(volume) && change.impact === 'restart') await insertMedium(editor, change.slot, '');
    // One that the guest never got is only set aside.
    if (deletes(change) && volume !== volumeAt(editor.vm.running, change.slot)) work.discarded.add(volume);
  }
  for (const force of [false, true]) {
    for (const isLive of [true, false]) {
      const group = removals.filter((change) => deletes(change) === force && (change.impact === 'live') === isLive);
      await writeChanges(work, { remove: group.map(({ slot }) => keyOfSlot(slot)), force }, group);
    }
  }
  for (const { change, volume } of drives) if (!wasRefused(work, change)) await discardIso(editor, volume, task);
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
async function migrateWithDisks(work: Work): Promise<Change[]> {
  const { editor, desired } = work;
  const early: Change[] = [];
  for (const change of diskAdditions(work)) {
    const disk = desired.disks[change.slot];
    const isCopy = disk && (disk.image || disk['copy_of.vm']);
    if (isCopy && (await locateContent(editor.cluster, desired.vm.host, disk, editor.signal)) === undefined)
      early.push(change);
  }
  await addDisks(work, early);
  await migrate(work);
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
  await writeChanges(work, patchBetween(editor.vm.stored, draftSettings(draft, others, desired)), others);
}

/** Proxmox hashes a password, which Windows cannot use, unless the VM was a Windows one before the request. */
async function resendPassword({ editor, desired }: Work, before: ProxmoxVm): Promise<void> {
  const { os, 'cloud_init.password': cipassword } = desired.vm;
  const changesSides = (os === 'windows') !== (before.stored.vm.os === 'windows');
  if (cipassword && changesSides) await editor.write({ set: { cipassword } });
}

/** Deletes what was set aside, sets the boot order, which Proxmox edits as drives come and go, and protects the VM. */
async function tidy({ editor, changes, desired, discarded }: Work, before: ProxmoxVm): Promise<void> {
  const unused = editor.vm.stored.keys(UNUSED_KEY).filter((key) => discarded.has(volumeAt(editor.vm.stored, key)));
  if (unused.length > 0) {
    await editor.edit((draft) => draft.put('protection', undefined));
    await editor.write({ remove: unused });
  }
  await editor.edit((draft) => {
    const wasOrder = bootOrderOf(before.native.stored);
    const followsDrives =
      sets(changes, 'boot_order') || changes.some(({ part, action }) => part === 'disks' && action !== 'set');
    const isAutomatic = desired.vm.boot_order.length === 0 && followsDrives;
    const order = sets(changes, 'boot_order') ? desired.vm.boot_order : wasOrder;
    setBootOrder(
      draft,
      isAutomatic ? automaticOrder(drivesIn(draft)) : order.filter((slot) => draft.has(keyOfSlot(slot))),
    );
    const isProtected = sets(changes, 'protect') ? desired.vm.protect : before.native.stored.flag('protection');
    if (draft.flag('protection') !== isProtected) draft.put('protection', isProtected || undefined);
  });
}
