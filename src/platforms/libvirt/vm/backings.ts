// What is behind a domain's disks. For an ordinary disk that takes one request.

import { posix } from 'node:path';
import type { Mark } from '../../../guests/volumes.ts';
import { child, type XmlElement } from '../../shared/xml.ts';
import { type Daemon, domainRef } from '../daemon.ts';
import { describedTraits } from '../volumes/marks.ts';
import { hasImageExtension, isDiskNameOf, isSnapshotNameOver } from '../volumes/names.ts';
import { diskFormat, findVolume, type PoolVolume, refreshPatiently, volumeIn } from '../volumes/pools.ts';
import { ErrorCode, hasCode, LibvirtError, unlessRefused } from '../wire/errors.ts';
import type { Definition } from './domain/definition.ts';
import { slotInAlias, targetOf } from './domain/slots.ts';
import { backingChain, formatOf, isCdrom, isEncrypted, locationOf } from './domain/sources.ts';
import type { Backing } from './fields/types.ts';
import { BLOCK_VOLUME_POOLS, isOrigin, pathOf } from './layers.ts';
import type { Domain } from './read.ts';
import { readSnapshots } from './snapshots.ts';

export const kindNote = (slot: string): string => `${slot}.kind`;

/** What is behind each disk of `domain`, without sizes. The notes that say so are in `stored`. */
export async function backingsOf(
  daemon: Daemon,
  domain: Definition,
  stored: Definition,
): Promise<Map<string, Backing>> {
  const entries = [...domain.slots('disks')].map(async ([slot, disk]): Promise<[string, Backing]> => {
    const noted = stored.notes.get(kindNote(slot));
    const { type, device } = disk.attributes;
    const path = type === 'network' && noted !== 'volume' ? locationOf(disk) : await pathOf(daemon, disk);
    if (isCdrom(disk) && noted !== 'seed') return [slot, { kind: 'cdrom', path, storage: undefined }];
    const pool = await daemon.poolAt(path);
    const isBlockVolume =
      type === 'block' && (noted === 'volume' || (noted !== 'device' && BLOCK_VOLUME_POOLS.includes(pool?.type ?? '')));
    const isInCeph = type === 'network' && noted === 'volume';
    const isVolume = device === 'disk' && (type === 'file' || type === 'volume' || isBlockVolume || isInCeph);
    if (pool && isVolume) daemon.catalogue.concern(pool);
    const kind = isCdrom(disk) ? 'seed' : isVolume ? 'volume' : 'device';
    return [slot, { kind, path, storage: kind === 'device' ? undefined : (pool?.ref.name ?? '') }];
  });
  return new Map(await Promise.all(entries));
}

export interface Measure {
  /** Undefined where the file is missing or the guest is too busy to say. */
  readonly size: number | undefined;
  /** The disk's file, and then those under it as far as they are known. */
  readonly chain: readonly string[];
  readonly mark: Mark;
  readonly isStandalone: boolean;
  readonly owner: string | undefined;
}

export async function measure(
  daemon: Daemon,
  domain: Domain,
  slot: string,
  disk: XmlElement,
  { path, storage }: Backing,
): Promise<Measure> {
  const held = [...(domain.live ?? domain.stored).slots('disks').values()].find(
    (each) => locationOf(each) === locationOf(disk),
  );
  const volume = storage ? await describeFile(daemon, path) : undefined;
  const format = formatOf(disk);
  // The definition says how a disk is read. The pool only guesses, from bytes that the guest wrote.
  const image = volume && diskFormat(volume) === format ? volume : undefined;
  const stated = isEncrypted(disk) ? undefined : format === 'raw' ? volume?.length : image?.capacity;
  const listed = [backingChain(disk), held ? backingChain(held) : []].find((bases) => bases.length > 0);
  const isKnown = format === 'raw' || (held && child(held, 'backingStore'));
  return {
    size: stated ?? (await askSize(daemon, domain, disk, held, path)),
    chain: [path, ...(listed ?? (isKnown ? [] : await findBases(daemon, domain.stored, slot, disk, path, image)))],
    mark: image && format === 'qcow2' ? traitsOf(image, slot, disk) : {},
    isStandalone: volume?.isStandalone === true && !isDiskNameOf(path),
    owner: volume?.owner,
  };
}

/** Earlier releases wrote no token. A drive that has lost its alias is a sign that such a disk was exchanged. */
function traitsOf(volume: PoolVolume, slot: string, disk: XmlElement): Mark {
  const isUnstamped = isDiskNameOf(volume.path) && !volume.hasOwnMode;
  const drive = slotInAlias('disks', disk) === slot ? 'own' : 'other';
  return { ...describedTraits(volume), ...(isUnstamped && { drive }) };
}

async function describeFile(daemon: Daemon, path: string): Promise<PoolVolume | undefined> {
  const pool = await daemon.poolAt(path);
  return pool?.holdsFiles
    ? unlessRefused(volumeIn(daemon.client, pool, posix.basename(path), refreshPatiently))
    : undefined;
}

/** A pool that was refreshed while an overlay was being made lists it without its base, until its next refresh. */
async function describeOverlay(daemon: Daemon, path: string, known?: PoolVolume): Promise<PoolVolume | undefined> {
  const [listed, pool] = [known ?? (await describeFile(daemon, path)), await daemon.poolAt(path)];
  if (!listed || listed.backingPath || !pool) return listed;
  await unlessRefused(daemon.refreshOnce(pool));
  return describeFile(daemon, path);
}

/** A snapshot of a stopped VM leaves no chain in the definition. Only a disk that shows signs of one costs requests. */
async function findBases(
  daemon: Daemon,
  stored: Definition,
  slot: string,
  disk: XmlElement,
  top: string,
  volume: PoolVolume | undefined,
): Promise<string[]> {
  const isNamedLikeOne = (path: string): boolean =>
    path === top ? posix.extname(top) !== '' && !hasImageExtension(top) : isSnapshotNameOver(path, top);
  const mayBeSnapshot = (path: string): boolean =>
    !isOrigin(stored, slot, path) && (slotInAlias('disks', disk) !== undefined || isNamedLikeOne(path));
  const baseOf = async (path: string): Promise<string | undefined> => {
    if (path === top && volume?.backingPath) return volume.backingPath;
    if (!mayBeSnapshot(path)) return undefined;
    const described = await describeOverlay(daemon, path, path === top ? volume : undefined);
    if (described && (path !== top || diskFormat(described) === formatOf(disk))) return described.backingPath;
    const overlays = (await readSnapshots(daemon, stored.uuid)).flatMap((snapshot) => snapshot.overlays);
    return overlays.find((overlay) => overlay.path === path)?.base;
  };
  const chain = new Set([top]);
  for (const path of chain) chain.add((await baseOf(path)) || top);
  return [...chain].slice(1);
}

async function askSize(
  { client }: Daemon,
  { stored, live }: Domain,
  disk: XmlElement,
  held: XmlElement | undefined,
  path: string,
): Promise<number | undefined> {
  try {
    // Asking the domain works outside pools too. It cannot open a pool's volume while it is off.
    if (!held || (!live && ['volume', 'network'].includes(disk.attributes.type ?? '')))
      return (await findVolume(client, path))?.capacity;
    return (await client.call('domainGetBlockInfo', { domain: domainRef(stored.uuid), disk: targetOf(held) })).capacity;
  } catch (error) {
    if (error instanceof LibvirtError && !hasCode(error, ErrorCode.noDomain, ErrorCode.accessDenied)) return undefined;
    throw error;
  }
}
