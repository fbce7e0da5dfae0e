import { configure, type FileEntry, Reader, ZipReader } from '@zip.js/zip.js';
import type { Entry } from './archive-entry.ts';
import type { ImageFile } from './files.ts';

configure({ useWebWorkers: false, chunkSize: 16 * 1024 });

class FileReader extends Reader<ImageFile> {
  constructor(private readonly file: ImageFile) {
    super(file);
    this.size = file.length;
  }

  override async readUint8Array(position: number, length: number): Promise<Uint8Array> {
    return new Uint8Array(this.file.read(position, length));
  }
}

function damaged(cause: Error): never {
  throw new Error(`The zip archive is damaged, cut short, or uses an unsupported option (${cause.message}).`, {
    cause,
  });
}

async function* contentOf(entry: FileEntry): AsyncGenerator<Uint8Array> {
  if (entry.encrypted) throw new Error(`${entry.filename} is encrypted in its archive. Unpack it and give the disk.`);
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
  entry
    .getData(writable, { checkSignature: true })
    .catch((error) => writable.abort(error))
    // The stream has failed by itself, or its reader has left.
    .catch(() => undefined);
  try {
    yield* readable;
  } catch (error) {
    damaged(error as Error);
  }
}

export async function entriesOf(file: ImageFile): Promise<Entry[]> {
  const entries = await new ZipReader(new FileReader(file)).getEntries().catch(damaged);
  return entries.map((entry) => ({
    name: entry.filename,
    content: entry.directory || entry.symlink ? undefined : () => contentOf(entry),
  }));
}
