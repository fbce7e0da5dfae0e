import { libvirtOutputs, storageFields } from '../../objects/storage-fields.ts';
import type { Storage, StorageService } from '../../platforms/objects.ts';
import type { Context, Kind } from './object-type.ts';

function serviceOf({ driver }: Context): StorageService {
  if (!driver.services.storages) throw new Error('This platform does not manage storages.');
  return driver.services.storages;
}

export const storage: Kind<typeof storageFields, Storage> = {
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
    seen: { name, path, start_on_boot: startOnBoot },
    outputs: { id, active },
  }),

  find: ({ id }, context) => serviceOf(context).find(String(id), context.operation),
  create: ({ name, path, start_on_boot: startOnBoot }, context) =>
    serviceOf(context).create({ name, path, startOnBoot }, context.operation),
  update: ({ id }, settings, context) => serviceOf(context).update(id, settings.start_on_boot, context.operation),
  delete: ({ id }, context) => serviceOf(context).delete(id, context.operation),
};
