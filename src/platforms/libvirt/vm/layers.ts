// The files of one disk. An external snapshot puts an overlay on top of them, and a merge takes it off again.

import { posix } from 'node:path';
import type { Sighting } from '../../../guests/rules.ts';
import { child, type XmlElement } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { isDiskNameOf, isSnapshotNameOver } from '../volumes/names.ts';
import { findVolume, type Pool } from '../volumes/pools.ts';
import { parseRbd } from '../volumes/rbd.ts';
import type { Definition } from './domain/definition.ts';
import { locationOf } from './domain/sources.ts';
import type { DomainFacts } from './fields/types.ts';

/** Pools whose block devices libvirt makes and deletes. Any other block device is the host's. */
export const BLOCK_VOLUME_POOLS = ['logical', 'zfs'];

/** Lists the files of a volume that the VM only borrows. */
export const attachedNote = (slot: string): string => `${slot}.attached`;

/** A disk's location, with a pool's volume given by its path. */
export async function pathOf(daemon: Daemon, disk: XmlElement): Promise<string> {
  const { pool: poolName, volume } = child(disk, 'source')?.attributes ?? {};
  if (poolName === undefined || volume === undefined) return volumeAt(daemon, locationOf(disk));
  const pool = await daemon.poolNamed(poolName);
  if (pool?.path && (pool.holdsFiles || BLOCK_VOLUME_POOLS.includes(pool.type))) return posix.join(pool.path, volume);
  return (await findVolume(daemon.client, locationOf(disk)))?.path ?? locationOf(disk);
}

/** An image in Ceph has the id that a pool gives it, if the host has that pool. */
async function volumeAt(daemon: Daemon, location: string): Promise<string> {
  const image = parseRbd(location);
  if (!image) return location;
  const withoutPort = (monitor: string): string => monitor.replace(/:\d+$/, '');
  const holds = ({ rbd }: Pool): boolean =>
    rbd?.name === posix.dirname(image.name) &&
    rbd.monitors.some((each) => image.monitors.map(withoutPort).includes(withoutPort(each)));
  const pool = await daemon.poolWhere(holds);
  return pool ? `${pool.ref.name}/${posix.basename(image.name)}` : location;
}

export function isBorrowed({ notes }: Definition, slot: string, disk: XmlElement, chain: readonly string[]): boolean {
  const isAttached = (noted: string): boolean =>
    chain.some((path) => path === noted || isSnapshotNameOver(path, noted));
  return child(disk, 'shareable') !== undefined || notes.list(attachedNote(slot)).some(isAttached);
}

/** Whether Steady made or attached this very file for the slot, so that whatever is under it is not the VM's. */
export function isOrigin({ uuid, notes }: Definition, slot: string, path: string): boolean {
  return isDiskNameOf(path, uuid) || notes.list(attachedNote(slot)).at(-1) === path;
}

/**
 * The top of `chain` that is one disk. It ends above the base of a linked clone. Where Steady neither made nor attached
 * the disk, it goes as far down as `wasDisk` vouches for.
 */
export function layersOf(
  stored: Definition,
  slot: string,
  chain: readonly string[],
  wasDisk = (path: string, overlay: string): boolean => isSnapshotNameOver(overlay, path),
): string[] {
  const origin = chain.findIndex((path) => isOrigin(stored, slot, path));
  const end =
    origin >= 0 ? origin + 1 : chain.findIndex((path, index) => index > 0 && !wasDisk(path, chain[index - 1] ?? ''));
  return chain.slice(0, end < 0 ? undefined : end);
}

/** How the facts spell that `path` lies under `top`. */
export const pairOf = (top: string, path: string): string => `${top}\n${path}`;

function filesOf(top: string, facts: DomainFacts | undefined): string[] {
  const prefix = pairOf(top, '');
  return [top, ...(facts?.layers ?? []).flatMap((pair) => (pair.startsWith(prefix) ? pair.slice(prefix.length) : []))];
}

/** Whether a path, a `pool/name` or a bare name can mean the disk whose top file is at this path. */
export function namesVolume(reference: string, top: string, facts?: DomainFacts): boolean {
  return filesOf(top, facts).some((path) =>
    posix.isAbsolute(reference)
      ? posix.normalize(reference) === path
      : posix.basename(reference) === posix.basename(path),
  );
}

export function succeedsVolume(last: Sighting<DomainFacts>, now: Sighting<DomainFacts>, slot: string): boolean {
  const [before, after] = [filesOf(last.id, last.facts), filesOf(now.id, now.facts)];
  const isOnTop = now.facts.overlays?.includes(pairOf(now.id, last.id)) ?? false;
  // Without the last facts, only Steady's own names tell what an overlay was built on.
  const wasUnder = (path: string): boolean => isDiskNameOf(path) && isSnapshotNameOver(last.id, path);
  const sharesLayer = after.some((path) => before.includes(path) || wasUnder(path));
  return isOnTop || sharesLayer || wasCopiedLive(last, now, slot);
}

export function resemblesCopy(last: Sighting<DomainFacts>, now: Sighting<DomainFacts>, slot: string): boolean {
  const isNamesake = isDiskNameOf(last.id) && posix.basename(last.id) === posix.basename(now.id);
  return isNamesake && !now.facts.handMade?.includes(slot);
}

/** QEMU's copy has a header of its own, and so no token. It shows in a drive that got it while it was running. */
function wasCopiedLive(last: Sighting<DomainFacts>, now: Sighting<DomainFacts>, slot: string): boolean {
  const [before, after] = [last, now].map(({ facts }) => facts.drives?.find((drive) => drive.startsWith(`${slot} `)));
  const node = (drive: string): number => Number(drive.slice(drive.lastIndexOf(' ')));
  const rest = (drive: string): string => drive.slice(0, drive.lastIndexOf(' '));
  if (!before || !after || rest(before) !== rest(after)) return false;
  // A later run may have the same id, but it numbers its nodes from one again.
  return node(after) > (last.facts.lastNode ?? Number.POSITIVE_INFINITY);
}
