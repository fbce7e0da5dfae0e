import { randomBytes } from 'node:crypto';
import { imageFileName, type LocalImage, withImage } from '../../../media/image.ts';
import type { ImageRequest, ImageService } from '../../objects.ts';
import type { Task } from '../../task.ts';
import type { Making } from '../../volume-store.ts';
import { IMAGE_DIRECTORY, markOfFile } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { type DatastorePath, formatPath } from '../wire/datastores.ts';
import { type FileKind, findVolume, makeFile, type NewFile, placeProblems, volumeIn } from './files.ts';
import { importDisk } from './import-disk.ts';

const IMAGES: FileKind = {
  directory: IMAGE_DIRECTORY,
  extensions: ['.vmdk', '.iso'],
  describe: async (file) => volumeIn(file, markOfFile(file)),
};

function fileFor({ name, storage }: ImageRequest, format: LocalImage['format']): NewFile {
  return { storage, directory: IMAGE_DIRECTORY, file: imageFileName(name, format) };
}

/** Before the content is read, only the names hint at it. */
function likelyFormat({ name, source }: ImageRequest): LocalImage['format'] {
  const names = [name, 'url' in source ? source.url : source.file];
  return names.some((each) => /\.iso(\.\w+)?([?#]|$)/i.test(each)) ? 'iso' : 'vmdk';
}

export function imageService(client: Client): ImageService {
  return {
    preflight: (request, { signal }) => placeProblems(client, fileFor(request, likelyFormat(request)), signal),

    create: (request, making, task) =>
      withImage(request, { ...task, accept: ['vmdk', 'iso'] }, async (image) => {
        const store = image.format === 'iso' ? uploadIso : importDisk;
        const place = await makeFile(
          client,
          fileFor(request, image.format),
          (at) => store(client, image, at, making, task),
          task.signal,
        );
        const path = formatPath(place);
        making({ id: path });
        const file = await client.datastores.stat(place, task.signal);
        if (!file) throw new Error(`vSphere reported success, but has no file ${path}.`);
        return volumeIn({ ...file, size: image.virtualSize }, markOfFile(file));
      }),

    find: (reference, task) => findVolume(client, IMAGES, reference, task),
  };
}

/** The file gets its name only once it is whole. */
async function uploadIso(
  client: Client,
  image: LocalImage,
  place: DatastorePath,
  making: Making,
  { signal }: Task,
): Promise<void> {
  const partial = { ...place, file: `${place.file}.${randomBytes(4).toString('hex')}.part` };
  making({ id: formatPath(partial) });
  await client.datastores.upload(partial, image, signal);
  await client.datastores.move(formatPath(partial), formatPath(place), signal);
}
