/** Storage pools and their volumes. A volume's id is its path, which is how a domain names it too. */

import { posix } from 'node:path';
import { MiB, roundUp } from '../../../schema/units.ts';
import { poll, retry } from '../../shared/waiting.ts';
import { child, element, parseXml, serializeXml, text } from '../../shared/xml.ts';
import type { Making } from '../../volume-store.ts';
import type { CallOptions, Client } from '../wire/client.ts';
import { ErrorCode, hasCode, ifFound, LibvirtError, unlessRefused } from '../wire/errors.ts';
import type { DomainRef, PoolRef, VolumeHandle } from '../wire/procedures.ts';
import { isUuid } from '../wire/xdr.ts';
import { formatRbd, type Rbd, rbdAccessIn } from './rbd.ts';
import { inTurnOn } from './turns.ts';

export interface Pool {
  readonly ref: PoolRef;
  readonly type: string;
  /** Whether volumes are files, which can be qcow2. Otherwise they are raw. */
  readonly holdsFiles: boolean;
  /** What the ids of its volumes begin with: a folder, or for Ceph the pool's name. */
  readonly path: string | undefined;
  readonly rbd?: Rbd | undefined;
}

export interface PoolVolume {
  readonly ref: VolumeHandle;
  readonly path: string;
  /** For an image in Ceph. */
  readonly url?: string;
  /** `file`, `block` or `network`. */
  readonly type: string;
  /** As probed from the content: `qcow2`, `raw`, `iso` and so on. */
  readonly format: string;
  /** Bytes, as the guest sees them. */
  readonly capacity: number;
  /** The file's length, which is its capacity if it is raw. */
  readonly length: number;
  readonly backingPath: string | undefined;
  /** The version of a qcow2, as QEMU names it. Undefined until the pool has read the file, unless its maker named one. */
  readonly compat: string | undefined;
  /** When its content was last written, as libvirt spells it. */
  readonly writtenAt: string;
  /** The user's number. */
  readonly owner: string | undefined;
  readonly hasOwnMode: boolean;
  /** It was made as a steady_disk, which no VM owns. */
  readonly isStandalone: boolean;
}

export interface NewVolume {
  readonly name: string;
  readonly capacity: number;
  readonly format: string;
  readonly isStandalone?: boolean;
  /** Makes the volume an overlay on this one. */
  readonly backing?: PoolVolume | undefined;
  /** Fills the volume with an independent copy of this one, converted to `format`. */
  readonly source?: PoolVolume | undefined;
}

const FILE_POOLS = ['dir', 'fs', 'netfs', 'vstorage'];
/** Every host that has such a pool sees the same volumes. */
export const SHARED_POOLS = ['netfs', 'iscsi', 'iscsi-direct', 'rbd', 'gluster', 'vstorage'];
/** LVM and Ceph give out space in pieces of this size. */
export const EXTENT = 4 * MiB;
const ACTIVE_POOLS = 2;
const SIZE_IN_BYTES = 1;
/** A copy runs for as long as the storage needs. Callers bound it further with their own signal. */
export const COPY_TIMEOUT_MS = 24 * 3600 * 1000;
export const BUSY_TIMEOUT_MS = 60_000;
/** libvirt's default, and the owner's execute bit, which grants nothing and which no other tool sets on an image. */
const OWN_MODE = '0700';
const STANDALONE_MODE = '0710';
const OWNER_EXECUTES = 0o100;
const REFRESH_PATIENCE_MS = 15_000;
const FILES_TO_PROBE = 8;

/** Pools that exist for a moment, to reach a file outside any other. */
export const SCRATCH_POOL_PREFIX = 'steady-scratch-';

export async function listActivePools(client: Client): Promise<readonly PoolRef[]> {
  const pools = await client.call('connectListAllStoragePools', { flags: ACTIVE_POOLS });
  return pools.filter((pool) => !pool.name.startsWith(SCRATCH_POOL_PREFIX));
}

