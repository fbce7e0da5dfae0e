import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { extract } from 'tar-stream';
import type { ImageFile } from './files.ts';

const DISK_NAME = /(^|\/)(?!\._)[^/]+\.(vmdk|qcow2|raw|img)(\.gz)?$/i;

/** The bytes of the one disk in an OVA, or in any other tar archive. Nothing is unpacked by name. */
export async function* diskInArchive(file: ImageFile): AsyncGenerator<Uint8Array> {
  const input = Readable.from(file.chunks(), { objectMode: false });
  const entries = extract();
  input.on('error', (error) => entries.destroy(error)).pipe(entries);
  let found: string | undefined;
  try {
    for await (const entry of entries) {
      const { name, type } = entry.header;
      if (!DISK_NAME.test(name)) {
        entry.resume();
        continue;
      }
      if (found) throw new Error(`The archive holds several disks (${found}, ${name}). Unpack it and give one.`);
      if (type !== 'file' || name.includes('GNUSparseFile')) {
        throw new Error(`${name} is a link or a sparse entry of its archive. Unpack it and give the disk itself.`);
      }
      found = name;
      yield* entry as AsyncIterable<Uint8Array>;
    }
  } finally {
    input.destroy();
  }
  if (!found) throw new Error('The archive holds no .vmdk, .qcow2, .raw or .img file.');
}

/** Throws if the archive is cut short. */
export async function checkArchive(file: ImageFile): Promise<void> {
  const entries = extract().on('entry', (_header, entry, next) => entry.on('error', next).on('end', next).resume());
  await pipeline(Readable.from(file.chunks(), { objectMode: false }), entries).catch((error) => {
    throw new Error(`The archive is cut short or damaged: ${error.message}.`);
  });
}
