// What users of other providers reported about containers. Moves between nodes are in ../container-cluster.test.ts.
import { expect } from 'vitest';
import { KEY } from '../lab.ts';
import { IMAGE, NETWORK, resource, STORAGE, server, site } from './support.ts';

const DATA = { mp0: { path: '/srv', size: '16MiB' } };

site('a mount and the root grow live, keep their volumes, and never shrink', async (s) => {
  const ct = resource();
  await ct.settle(s.inputs({ mounts: DATA }));
  const [root, data] = [await s.volume('rootfs'), await s.volume('mp0')];
  await s.change(ct, s.inputs({ mounts: { rootfs: { size: '64MiB' }, mp0: { path: '/srv', size: '48MiB' } } }), false);

  const sizeOf = async (volume: string) =>
    (await server.call('GET', `/nodes/${server.node}/storage/${STORAGE}/content`)).find(({ volid }) => volid === volume)
      .size;
  expect([await s.volume('rootfs'), await s.volume('mp0')]).toEqual([root, data]);
  expect([await sizeOf(root), await sizeOf(data)]).toEqual([64 * 2 ** 20, 48 * 2 ** 20]);
  expect(await ct.planError(s.inputs({ mounts: DATA }))).toMatch(/mounts\.mp0\.size.*never shrink/);
});

site('mounts come and go by slot, and the plan names the volume that is deleted', async (s) => {
  const ct = resource();
  await ct.settle(s.inputs({ mounts: DATA }));
  const second = { mp1: { path: '/logs', size: '16MiB' } };
  await s.change(ct, s.inputs({ mounts: { ...DATA, ...second } }), false);
  const [first, kept] = [await s.volume('mp0'), await s.volume('mp1')];

  const plan = await s.change(ct, s.inputs({ mounts: second }), true);
  expect(plan.planned.last_change.deletes_disks).toEqual(['mp0']);
  expect(plan.warnings.join()).toContain(first);
  expect(Object.keys(await s.config()).filter((key) => /^(mp|unused)/.test(key))).toEqual(['mp1']);
  expect([await server.hasVolume(first), await s.volume('mp1')]).toEqual([false, kept]);
});

site('an edit of the keys only warns, and replaces only on request', async (s) => {
  const ct = resource();
  await ct.settle(s.inputs({ ssh_keys: [KEY], password: 'first secret' }));
  const { uuid } = ct.state;
  expect(
    (await s.change(ct, s.inputs({ ssh_keys: [`  ${KEY}\r\n`], password: 'first secret' }), false)).warnings,
  ).toEqual([]);
  const other = [KEY.replace('ops@', 'dev@')];
  const { warnings } = await s.change(ct, s.inputs({ ssh_keys: other, password: 'other secret' }), false);
  expect(warnings.join()).toMatch(/ssh_keys was edited.*password was edited/s);
  expect(ct.state.uuid).toBe(uuid);
  expect((await ct.plan(s.inputs({ ssh_keys: [KEY], replace_on: ['ssh_keys'] }))).action).toBe('replace');
});

site('an import takes the image, keys and password on trust, and writes nothing', async (s) => {
  const id = await s.byHand({
    net0: `name=eth0,bridge=${NETWORK},ip=dhcp`,
    mp0: `${STORAGE}:0.015625,mp=/srv/`,
    cores: 2,
  });
  const [ct, before] = [resource(), await s.config()];
  await ct.import(`${server.node}/${id}`);
  const nics = { net0: { network: NETWORK, ipv4: { address: 'dhcp' } } };
  const inputs = {
    name: s.name(),
    image: IMAGE,
    ssh_keys: [KEY],
    password: 'secret',
    power: 'off',
    nics,
    mounts: DATA,
  };
  expect((await ct.settle(inputs)).action).toBe('update');
  expect(await s.config()).toEqual(before);

  const volumes = [await s.volume('rootfs'), await s.volume('mp0')];
  expect(Object.values(ct.state.volumes).sort()).toEqual(volumes.toSorted());
  expect(await ct.destroy()).toEqual([]);
  expect(await Promise.all(volumes.map(server.hasVolume))).toEqual([false, false]);
});

