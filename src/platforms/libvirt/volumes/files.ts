// Files on the host, by path. libvirt reaches only those in a pool, so a folder without one gets one for a moment.

import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';
import { retry } from '../../shared/waiting.ts';
import { element, serializeXml } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { ErrorCode, hasCode, ifFound } from '../wire/errors.ts';
import { BUSY_TIMEOUT_MS, findVolume, type Pool, type PoolVolume, SCRATCH_POOL_PREFIX, volumeIn } from './pools.ts';

interface Scratch {
  readonly pool: Promise<Pool>;
  users: number;
}

const scratches = new WeakMap<Daemon, Map<string, Scratch>>();

/** Runs `use` with the pool of the folder that holds `path`. */
export async function withPoolAt<T>(daemon: Daemon, path: string, use: (pool: Pool) => Promise<T>): Promise<T> {
  const lasting = await daemon.poolAt(path);
  if (lasting) {
    if (await daemon.client.call('poolIsActive', { pool: lasting.ref })) return use(lasting);
    throw new Error(`${path} is in the storage pool "${lasting.ref.name}", which is not active. Start that pool.`);
  }
  const folder = posix.dirname(path);
  const open = scratches.get(daemon) ?? new Map<string, Scratch>();
  const scratch = open.get(folder) ?? { pool: openScratch(daemon, folder), users: 0 };
  scratches.set(daemon, open.set(folder, scratch));
  scratch.users++;
  try {
    return await use(await scratch.pool);
  } finally {
    if (--scratch.users === 0) {
      open.delete(folder);
      // Ending a pool leaves its files alone.
      await scratch.pool.then(
        ({ ref }) => ifFound(daemon.client.call('poolDestroy', { pool: ref })),
        () => undefined,
      );
    }
  }
}

/** libvirt allows one pool per folder, so this waits for another run's to go. */
async function openScratch({ client }: Daemon, path: string): Promise<Pool> {
  const name = `${SCRATCH_POOL_PREFIX}${randomBytes(4).toString('hex')}`;
  const xml = serializeXml(
    element('pool', { type: 'dir' }, element('name', {}, name), element('target', {}, element('path', {}, path))),
  );
  const isTaken = (error: unknown): boolean =>
    hasCode(error, ErrorCode.operationFailed) && error.message.includes(SCRATCH_POOL_PREFIX);
  const ref = await retry(() => client.call('poolCreateTransient', { xml }), {
    when: (error, _attempt, elapsedMs) => isTaken(error) && elapsedMs < BUSY_TIMEOUT_MS,
    longestMs: 500,
  }).catch((error) => {
    if (!isTaken(error)) throw error;
    throw new Error(`${error.message}. If no other apply is running, end that pool with "virsh pool-destroy".`);
  });
  return { ref, type: 'dir', holdsFiles: true, path };
}

/** Runs `use` with the volume at `path`, or with undefined if there is no such file. */
export async function withFile<T>(
  daemon: Daemon,
  path: string,
  use: (volume: PoolVolume | undefined) => Promise<T>,
): Promise<T> {
  if (path.startsWith('/dev/') || !posix.isAbsolute(path)) return use(await findVolume(daemon.client, path));
  return withPoolAt(daemon, path, async (pool) => use(await volumeIn(daemon.client, pool, posix.basename(path))));
}

export function withVolume<T>(daemon: Daemon, path: string, use: (volume: PoolVolume) => Promise<T>): Promise<T> {
  return withFile(daemon, path, (volume) => {
    if (!volume) throw new Error(`The disk ${path} does not exist on the host.`);
    return use(volume);
  });
}
