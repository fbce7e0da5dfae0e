import type { User } from '../../guests/volumes.ts';
import { libvirtOutputs, storageFields } from '../../objects/storage-fields.ts';
import type { Storage, StorageService } from '../../platforms/objects.ts';
import { listInWords } from '../../schema/problem.ts';
import type { Context, ObjectType } from './object-type.ts';

function serviceOf({ session: { driver } }: Context): StorageService {
  if (!driver.objects.storages) throw new Error('This platform does not manage storages.');
  return driver.objects.storages;
}

async function usersOf({ name }: Storage, { session, task }: Context): Promise<User[]> {
  const { uses } = await session.usage.find(({ storage, as }) => storage === name && as !== 'base', task);
  return uses.map(({ user }) => user);
}

export const storage: ObjectType<typeof storageFields, Storage> = {
  noun: 'storage',
  satisfies: 'storage',
  onlyOn: 'libvirt',
  description: 'A libvirt storage pool in a directory. Destroying it leaves the directory and all that it holds.',
  fields: storageFields,
  outputs: libvirtOutputs,

  review: ({ state, changes }) => ({
    replace: (['name', 'path'] as const).filter(changes),
    outputs: state.active ? undefined : { active: true },
  }),
  describe: ({ id, active, name, path, startOnBoot }) => ({
    observed: { name, path, start_on_boot: startOnBoot },
    outputs: { id, active },
  }),

  losses: ({ name, path }, successor) =>
    successor?.name === name && successor?.path === path
      ? []
      : [{ kind: 'storage', names: [String(name)], fix: 'Keep it, or move what it holds first.' }],
  async foresee(found, context) {
    const users = (await usersOf(found, context)).filter(({ id }) => !context.session.ledger.isVacating(id));
    const names = listInWords([...new Set(users.map(({ name }) => `"${name}"`))].slice(0, 5));
    const message = `Unless this run destroys them, ${names} still use volumes in this pool. Their files stay, but a guest that names the pool no longer starts.`;
    return { problems: users.length > 0 ? [{ path: [], message, warning: true }] : [] };
  },

  async preflight({ name }, _, context) {
    const other = name
      ? await serviceOf(context)
          .find(name, context.task)
          .catch(() => undefined)
      : undefined;
    return other
      ? [{ path: ['name'], message: `A pool "${name}" exists. Import it, or choose another name.`, takenBy: other.id }]
      : [];
  },
  find: ({ id }, context) => serviceOf(context).find(String(id), context.task),
  create: ({ name, path, start_on_boot: startOnBoot }, context) =>
    serviceOf(context).create({ name, path, startOnBoot }, context.task),
  update: ({ id }, settings, context) => serviceOf(context).update(id, settings.start_on_boot, context.task),
  async delete(found, context) {
    // A guest that names it literally may be going in the same run, and needs the pool to delete its disks.
    await context.session.activity.outlast(
      () => usersOf(found, context),
      (users) => users.length === 0,
      context.task.signal,
    );
    await serviceOf(context).delete(found.id, context.task);
  },
};
