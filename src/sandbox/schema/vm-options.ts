import { CPU_MODELS } from './cpu-models.ts';
import { cdrom, DRIVE_OPTIONS, numbered, UNUSED_OPTIONS } from './drive-options.ts';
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
  parseProperties,
  required,
  type Spec,
  type Specs,
  shaped,
  splitList,
  text,
  upTo,
} from './spec.ts';

const UUID = /[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}/;
const PCI_ADDRESS = /([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?/.source;
const ranges = matching(/\d+(-\d+)?(;\d+(-\d+)?)*/);

const OTHER_CPU_MODEL = /^(custom-.+|a64fx|cortex-a\d+|neoverse-n[12])$/;

const cpuShape = shaped(
  {
    cputype: text,
    flags: matching(/[+-][\w.-]+(;[+-][\w.-]+)*/),
    'guest-phys-bits': integer(32, 64),
    hidden: flag,
    'hv-vendor-id': matching(/[a-zA-Z0-9]{1,12}/),
    level: integer(0, 4_294_967_295),
    'phys-bits': matching(/host|[89]|[1-5]\d|6[0-4]/),
    'reported-model': text,
  },
  'cputype',
);

function cpuProblem(value: string): string | undefined {
  const { cputype } = parseProperties(cpuShape, value);
  if (!cputype) return 'CPU is missing cputype';
  if (CPU_MODELS.includes(cputype) || OTHER_CPU_MODEL.test(cputype)) return undefined;
  return `Built-in cputype '${cputype}' is not defined (missing 'custom-' prefix?)`;
}

function hotplugProblem(value: string): string | undefined {
  if (value === '0' || value === '1') return undefined;
  const unknown = splitList(value).find((feature) => !/^(network|disk|cpu|memory|usb|cloudinit)$/.test(feature));
  return unknown && `invalid hotplug feature '${unknown}'`;
}

const bootDevice = formatted((value) =>
  /^(ide|sata|scsi|virtio|net|usb|hostpci)\d+$/.test(value) && value in VM_OPTIONS
    ? undefined
    : `invalid boot device '${value}'`,
);

export const machine: Spec = shaped(
  {
    type: upTo(40, matching(/pc|q35|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?|virt(-\d+(\.\d+)+)?(\+pve\d+)?/)),
    viommu: oneOf('intel virtio'),
    'aw-bits': decimal(32, 64),
    ...each('enable-s3 enable-s4', flag),
  },
  'type',
);

const nic = shaped(
  {
    model: required(
      oneOf(
        'e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet ' +
          'rtl8139 virtio vmxnet3',
      ),
    ),
    macaddr: formats.macAddress,
    bridge: formats.bridgeId,
    ...each('firewall link_down', flag),
    mtu: integer(1, 65_520),
    queues: integer(0, 64),
    rate: decimal(0),
    tag: integer(1, 4094),
    trunks: ranges,
  },
  'model',
  { pairedKey: 'macaddr' },
);

const ipconfig = shaped({
  ip: formats.ipv4Config,
  ip6: formats.ipv6Config,
  gw: { ...formats.ipv4, requires: 'ip' },
  gw6: { ...formats.ipv6, requires: 'ip6' },
});

const pci = shaped(
  {
    host: matching(new RegExp(`${PCI_ADDRESS}(;${PCI_ADDRESS})*`)),
    mapping: formats.configId,
    driver: oneOf('vfio keep'),
    mdev: matching(/[^/.:]+/),
    romfile: matching(/[^,;]+/),
    ...each('legacy-igd pcie rombar x-vga', flag),
    ...each('device-id sub-device-id sub-vendor-id vendor-id', matching(/0x[0-9a-fA-F]{4}/)),
  },
  'host',
);

const usb = shaped(
  {
    host: matching(/(0x)?[0-9a-fA-F]{4}:(0x)?[0-9a-fA-F]{4}|\d+-\d+(\.\d+)*|spice|SPICE/),
    mapping: formats.configId,
    usb3: flag,
  },
  'host',
);

const numaNode = shaped({
  cpus: required(ranges),
  hostnodes: ranges,
  memory: decimal(),
  policy: oneOf('preferred bind interleave'),
});

const sharedFolder = shaped(
  {
    dirid: required(formats.configId),
    cache: oneOf('auto always metadata never'),
    ...each('direct-io expose-acl expose-xattr', flag),
  },
  'dirid',
);

export const CLOUD_INIT_OPTIONS: Specs = {
  ...each('cipassword ciuser searchdomain', text),
  cicustom: shaped(each('meta network user vendor', formats.volumeId)),
  citype: oneOf('configdrive2 nocloud opennebula'),
  ciupgrade: flag,
  nameserver: listOf(formats.address),
  sshkeys: formats.urlEncoded,
  ...numbered('ipconfig', 32, ipconfig),
};

/** Every key that the API may set in a VM's configuration. */
export const VM_OPTIONS: Specs = {
  ...DRIVE_OPTIONS,
  ...UNUSED_OPTIONS,
  ...CLOUD_INIT_OPTIONS,
  ...numbered('net', 32, nic),
  ...numbered('hostpci', 16, pci),
  ...numbered('usb', 14, usb),
  ...numbered('numa', 8, numaNode),
  ...numbered('virtiofs', 10, sharedFolder),
  ...numbered('serial', 4, matching(/\/dev\/.+|socket/)),
  ...numbered('parallel', 3, matching(/\/dev\/parport\d+|\/dev\/usb\/lp\d+/)),
  ...each('acpi allow-ksm autostart freeze keephugepages kvm localtime numa onboot protection reboot', flag),
  ...each('tablet tdf template', flag),
  ...each('cores smp sockets vcpus', integer(1)),
  ...each('balloon migrate_speed', integer(0)),
  affinity: formats.cpuSet,
  agent: shaped(
    { enabled: required(flag), ...each('freeze-fs fstrim_cloned_disks', flag), type: oneOf('virtio isa') },
    'enabled',
    { aliases: { 'freeze-fs-on-backup': 'freeze-fs', 'guest-fsfreeze': 'freeze-fs' } },
  ),
  'amd-sev': shaped(
    { type: required(oneOf('std es snp')), ...each('allow-smt kernel-hashes no-debug no-key-sharing', flag) },
    'type',
  ),
  arch: oneOf('x86_64 aarch64'),
  args: text,
  audio0: shaped({ device: required(oneOf('ich9-intel-hda intel-hda AC97')), driver: oneOf('spice none') }),
  bios: oneOf('seabios ovmf'),
  boot: shaped({ legacy: matching(/[acdn]{1,4}/), order: listOf(bootDevice) }, 'legacy'),
  bootdisk: matching(/(ide|sata|scsi|virtio)\d+/),
  cdrom,
  cpu: { ...cpuShape, format: cpuProblem },
  cpulimit: decimal(0, 128),
  cpuunits: integer(1, 262_144),
  description: upTo(8192),
  hookscript: formats.volumeId,
  hotplug: formatted(hotplugProblem),
  hugepages: oneOf('any 2 1024'),
  'intel-tdx': shaped(
    { type: required(oneOf('tdx')), attestation: required(flag), 'vsock-cid': integer(2), 'vsock-port': integer(0) },
    'type',
  ),
  ivshmem: shaped({ size: required(integer(1)), name: matching(/[a-zA-Z0-9-]+/) }),
  keyboard: oneOf('de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr'),
  lock: oneOf('backup clone create migrate rollback snapshot snapshot-delete suspending suspended'),
  machine,
  memory: shaped({ current: required(integer(16)) }, 'current'),
  migrate_downtime: decimal(0),
  name: formats.dnsName,
  ostype: oneOf('other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris'),
  rng0: shaped(
    { source: required(oneOf('/dev/urandom /dev/random /dev/hwrng')), ...each('max_bytes period', integer()) },
    'source',
  ),
  scsihw: oneOf('lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi'),
  shares: integer(0, 50_000),
  smbios1: upTo(
    512,
    shaped({
      uuid: matching(UUID),
      base64: flag,
      ...each('family manufacturer product serial sku version', matching(/[A-Za-z0-9+/]+={0,2}/)),
    }),
  ),
  spice_enhancements: shaped({ foldersharing: flag, videostreaming: oneOf('off all filter') }),
  startdate: matching(/now|\d{4}-\d{1,2}-\d{1,2}(T\d{1,2}:\d{1,2}:\d{1,2})?/),
  startup: formats.startupOrder,
  tags: listOf(formats.tag),
  vga: shaped(
    {
      type: oneOf('cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware'),
      memory: integer(4, 512),
      clipboard: oneOf('vnc'),
    },
    'type',
  ),
  vmgenid: matching(new RegExp(`${UUID.source}|[01]`)),
  vmstatestorage: formats.storageId,
  watchdog: shaped(
    { model: oneOf('i6300esb ib700'), action: oneOf('reset shutdown poweroff pause debug none') },
    'model',
  ),
};
