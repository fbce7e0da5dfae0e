// Adding, moving and growing disks, and changing CDs.

import type { Change } from '../../../../guests/change.ts';
import type { Disk } from '../../../../guests/vm/spec.ts';
import { Refusal } from '../../../../schema/problem.ts';
import { KiB } from '../../../../schema/units.ts';
import { writeFields } from '../../../shared/field-rules.ts';
import { chooseStorage, NoStorage, suitableFormat } from '../../cluster/storage.ts';
import { Properties } from '../../properties.ts';
import { whenFree } from '../../volumes/holders.ts';
import { allocation, formatOf, sizeOf, storageOf, volumeAt } from '../../volumes/names.ts';
import { STALE_DIGEST } from '../../wire/errors.ts';
import { diskFields } from '../fields/disks.ts';
import { locateContent, missingContent } from '../placement.ts';
import type { Editor } from './editor.ts';
import { type Work, wasRefused, writeChanges } from './work.ts';

/** Gives the attribute's name to a problem with a storage. */
export function blaming(...path: string[]): (error: unknown) => never {
  return (error) => {
    throw error instanceof NoStorage ? new Refusal({ path, message: error.message }) : error;
  };
}

async function contentOf({ editor }: Work, slot: string, disk: Disk): Promise<string> {
  const volume = await locateContent(editor.cluster, editor.vm.node, disk, editor.signal);
  if (volume === undefined) throw new Refusal(missingContent(slot, disk, editor.vm.node));
  return volume;
}

export async function addDisk(work: Work, change: Change, disk: Disk): Promise<void> {
  const { editor, desired } = work;
  const { cluster, signal, vm } = editor;
  const { slot } = change;
  const content = await contentOf(work, slot, disk);
  const drive = new Properties([], vm.running.inner(slot, 'file'));
  if (disk.kind === 'cdrom') {
    drive.put('file', content || 'none');
    drive.put('media', 'cdrom');
  } else {
    writeFields(diskFields, drive, change, { changes: [change], desired });
    drive.put('file', disk.device || content);
  }
  const isNewVolume = disk.kind === 'volume' && !disk.attach;
  if (isNewVolume) {
    const named = disk.storage || (work.isNew ? work.policy['clone.storage'] : '');
    const storage = await chooseStorage(cluster, vm.node, 'images', named, signal).catch(
      blaming('disks', slot, 'storage'),
    );
    drive.put('file', allocation(storage.name, content ? 0 : disk.size));
    drive.put('format', disk.format || suitableFormat(storage));
    drive.put('import-from', content || undefined);
  }
  const attach = (): Promise<void> => writeChanges(work, { set: { [slot]: drive.format('file') } }, [change]);
  await (disk.attach ? whenFree(cluster, vm, content, signal, attach) : attach());
  if (isNewVolume && content && !wasRefused(work, change)) await growDisk(editor, slot, disk.size);
}

export async function growDisk(editor: Editor, slot: string, bytes: number): Promise<void> {
  const sizeNow = (): number => sizeOf(editor.vm.running.inner(slot, 'file')) ?? 0;
  if (bytes <= sizeNow()) return;
  await editor.run('/resize', ['resize'], {
    method: 'PUT',
    params: { disk: slot, size: `${Math.ceil(bytes / KiB)}K`, digest: editor.vm.digest },
    doneIf: STALE_DIGEST,
  });
  // If the volume had that size already, Proxmox leaves its note of the size wrong until the drive is written again.
  if (bytes > sizeNow())
    await editor.edit((draft) => draft.edit(slot, 'file', (drive) => drive.put('size', undefined)));
}

export async function moveDisk(
  editor: Editor,
  slot: string,
  to: Partial<Pick<Disk, 'storage' | 'format'>>,
): Promise<void> {
  const volume = volumeAt(editor.vm.running, slot);
  const name = to.storage ?? storageOf(volume);
  const storage = await chooseStorage(editor.cluster, editor.vm.node, 'images', name, editor.signal).catch(
    blaming('disks', slot, 'storage'),
  );
  // The format stays as it is where the new storage has formats, and is that storage's own elsewhere.
  const format = to.format ?? (suitableFormat(storage) && formatOf(volume));
  if (name === storageOf(volume) && (!format || format === formatOf(volume))) return;
  await editor.run('/move_disk', ['qmmove'], {
    method: 'POST',
    params: { disk: slot, storage: name, format, delete: true, digest: editor.vm.digest },
    doneIf: STALE_DIGEST,
    cancellable: true,
  });
}

/** Moves, converts and grows a disk, as far as `changed` says. */
export async function reshapeDisk(
  { editor }: Work,
  slot: string,
  disk: Disk,
  changed: readonly string[],
): Promise<void> {
  const { stored, running } = editor.vm;
  if (volumeAt(stored, slot) !== volumeAt(running, slot)) {
    const message =
      'Proxmox VE cannot move or grow a disk that waits for a restart. Restart the VM first, with restart = "allow".';
    throw new Refusal({ path: ['disks', slot], message });
  }
  // Pending options name the volume and its size, so they would outlive the one and undo the other.
  const pending = stored.get(slot) === running.get(slot) ? undefined : stored.inner(slot, 'file');
  if (pending) await editor.write({ revert: [slot] });
  try {
    const storage = changed.includes('storage') ? disk.storage : undefined;
    const format = changed.includes('format') ? disk.format : undefined;
    if (storage || format) await moveDisk(editor, slot, { storage, format });
    if (changed.includes('size')) await growDisk(editor, slot, disk.size);
  } finally {
    if (pending) {
      const now = editor.vm.running.inner(slot, 'file');
      for (const option of ['file', 'format', 'size']) pending.put(option, now.get(option));
      await editor.write({ set: { [slot]: pending.format('file') } });
    }
  }
}

/** `volume` is empty for no CD. */
export function insertMedium(editor: Editor, slot: string, volume: string): Promise<void> {
  return editor.edit((draft) =>
    draft.edit(slot, 'file', (drive) => {
      if (drive.get('file') !== (volume || 'none')) drive.put('size', undefined);
      drive.put('file', volume || 'none');
      drive.put('media', 'cdrom');
    }),
  );
}

export async function changeCd(work: Work, slot: string, disk: Disk): Promise<void> {
  await insertMedium(work.editor, slot, await contentOf(work, slot, disk));
}
