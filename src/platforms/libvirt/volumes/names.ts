// What the name of a file tells. A name alone never makes a disk Steady's: see marks.ts.

import { posix } from 'node:path';

const IMAGE_EXTENSION = /\.(qcow2?|raw|img|vmdk|iso)$/;

/** Every file that Steady makes for a VM has this in its name. */
export function ownerTag(uuid: string): string {
  return uuid.slice(0, 8);
}

export function prefixFor(vmName: string): string {
  const safe = vmName.replace(/[^\w.+-]+/g, '_').replace(/^[.-]/, '_');
  return `${safe.slice(0, 64)}-`;
}

/** Also true of the overlays that libvirt names after such a file. */
export function isNamedFor(path: string, uuid: string): boolean {
  return posix.basename(path).includes(`-${ownerTag(uuid)}-`);
}

/** Whether this is the name that Steady gives a disk of that VM, or of any. */
export function isDiskNameOf(path: string, uuid?: string): boolean {
  return new RegExp(`-${uuid ? ownerTag(uuid) : '[0-9a-f]{8}'}-[a-z]+\\d+(-\\d+)?(\\.qcow2|\\.raw)?$`).test(path);
}

export function isSeedName(path: string): boolean {
  return /-(seed|ignition)(-\d+)?(\.iso|\.json)?$/.test(path);
}

export function hasImageExtension(path: string): boolean {
  return IMAGE_EXTENSION.test(path);
}

/** libvirt names an external snapshot's overlay after the file below it, with the snapshot's name for its extension. */
export function isSnapshotNameOver(overlay: string, base: string): boolean {
  const { dir, name } = posix.parse(base);
  return overlay !== base && overlay.startsWith(`${posix.join(dir, name)}.`) && !hasImageExtension(overlay);
}
