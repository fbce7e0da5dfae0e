// Judges an image by its first bytes. Pure.

import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import type { ArchiveFormat } from './archive.ts';
import type { Compression } from './decompress.ts';
import type { ForeignFormat } from './foreign-disks.ts';
import { readQcow2Header } from './qcow2.ts';
import type { TemplateFormat } from './template.ts';
import { isTemplateArchive } from './template.ts';
import { SECTOR } from './virtual-disk.ts';
import { readVmdkHeader } from './vmdk.ts';

/** A `vmdk` that leaves this folder is always streamOptimized. */
export type ImageFormat = 'qcow2' | 'raw' | 'iso' | 'vmdk' | TemplateFormat;

export type Content =
  | { readonly kind: 'compressed'; readonly compression: Compression }
  | { readonly kind: 'archive'; readonly format: ArchiveFormat }
  /** A container's root file system, or an OCI image. */
  | { readonly kind: 'template' }
  | Disk;

export interface Disk {
  readonly kind: 'disk';
  readonly format: ImageFormat | ForeignFormat;
  /** Unset where it is the file's length, or a foreign format's tables tell. */
  readonly virtualSize?: number;
  readonly needsRewrite?: boolean;
}

export function isForeign(format: Disk['format']): format is ForeignFormat {
  return FOREIGN.some(([each]) => each === format);
}

/** Enough for an ISO's descriptors and a VMDK's embedded one. */
export const HEAD_BYTES = 64 * 1024;

const COMPRESSIONS: readonly (readonly [Compression, string])[] = [
  ['gz', '\x1f\x8b\x08'],
  ['xz', '\xfd7zXZ\0'],
  ['zstd', '\x28\xb5\x2f\xfd'],
  ['zstd', '\x50\x2a\x4d\x18'], // pzstd starts with a skippable frame
  ['bz2', 'BZh'],
];

const FOREIGN: readonly (readonly [ForeignFormat, offset: number, magic: string])[] = [
  ['VHD', 0, 'conectix'],
  ['VHDX', 0, 'vhdxfile'],
  ['VDI', 64, '\x7f\x10\xda\xbe'],
];

/** These would pass for raw disks and never boot. */
const UNSUPPORTED: readonly (readonly [name: string, magic: string])[] = [
  ['a part of a split zip archive', 'PK\x07\x08'],
  ['a 7z archive', '7z\xbc\xaf\x27\x1c'],
  ['a RAR archive', 'Rar!\x1a\x07'],
  ['a cabinet archive', 'MSCF\0'],
  ['a cpio archive', '07070'],
  ['lz4 data', '\x04\x22\x4d\x18'],
  ['lz4 data', '\x02\x21\x4c\x18'],
  ['lzma data', '\x5d\0\0'],
  ['lzip data', 'LZIP'],
  ['lzo data', '\x89LZO\0'],
  ['data packed by compress', '\x1f\x9d\x90'],
  ['a Parallels disk', 'WithoutFreeSpace'],
  ['a Parallels disk', 'WithouFreSpacExt'],
  ['a QED disk', 'QED\0'],
  ['a Bochs disk', 'Bochs Virtual HD'],
  ['an Android sparse image', '\x3a\xff\x26\xed'],
  ['an ESXi delta disk', 'COWD'],
  ['a VMDK descriptor, whose data is in other files', '# Disk DescriptorFile'],
  ['a Proxmox backup', 'VMA\0'],
  ['a Windows imaging file (WIM)', 'MSWIM\0'],
  ['a Debian package', '!<arch>\n'],
  ['an RPM package', '\xed\xab\xee\xdb'],
  ['a program', '\x7fELF'],
  ['a program', 'MZ\x90\0'],
  ['a PDF document', '%PDF-'],
  ['a picture', '\x89PNG'],
  ['a picture', '\xff\xd8\xff\xe0'],
  ['a torrent file', 'd8:announce'],
  ['a Git LFS pointer', 'version https://git-lfs'],
];

// Every partition table and file system has some of these in its first bytes, and no text does.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is the point
const BINARY = /[\0-\x08\x0e-\x1a\x1c-\x1f]/;

const CHECKSUM_LIST = /^(#.*\n)*(-----BEGIN PGP|[0-9a-f]{32,128} [ *]\S|\w+ \(.*\) = [0-9a-f]{32})/;

/** `start` is at least `HEAD_BYTES` of the image, or all of it. */
export function identify(start: Buffer): Content {
  const head = start.subarray(0, HEAD_BYTES);
  const has = (offset: number, magic: string): boolean =>
    head.toString('latin1', offset, offset + magic.length) === magic;
  if (head.length === 0) throw new Error('The image is empty.');

  const compression = COMPRESSIONS.find(([, magic]) => has(0, magic))?.[0];
  if (compression) return { kind: 'compressed', compression };
  if (has(0, 'QFI\xfb')) return { kind: 'disk', format: 'qcow2', virtualSize: readQcow2Header(head).size };
  if (has(0, 'KDMV')) {
    const { size, streamOptimized } = readVmdkHeader(head);
    return { kind: 'disk', format: 'vmdk', virtualSize: size, needsRewrite: !streamOptimized };
  }
  if (has(257, 'ustar')) return isTemplateArchive(head) ? { kind: 'template' } : { kind: 'archive', format: 'tar' };
  if (has(0, 'PK\x03\x04')) return { kind: 'archive', format: 'zip' };
  const foreign = FOREIGN.find(([, offset, magic]) => has(offset, magic))?.[0];
  if (foreign) return { kind: 'disk', format: foreign };
  if (has(0x8001, 'CD001') || has(0x8001, 'BEA01')) return { kind: 'disk', format: 'iso' };

  // A boot sector is code, which may begin with any bytes.
  const other = has(510, '\x55\xaa') ? undefined : UNSUPPORTED.find(([, magic]) => has(0, magic))?.[0];
  if (other) throw new Error(`The image is ${other}. Give a qcow2, raw, ISO, VMDK, VHD, VHDX, VDI or OVA image.`);
  const text = kindOfText(head);
  if (text) {
    throw new Error(`The image is ${text}, perhaps a server's error reply, and not a disk. Give the image itself.`);
  }
  if (head.length < SECTOR) throw new Error(`The image has only ${head.length} bytes, less than one sector of a disk.`);
  return { kind: 'disk', format: 'raw' };
}

/** Errors never quote the text: a server's reply may repeat the credentials of the request. */
function kindOfText(head: Buffer): string | undefined {
  const text = legacyHookDecode(head).trimStart();
  if (/^<(!doctype|html|head|\?xml)/i.test(text)) return 'a web page or an XML document';
  if (BINARY.test(text) || isFillPattern(head)) return undefined;
  if (text.startsWith('<')) return 'a web page or an XML document';
  if (/^(\{|\[\s*[[\]{"])/.test(text)) return 'a JSON document';
  // An error in plain words is short, and a raw disk may begin with anything.
  return head.length < HEAD_BYTES || CHECKSUM_LIST.test(text) ? 'plain text' : undefined;
}

/** Whole sectors filled with one short run of bytes, as a wiped or a test disk is. */
function isFillPattern(head: Buffer): boolean {
  if (head.length % SECTOR !== 0) return false;
  for (let period = 1; period <= Math.min(SECTOR, head.length / 2); period++) {
    if (head.subarray(period).equals(head.subarray(0, -period))) return true;
  }
  return false;
}
