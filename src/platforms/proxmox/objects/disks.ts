// Every volume bears a VMID, and goes when that VM does. A standalone disk bears one that no VM has.

import { KiB } from '../../../schema/units.ts';
import type { DiskService } from '../../objects.ts';
import { withGrace } from '../../shared/grace.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { deleteVolume, holdsFiles, suitableFormat } from '../cluster/storage.ts';
import { createBare } from '../qemu/create.ts';
import { deleteVm } from '../qemu/destroy.ts';
import { growDisk } from '../qemu/update/disks.ts';
import { Editor } from '../qemu/update/editor.ts';
import { holdersOf, nameOf } from '../volumes/holders.ts';
import { DISK_KEY, ownerOf, volumeAt } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { perform } from '../wire/perform.ts';
import { checkedName, describe, find, type Located, locate, makeAnew, place } from './volumes.ts';

const KEEPER_ID = 999_999_999;
const CONTENTS = ['images'] as const;

export function diskService(cluster: Cluster): DiskService {
  return {
    async create(request, { signal }) {
      const { node, storage } = await place(cluster, request, 'images', signal);
      if (!(await cluster.ids.isFree(KEEPER_ID, signal))) {
        throw new Error(
          `Standalone disks bear the VMID ${KEEPER_ID}, and would go with the guest that has it. Give that guest another.`,
        );
      }
      const format = request.format || suitableFormat(storage) || 'raw';
      if (format !== 'raw' && !holdsFiles(storage))
        throw new Error(`The storage "${storage.name}" holds only raw volumes. Remove format.`);
      const hasFolders = holdsFiles(storage) || storage.type === 'btrfs';
      const filename = `vm-${KEEPER_ID}-${checkedName(request.name)}${hasFolders ? `.${format}` : ''}`;
      const volume = `${storage.name}:${hasFolders ? `${KEEPER_ID}/` : ''}${filename}`;
      return makeAnew(cluster, { node, volume }, signal, async () => {
        const params = { vmid: KEEPER_ID, filename, format, size: Math.ceil(request.size / KiB) };
        const at = path`/nodes/${node}/storage/${storage.name}/content`;
        await perform(cluster.api, { method: 'POST', path: at, params, doneIf: /already exists/ }, signal);
      });
    },
    find: (reference, { signal }) => find(cluster, reference, CONTENTS, signal),
    async grow(reference, size, { signal }) {
      const located = await locate(cluster, reference, CONTENTS, signal);
      if (!located) throw new Error(`The disk ${reference.id} is gone. Plan again.`);
      await grow(cluster, located, size, signal);
      return describe(cluster, located, signal);
    },
    async holders(reference, { signal }) {
      const located = await locate(cluster, reference, CONTENTS, signal);
      return located ? (await holdersOf(cluster, { ...located, mustKnow: true }, signal)).map(nameOf) : [];
    },
    async delete(reference, { signal }) {
      const located = await locate(cluster, reference, CONTENTS, signal);
      if (located) await deleteVolume(cluster, located.node, located.volume, signal);
    },
  };
}

/** Proxmox resizes only a VM's disks, so one that no VM holds is lent to a VM made for the purpose. */
async function grow(cluster: Cluster, { node, volume }: Located, size: number, signal: AbortSignal): Promise<void> {
  for (const holder of await holdersOf(cluster, { node, volume, mustKnow: true }, signal)) {
    const slot = holder.running.keys(DISK_KEY).find((key) => volumeAt(holder.running, key) === volume);
    if (slot) return growDisk(new Editor(cluster, holder, true, signal), slot, size);
  }
  // With the volume's own id, that VM would take the volume with it.
  cluster.ids.reserve(Number(ownerOf(volume)));
  const borrower = await createBare(cluster, { node, id: 0, name: 'steady-resize', pool: '' }, signal);
  try {
    const editor = new Editor(cluster, borrower, false, signal);
    await editor.write({ set: { scsi0: volume } });
    await growDisk(editor, 'scsi0', size);
  } finally {
    await withGrace(signal, (late) => deleteVm(cluster, borrower, late));
  }
}
