// Each object is made, imported, edited, cleared, repaired and destroyed.
import { expect } from 'vitest';
import type { Json } from '../../support/workspace.ts';
import { type Bench, bench, get, plain, server } from './support.ts';

const TEXT = 'a: "b", c=%41 #é語 <x>';
const LATIN = TEXT.replace('語', '');
const [STORAGE] = server.storages;

interface Sample {
  type: string;
  /** The least inputs, and what Proxmox then has. */
  least: [Json, Json];
  /** Every other input, and what it adds there. */
  most: [Json, Json];
  read(): Promise<Json>;
}

const listed = async (path: string, key: string, name: string) =>
  (await get(path)).find((row: Json) => row[key] === name) ?? Promise.reject(new Error('It does not exist.'));

function storage(name: string, type: string, inputs: Json, held: Json, most: [Json, Json] = [{}, {}]): Sample {
  // A storage that is enabled would need its server.
  return {
    type: 'storage',
    least: [
      { name, enabled: false, ...inputs },
      { storage: name, type, disable: 1, ...held },
    ],
    most: [
      { hosts: [server.node], ...most[0] },
      { nodes: server.node, ...most[1] },
    ],
    read: () => get(`/storage/${name}`),
  };
}

const SAMPLES: Record<string, (name: string, bench: Bench) => Sample | Promise<Sample>> = {
  pool: (name) => ({
    type: 'pool',
    least: [{ name }, { poolid: name, members: [] }],
    most: [
      { description: `${TEXT}\nline`, storages: [STORAGE] },
      { comment: `${TEXT}\nline`, members: [STORAGE] },
    ],
    read: async () => {
      const [pool] = await get('/pools', { poolid: name });
      return { ...pool, members: pool.members.map((each: Json) => each.storage) };
    },
  }),
  role: (name) => ({
    type: 'role',
    least: [{ name, privileges: ['VM.Audit'] }, { 'VM.Audit': 1 }],
    most: [{ privileges: ['VM.Audit', 'Sys.Audit'] }, { 'Sys.Audit': 1 }],
    read: () => get(`/access/roles/${name}`),
  }),
  group: (name) => ({
    type: 'group',
    least: [{ name }, { members: [] }],
    most: [{ description: TEXT }, { comment: TEXT }],
    read: () => get(`/access/groups/${name}`),
  }),
  user: async (name, it) => {
    await it.made('group', { name });
    return {
      type: 'user',
      least: [{ name: `${name}@pve` }, { enable: 1, expire: 0, groups: [], tokens: null }],
      most: [
        {
          description: TEXT,
          groups: [name],
          email: 'a@example.com',
          first_name: 'Zoë',
          last_name: 'O:x',
          enabled: false,
          expires: '2100-01-01',
        },
        {
          comment: TEXT,
          groups: [name],
          email: 'a@example.com',
          firstname: 'Zoë',
          lastname: 'O:x',
          enable: 0,
          expire: 4102444800,
        },
      ],
      read: () => get(`/access/users/${name}@pve`),
    };
  },
  token: async (name, it) => {
    await it.made('user', { name: `${name}@pve` });
    return {
      type: 'token',
      least: [
        { user: `${name}@pve`, name: 'ci' },
        { expire: 0, privsep: 1 },
      ],
      most: [
        { description: TEXT, privilege_separation: false, expires: '2100-01-01T01:00:00+01:00' },
        { comment: TEXT, privsep: 0, expire: 4102444800 },
      ],
      read: () => get(`/access/users/${name}@pve/token/ci`),
    };
  },
  acl: async (name, it) => {
    await it.made('group', { name });
    return {
      type: 'acl',
      least: [
        { path: 'vms/', role: 'PVEAuditor', group: name },
        { path: '/vms', roleid: 'PVEAuditor', type: 'group', ugid: name, propagate: 1 },
      ],
      most: [{ propagate: false }, { propagate: 0 }],
      read: () => listed('/access/acl', 'ugid', name),
    };
  },
  alias: (name) => ({
    type: 'alias',
    least: [
      { name: name.toUpperCase(), address: '192.0.2.1/32' },
      { name, cidr: '192.0.2.1' },
    ],
    most: [
      { address: '2001:DB8:0::/64', description: TEXT },
      { cidr: '2001:db8::/64', comment: TEXT },
    ],
    read: () => get(`/cluster/firewall/aliases/${name}`),
  }),
  ipset: async (name, it) => {
    await it.made('alias', { name, address: '192.0.2.1' });
    return {
      type: 'ipset',
      least: [
        { name: name.toUpperCase(), addresses: ['10.0.0.9'] },
        { name, entries: ['10.0.0.9'] },
      ],
      most: [
        { description: TEXT, addresses: [name, '2001:DB8::/64', '10.0.1.5/16'], excluded: ['10.0.0.9/32'] },
        { comment: TEXT, entries: ['!10.0.0.9', '10.0.0.0/16', '2001:db8::/64', name] },
      ],
      read: async () => ({
        ...(await listed('/cluster/firewall/ipset', 'name', name)),
        entries: (await get(`/cluster/firewall/ipset/${name}`))
          .map(({ cidr, nomatch }: Json) => `${nomatch ? '!' : ''}${cidr}`)
          .sort(),
      }),
    };
  },
  security_group: (name) => ({
    type: 'security_group',
    least: [{ name }, { group: name, rules: [] }],
    most: [
      {
        description: TEXT,
        rules: [
          {
            action: 'accept',
            protocol: 'TCP',
            port: '22, 80-90,https',
            source_port: '1024:65535',
            source: '10.0.0.0/8',
            destination: '10.0.0.1-10.0.0.9',
            log: 'info',
            description: TEXT,
          },
          { direction: 'out', action: 'DROP', macro: 'ssh', enabled: false },
          { action: 'REJECT', protocol: 'icmp', icmp_type: 'echo-request' },
        ],
      },
      {
        comment: TEXT,
        rules: [
          {
            type: 'in',
            action: 'ACCEPT',
            enable: 1,
            proto: 'tcp',
            dport: '22,80:90,https',
            sport: '1024:65535',
            source: '10.0.0.0/8',
            dest: '10.0.0.1-10.0.0.9',
            log: 'info',
            comment: TEXT,
          },
          { type: 'out', action: 'DROP', enable: 0, macro: 'SSH' },
          { type: 'in', action: 'REJECT', enable: 1, proto: 'icmp', 'icmp-type': 'echo-request' },
        ],
      },
    ],
    read: async () => ({
      ...(await listed('/cluster/firewall/groups', 'group', name)),
      rules: plain(await get(`/cluster/firewall/groups/${name}`)),
    }),
  }),
  'PCI mapping': (name) => ({
    type: 'mapping',
    least: [
      { name, type: 'pci', devices: [{ host: server.node, id: '10DE:2204', path: '0000:01:00.0' }] },
      { type: 'pci', map: [`node=${server.node},id=10de:2204,path=0000:01:00.0`] },
    ],
    most: [
      {
        description: LATIN,
        devices: [0, 1].map((at) => ({
          host: server.node,
          id: '10de:2204',
          path: `0000:01:00.${at}`,
          subsystem_id: '1043:8591',
          iommu_group: at,
        })),
      },
      {
        description: LATIN,
        map: [0, 1].map(
          (at) => `node=${server.node},id=10de:2204,path=0000:01:00.${at},subsystem-id=1043:8591,iommugroup=${at}`,
        ),
      },
    ],
    read: () => get(`/cluster/mapping/pci/${name}`),
  }),
  'USB mapping': (name) => ({
    type: 'mapping',
    least: [
      { name, type: 'usb', devices: [{ host: server.node, id: '1050:0407' }] },
      { type: 'usb', map: [`node=${server.node},id=1050:0407`] },
    ],
    most: [{ description: 'key' }, { description: 'key' }],
    read: () => get(`/cluster/mapping/usb/${name}`),
  }),
  'directory mapping': (name) => ({
    type: 'mapping',
    least: [
      { name, type: 'directory', devices: [{ host: server.node, path: '/srv' }] },
      { type: 'dir', map: [`node=${server.node},path=/srv`] },
    ],
    most: [{ description: 'shared' }, { description: 'shared' }],
    read: () => get(`/cluster/mapping/dir/${name}`),
  }),
  backup_job: async (name, it) => {
    await it.made('storage', { name, path: `/srv/${name}`, content: ['backup'] });
    return {
      type: 'backup_job',
      least: [
        { name, schedule: 'daily', storage: name, all: true },
        { id: name, type: 'vzdump', schedule: 'daily', storage: name, all: 1, enabled: 1, compress: 'zstd' },
      ],
      most: [
        {
          exclude: ['101', '100'],
          host: server.node,
          enabled: false,
          mode: 'stop',
          compression: 'gzip',
          keep: { last: 3, weekly: 2 },
          notes: '{{guestname}}',
          description: LATIN,
          config: { bwlimit: '10', performance: 'max-workers=2' },
        },
        {
          exclude: '100,101',
          node: server.node,
          enabled: 0,
          mode: 'stop',
          compress: 'gzip',
          'prune-backups': { 'keep-last': '3', 'keep-weekly': '2' },
          'notes-template': '{{guestname}}',
          comment: LATIN,
          bwlimit: 10,
          performance: { 'max-workers': '2' },
        },
      ],
      read: () => get(`/cluster/backup/${name}`),
    };
  },
  directory: (name) =>
    storage(name, 'dir', { path: `/srv/${name}/` }, { path: `/srv/${name}`, content: 'images,rootdir' }, [
      { content: ['iso', 'backup'], config: { 'prune-backups': 'keep-last=3' } },
      { content: 'backup,iso', 'prune-backups': 'keep-last=3' },
    ]),
  NFS: (name) =>
    storage(
      name,
      'nfs',
      { type: 'nfs', server: '127.0.0.1', export: '/x' },
      { server: '127.0.0.1', export: '/x', path: `/mnt/pve/${name}`, shared: 1, content: 'images' },
      [{ config: { options: 'vers=4.2' } }, { options: 'vers=4.2' }],
    ),
  CIFS: (name) =>
    storage(
      name,
      'cifs',
      { type: 'cifs', server: '127.0.0.1', share: 'x', username: 'u', password_wo: 'secret' },
      { server: '127.0.0.1', share: 'x', username: 'u', path: `/mnt/pve/${name}`, shared: 1, content: 'images' },
    ),
  LVM: (name) => storage(name, 'lvm', { type: 'lvm', volume_group: 'vg' }, { vgname: 'vg', content: 'images' }),
  'LVM-thin': (name) =>
    storage(
      name,
      'lvmthin',
      { type: 'lvm-thin', volume_group: 'vg', thin_pool: 'data' },
      { vgname: 'vg', thinpool: 'data', content: 'images,rootdir' },
    ),
  ZFS: (name) =>
    storage(
      name,
      'zfspool',
      { type: 'zfs', pool: 'tank', config: { mountpoint: '/tank' } },
      { pool: 'tank', content: 'images,rootdir', mountpoint: '/tank' },
    ),
  RBD: (name) =>
    storage(
      name,
      'rbd',
      {
        type: 'rbd',
        pool: 'vms',
        monitors: ['127.0.0.1'],
        username: 'admin',
        password: '[client.admin]\n\tkey = abc\n',
      },
      { pool: 'vms', monhost: '127.0.0.1', username: 'admin', shared: 1, content: 'images' },
    ),
  iSCSI: (name) =>
    storage(
      name,
      'iscsi',
      { type: 'iscsi', portal: '127.0.0.1', target: 'iqn.2003-01.org.example:x' },
      { portal: '127.0.0.1', target: 'iqn.2003-01.org.example:x', shared: 1, content: 'images' },
    ),
  'Backup Server': (name) =>
    storage(
      name,
      'pbs',
      { type: 'pbs', server: '127.0.0.1', datastore: 'main', username: 'u@pbs', password: 'secret' },
      { server: '127.0.0.1', datastore: 'main', username: 'u@pbs', shared: 1, content: 'backup' },
    ),
};

for (const [title, sampleFor] of Object.entries(SAMPLES)) {
  bench(`the whole life of: ${title}`, async (it) => {
    const { type, least, most, read: readRaw } = await sampleFor(it.id, it);
    const read = async () => plain(await readRaw());
    const [resource, whole] = [it.resource(type), { ...least[0], ...most[0] }];
    await resource.settle(whole);
    expect(await read()).toEqual({ ...least[1], ...most[1] });
    expect(await it.resource(type).planError(whole)).toContain('is there already. Import it');
    const twin = await it.expectImport(type, resource, whole, read);

    expect((await resource.settle(least[0])).action).toBe('update');
    expect(await read(), 'a removed line is cleared').toEqual(least[1]);
    expect((await twin.settle(whole)).action, 'drift is repaired').toBe('update');
    expect(await read()).toEqual({ ...least[1], ...most[1] });

    expect(await twin.destroy()).toEqual([]);
    await expect(readRaw()).rejects.toThrow(/not exist|no such|not found/i);
    expect((await resource.settle(least[0])).action).toBe('create');
    expect(await read()).toEqual(least[1]);
  });
}