/** By name or UUID. */
export async function findPool(client: Client, nameOrUuid: string): Promise<Pool | undefined> {
  const ref =
    (await ifFound(client.call('poolLookupByName', { name: nameOrUuid }))) ??
    (isUuid(nameOrUuid) ? await ifFound(client.call('poolLookupByUuid', { uuid: nameOrUuid })) : undefined);
  if (!ref) return undefined;
  const definition = parseXml(await client.call('poolGetXml', { pool: ref }));
  const type = definition.attributes.type ?? '';
  const [source, target] = [child(definition, 'source'), text(child(definition, 'target', 'path'))];
  const rbd = type === 'rbd' ? { ...rbdAccessIn(source), name: text(child(source, 'name')) ?? '' } : undefined;
  return {
    ref,
    type,
    holdsFiles: FILE_POOLS.includes(type),
    path: rbd ? ref.name : target && posix.resolve(target),
    rbd,
  };
}

/** The named pool, or else the only active one. The error lists the candidates. */
export async function choosePool(client: Client, name: string | undefined): Promise<Pool> {
  const names = (await listActivePools(client)).map((pool) => pool.name).sort();
  const chosen = name ?? (names.length === 1 ? names[0] : undefined);
  const pool = chosen === undefined ? undefined : await findPool(client, chosen);
  if (pool && names.includes(pool.ref.name)) return pool;
  if (pool) throw new Error(`The storage pool "${name}" is not active. Start it with: virsh pool-start ${name}`);
  const choices = names.length > 0 ? `Choose one of: ${names.join(', ')}.` : 'Create one with steady_storage.';
  if (name !== undefined) throw new Error(`There is no storage pool "${name}". ${choices}`);
  if (names.length === 0) throw new Error(`The host has no active storage pool. ${choices}`);
  throw new Error(`The host has several storage pools, so set storage here or in the provider. ${choices}`);
}

export async function describeVolume(client: Client, ref: VolumeHandle): Promise<PoolVolume> {
  const definition = parseXml(await whenIdle(() => client.call('volumeGetXml', { volume: ref })));
  const target = child(definition, 'target');
  const mode = text(child(target, 'permissions', 'mode')) ?? '0';
  const volume = {
    ref,
    path: text(child(target, 'path')) ?? ref.key,
    type: definition.attributes.type ?? 'file',
    format: child(target, 'format')?.attributes.type ?? 'raw',
    capacity: Number(text(child(definition, 'capacity'))),
    length: Number(text(child(definition, 'physical') ?? child(definition, 'capacity'))),
    // libvirt never spells out the older version. The cluster size shows that it has read the header.
    compat: text(child(target, 'compat')) ?? (child(target, 'clusterSize') && '0.10'),
    writtenAt: text(child(target, 'timestamps', 'mtime')) ?? '',
    owner: text(child(target, 'permissions', 'owner')),
    hasOwnMode: (Number.parseInt(mode, 8) & OWNER_EXECUTES) !== 0,
    isStandalone: mode === STANDALONE_MODE,
  };
  const rbd = volume.type === 'network' ? (await findPool(client, ref.pool))?.rbd : undefined;
  if (rbd)
    return {
      ...volume,
      path: `${ref.pool}/${ref.name}`,
      url: formatRbd({ ...rbd, name: volume.path }),
      format: 'raw',
      backingPath: undefined,
    };
  // A guest can write the name of any file into its raw disk.
  return {
    ...volume,
    backingPath: volume.path.endsWith('.raw') ? undefined : text(child(definition, 'backingStore', 'path')),
  };
}

/** In a pool of files, which must be active. One request, unless the pool's list is out of date. */
export async function volumeIn(
  client: Client,
  { ref: pool, path = '' }: Pool,
  name: string,
  refresh: (client: Client, pool: PoolRef) => Promise<unknown> = refreshWhenIdle,
): Promise<PoolVolume | undefined> {
  const describe = (): Promise<PoolVolume | undefined> =>
    ifFound(describeVolume(client, { pool: pool.name, name, key: posix.join(path, name) }));
  const volume = await describe();
  // One that is listed has lost its file. A refresh would only erase that evidence.
  if (volume || (await ifFound(client.call('volumeLookupByName', { pool, name })))) return volume ?? describe();
  await refresh(client, pool);
  return describe();
}

