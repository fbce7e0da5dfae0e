// The volumes that hold EFI variables and the TPM's state.

import { compareSlots } from '../../../../schema/slots.ts';
import type { Storage } from '../../cluster/cluster.ts';
import { chooseStorage, suitableFormat } from '../../cluster/storage.ts';
import { DISK_KEY, isBorrowed, kindOf, storageOf, volumeAt } from '../../volumes/names.ts';
import { blaming } from './disks.ts';
import type { Editor } from './editor.ts';
import { sets, type Work } from './work.ts';

/** A VM's small volumes go where its first disk is, so that they are as free to migrate as that is. */
export function storageBesideDisks({ cluster, vm, signal }: Editor, attribute: string): Promise<Storage> {
  const volumes = vm.stored
    .keys(DISK_KEY)
    .sort(compareSlots)
    .filter((slot) => kindOf(vm.stored.inner(slot, 'file')) === 'volume')
    .map((slot) => volumeAt(vm.stored, slot));
  const first = volumes.find((volume) => !isBorrowed(volume, vm.id)) ?? '';
  return chooseStorage(cluster, vm.node, 'images', storageOf(first), signal).catch(blaming(attribute));
}

async function keepState(work: Work, key: string, isWanted: boolean, make: () => Promise<string>): Promise<void> {
  const { editor } = work;
  const { stored, running } = editor.vm;
  if (isWanted === stored.has(key)) return;
  if (isWanted) return editor.write(running.has(key) ? { revert: [key] } : { set: { [key]: await make() } });
  // One that the guest never got is only set aside.
  work.discarded.add(volumeAt(stored, key));
  await editor.write({ remove: [key], force: true });
}

export async function writeFirmwareState(work: Work): Promise<void> {
  const { editor, changes } = work;
  const { firmware, secure_boot: isSecure, tpm } = work.desired.vm;
  if (sets(changes, 'firmware', 'secure_boot')) {
    const make = async (): Promise<string> => {
      const storage = await storageBesideDisks(editor, 'firmware');
      const format = suitableFormat(storage);
      return `${storage.name}:1,efitype=4m,pre-enrolled-keys=${Number(isSecure)}${format ? `,format=${format}` : ''}`;
    };
    const hasOtherKeys = editor.vm.stored.inner('efidisk0', 'file').flag('pre-enrolled-keys') !== isSecure;
    if (hasOtherKeys) await keepState(work, 'efidisk0', false, make);
    await keepState(work, 'efidisk0', firmware === 'efi', make);
  }
  if (sets(changes, 'tpm')) {
    await keepState(
      work,
      'tpmstate0',
      tpm,
      async () => `${(await storageBesideDisks(editor, 'tpm')).name}:1,version=v2.0`,
    );
  }
}
