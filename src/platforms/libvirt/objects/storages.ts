// Directory pools. Nothing here deletes a file.

import { Refusal } from '../../../schema/problem.ts';
import type { Storage, StorageService } from '../../objects.ts';
import { element, serializeXml } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { findPool } from '../volumes/pools.ts';
import type { PoolRef } from '../wire/procedures.ts';

export function storageService(daemon: Daemon): StorageService {
  const { client } = daemon;
  const find = async (idOrName: string): Promise<Storage | undefined> => {
    const found = await findPool(client, idOrName);
    if (!found) return undefined;
    const { ref: pool, type, path = '' } = found;
    if (type !== 'dir') throw new Error(`"${pool.name}" is a pool of type ${type}; only directories are managed.`);
    const active = await client.call('poolIsActive', { pool });
    return {
      id: pool.uuid,
      name: pool.name,
      path,
      active,
      startOnBoot: await client.call('poolGetAutostart', { pool }),
    };
  };
  const update = async (id: string, autostart: boolean): Promise<Storage> => {
    const present = await find(id);
    if (!present) throw new Error(`The storage pool ${id} no longer exists.`);
    const pool = { name: present.name, uuid: present.id };
    if (!present.active) await start(pool);
    if (present.startOnBoot !== autostart) await client.call('poolSetAutostart', { pool, autostart });
    return { ...present, active: true, startOnBoot: autostart };
  };
  const start = async (pool: PoolRef): Promise<void> => {
    // Building resets the mode of a directory that exists, so it is the second resort.
    await client.call('poolCreate', { pool }).catch(async () => {
      await client.call('poolBuild', { pool });
      await client.call('poolCreate', { pool });
    });
  };
  const forget = async (id: string): Promise<void> => {
    const pool = (await findPool(client, id))?.ref;
    if (!pool) return;
    if (await client.call('poolIsActive', { pool })) await client.call('poolDestroy', { pool });
    // Stopping a transient pool is the end of it.
    if (await findPool(client, id)) await client.call('poolUndefine', { pool });
    daemon.forgetPool(pool.uuid);
  };

  return {
    find,
    update,
    delete: forget,
    async create({ name, path, startOnBoot }) {
      if (await findPool(client, name)) {
        throw new Refusal({ path: ['name'], message: `A pool "${name}" exists. Import it, or choose another name.` });
      }
      const target = element('target', {}, element('path', {}, path));
      const xml = serializeXml(element('pool', { type: 'dir' }, element('name', {}, name), target));
      const { uuid } = await client.call('poolDefineXml', { xml });
      try {
        return await update(uuid, startOnBoot);
      } catch (error) {
        await forget(uuid);
        throw error;
      }
    },
  };
}
