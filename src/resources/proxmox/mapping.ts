import { rowsOf, textOf } from '../../platforms/shared/rows.ts';
import { choice, count, flag, matching, remark } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { recordsOf } from '../../schema/records.ts';
import type { Tree } from '../../schema/tree.ts';
import { mapValues } from '../../schema/tree.ts';
import { timeouts } from '../objects/common-fields.ts';
import { inLatin1, sectionName, type Table } from './table.ts';

const deviceId = matching(/^[0-9a-f]{4}:[0-9a-f]{4}$/i, 'the vendor and the device, such as "10de:2204"', (text) =>
  text.toLowerCase(),
);
/** These go into a property string. */
const plain = matching(/^[^,=\s]([^,=\r\n\t]*[^,=\s])?$/, 'text without `,` or `=`');

const deviceFields = {
  host: setting(plain, 'The node.', { required: true }),
  id: setting(deviceId, 'For PCI and USB: the vendor and the device, such as `10de:2204`.'),
  path: setting(plain, 'A PCI address such as `0000:01:00.0`, a USB port such as `1-2.3`, or a directory.'),
  subsystem_id: setting(deviceId, 'For PCI: the subsystem, which has to match where the device has one.'),
  iommu_group: setting(count(-1, 2 ** 31), 'For PCI: the IOMMU group, which has to match where the device has one.', {
    initial: -1,
  }),
  description: setting(plain, 'Notes, for PCI and USB.'),
};
const devices = recordsOf('Device', deviceFields);
const KEYS = {
  host: 'node',
  id: 'id',
  path: 'path',
  subsystem_id: 'subsystem-id',
  iommu_group: 'iommugroup',
  description: 'description',
} as const;

const fields = {
  name: sticky(sectionName, "The mapping's name, which a guest's `mapping` takes.", { required: true }),
  type: sticky(choice('', 'pci', 'usb', 'directory'), 'What it maps.', { required: true }),
  devices: setting(devices, 'What it stands for on each node.', {
    required: true,
    flaw: (all) => inLatin1(all.join()),
  }),
  description: setting(remark(), 'Notes.', { flaw: inLatin1 }),
  mediated: setting(flag, 'For PCI: guests get mediated devices, such as virtual GPUs.'),
  live_migration: setting(flag, 'For PCI: the device and its driver can migrate live.'),
  timeouts,
};

type Mapping = Tree<typeof fields>;

const kindOf = ({ type }: Mapping): string => (type === 'directory' ? 'dir' : type);
const idOf = ({ type, name }: Mapping): string => `${type}/${name}`;

function propertiesOf(device: string): string {
  return Object.entries(JSON.parse(device))
    .map(([key, value]) => `${KEYS[key as keyof typeof KEYS]}=${value}`)
    .join(',');
}

function deviceIn(properties: unknown): string {
  const given = Object.fromEntries(
    textOf(properties)
      .split(',')
      .map((pair) => pair.split('=')),
  );
  const { id, subsystem_id: subsystem, iommu_group: group, ...rest } = mapValues(KEYS, (key) => textOf(given[key]));
  return devices.encode({
    ...rest,
    id: id?.toLowerCase(),
    subsystem_id: subsystem?.toLowerCase(),
    iommu_group: group ? Number(group) : -1,
  });
}

function flawOf(
  type: Mapping['type'],
  { id, path, subsystem_id: subsystem, iommu_group: group, description }: Tree<typeof deviceFields>,
): string | undefined {
  if (type !== 'pci' && (subsystem || group >= 0)) return 'Only a PCI device has subsystem_id and iommu_group.';
  if (type === 'directory')
    return !path.startsWith('/') || /[;()]/.test(path) || id || description
      ? 'A directory takes host and an absolute path without `;()`, and nothing else.'
      : undefined;
  if (!id) return 'Give its id, as lspci -nn or lsusb shows it.';
  if (type === 'usb')
    return /^(\d+-\d+(\.\d+)*)?$/.test(path) ? undefined : 'Write its port as path = "1-2.3", or leave path out.';
  return path.split(';').every((each) => /^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}(\.[0-9a-f])?$/.test(each))
    ? undefined
    : 'Write its address as path = "0000:01:00.0".';
}

export const mappingTable: Table<typeof fields> = {
  noun: 'mapping',
  description:
    'A name for a PCI device, a USB device or a directory on each node of Proxmox VE. It is not deleted while a guest has it.',
  fields,
  outputs: { id: { type: 'string', doc: 'Its id is the type and the name, as in `pci/gpu`.' } },
  identity: ['name', 'type'],
  columns: {
    name: 'id',
    devices: {
      key: 'map',
      isAlwaysSent: true,
      encode: (all) => all.map(propertiesOf),
      decode: (raw) => [raw].flat().map(deviceIn),
    },
    description: 'description',
    mediated: 'mdev',
    live_migration: 'live-migration-capable',
  },
  endpoints: (settings) => ({
    create: `/cluster/mapping/${kindOf(settings)}`,
    item: `/cluster/mapping/${kindOf(settings)}/{id}`,
  }),
  clears: 'delete',
  privileges: (settings) => [`/mapping/${kindOf(settings)}`, 'Mapping.Modify'],
  idOf,
  identify: (id) =>
    id.includes('/') ? ({ type: id.split('/')[0], name: id.split('/')[1] } as Partial<Mapping>) : undefined,
  mentions: (settings) =>
    settings.devices.map((each) => ({ kind: 'host', name: devices.decode(each).host, path: ['devices'] })),
  users: ({ remote, settings }) => remote.usersOf('mapping', idOf(settings)),

  check(settings) {
    const all = settings.devices.map(devices.decode);
    const isTwice = (host: string, at: number): boolean =>
      settings.type !== 'pci' && all.findIndex((each) => each.host === host) < at;
    const flaws = all.flatMap((device, at) => {
      const flaw =
        flawOf(settings.type, device) ??
        (isTwice(device.host, at) ? 'Only a PCI mapping can have two on one node.' : undefined);
      return flaw ? `Device ${at + 1}: ${flaw}` : [];
    });
    return [
      ...(all.length === 0 ? ['A mapping needs at least one.'] : flaws).map((message) => ({
        path: ['devices'],
        message,
      })),
      ...(['mediated', 'live_migration'] as const)
        .filter((key) => settings[key] && settings.type !== 'pci')
        .map((key) => ({ path: [key], message: 'Only a PCI mapping has this. Remove it.' })),
    ];
  },

  lookUp: async ({ remote, settings }) =>
    settings.type === 'directory' && !(await remote.isAtLeast(8, 4))
      ? [{ path: ['type'], message: 'Directory mappings need Proxmox VE 8.4 or later.' }]
      : [],

  // Proxmox stores any device, and finds out only when a guest starts.
  async write({ remote, settings, task }, { changed, send }) {
    await send();
    for (const host of new Set(
      changed.has('devices') ? settings.devices.map((each) => devices.decode(each).host) : [],
    )) {
      const all = await remote.list(`/cluster/mapping/${kindOf(settings)}`, { 'check-node': host }).catch(() => []);
      const { checks, errors } = all.find(({ id }) => id === settings.name) ?? {};
      for (const { message } of rowsOf(checks ?? errors ?? []))
        task.warn(`No guest can start with it on ${host}. ${textOf(message).trim()}`);
    }
  },
};
