// Files on the host, by path. libvirt reaches only those in a pool, so a folder without one gets one for a moment.

import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { element, serializeXml } from '../../shared/xml.ts';
import type { Host } from '../host.ts';
import { ErrorCode, hasCode, ifFound } from '../wire/errors.ts';
import {
  deleteVolume,
  describeVolume,
  findVolume,
  type Pool,
  refreshWhenIdle,
  SCRATCH_POOL_PREFIX,
  type Volume,
} from './pools.ts';

const BUSY_POLL_MS = 250;
const BUSY_POLLS = 240;

interface Scratch {
  readonly pool: Promise<Pool>;
  users: number;
}

const scratches = new WeakMap<Host, Map<string, Scratch>>();

/** Runs `use` with the pool of the folder that holds `path`. */
export async function withPoolAt<T>(host: Host, path: string, use: (pool: Pool) => Promise<T>): Promise<T> {
  const lasting = await host.poolAt(path);
  if (lasting) {
    if (await host.client.call('poolIsActive', { pool: lasting.ref })) return use(lasting);
    throw new Error(`${path} is in the storage pool "${lasting.ref.name}", which is not active. Start that pool.`);
  }
  const folder = posix.dirname(path);
  const open = scratches.get(host) ?? new Map<string, Scratch>();
  const scratch = open.get(folder) ?? { pool: openScratch(host, folder), users: 0 };
  scratches.set(host, open.set(folder, scratch));
  scratch.users++;
  try {
    return await use(await scratch.pool);
  } finally {
    if (--scratch.users === 0) {
      open.delete(folder);
      // Ending a pool leaves its files alone.
      await scratch.pool.then(
        ({ ref }) => ifFound(host.client.call('poolDestroy', { pool: ref })),
        () => undefined,
      );
    }
  }
}

/** libvirt allows one pool per folder, so this waits for another run's to go. */
async function openScratch({ client }: Host, path: string): Promise<Pool> {
  const name = `${SCRATCH_POOL_PREFIX}${randomBytes(4).toString('hex')}`;
  const xml = serializeXml(
    element('pool', { type: 'dir' }, element('name', {}, name), element('target', {}, element('path', {}, path))),
  );
  for (let polls = 0; ; polls++) {
    try {
      return { ref: await client.call('poolCreateTransient', { xml }), type: 'dir', holdsFiles: true, path };
    } catch (error) {
      if (!hasCode(error, ErrorCode.operationFailed) || !error.message.includes(SCRATCH_POOL_PREFIX)) throw error;
      if (polls === BUSY_POLLS) {
        throw new Error(`${error.message}. If no other apply is running, end that pool with "virsh pool-destroy".`);
      }
      await sleep(BUSY_POLL_MS);
    }
  }
}

/** Runs `use` with the volume at `path`, or with undefined if there is no such file. */
export async function withFile<T>(
  host: Host,
  path: string,
  use: (volume: Volume | undefined) => Promise<T>,
): Promise<T> {
  if (path.startsWith('/dev/') || !posix.isAbsolute(path)) return use(await findVolume(host.client, path));
  return withPoolAt(host, path, async (pool) => use(await volumeIn(host, pool, posix.basename(path))));
}

export function withVolume<T>(host: Host, path: string, use: (volume: Volume) => Promise<T>): Promise<T> {
  return withFile(host, path, (volume) => {
    if (!volume) throw new Error(`The disk ${path} does not exist on the host.`);
    return use(volume);
  });
}

async function volumeIn({ client }: Host, { ref: pool }: Pool, name: string): Promise<Volume | undefined> {
  const lookUp = async (): Promise<Volume> =>
    describeVolume(client, await client.call('volumeLookupByName', { pool, name }));
  try {
    return await lookUp();
  } catch (error) {
    // The pool's list is out of date: it lacks the file, or has one that is gone.
    if (!hasCode(error, ErrorCode.noVolume, ErrorCode.systemError)) throw error;
  }
  await refreshWhenIdle(client, pool);
  return ifFound(lookUp());
}

/** Tries every path, and then names those that are left. */
export async function deleteFiles(host: Host, paths: Iterable<string>): Promise<void> {
  const failures: string[] = [];
  for (const path of paths) {
    await withFile(host, path, async (volume) => volume && deleteVolume(host.client, volume.ref)).catch(
      (error: Error) => failures.push(`${path} (${error.message})`),
    );
  }
  if (failures.length > 0) throw new Error(`These were not deleted, and are left on the host: ${failures.join(', ')}`);
}
