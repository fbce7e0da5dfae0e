import { randomBytes } from 'node:crypto';
import { imageFileName, type LocalImage, withImage } from '../../../media/image.ts';
import { listInWords } from '../../../schema/problem.ts';
import type { ImageService, Operation } from '../../objects.ts';
import { asVm, CLEANUP_MS, editAfresh } from '../vm/edit.ts';
import { setIso } from '../vm/fields/disks.ts';
import { readMachine } from '../vm/machine.ts';
import type { Reconfiguration } from '../vm/reconfiguration.ts';
import { findFile, IMAGE_DIRECTORY, usesFile, usesOf } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import type { Ref } from '../wire/data.ts';
import { type DatastorePath, formatPath } from '../wire/datastores.ts';
import { freePlace, volumeIn } from './files.ts';
import { importDisk } from './import-disk.ts';

export function imageService(client: Client): ImageService {
  return {
    create: (request, operation) =>
      withImage(request, { ...operation, accept: ['vmdk', 'iso'] }, async (image) => {
        const file = imageFileName(request.name, image.format);
        const place = await freePlace(client, request.storage, IMAGE_DIRECTORY, file, operation.signal);
        const path = formatPath(place);
        await (image.format === 'iso' ? uploadIso : importDisk)(client, image, place, operation);
        return volumeIn({ ...place, path, size: image.virtualSize });
      }),

    async find({ id }, { signal }) {
      const file = await findFile(client, id, IMAGE_DIRECTORY, ['.vmdk', '.iso'], signal);
      return file && volumeIn(file);
    },

    async delete({ id }, { signal }) {
      const uses = await usesOf(client, [id], signal);
      const holders = uses.filter(({ device }) => device.$type === 'VirtualDisk').map(({ name }) => name);
      if (holders.length > 0)
        throw new Error(`${id} is a disk of ${listInWords(holders)}, or the base of one. Detach it first.`);
      for (const { vm } of uses) await eject(client, vm, id, signal);
      await client.datastores.delete(id, signal);
    },
  };
}

/** The file gets its name only once it is whole. */
async function uploadIso(
  client: Client,
  image: LocalImage,
  place: DatastorePath,
  { signal, log }: Operation,
): Promise<void> {
  const partial = { ...place, file: `${place.file}.${randomBytes(4).toString('hex')}.part` };
  try {
    await client.datastores.upload(partial, image, signal);
    await client.datastores.move(formatPath(partial), formatPath(place), signal);
  } catch (error) {
    await client.datastores
      .delete(formatPath(partial), AbortSignal.timeout(CLEANUP_MS))
      .catch(() => log(`Could not delete ${formatPath(partial)}.`));
    throw error;
  }
}

async function eject(client: Client, vm: Ref, path: string, signal: AbortSignal): Promise<void> {
  const empty = (edit: Reconfiguration): void => {
    for (const device of edit.machine.devices) if (usesFile(device, [path])) setIso(edit.edit(device), '', false);
  };
  const machine = await readMachine(client, vm, signal);
  if (machine) await asVm(client, machine, () => editAfresh(client, vm, empty, signal), signal);
}
