// A volume that bears a VM's id stays listed as `unusedN` when it leaves its drive, and deleting that entry or the VM
// deletes it. But Proxmox drops the entry when the volume enters any drive, and keeps none for what leaves a CD drive.

import { findVolume, storageNamed } from '../cluster/storage.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { SLOT_KEY, storageOf, volumeAt } from '../volumes/names.ts';
import type { Editor } from './editor.ts';

// These buses have no hot-plug, so a running guest never sees the drive.
const SPARE_SLOTS = ['sata5', 'sata4', 'sata3', 'sata2', 'sata1', 'sata0', 'ide3', 'ide1', 'ide0', 'ide2'];

export function spareSlot({ stored, running }: VmConfig): string | undefined {
  return SPARE_SLOTS.find((each) => !stored.has(each) && !running.has(each));
}

/** Proxmox's protection forbids removing any drive or entry. `work` may also disturb the boot order. */
export async function unprotected(editor: Editor, work: () => Promise<void>): Promise<void> {
  const { stored } = editor.vm;
  try {
    if (stored.flag('protection')) await editor.write({ remove: ['protection'] });
    await work();
  } finally {
    await editor.toTheEnd(async () => {
      await editor.reload();
      await editor.edit((draft) => {
        for (const key of ['protection', 'boot']) draft.put(key, stored.get(key));
      });
    });
  }
}

/** Takes those of these volumes that are unused off the VM's list. They stay on their storage. */
export async function release(editor: Editor, volumes: readonly string[]): Promise<void> {
  const { cluster, signal } = editor;
  const { stored, node, id } = editor.vm;
  const listed = editor.unusedKeysOf(volumes).map((key) => volumeAt(stored, key));
  if (listed.length === 0) return;
  if (editor.vm.isContainer) return releaseFromContainer(editor, volumes);
  const slot = spareSlot(editor.vm);
  if (!slot) throw new Error(`VM ${id} can let go of ${listed[0]} only through a free sata or ide slot. Free one.`);
  await unprotected(editor, async () => {
    for (const volume of listed) {
      const isThere = await storageNamed(cluster, node, storageOf(volume), signal);
      if (isThere && !(await findVolume(cluster, node, volume, [], signal))) continue;
      // Stopped halfway, this would leave a CD drive behind.
      await editor.toTheEnd(async () => {
        await editor.write({ set: { [slot]: `${volume},media=cdrom` } });
        await editor.write({ remove: [slot] });
      });
      signal.throwIfAborted();
    }
  });
}

/** An entry can be overwritten, and is dropped once it names a volume in use. The container has to be stopped. */
function releaseFromContainer(editor: Editor, volumes: readonly string[]): Promise<void> {
  const root = volumeAt(editor.vm.running, 'rootfs');
  return editor.write({ set: Object.fromEntries(editor.unusedKeysOf(volumes).map((key) => [key, root])) });
}

/** An unused volume has no options, and the core asks for its stamp once more before it deletes it. */
export function rememberDrives({ cluster, vm }: Editor): void {
  for (const slot of vm.stored.keys(SLOT_KEY))
    cluster.formerDrives.set(`${vm.node}/${volumeAt(vm.stored, slot)}`, vm.stored.inner(slot, 'file'));
}
