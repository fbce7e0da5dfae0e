/** Storage pools and their volumes. A volume's id is its path, which is how a domain names it too. */
import { posix } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { child, element, parseXml, serializeXml, text } from '../../shared/xml.ts';
import type { CallOptions, Client } from '../wire/client.ts';
import { ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import type { DomainRef, PoolRef, VolumeRef } from '../wire/procedures.ts';
import { isUuid } from '../wire/xdr.ts';

export interface Pool {
  readonly ref: PoolRef;
  readonly type: string;
  /** Whether volumes are files, which can be qcow2. Otherwise they are raw. */
  readonly holdsFiles: boolean;
  readonly path: string | undefined;
}

export interface Volume {
  readonly ref: VolumeRef;
  readonly path: string;
  /** `file`, `block` or `network`. */
  readonly type: string;
  /** As probed from the content: `qcow2`, `raw`, `iso` and so on. */
  readonly format: string;
  /** Bytes, as the guest sees them. */
  readonly capacity: number;
  /** The file's length, which is its capacity if it is raw. */
  readonly length: number;
  readonly backingPath: string | undefined;
}

export interface NewVolume {
  readonly name: string;
  readonly capacity: number;
  readonly format: string;
  /** Makes the volume an overlay on this one. */
  readonly backing?: Volume | undefined;
  /** Fills the volume with an independent copy of this one, converted to `format`. */
  readonly source?: Volume | undefined;
}

const FILE_POOLS = ['dir', 'fs', 'netfs', 'vstorage'];
const INACTIVE_POOLS = 1;
const ACTIVE_POOLS = 2;
const SIZE_IN_BYTES = 1;
/** A copy runs for as long as the storage needs. Callers bound it further with their own signal. */
const COPY_TIMEOUT_MS = 24 * 3600 * 1000;
const BUSY_POLL_MS = 250;
const BUSY_POLLS = 240;

/** Pools that exist for a moment, to reach a file outside any other. */
export const SCRATCH_POOL_PREFIX = 'steady-scratch-';

export async function listActivePools(client: Client): Promise<readonly PoolRef[]> {
  const pools = await client.call('connectListAllStoragePools', { flags: ACTIVE_POOLS });
  return pools.filter((pool) => !pool.name.startsWith(SCRATCH_POOL_PREFIX));
}

export async function hasInactivePools(client: Client): Promise<boolean> {
  return (await client.call('connectListAllStoragePools', { flags: INACTIVE_POOLS })).length > 0;
}

/** For a search through all pools: one that is stopped meanwhile, or whose directory is gone, holds nothing. */
export function ifStillActive<T>(call: Promise<T>): Promise<T | undefined> {
  return ifFound(call).catch((error: unknown) => {
    if (hasCode(error, ErrorCode.operationInvalid) && /pool '.*' is not active/.test(error.message)) return undefined;
    if (hasCode(error, ErrorCode.systemError) && /cannot open directory .*No such file/.test(error.message))
      return undefined;
    throw error;
  });
}

/** By name or UUID. */
export async function findPool(client: Client, nameOrUuid: string): Promise<Pool | undefined> {
  const ref =
    (await ifFound(client.call('poolLookupByName', { name: nameOrUuid }))) ??
    (isUuid(nameOrUuid) ? await ifFound(client.call('poolLookupByUuid', { uuid: nameOrUuid })) : undefined);
  if (!ref) return undefined;
  const definition = parseXml(await client.call('poolGetXml', { pool: ref }));
  const type = definition.attributes.type ?? '';
  return { ref, type, holdsFiles: FILE_POOLS.includes(type), path: text(child(definition, 'target', 'path')) };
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

export async function describeVolume(client: Client, ref: VolumeRef): Promise<Volume> {
  const definition = parseXml(await whenIdle(() => client.call('volumeGetXml', { volume: ref })));
  return {
    ref,
    path: text(child(definition, 'target', 'path')) ?? ref.key,
    type: definition.attributes.type ?? 'file',
    format: child(definition, 'target', 'format')?.attributes.type ?? 'raw',
    capacity: Number(text(child(definition, 'capacity'))),
    length: Number(text(child(definition, 'physical') ?? child(definition, 'capacity'))),
    backingPath: text(child(definition, 'backingStore', 'path')),
  };
}

/** By path, `pool/name`, or a name that only one pool has. Sees files that were added behind libvirt's back too. */
export async function findVolume(client: Client, id: string): Promise<Volume | undefined> {
  const ref = posix.isAbsolute(id) ? await lookUpPath(client, id) : await lookUpName(client, id);
  return ref && ifFound(describeVolume(client, ref));
}

async function lookUpPath(client: Client, path: string): Promise<VolumeRef | undefined> {
  const known = await ifFound(client.call('volumeLookupByPath', { path }));
  if (known) return known;
  const pool = await ifFound(client.call('poolLookupByTargetPath', { path: posix.dirname(path) }));
  if (!pool) return undefined;
  await refreshWhenIdle(client, pool);
  return ifFound(client.call('volumeLookupByPath', { path }));
}

async function lookUpName(client: Client, id: string): Promise<VolumeRef | undefined> {
  const slash = id.indexOf('/');
  const name = id.slice(slash + 1);
  const pools = (await listActivePools(client)).filter((pool) => slash < 0 || pool.name === id.slice(0, slash));
  const search = async (): Promise<VolumeRef[]> => {
    const results = await Promise.all(
      pools.map((pool) => ifStillActive(client.call('volumeLookupByName', { pool, name }))),
    );
    return results.filter((result) => result !== undefined);
  };
  let found = await search();
  if (found.length === 0) {
    await Promise.all(pools.map((pool) => ifStillActive(refreshPool(client, pool))));
    found = await search();
  }
  if (found.length <= 1) return found[0];
  throw new Error(`"${id}" is ambiguous. Write one of: ${found.map((ref) => `${ref.pool}/${ref.name}`).join(', ')}.`);
}

/** Does nothing while the pool is building a volume, which libvirt does not allow a refresh to overlap, and then returns false. */
export async function refreshPool(client: Client, pool: PoolRef): Promise<boolean> {
  try {
    await client.call('poolRefresh', { pool });
    return true;
  } catch (error) {
    if (!(error instanceof LibvirtError && error.message.includes('asynchronous jobs'))) throw error;
    return false;
  }
}

/** For a file that the pool does not list: only a refresh shows whether it is missing or just new. */
export async function refreshWhenIdle(client: Client, pool: PoolRef): Promise<void> {
  for (let polls = 0; !(await refreshPool(client, pool)) && polls < BUSY_POLLS; polls++) await sleep(BUSY_POLL_MS);
}

/** Never overwrites: an existing name fails with `ErrorCode.volumeExists`. */
export async function createVolume(
  client: Client,
  pool: Pool,
  wanted: NewVolume,
  options: CallOptions = {},
): Promise<Volume> {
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
            format === 'qcow2' ? element('compat', {}, '1.1') : undefined,
          ),
        ]
      : undefined,
    backing &&
      element('backingStore', {}, element('path', {}, backing.path), element('format', { type: diskFormat(backing) })),
  );
  const request = { pool: pool.ref, xml: serializeXml(definition) };
  const bounded = { timeoutMs: COPY_TIMEOUT_MS, ...options };
  const ref = await (source
    ? whenIdle(() => client.call('volumeCreateXmlFrom', { ...request, source: source.ref }, bounded))
    : client.call('volumeCreateXml', request, bounded));
  knownBases.get(client)?.delete(ref.key);
  const created = await describeVolume(client, ref);
  if (created.capacity >= capacity) return created;
  // A converted copy comes out at its source's size, whatever was asked for.
  try {
    await growVolume(client, created, capacity);
  } catch (error) {
    await deleteVolume(client, ref);
    throw error;
  }
  return describeVolume(client, ref);
}

