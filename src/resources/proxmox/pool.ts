import { rowsOf, textOf } from '../../platforms/shared/rows.ts';
import { matching, name, setOf } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { timeouts } from '../objects/common-fields.ts';
import { description, type Table } from './table.ts';

const fields = {
  name: sticky(
    matching(/^[a-z][\w.-]*(\/[a-z][\w.-]*){0,2}$/i, 'a name such as "prod", or "prod/web" for one within another'),
    "The pool's name, which a guest's `proxmox.pool` takes.",
    { required: true },
  ),
  description,
  storages: setting(setOf(name), 'The storages in it. A guest joins through its own `proxmox.pool`.'),
  timeouts,
};

export const poolTable: Table<typeof fields> = {
  noun: 'pool',
  description: 'A resource pool on Proxmox VE. It is not deleted while it has guests.',
  fields,
  identity: ['name'],
  columns: { name: 'poolid', description: 'comment' },
  endpoints: () => ({ create: '/pools', item: '/pools' }),
  clears: 'empty',
  privileges: ({ name }) => [`/pool/${name}`, 'Pool.Allocate', 'Pool.Audit'],
  mentions: ({ name, storages }) => [
    { kind: 'pool', name: name.replace(/\/?[^/]*$/, ''), path: ['name'] },
    ...storages.map((storage) => ({ kind: 'storage', name: storage, path: ['storages'] }) as const),
  ],
  users: ({ remote, settings }) => remote.usersOf('pool', settings.name),

  observe: ({ members }) => ({
    storages: [...new Set(rowsOf(members).flatMap(({ storage }) => textOf(storage) || []))].sort(),
  }),

  async write({ remote, settings: { name: poolid, storages } }, { present, send }) {
    await send();
    const held = present?.settings.storages ?? [];
    for (const storage of storages.filter((each) => !held.includes(each)))
      await remote.write('PUT', '/pools', { poolid, storage }, /already a pool member/);
    for (const storage of held.filter((each) => !storages.includes(each)))
      await remote.write('PUT', '/pools', { poolid, storage, delete: true }, /not a pool member/);
  },

  // The guests that are left are those that this run takes out of it.
  async remove({ remote, settings: { name: poolid, storages } }, send, _, { ejects = [] }) {
    const vms = (await remote.usersOf('pool', poolid)).flatMap(({ id }) => (ejects.includes(id) ? id : []));
    if (vms.length + storages.length > 0)
      await remote.write(
        'PUT',
        '/pools',
        { poolid, vms: vms.join() || undefined, storage: storages.join() || undefined, delete: true },
        /not a pool member/,
      );
    return send();
  },
};
