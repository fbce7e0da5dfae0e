// Judges an image by its first bytes. Pure.

import type { Compression } from './decompress.ts';
import { readQcow2Header } from './qcow2.ts';
import type { TemplateFormat } from './template.ts';
import { isTemplateArchive } from './template.ts';
import { SECTOR } from './virtual-disk.ts';
import { readVmdkHeader } from './vmdk.ts';

/** A `vmdk` that leaves this folder is always streamOptimized. */
export type ImageFormat = 'qcow2' | 'raw' | 'iso' | 'vmdk' | TemplateFormat;

export type Content =
  | { readonly kind: 'compressed'; readonly compression: Compression }
  | { readonly kind: 'archive' }
  /** A container's root file system, or an OCI image. */
  | { readonly kind: 'template' }
  | {
      readonly kind: 'disk';
      readonly format: ImageFormat;
      /** Unset where it is the file's length. */
      readonly virtualSize?: number;
      readonly needsRewrite?: boolean;
    };

/** Enough for an ISO's descriptors and a VMDK's embedded one. */
export const HEAD_BYTES = 64 * 1024;

const COMPRESSIONS: readonly (readonly [Compression, string])[] = [
  ['gz', '\x1f\x8b\x08'],
  ['xz', '\xfd7zXZ\0'],
  ['zstd', '\x28\xb5\x2f\xfd'],
  ['zstd', '\x50\x2a\x4d\x18'], // pzstd starts with a skippable frame
  ['bz2', 'BZh'],
];

/** These would pass for raw disks and never boot. */
const UNSUPPORTED: readonly (readonly [name: string, offset: number, magic: string])[] = [
  ['a zip archive', 0, 'PK\x03\x04'],
  ['a 7z archive', 0, '7z\xbc\xaf\x27\x1c'],
  ['lz4 data', 0, '\x04\x22\x4d\x18'],
  ['a VHDX disk', 0, 'vhdxfile'],
  ['a VHD disk', 0, 'conectix'],
  ['a VDI disk', 64, '\x7f\x10\xda\xbe'],
  ['a QED disk', 0, 'QED\0'],
  ['an ESXi delta disk', 0, 'COWD'],
  ['a VMDK descriptor, whose data is in other files', 0, '# Disk DescriptorFile'],
  ['a Git LFS pointer', 0, 'version https://git-lfs'],
];

// Every partition table and file system has some of these in its first bytes, and no text does.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is the point
const BINARY = /[\0-\x08\x0e-\x1a\x1c-\x1f]/;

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
  if (has(257, 'ustar')) return { kind: isTemplateArchive(head) ? 'template' : 'archive' };
  if (has(0x8001, 'CD001') || has(0x8001, 'BEA01')) return { kind: 'disk', format: 'iso' };

  const other = UNSUPPORTED.find(([, offset, magic]) => has(offset, magic))?.[0];
  if (other) throw new Error(`The image is ${other}. Give a qcow2, raw, ISO, single-file VMDK or OVA image.`);
  const text = kindOfText(head);
  if (text) {
    throw new Error(`The image is ${text}, perhaps a server's error reply, and not a disk. Give the image itself.`);
  }
  if (head.length < SECTOR) throw new Error(`The image has only ${head.length} bytes, less than one sector of a disk.`);
  return { kind: 'disk', format: 'raw' };
}

/** Errors never quote the text: a server's reply may repeat the credentials of the request. */
function kindOfText(head: Buffer): string | undefined {
  const text = decoded(head).trimStart();
  if (/^<(!doctype|html|head|\?xml)/i.test(text)) return 'a web page or an XML document';
  if (BINARY.test(text) || isFillPattern(head)) return undefined;
  if (text.startsWith('<')) return 'a web page or an XML document';
  if (/^(\{|\[\s*[[\]{"])/.test(text)) return 'a JSON document';
  // An error in plain words is short, and a raw disk may begin with anything.
  return head.length < HEAD_BYTES ? 'plain text' : undefined;
}

function decoded(head: Buffer): string {
  const mark = head.toString('hex', 0, 2);
  if (mark === 'feff')
    return Buffer.from(head.subarray(0, head.length & ~1))
      .swap16()
      .toString('utf16le');
  return head.toString(mark === 'fffe' ? 'utf16le' : 'utf8');
}

/** Whole sectors filled with one short run of bytes, as a wiped or a test disk is. */
function isFillPattern(head: Buffer): boolean {
  if (head.length % SECTOR !== 0) return false;
  for (let period = 1; period <= Math.min(SECTOR, head.length / 2); period++) {
    if (head.subarray(period).equals(head.subarray(0, -period))) return true;
  }
  return false;
}
