import type { Use } from '../../../guests/volumes.ts';
import type { Task } from '../../task.ts';
import type { VolumeStore } from '../../volume-store.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { configById } from '../cluster/vms.ts';
import { bootOrderOf, setBootOrder } from '../qemu/fields/boot-order.ts';
import { insertMedium } from '../qemu/update/disks.ts';
import { Editor } from '../qemu/update/editor.ts';
import { deleteVolume } from './delete.ts';
import { identify } from './identify.ts';
import { disown } from './marks.ts';
import { volumeAt } from './names.ts';
import { survey, usesBy } from './uses.ts';

export function volumeStore(cluster: Cluster): VolumeStore {
  const editorOf = async ({ user }: Use, task: Task): Promise<Editor | undefined> => {
    const vm = await configById(cluster, user.id, task.signal);
    return vm && new Editor(cluster, vm, true, task);
  };
  return {
    survey: ({ signal }) => survey(cluster, signal),
    usesBy: (id, { signal }) => usesBy(cluster, id, signal),
    identify: (volume, { signal }) => identify(cluster, volume, signal),
    delete: (volume, task) => deleteVolume(cluster, volume, task),
    async changeMedium(use, volume, task) {
      const editor = await editorOf(use, task);
      if (!editor) return;
      const { stored, running } = editor.vm;
      if (![stored, running].some((config) => config.inner(use.at, 'file').get('media') === 'cdrom')) return;
      await insertMedium(editor, use.at, volume);
      // Writing a drive cancels its pending removal, and adds it to the boot order.
      if (!stored.has(use.at)) await editor.write({ remove: [use.at] });
      await editor.edit((draft) => setBootOrder(draft, bootOrderOf(stored)));
    },
    async disown(use, task) {
      const editor = await editorOf(use, task);
      if (editor && volumeAt(editor.vm.stored, use.at) === use.volume.id)
        await editor.edit((draft) => draft.edit(use.at, 'file', disown));
    },
  };
}
