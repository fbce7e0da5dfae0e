// A cut image still has a valid header, and its host would read the missing part as zeros.

import type { ImageFormat } from './identify.ts';
import { checkQcow2 } from './qcow2.ts';
import { mustReach, type Seekable } from './virtual-disk.ts';
import { checkVmdk } from './vmdk.ts';

const ISO_SECTOR = 2048;
const ISO_DESCRIPTORS = 16;

/** Throws if the image refers to anything beyond its end. A raw disk does not state its length. */
export async function checkComplete(image: Seekable, format: ImageFormat): Promise<void> {
  if (format === 'qcow2') await checkQcow2(image);
  if (format === 'vmdk') await checkVmdk(image);
  if (format === 'iso') await checkIso(image);
}

async function checkIso(image: Seekable): Promise<void> {
  const start = ISO_DESCRIPTORS * ISO_SECTOR;
  mustReach(image, start + 2 * ISO_SECTOR, 'ISO');
  const descriptors = await image.read(start, ISO_DESCRIPTORS * ISO_SECTOR);
  for (let at = 0; at + ISO_SECTOR <= descriptors.length; at += ISO_SECTOR) {
    if (descriptors.toString('latin1', at, at + 6) !== '\x01CD001') continue;
    mustReach(image, descriptors.readUInt32LE(at + 80) * descriptors.readUInt16LE(at + 128), 'ISO');
    return;
  }
}
