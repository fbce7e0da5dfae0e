// The one disk in an OVA or another archive. Nothing is unpacked by name.

import type { ImageFile } from './files.ts';

export type ArchiveFormat = 'tar' | 'zip';

/** In order of preference: an OVA may carry an ISO beside its disk. */
const KINDS = ['vmdk|qcow2|raw|img|vhdx?|vdi|ova', 'iso'].map(
  // Names with "._" are what macOS keeps about the file of that name.
  (extensions) => new RegExp(`(^|/)(?!\\._)[^/]+\\.(${extensions})(\\.(gz|xz|zst|bz2))?$`, 'i'),
);

export async function* diskInArchive(file: ImageFile, format: ArchiveFormat): AsyncGenerator<Uint8Array> {
  const { entriesOf } = await (format === 'zip' ? import('./zip.ts') : import('./tar.ts'));
  const entries = await entriesOf(file);
  const [disk, other] = KINDS.map((kind) => entries.filter(({ name }) => kind.test(name))).find(([any]) => any) ?? [];
  if (!disk) throw new Error('The archive holds no .qcow2, .raw, .img, .vmdk, .vhd, .vhdx, .vdi, .ova or .iso file.');
  if (other) throw new Error(`The archive holds several disks (${disk.name}, ${other.name}). Unpack it and give one.`);
  if (!disk.content) throw new Error(`${disk.name} is a link or a folder in its archive. Give the disk itself.`);
  yield* disk.content();
}