/** Whether the files that the pool lists have all vanished, as they do with their file system. */
export async function looksUnmounted(client: Client, pool: PoolRef): Promise<boolean> {
  const listed = (await client.call('poolListAllVolumes', { pool })).slice(0, FILES_TO_PROBE);
  for (const volume of listed) {
    const isThere = await ifFound(client.call('volumeGetXml', { volume })).catch(
      (error) => error instanceof LibvirtError || Promise.reject(error),
    );
    if (isThere) return false;
  }
  return listed.length > 0;
}

/** By path, `pool/name`, or a name that only one pool has. Sees files that were added behind libvirt's back too. */
export async function findVolume(client: Client, id: string): Promise<PoolVolume | undefined> {
  const ref = posix.isAbsolute(id) ? await lookUpPath(client, id) : await lookUpName(client, id);
  return ref && ifFound(describeVolume(client, ref));
}

async function lookUpPath(client: Client, path: string): Promise<VolumeHandle | undefined> {
  const known = await ifFound(client.call('volumeLookupByPath', { path }));
  if (known) return known;
  const pool = await ifFound(client.call('poolLookupByTargetPath', { path: posix.dirname(path) }));
  if (!pool) return undefined;
  await refreshWhenIdle(client, pool);
  return ifFound(client.call('volumeLookupByPath', { path }));
}

/** The volumes of this `name` or `pool/name`. */
export async function volumesNamed(client: Client, id: string): Promise<VolumeHandle[]> {
  const slash = id.indexOf('/');
  const name = id.slice(slash + 1);
  const pools = (await listActivePools(client)).filter((pool) => slash < 0 || pool.name === id.slice(0, slash));
  const search = async (): Promise<VolumeHandle[]> => {
    const results = await Promise.all(
      pools.map((pool) => unlessRefused(client.call('volumeLookupByName', { pool, name }))),
    );
    return results.filter((result) => result !== undefined);
  };
  const found = await search();
  if (found.length > 0) return found;
  await Promise.all(pools.map((pool) => unlessRefused(refreshIfMounted(client, pool))));
  return search();
}

async function lookUpName(client: Client, id: string): Promise<VolumeHandle | undefined> {
  const found = await volumesNamed(client, id);
  if (found.length <= 1) return found[0];
  throw new Error(`"${id}" is ambiguous. Write one of: ${found.map((ref) => `${ref.pool}/${ref.name}`).join(', ')}.`);
}

/** Does nothing while the pool is building a volume, which libvirt does not allow a refresh to overlap, and then returns false. */
async function refreshPool(client: Client, pool: PoolRef): Promise<boolean> {
  try {
    await client.call('poolRefresh', { pool });
    return true;
  } catch (error) {
    if (!(error instanceof LibvirtError && error.message.includes('asynchronous jobs'))) throw error;
    return false;
  }
}

/** A pool learns what an upload holds at its next refresh, which has to wait while it is making other volumes. */
export async function probed(
  client: Client,
  pool: Pool,
  { ref }: PoolVolume,
  signal: AbortSignal,
): Promise<PoolVolume> {
  await poll(async () => (await refreshPool(client, pool.ref)) || undefined, { signal, firstMs: 100 });
  return describeVolume(client, ref);
}

/** Keeps the list of a pool whose file system is away, since nothing else would tell that its files exist. */
export async function refreshIfMounted(client: Client, pool: PoolRef): Promise<boolean> {
  return (await looksUnmounted(client, pool)) || refreshPool(client, pool);
}

/** For a VM's new overlay, which would pass for a stranger while unlisted. A long copy must not stall a plan. */
export async function refreshPatiently(client: Client, pool: PoolRef): Promise<void> {
  await poll(
    async (elapsedMs) => (await refreshIfMounted(client, pool)) || elapsedMs > REFRESH_PATIENCE_MS || undefined,
  );
}

/** For a file that the pool does not list: only a refresh shows whether it is missing or just new. */
async function refreshWhenIdle(client: Client, pool: PoolRef): Promise<void> {
  await poll(async (elapsedMs) => {
    if (await refreshPool(client, pool)) return true;
    if (elapsedMs < BUSY_TIMEOUT_MS) return undefined;
    throw new Error(
      `The storage pool "${pool.name}" cannot be searched while it makes a volume. Try again afterwards.`,
    );
  });
}

