// Proxmox VE copies a disk only into a drive. So a new one is made in a spare drive that no running guest sees, and
// waits as an unused volume until it takes the old one's place.

import { Refusal } from '../../../../schema/problem.ts';
import type { Task } from '../../../task.ts';
import type { VmDiskOrder } from '../../../vm-driver.ts';
import type { Cluster } from '../../cluster/cluster.ts';
import { chooseStorage, refOn, suitableFormat } from '../../cluster/storage.ts';
import { blaming } from '../../guest/blame.ts';
import { Editor } from '../../guest/editor.ts';
import { rememberDrives, spareSlot } from '../../guest/release.ts';
import { Properties } from '../../properties.ts';
import { stamp } from '../../volumes/marks.ts';
import { allocation, volumeAt } from '../../volumes/names.ts';
import type { ProxmoxVm } from '../observe.ts';
import { locateContent, missingContent } from '../placement.ts';
import { growDisk } from './disks.ts';

export async function makeDisk(
  cluster: Cluster,
  guest: ProxmoxVm,
  { slot, desired, making }: VmDiskOrder,
  task: Task,
): Promise<string> {
  const editor = new Editor(cluster, guest.native, guest.power !== 'off', task);
  const { vm, signal } = editor;
  const [disk, spare] = [desired.disks[slot], spareSlot(vm)];
  if (!disk || !spare)
    throw new Error(`VM ${vm.id} can get a new disk only through a free sata or ide slot. Free one.`);
  const content = await locateContent(cluster, vm.node, disk, signal);
  if (!content) throw new Refusal(missingContent(slot, disk, vm.node));
  const storage = await chooseStorage(cluster, vm.node, 'images', disk.storage, signal).catch(
    blaming('disks', slot, 'storage'),
  );
  const drive = new Properties([
    ['file', allocation(storage.name, 0)],
    ['import-from', content],
  ]);
  drive.put('format', disk.format || suitableFormat(storage));

  let volume = '';
  try {
    await editor.write({ set: { [spare]: drive.format('file') } });
  } finally {
    await editor.toTheEnd(async () => {
      await editor.reload();
      volume = volumeAt(editor.vm.stored, spare);
      if (!volume) return;
      making(await refOn(cluster, vm.node, volume, cluster.api.lifetime));
      await editor.write(editor.vm.running.has(spare) ? { remove: [spare] } : { revert: [spare] });
      await editor.edit((draft) => draft.put('boot', vm.stored.get('boot')));
    });
  }
  return volume;
}

/** Proxmox grows only a disk that is in a drive. If that fails, the old disk goes back. */
export async function swapDisk(
  cluster: Cluster,
  guest: ProxmoxVm,
  { slot, desired }: VmDiskOrder,
  volume: string,
  task: Task,
): Promise<void> {
  const editor = new Editor(cluster, guest.native, false, task);
  const { stored } = editor.vm;
  rememberDrives(editor);
  const drive = stored.inner(slot, 'file');
  for (const option of ['size', 'format']) drive.put(option, undefined);
  drive.put('file', volume);
  stamp(drive);
  await editor.write({ set: { [slot]: drive.format('file') } });
  try {
    await growDisk(editor, slot, desired.disks[slot]?.size ?? 0);
  } catch (error) {
    await editor.toTheEnd(async () => {
      await editor.reload();
      await editor.write({ set: { [slot]: stored.text(slot) } });
    });
    throw error;
  }
  if (stored.flag('template'))
    await editor.run('/template', ['qmtemplate'], { method: 'POST', params: { disk: slot } });
}