/** The format as QEMU names it: to QEMU, an ISO image is raw. */
export function diskFormat({ format }: Pick<Volume, 'format'>): string {
  return ['iso', 'none', 'unknown'].includes(format) ? 'raw' : format;
}

/** A guest can write any image's header into a raw volume. The pool then reports that image, and the files that it names. */
export function asGuestDisk(volume: Volume): Volume {
  const isRaw = volume.type === 'block' || volume.path.endsWith('.raw');
  return isRaw && diskFormat(volume) !== 'raw' ? { ...volume, format: 'raw', capacity: volume.length } : volume;
}

/** For a volume that no running guest holds. Never shrinks. */
export async function growVolume(client: Client, volume: Volume, capacity: number): Promise<void> {
  if (capacity > volume.capacity) await whenIdle(() => client.call('volumeResize', { volume: volume.ref, capacity }));
}

/** For a volume that a running guest holds as `disk`. QEMU would also shrink it, without a word, so this asks it first. */
export async function growInGuest(client: Client, domain: DomainRef, disk: string, size: number): Promise<void> {
  const { capacity } = await client.call('domainGetBlockInfo', { domain, disk });
  if (capacity < size) await client.call('domainBlockResize', { domain, disk, size, flags: SIZE_IN_BYTES });
}

/** A volume that is already gone counts as deleted. libvirt does not check whether anything still uses it. */
export async function deleteVolume(client: Client, volume: VolumeRef): Promise<void> {
  await ifFound(whenIdle(() => client.call('volumeDelete', { volume })));
}