/** Never overwrites: an existing name fails with `ErrorCode.volumeExists`. */
export async function createVolume(
  client: Client,
  pool: Pool,
  wanted: NewVolume,
  making: Making,
  options: CallOptions = {},
): Promise<PoolVolume> {
  const { name, capacity, format, backing, source } = wanted;
  const definition = element(
    'volume',
    {},
    element('name', {}, name),
    element('capacity', { unit: 'bytes' }, capacity),
    pool.holdsFiles
      ? [
          element('allocation', {}, 0),
          // Without `compat`, libvirt makes the old qcow2 version, which cannot discard.
          element(
            'target',
            {},
            element('format', { type: format }),
            element('permissions', {}, element('mode', {}, wanted.isStandalone ? STANDALONE_MODE : OWN_MODE)),
            format === 'qcow2' ? element('compat', {}, '1.1') : undefined,
          ),
        ]
      : undefined,
    backing &&
      element('backingStore', {}, element('path', {}, backing.path), element('format', { type: diskFormat(backing) })),
  );
  const request = { pool: pool.ref, xml: serializeXml(definition) };
  const bounded = { timeoutMs: COPY_TIMEOUT_MS, ...options };
  const call = inTurnOn(client, [source?.path ?? backing?.path ?? ''], 'read', () =>
    source
      ? whenIdle(() => client.call('volumeCreateXmlFrom', { ...request, source: source.ref }, bounded))
      : client.call('volumeCreateXml', request, bounded),
  );
  const id = posix.join(pool.path ?? pool.ref.name, name);
  // After a refusal the name may be another run's. Without an answer, the daemon goes on making the volume.
  const ref = await call.catch((error) => {
    if (!(error instanceof LibvirtError)) making({ id });
    throw error;
  });
  making({ id });
  const created = await describeVolume(client, ref);
  if (created.capacity >= capacity) return created;
  // A converted copy comes out at its source's size, whatever was asked for.
  await growVolume(client, created, capacity);
  return describeVolume(client, ref);
}

/** The format as QEMU names it: to QEMU, an ISO image is raw. */
export function diskFormat({ format }: Pick<PoolVolume, 'format'>): string {
  return ['iso', 'none', 'unknown'].includes(format) ? 'raw' : format;
}

/** A guest can write any image's header into a raw volume. The pool then reports that image, and the files that it names. */
export function asGuestDisk(volume: PoolVolume): PoolVolume {
  const isRaw = volume.type === 'block' || volume.path.endsWith('.raw');
  return isRaw && diskFormat(volume) !== 'raw' ? { ...volume, format: 'raw', capacity: volume.length } : volume;
}

/** For a volume that no running guest holds. Never shrinks. */
export async function growVolume(client: Client, volume: PoolVolume, bytes: number): Promise<void> {
  // libvirt counts an image in Ceph in whole objects, and takes a size within the last one for shrinking.
  const capacity = volume.url && bytes > volume.capacity ? roundUp(bytes, EXTENT) : bytes;
  if (capacity > volume.capacity) await whenIdle(() => client.call('volumeResize', { volume: volume.ref, capacity }));
}

/** For a volume that a running guest holds as `disk`. QEMU would also shrink it, without a word, so this asks it first. */
export async function growInGuest(client: Client, domain: DomainRef, disk: string, size: number): Promise<void> {
  const { capacity } = await client.call('domainGetBlockInfo', { domain, disk });
  if (capacity < size) await client.call('domainBlockResize', { domain, disk, size, flags: SIZE_IN_BYTES });
}

/** libvirt refuses, rather than queues, work on a volume that is being built or copied from. */
export function whenIdle<T>(call: () => Promise<T>): Promise<T> {
  const isBusy = (error: unknown): boolean =>
    hasCode(error, ErrorCode.operationInvalid) && /still (being allocated|in use)/.test(error.message);
  return retry(call, {
    when: (error, _attempt, elapsedMs) => isBusy(error) && elapsedMs < BUSY_TIMEOUT_MS,
    longestMs: 500,
  });
}