site('a token sends only the features that change, and is told at plan what only root may set', async (s) => {
  const ct = resource();
  const off = { nesting: false, keyctl: false, fuse: false };
  await ct.settle(s.inputs({ power: 'off', features: off }));
  await ct.settle(s.inputs({ power: 'off', features: { ...off, nesting: true } }));
  const rootOnly = {
    'features.keyctl': { features: { keyctl: true } },
    'mounts.mp0': { mounts: { mp0: { path: '/media', host_path: '/srv' } } },
    'devices.dev0': { devices: { dev0: { path: '/dev/null' } } },
    'proxmox.hookscript': { proxmox: { hookscript: 'local:snippets/hook.sh' } },
  };
  for (const [name, more] of Object.entries(rootOnly))
    expect(await ct.planError(s.inputs({ power: 'off', ...more }))).toMatch(new RegExp(`${name}.*only root`));

  // What root has set stands in the way of no other edit.
  const { 'proxmox.hookscript': _, ...rest } = rootOnly;
  const all = s.inputs({ power: 'off', ...Object.assign({}, ...Object.values(rest)) });
  ct.settings = { ...ct.settings, proxmox: server.rootConnection };
  await ct.settle(all);
  ct.settings = { ...ct.settings, proxmox: server.connection };
  await ct.settle({ ...all, memory: '128MiB', features: { keyctl: true, nesting: true } });
  expect(await s.config()).toMatchObject({
    memory: 128,
    features: 'keyctl=1,nesting=1',
    mp0: '/srv,mp=/media',
    dev0: '/dev/null',
  });
  expect(ct.state.volumes).toEqual({ rootfs: await s.volume('rootfs') });
});

site("the root's options change, and its volume stays", async (s) => {
  const ct = resource();
  await ct.settle(s.inputs());
  const root = await s.volume('rootfs');
  await s.change(ct, s.inputs({ mounts: { rootfs: { size: '32MiB', acl: 'true', options: ['noatime'] } } }), true);
  expect((await s.config()).rootfs.split(',').sort()).toEqual(
    ['acl=1', root, 'mountoptions=noatime', 'shared=0', 'size=32M'].sort(),
  );
});

site('a clone has its mounts, size and features after one apply', async (s) => {
  await s.byHand(
    { mp0: `${STORAGE}:0.015625,mp=/srv`, net0: `name=eth0,bridge=${NETWORK}`, description: 'By hand', memory: 256 },
    'golden',
  );
  const ct = resource();
  const mounts = { rootfs: { size: '64MiB' }, mp1: { path: '/logs', size: '16MiB' } };
  await ct.settle({ name: s.name(), clone: { container: s.name('golden') }, mounts, features: { nesting: true } });
  const [config, source] = [await s.config(), await s.config('golden')];
  expect(config).toMatchObject({ features: 'nesting=1', memory: 256, hostname: s.name() });
  expect([config.rootfs, config.mp0, config.mp1].map((each) => /size=(\w+)/.exec(each)[1])).toEqual([
    '64M',
    '16M',
    '16M',
  ]);
  expect(config.description).toMatch(/^By hand\n/);
  expect(config.net0).not.toBe(source.net0);
  expect(Object.keys(ct.state.volumes).sort()).toEqual(['mp0', 'mp1', 'rootfs']);
});

site('DHCP gives a usable address of the family that is asked for', async (s) => {
  const ct = resource();
  await ct.settle(
    s.inputs({ nics: { net0: { network: NETWORK, ipv4: { address: 'dhcp' } } }, wait_for: { address: 'ipv4' } }),
  );
  const { inet } = (await s.call('GET', '/interfaces')).find(({ name }) => name === 'eth0');
  expect([ct.state.ipv4_address, ct.state.ipv6_address]).toEqual([inet.split('/')[0], null]);
});

site('what is declared is sent, and what is removed is cleared', async (s) => {
  const ct = resource('steady_container', server.rootConnection);
  const plain = s.inputs({ privileged: true, power: 'off' });
  const dns = { dns_servers: ['192.0.2.1', '2001:DB8::1'], dns_domain: 'a.example, b.example' };
  await ct.settle({
    ...plain,
    ...dns,
    features: { fuse: true, mount: ['nfs'] },
    tags: ['B', 'a'],
    proxmox: { config: { tty: '1' } },
  });
  const first = await s.config();
  expect(first).toMatchObject({
    nameserver: '192.0.2.1 2001:db8::1',
    searchdomain: 'a.example b.example',
    features: 'fuse=1,mount=nfs',
    tags: 'a;b',
    tty: 1,
  });
  expect(first.unprivileged).toBeUndefined();

  await ct.settle({ ...plain, name: s.name('renamed') });
  const keys = Object.keys(await s.config('renamed'));
  expect(keys.filter((key) => ['nameserver', 'searchdomain', 'features', 'tags', 'tty'].includes(key))).toEqual([]);
  expect(await ct.planError({ ...plain, privileged: false })).toMatch(/privileged.*cannot change/);
});

site('a new pool is joined in place', async (s) => {
  const pools = ['a', 'b'].map((label) => s.name(`pool-${label}`));
  for (const poolid of pools) await server.call('POST', '/pools', { poolid });
  const ct = resource();
  await ct.settle(s.inputs({ proxmox: { pool: pools[0] } }));
  await s.change(ct, s.inputs({ proxmox: { pool: pools[1] } }), false);
  const members = async (poolid: string) =>
    (await server.call('GET', '/pools', { poolid }))[0].members.map(({ vmid }) => String(vmid));
  expect([await members(pools[0]), await members(pools[1])]).toEqual([[], [ct.state.id]]);
  await ct.destroy();
  for (const poolid of pools) await server.call('DELETE', '/pools', { poolid });
});