/** Each volume's backing file, by its key. A volume keeps its base for life, so each is read once. */
const knownBases = new WeakMap<Client, Map<string, Promise<string | undefined>>>();

/** The overlays that would break if one of these volumes were deleted or written to. */
export async function findOverlays(client: Client, ...paths: string[]): Promise<Volume[]> {
  if (paths.length === 0) return [];
  const pools = await listActivePools(client);
  // Overlays made with qemu-img are unknown to libvirt until a refresh.
  if (!knownBases.has(client)) await Promise.all(pools.map((pool) => ifStillActive(refreshPool(client, pool))));
  const bases = knownBases.get(client) ?? new Map<string, Promise<string | undefined>>();
  knownBases.set(client, bases);

  const overlayAt = async (ref: VolumeRef): Promise<Volume | undefined> => {
    const base = bases.get(ref.key) ?? describeIfReadable(client, ref).then((volume) => volume?.backingPath);
    bases.set(ref.key, base);
    base.catch(() => bases.delete(ref.key));
    return paths.includes((await base) ?? '') ? describeIfReadable(client, ref) : undefined;
  };
  const refs = await Promise.all(pools.map((pool) => ifStillActive(client.call('poolListAllVolumes', { pool }))));
  const volumes = await Promise.all(refs.flatMap((list) => list ?? []).map(overlayAt));
  return volumes.filter((volume): volume is Volume => paths.includes(volume?.backingPath ?? ''));
}

/** A volume whose file has gone since the pool's last refresh is still listed, and fails with a system error. */
async function describeIfReadable(client: Client, ref: VolumeRef): Promise<Volume | undefined> {
  try {
    return await ifStillActive(describeVolume(client, ref));
  } catch (error) {
    if (hasCode(error, ErrorCode.systemError)) return undefined;
    throw error;
  }
}

/** libvirt refuses, rather than queues, work on a volume that is being built or copied from. */
async function whenIdle<T>(call: () => Promise<T>): Promise<T> {
  for (let polls = 0; ; polls++) {
    try {
      return await call();
    } catch (error) {
      const busy = hasCode(error, ErrorCode.operationInvalid) && /still (being allocated|in use)/.test(error.message);
      if (!busy || polls >= BUSY_POLLS) throw error;
      await sleep(BUSY_POLL_MS);
    }
  }
}
