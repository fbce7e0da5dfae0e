import { numbered } from './drive-options.ts';
import * as formats from './formats.ts';
import {
  decimal,
  each,
  flag,
  formatted,
  integer,
  listOf,
  matching,
  oneOf,
  required,
  type Spec,
  type Specs,
  shaped,
  text,
  upTo,
} from './spec.ts';

const mountText = formatted((value) =>
  /\/\.\.?(\/|$)|^\.\.\//.test(value) ? `${value} contains illegal character sequences` : undefined,
);
const MOUNT_OPTION = '(discard|lazytime|noatime|nodev|noexec|nosuid)';

const root: Specs = {
  volume: required(mountText),
  size: formats.diskSize,
  ...each('acl quota replicate ro shared', flag),
  mountoptions: matching(new RegExp(`${MOUNT_OPTION}(;${MOUNT_OPTION})*`)),
};

export const FEATURES: Spec = shaped({
  ...each('force_rw_sys fuse keyctl mknod nesting', flag),
  mount: matching(/[\w; ]+/),
});

const nic = shaped({
  name: required(matching(/[\w.-]+/)),
  bridge: matching(/[\w.-]+/),
  ...each('firewall host-managed link_down', flag),
  gw: formats.ipv4,
  gw6: formats.ipv6,
  hwaddr: formats.macAddress,
  ip: formats.ipv4Config,
  ip6: formats.ipv6Config,
  mtu: integer(64, 65_535),
  rate: decimal(),
  tag: integer(1, 4094),
  trunks: matching(/\d+(;\d+)*/),
  type: oneOf('veth'),
});

const device = shaped(
  {
    path: formats.named(/^\/dev\//, (value) => `${value} does not start with /dev/`),
    mode: matching(/0[0-7]{3}/),
    ...each('gid uid', integer(0)),
    'deny-write': flag,
  },
  'path',
);

function isTimeZone(zone: string): boolean {
  try {
    return zone === 'host' || Boolean(new Intl.DateTimeFormat('en', { timeZone: zone }));
  } catch {
    return false;
  }
}

export const MOUNT_OPTIONS: Specs = {
  rootfs: shaped(root, 'volume'),
  ...numbered('mp', 256, shaped({ ...root, mp: required(mountText), ...each('backup keepattrs', flag) }, 'volume')),
};

/** Every key that the API may set in a container's configuration. */
export const CONTAINER_OPTIONS: Specs = {
  ...MOUNT_OPTIONS,
  ...numbered('unused', 256, shaped({ volume: required(formats.volumeId) }, 'volume')),
  ...numbered('net', 32, nic),
  ...numbered('dev', 256, device),
  ...each('console debug onboot protection template unprivileged', flag),
  ...each('entrypoint env', text),
  arch: oneOf('amd64 i386 arm64 armhf riscv32 riscv64'),
  cmode: oneOf('shell console tty'),
  cores: integer(1, 8192),
  cpulimit: decimal(0, 8192),
  cpuunits: integer(0, 500_000),
  description: upTo(8192),
  features: FEATURES,
  hookscript: formats.volumeId,
  hostname: upTo(255, formats.dnsName),
  lock: oneOf('backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete'),
  memory: integer(16),
  nameserver: listOf(formats.address),
  ostype: oneOf('debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged'),
  searchdomain: listOf(formats.dnsName),
  startup: formats.startupOrder,
  swap: integer(0),
  tags: listOf(formats.tag),
  timezone: formatted((zone) => (isTimeZone(zone) ? undefined : `invalid time zone '${zone}'`)),
  tty: integer(0, 6),
};
