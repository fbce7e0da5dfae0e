// Images, standalone disks, snapshots and libvirt's pools.

import { posix } from 'node:path';
import { choice, flag, line, matching, name, prose, textOf } from '../schema/codecs.ts';
import { BadValue, creation, group, option, setting, sticky } from '../schema/field.ts';
import { duration, KiB, sizeFrom } from '../schema/units.ts';

const volumeName = textOf((text) => {
  if (/^[\w][\w .+=-]{0,99}$/.test(name.parse(text))) return text;
  throw new BadValue(`${JSON.stringify(text)} is not valid. Write up to 100 letters, digits, spaces and \`_.+=-\`.`);
});

const url = textOf((text) => line.parse(text.trim()));

const placement = {
  storage: sticky(name, "The storage, pool or datastore. Unset: the provider's default, or the only candidate."),
  host: creation(name, 'The Proxmox node, where the storage is local to each. Unset: any.'),
};

export const timeouts = group('Time limits, such as `"90s"` or `"10m"`.', {
  create: option(duration, 'For creating.', { initial: 60 * 60_000 }),
  update: option(duration, 'For updating.', { initial: 20 * 60_000 }),
  delete: option(duration, 'For destroying.', { initial: 20 * 60_000 }),
});

export const imageFields = {
  url: creation(
    url,
    'Download the image from this http or https address. With `docker://`, Proxmox VE pulls an OCI image.',
    { sensitive: true },
  ),
  url_wo: creation(url, '`url`, kept out of state and plans, for one with a password or a signature.', {
    writeOnly: true,
  }),
  secrets_version: creation(line, 'Change this when `url_wo` names another image, unless `checksum` does that.'),
  file: creation(line, 'Upload the image from this file, on the machine that runs the CLI.'),
  checksum: creation(
    prose,
    'The MD5, SHA-1, SHA-256 or SHA-512 of the file as published, in any case, with or without a prefix such as ' +
      '`sha256:`. While it stays the same, a new `url` or `file` replaces nothing.',
  ),
  name: creation(volumeName, "The volume's name, without an extension. Unset: the source's, with a random suffix."),
  ...placement,
  timeouts,
};

export const diskFields = {
  size: sticky(sizeFrom(KiB), 'Capacity, such as `"20GiB"`. It grows in place and never shrinks.', { required: true }),
  name: creation(volumeName, "The volume's name, to which the platform may add. Unset: a random one."),
  ...placement,
  format: sticky(choice('', 'raw', 'qcow2', 'vmdk'), "The volume's format. Unset: what suits the storage."),
  file_system: creation(flag, 'Format it, so that a container can mount it. Proxmox VE then chooses its name.'),
  protect: option(flag, 'Refuse to destroy the disk.'),
  timeouts,
};

export const volumeOutputs = {
  id: { type: 'string', doc: "The volume's id, which a VM's `disks` take." },
  current_storage: { type: 'string', doc: 'The storage that holds it.' },
  current_host: { type: 'string', doc: 'The host that holds it, where its storage is local to one of several.' },
  capacity: { type: 'number', doc: 'Its size in bytes, as the platform reports it.' },
} as const;

export const imageOutputs = {
  ...volumeOutputs,
  format: {
    type: 'string',
    doc: '`qcow2`, `raw`, `iso` or `vmdk`, as stored. A container template is `tar`, `tar.zst` or the like.',
  },
} as const;

const snapshotName = textOf((text) => {
  if (!name.parse(text).includes('/')) return text;
  throw new BadValue('A "/" separates the VM from the name in the id of a snapshot. Use "-" instead.');
});

export const snapshotFields = {
  vm: creation(name, 'The VM or container, by id, UUID or name. With its `id`, renaming it keeps the snapshot.', {
    required: true,
  }),
  name: sticky(snapshotName, "The snapshot's name.", { required: true }),
  description: setting(prose, 'Notes.'),
  memory: creation(flag, "Whether to save a running guest's memory too. Unset: only on libvirt, which requires it."),
  timeouts,
};

export const snapshotOutputs = {
  id: { type: 'string', doc: "The VM's id and the snapshot's name, joined by `/`." },
  vm_id: { type: 'string', doc: "The VM's id." },
  vm_uuid: { type: 'string', doc: "The VM's UUID." },
} as const;

export const libvirtName = matching(/^[^/\s]+( [^/\s]+)*$/, 'a name without `/`');

const directory = textOf((text) => {
  if (!line.parse(text).startsWith('/')) throw new BadValue('This must be an absolute path on the host.');
  return posix.resolve(text);
});

export const storageFields = {
  name: sticky(libvirtName, "The pool's name.", { required: true }),
  path: sticky(directory, 'The directory on the host. It is made if it is missing.', { required: true }),
  start_on_boot: setting(flag, 'Start the pool when its host starts.', { initial: true }),
  timeouts,
};

export const libvirtOutputs = {
  id: { type: 'string', doc: 'Its UUID.' },
  active: { type: 'bool', doc: 'Whether it is started. Apply starts it again if it was stopped.' },
} as const;
