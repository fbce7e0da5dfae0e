import type { DiskService, Volume } from '../../objects.ts';
import { editAfresh } from '../vm/edit.ts';
import { capacityOf, diskBytes, setCapacity } from '../vm/fields/disks.ts';
import type { Reconfiguration } from '../vm/reconfiguration.ts';
import { DISK_DIRECTORY, findFile, usesFile, usesOf } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { formatPath } from '../wire/datastores.ts';
import { freePlace, volumeIn } from './files.ts';

export function diskService(client: Client): DiskService {
  const find = async (id: string, signal: AbortSignal): Promise<Volume | undefined> => {
    const file = await findFile(client, id, DISK_DIRECTORY, ['.vmdk'], signal);
    if (!file) return undefined;
    // The browser may not tell the capacity of a disk that a running VM has locked.
    const uses = file.size === 0 ? await usesOf(client, [file.path], signal) : [];
    return volumeIn({ ...file, size: Math.max(file.size, ...uses.map(({ device }) => capacityOf(device))) });
  };

  return {
    async create({ name, size, storage, format }, { signal }) {
      if (format && format !== 'vmdk') throw new Error('vSphere stores every disk as "vmdk". Remove format.');
      const place = await freePlace(
        client,
        storage,
        DISK_DIRECTORY,
        name.endsWith('.vmdk') ? name : `${name}.vmdk`,
        signal,
      );
      const path = formatPath(place);
      await client.datastores.createDisk(path, diskBytes(size), signal);
      return volumeIn({ ...place, path, size: diskBytes(size) });
    },

    find: ({ id }, { signal }) => find(id, signal),

    holders: async ({ id }, { signal }) => (await usesOf(client, [id], signal)).map(({ name }) => name),

    async grow({ id }, size, { signal }) {
      const bytes = diskBytes(size);
      const disk = await find(id, signal);
      if (!disk) throw new Error(`${id} no longer exists. Plan again.`);
      if (disk.size >= bytes) return disk;
      const grow = (edit: Reconfiguration): void => {
        for (const device of edit.machine.devices) if (usesFile(device, [id])) setCapacity(edit.edit(device), bytes);
      };
      // A VM keeps the size of its disks itself, and locks their files while it runs.
      const [holder] = await usesOf(client, [id], signal);
      await (holder ? editAfresh(client, holder.vm, grow, signal) : client.datastores.growDisk(id, bytes, signal));
      const grown = await find(id, signal);
      if (!grown || grown.size < bytes) throw new Error(`vSphere reported success, but ${id} has not grown.`);
      return grown;
    },

    delete: ({ id }, { signal }) => client.datastores.delete(id, signal),
  };
}
