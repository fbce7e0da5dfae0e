import type { Storage, StorageService } from '../../platforms/objects.ts';
import { listInWords } from '../../schema/problem.ts';
import type { Context, ObjectType } from './object-type.ts';
import { givenIn, guestsOn, storageFields, storageOutputs } from './storage-fields.ts';

function serviceOf({ session: { driver } }: Context): StorageService {
  if (!driver.objects.storages) throw new Error('This platform does not manage storages.');
  return driver.objects.storages;
}

export const libvirtStorage: ObjectType<typeof storageFields, Storage> = {
  noun: 'storage',
  satisfies: 'storage',
  onlyOn: {
    platforms: ['libvirt'],
    otherwise: 'steady_storage works only on libvirt and Proxmox VE. On vsphere, name an existing storage in the VM.',
  },
  description: 'A storage on Proxmox VE, or a storage pool on libvirt. Destroying it leaves all that it holds.',
  fields: storageFields,
  outputs: storageOutputs,

  check: (settings) => [
    ...(settings.path || settings.type !== 'directory'
      ? []
      : [{ path: ['path'], message: 'A directory storage needs a path. Add one such as path = "/srv/vms".' }]),
    ...givenIn(settings)
      .filter((name) => name !== 'path' && name !== 'start_on_boot')
      .map((name) => ({
        path: [name],
        message: 'Only Proxmox VE has this. On libvirt a storage is a directory: give name and path.',
      })),
  ],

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
    const users = (await guestsOn(found.name, context)).filter(({ id }) => !context.session.ledger.isVacating(id));
    const names = listInWords([...new Set(users.map(({ label }) => label))].slice(0, 5));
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
      () => guestsOn(found.name, context),
      (users) => users.length === 0,
      context.task.signal,
    );
    await serviceOf(context).delete(found.id, context.task);
  },
};
