import { choice, count, flag, line, matching, name, setOf, textOf } from '../../schema/codecs.ts';
import { BadValue, creation, derived, group, keyed, keyedValues, setting, sticky } from '../../schema/field.ts';
import { parseSlot, slotOn } from '../../schema/slots.ts';
import { sshKeys } from '../../schema/ssh-keys.ts';
import { MiB, size, sizeFrom } from '../../schema/units.ts';
import { clusterFields } from '../cluster-fields.ts';
import { commonFields, linkFields, proxmoxFields, resolverFields } from '../common-fields.ts';

export const ROOT_SLOT = 'rootfs';

function checkMountSlot(key: string): void {
  if (key !== ROOT_SLOT && parseSlot(key).bus !== 'mp')
    throw new BadValue(`${JSON.stringify(key)} is not a slot. Write rootfs, or one such as mp0.`);
}

function checkVariableName(key: string): void {
  if (!/^\w+$/.test(key))
    throw new BadValue(`${JSON.stringify(key)} is no variable's name. Use letters, digits and "_".`);
}

const absolutePath = textOf((text) => {
  if (!line.parse(text).startsWith('/') || /[,=]|\/\.\.?(\/|$)|\s$/.test(text))
    throw new BadValue('This must be an absolute path, such as "/srv/data", without "..", "," or "=".');
  return text.replace(/\/+/g, '/').replace(/(.)\/$/, '$1');
});

const password = textOf((text) => {
  if (line.parse(text).length < 5) throw new BadValue('Proxmox VE takes a password of 5 characters or more.');
  return text;
});

const mounts = keyed(
  'File systems by slot: `rootfs`, `mp0`, `mp1` and so on. Each is a volume of its own, unless it has `attach` or `host_path`.',
  checkMountSlot,
  {
    kind: derived(choice('volume', 'device'), 'Whether the slot holds a volume, or something of the host.'),
    volume: derived(line, "The platform's id for the volume."),
    path: setting(absolutePath, 'Where the container sees it. Every mount but `rootfs` needs one.', { needed: true }),
    attach: creation(name, 'Mount this existing volume, which has a file system. It outlives the container.'),
    host_path: setting(absolutePath, 'Mount this folder or block device of the host. Only `root@pam` may.'),
    size: sticky(
      sizeFrom(MiB),
      'Capacity, such as `"20GiB"`. It grows in place and never shrinks. A new `rootfs` has 4GiB.',
    ),
    storage: sticky(name, "The storage. Changing it moves the volume. Unset: the provider's default."),
    read_only: setting(flag, 'Refuse writes from the container.'),
    backup: setting(flag, "Include the volume in the platform's backups, as `rootfs` always is.", { initial: true }),
    replicate: setting(flag, "Include the volume in the platform's replication.", { initial: true }),
    acl: setting(
      choice('default', 'true', 'false'),
      'Whether it has POSIX ACLs. `default` leaves that to the file system.',
    ),
    quota: setting(flag, 'User quotas, in a privileged container.'),
    shared: setting(flag, 'Every node has this `host_path`, so the container may migrate.'),
    options: setting(
      setOf(choice('discard', 'lazytime', 'noatime', 'nodev', 'noexec', 'nosuid')),
      'Further mount options.',
    ),
  },
);

const nics = keyed('Network interfaces by slot: `net0`, `net1` and so on.', slotOn('net'), {
  name: setting(
    matching(/^[\w.-]{1,15}$/, 'an interface name of up to 15 characters'),
    'Its name in the container. Unset: `eth0` for `net0`, and so on.',
  ),
  ...linkFields,
});

const devices = keyed('Device nodes of the host by slot: `dev0` and so on. Only `root@pam` may.', slotOn('dev'), {
  path: setting(matching(/^\/dev\/(?!.*\.\.)[\w./:+@-]+$/, 'a path such as "/dev/net/tun"'), 'The device.', {
    required: true,
  }),
  mode: setting(matching(/^0[0-7]{3}$/, 'an octal mode such as "0660"'), 'Its mode in the container.'),
  uid: setting(count(0, 2 ** 32 - 2), 'Its owner in the container.'),
  gid: setting(count(0, 2 ** 32 - 2), 'Its group in the container.'),
  read_only: setting(flag, 'Refuse writes from the container.'),
});

const OS_TYPES = [
  'debian',
  'devuan',
  'ubuntu',
  'centos',
  'fedora',
  'opensuse',
  'archlinux',
  'alpine',
  'gentoo',
  'nixos',
] as const;

/** What a container is. How Steady treats it is in `policy-fields.ts`. */
export const containerFields = {
  name: sticky(name, "The container's name, which is its host name too.", { required: true }),
  ...commonFields('container'),
  ...clusterFields,
  image: creation(name, 'The template archive to make it from: a `steady_image`, or a volume id. Or give `clone`.'),
  privileged: setting(flag, "Let its root be the host's root. This cannot change later."),

  cpus: setting(count(0, 8192), "CPUs; 0 means all of the host's.", { initial: 1 }),
  memory: setting(sizeFrom(16 * MiB), 'Memory, such as `"4GiB"`.', { initial: 512 * MiB }),
  swap: setting(size, "How much of the host's swap it may use.", { initial: 512 * MiB }),
  features: group('What it may do. Without `root@pam`, only `nesting` of an unprivileged one can change.', {
    nesting: setting(flag, 'Run containers inside. A recent systemd needs this too.'),
    keyctl: setting(flag, 'Use the `keyctl` call, as Docker does.'),
    fuse: setting(flag, 'Mount FUSE file systems.'),
    mknod: setting(flag, 'Make device nodes.'),
    mount: setting(setOf(matching(/^\w+$/, 'a type such as "nfs"')), 'The types of file system that it may mount.'),
  }),

  mounts,
  nics,
  devices,
  ...resolverFields,
  environment: keyedValues(
    "Variables for its first process, such as an OCI image's. Only declared ones are managed. Needs Proxmox VE 9.1.",
    checkVariableName,
    line,
  ),
  ssh_keys: creation(sshKeys, 'Public keys that may log in as root. They count only at creation.'),
  password: creation(password, "Root's password, plain or hashed. It counts only at creation.", { secret: true }),

  proxmox: group('Settings for Proxmox VE.', {
    ...proxmoxFields,
    os_type: sticky(choice('', ...OS_TYPES, 'unmanaged'), 'How Proxmox VE sets it up. Unset: as it finds the image.'),
    arch: sticky(choice('', 'amd64', 'i386', 'arm64', 'armhf', 'riscv32', 'riscv64'), 'Unset: that of the image.'),
    console_mode: sticky(choice('', 'tty', 'console', 'shell'), 'What its console opens. Unset: what suits the image.'),
    cpu_units: setting(count(0, 10_000), "Its share of the CPUs against other guests'; 0 means the usual 100."),
    hookscript: setting(
      matching(/^[\w.-]+:snippets\/\S+$/, 'a volume id such as "local:snippets/hook.sh"'),
      'A script that the host runs as it starts and stops. Only `root@pam` may.',
    ),
  }),
};
