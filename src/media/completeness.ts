// A cut image still has a valid header, and its host would read the missing part as zeros.

import { blockMapOf, hasVhdFooter } from './foreign-disks.ts';
import { type Disk, isForeign } from './identify.ts';
import { checkQcow2 } from './qcow2.ts';
import { mustReach, type Seekable } from './virtual-disk.ts';
import { checkVmdk } from './vmdk.ts';

const ISO_SECTOR = 2048;
const ISO_DESCRIPTORS = 16;

/**
 * What the image is, given what it begins as. Throws if it refers to anything beyond its end. A raw disk does not state
 * its length.
 */
export async function completeDisk(image: Seekable, start: Disk): Promise<Disk> {
  const format = start.format === 'raw' && (await hasVhdFooter(image)) ? 'VHD' : start.format;
  if (isForeign(format)) await blockMapOf(image, format);
  if (format === 'qcow2') await checkQcow2(image);
  if (format === 'vmdk') await checkVmdk(image);
  if (format === 'iso') await checkIso(image);
  return { ...start, format };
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
