// Containers in a cluster, and what only the sandbox can stage.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { steady } from '../support/steady.ts';
import { ALPINE, archiveOf, DEBIAN } from '../support/templates.ts';
import { publish } from '../support/web-server.ts';
import { KEY, type Lab, lab } from './lab.ts';

const NICS = { net0: { network: 'vmbr0', ipv4: { address: 'dhcp' } } };

async function imageOf(it: Lab, files = ALPINE, storage = 'shared') {
  const image = it.resource('steady_image');
  await image.settle({ url: (await publish('os.tar.zst', await archiveOf(files, 'zstd'))).url, storage });
  return image.state.id;
}

async function made(it: Lab, more = {}) {
  const inputs = {
    name: 'ct',
    image: await imageOf(it),
    nics: NICS,
    mounts: { mp0: { path: '/srv', size: '1GiB' } },
    ...more,
  };
  const ct = it.resource('steady_container');
  await ct.settle(inputs);
  return { ct, inputs, view: () => it.sandbox.vm(Number(ct.state.id)) };
}

lab('a new host migrates it with its data, and the plan announces the restart', async (it) => {
  const { ct, inputs, view } = await made(it, { host: 'pve' });
  const mark = it.sandbox.writeData(ct.state.volumes.mp0, 'pve');
  expect(await ct.planError({ ...inputs, host: 'pve2', restart: 'deny' })).toContain('needs a restart');
  const plan = await ct.settle({ ...inputs, host: 'pve2' });
  expect(plan.warnings.join()).toMatch(/will restart.*will migrate/s);
  expect([view().node, view().running]).toEqual(['pve2', true]);
  expect(it.sandbox.volumes().filter(({ dataId }) => dataId === mark)).toMatchObject([
    { node: 'pve2', volid: ct.state.volumes.mp0 },
  ]);

  await it.sandbox.call('PUT', `/nodes/pve2/lxc/${ct.state.id}/config`, { mp1: '/tank,mp=/tank' });
  expect(await ct.planError({ ...inputs, host: 'pve3' })).toContain('mp1 is a path on pve2');
  expect([await ct.destroy(), it.newVolumes().filter((id) => !id.includes('vztmpl'))]).toEqual([[], []]);
});

lab('a move by HA is no deletion, and a container under HA restarts and goes', async (it) => {
  const { ct, inputs, view } = await made(it);
  await it.sandbox.call('POST', '/cluster/ha/resources', { sid: `ct:${ct.state.id}` });
  it.sandbox.moveVm(Number(ct.state.id), 'pve3');
  expect([(await ct.plan(inputs)).action, ct.state.current_host]).toEqual(['none', 'pve3']);
  const { bootId } = view();
  await ct.settle({ ...inputs, dns_domain: 'example.com', force_shutdown: true });
  expect([view().running, view().bootId === bootId]).toEqual([true, false]);
  expect([await ct.destroy(), it.sandbox.containers()]).toEqual([[], []]);
});

lab('an image on one node serves a container on another', async (it) => {
  const ct = it.resource('steady_container');
  await ct.settle({
    name: 'ct',
    image: await imageOf(it, ALPINE, 'local'),
    host: 'pve2',
    ssh_keys: [KEY],
    password_wo: 'secret',
  });
  expect(it.volume(ct.state.volumes.rootfs)).toMatchObject({
    node: 'pve2',
    size: 4 * 2 ** 30,
    login: { keys: KEY, password: 'secret' },
  });
});

lab("a task's warning is shown, and is no failure", async (it) => {
  const [ct, image] = [it.resource('steady_container'), await imageOf(it, DEBIAN)];
  await ct.settle({ name: 'ct', image });
  expect(ct.warnings.join()).toContain('You may need to enable nesting');
  const nested = it.resource('steady_container');
  await nested.settle({ name: 'nested', image, features: { nesting: true } });
  expect(nested.warnings).toEqual([]);
});

lab('raw lxc lines stay as they are', async (it) => {
  const { ct, inputs } = await made(it);
  it.sandbox.addRawLine(Number(ct.state.id), 'lxc.cgroup2.devices.allow', 'c 10:200 rwm');
  await ct.settle({ ...inputs, memory: '1GiB' });
  expect((await it.sandbox.call('GET', `/nodes/pve/lxc/${ct.state.id}/config`)).lxc).toEqual([
    ['lxc.cgroup2.devices.allow', 'c 10:200 rwm'],
  ]);
});

lab('an OCI image is pulled by the node, and keeps its own command and variables', async (it) => {
  const [image, ct] = [it.resource('steady_image'), it.resource('steady_container')];
  const source = { url: 'docker://registry.example.com/team/app:1.2' };
  expect(await image.planError({ url: 'docker://registry.example.com/team/app' })).toContain('with its tag');

  await image.settle(source);
  const inputs = { name: 'app', image: image.state.id, nics: NICS };
  await ct.settle({ ...inputs, environment: { MODE: 'fast', PATH: '/opt' } });
  await ct.settle(inputs);
  expect(it.sandbox.containers()[0].config).toMatchObject({
    entrypoint: '/entrypoint',
    cmode: 'console',
    env: 'PATH=/usr/bin:/bin',
    net0: expect.stringContaining('host-managed=1'),
  });
});

lab(
  'on Proxmox VE 8 it is unprivileged and has addresses, and OCI images are refused',
  async (it) => {
    const { ct, inputs, view } = await made(it, { wait_for: { address: 'ipv4' } });
    expect([view().config.unprivileged, ct.state.ipv4_address]).toEqual(['1', expect.stringMatching(/^10\./)]);
    expect(await ct.planError({ ...inputs, environment: { A: 'b' } })).toContain('9.1');
    expect(await it.resource('steady_image').planError({ url: 'docker://registry.example.com/app:1' })).toContain(
      '9.1',
    );
  },
  { version: '8.4.1' },
);

lab(
  'on ZFS its volumes are datasets',
  async (it) => {
    const { ct, inputs } = await made(it, { mounts: { rootfs: { storage: 'tank' } } });
    await ct.settle({ ...inputs, mounts: { rootfs: { storage: 'tank', size: '8GiB' } } });
    expect(it.volume(ct.state.volumes.rootfs)).toMatchObject({ volid: 'tank:subvol-100-disk-0', size: 8 * 2 ** 30 });
    expect([await ct.destroy(), it.volume('tank:subvol-100-disk-0')]).toEqual([[], undefined]);
  },
  {
    storages: [
      { id: 'shared', type: 'nfs', content: ['vztmpl'] },
      { id: 'tank', type: 'zfspool', content: ['rootdir'] },
    ],
  },
);

lab('a template is recognised by its content, stored as it is packed, and refused if it is cut short', async (it) => {
  for (const [program, format] of Object.entries({
    '': 'tar',
    gzip: 'tar.gz',
    xz: 'tar.xz',
    zstd: 'tar.zst',
    bzip2: 'tar.bz2',
  })) {
    const { url, checksum } = await publish('download', await archiveOf(ALPINE, program));
    // A query keeps the URL from the node, so the second is uploaded.
    for (const source of [url, `${url}?signed`]) {
      const image = it.resource('steady_image');
      await image.settle({ url: source });
      expect([image.state.format, image.state.id]).toEqual([
        format,
        expect.stringMatching(`^shared:vztmpl/.*\\.${format}$`),
      ]);
      expect(checksum).toContain(it.volume(image.state.id).sha256);
    }
  }
  const { url } = await publish('cut.tar', (await archiveOf({ './bin/sh': 'x'.repeat(9000) })).subarray(0, 4000));
  expect(await it.resource('steady_image').applyError({ url: `${url}?signed` })).toContain('cut short');
  const disks = { scsi0: { image: await imageOf(it) } };
  expect(await it.resource('steady_vm').planError({ name: 'vm', disks })).toContain('is a container template');
});

lab('whatever request fails, no volume is lost or left, and the next apply finishes the work', async (it) => {
  const image = await imageOf(it);
  const first = {
    name: 'ct',
    image,
    nics: NICS,
    mounts: { mp0: { path: '/a', size: '1GiB' }, mp1: { path: '/b', size: '1GiB' } },
  };
  const mounts = { mp0: { path: '/a', size: '2GiB', storage: 'shared' }, mp2: { path: '/c', size: '1GiB' } };
  const second = { ...first, mounts, features: { nesting: true } };
  const live = async (fault?) => {
    const ct = it.resource('steady_container');
    const withdraw = fault ? it.sandbox.inject(fault) : () => {};
    const converge = async (inputs) => {
      await ct.apply(await ct.plan(inputs), inputs);
      await ct.settle(inputs);
    };
    await converge(first);
    const mark = it.sandbox.writeData(ct.state.volumes.mp0);
    await converge(second);
    expect([it.volume(ct.state.volumes.mp0).dataId, it.sandbox.containers().length]).toEqual([mark, 1]);
    expect(it.newVolumes()).toEqual([image, ...Object.values(ct.state.volumes)].sort());
    await ct.destroy();
    expect([await ct.destroy(), it.newVolumes()]).toEqual([[], [image]]);
    withdraw();
  };
  const writes = await it.writesDuring(live);
  const kinds = writes.map(({ method, path }) => `${method} ${path.replace(/\d+/, '\\d+')}`);
  const faults = kinds.flatMap((kind, at) => {
    const [method, path] = kind.split(' ');
    const common = {
      method,
      path: new RegExp(`^${path}$`),
      skip: kinds.slice(0, at).filter((each) => each === kind).length,
    };
    return [
      { ...common, status: 500, message: 'injected' },
      { ...common, status: 596, when: 'after' },
    ];
  });
  // A lost reply costs a second.
  for (const fault of faults.filter((_, at) => process.env.STEADY_THOROUGH || at % 5 === 0))
    await live(fault).catch((error) =>
      expect.fail(`${fault.status} at ${fault.method} ${fault.path} after ${fault.skip}: ${error.message}`),
    );
});

lab(
  'a plan makes two requests for each container, and clones that start together all succeed',
  async (it) => {
    const { tf, write } = await it.workspace();
    const image = await imageOf(it);
    await it.sandbox.call('POST', '/nodes/pve/lxc', {
      vmid: 800,
      ostemplate: image,
      hostname: 'golden',
      rootfs: 'local-lvm:1',
    });
    await write(`resource "steady_container" "ct" {
    count = 12
    name  = "ct-\${count.index}"
    clone = { container = "golden" }
  }`);
    await tf.applyOnly();
    const requests = await it.requestsDuring(async () => expect((await tf.plan()).empty).toBe(true));
    expect(requests.filter(({ path }) => /lxc\/\d+/.test(path))).toHaveLength(2 * 12);
    expect(requests.length).toBeLessThanOrEqual(2 * 12 + 4);
  },
  { workerRace: 0 },
);

lab('a container and a VM take turns in one restart group', async (it) => {
  const { tf, write } = await it.workspace();
  const image = await imageOf(it);
  const hcl = (model: string) => `
    resource "steady_container" "ct" {
      name          = "ct"
      image         = "${image}"
      nics          = { net0 = { network = "vmbr0", ipv4 = { address = "dhcp" } } }
      wait_for      = { address = "ipv4" }
      restart_group = "dns"
    }
    resource "steady_cloned_vm" "vm" {
      name          = "vm"
      clone         = { vm = "debian-template" }
      cpu_model     = "${model}"
      wait_for      = { address = "ipv4" }
      restart_group = "dns"
    }`;
  await write(hcl('host'));
  await tf.apply();
  const { bootId } = it.vm();
  it.sandbox.setGuest(it.sandbox.containers()[0].vmid, { dhcp: false });
  await write(hcl('kvm64'));
  expect(await tf.applyError()).toContain('"ct" in restart group "dns" reports no address');
  expect(it.vm().bootId).toBe(bootId);
});

lab("adopt and moved take over other providers' containers without a write", async (it) => {
  const { tf, write } = await it.workspace();
  const ostemplate = await imageOf(it);
  for (const vmid of [201, 202, 203]) {
    const settings = {
      net0: 'name=lan,bridge=vmbr0,ip=dhcp',
      mp0: 'local-lvm:1,mp=/srv',
      mp1: '/tank,mp=/tank,ro=1',
      features: 'keyctl=1',
      dev0: '/dev/net/tun',
    };
    await it.sandbox.call('POST', '/nodes/pve/lxc', {
      vmid,
      ostemplate,
      hostname: `ct${vmid}`,
      rootfs: 'local-lvm:2',
      ...settings,
    });
  }
  const old = (type: string, provider: string, attributes) => ({
    mode: 'managed',
    type,
    name: 'old',
    provider: `provider["example.com/${provider}/proxmox"]`,
    instances: [{ schema_version: 0, attributes }],
  });
  const resources = [
    old('proxmox_virtual_environment_container', 'bpg', { id: '201', initialization: [{ hostname: 'ct201' }] }),
    old('proxmox_lxc', 'telmate', { id: 'pve/lxc/202', hostname: 'ct202' }),
  ];
  await write('');
  const state = join(tf.dir, 'old.json');
  await writeFile(state, JSON.stringify({ version: 4, resources }));
  const env = { PROXMOX_VE_ENDPOINT: it.sandbox.endpoint, PROXMOX_VE_API_TOKEN: it.sandbox.apiToken };
  const adopt = (...args: string[]) => steady(['adopt', '--fingerprint', it.sandbox.fingerprint, ...args], tf.dir, env);

  const { stdout } = await adopt('--state', state, '--out', '-');
  expect(stdout.match(/from = \S+\n +to += steady_container/g)).toHaveLength(2);
  expect((await adopt('--name', 'ct*')).stderr).toContain('Wrote 3 guests');
  expect(await it.writesDuring(() => tf.apply())).toEqual([]);
  expect(await tf.state('steady_container.ct203')).toMatchObject({
    cpus: 0,
    nics: { net0: { name: 'lan' } },
    mounts: { mp0: { backup: false }, mp1: { host_path: '/tank' } },
  });

  for (const { type, instances } of resources) {
    const ct = it.resource('steady_container');
    await ct.move(type, instances[0].attributes);
    await ct.refresh();
    expect(
      await it.writesDuring(() => ct.settle({ name: ct.state.name, power: 'off', features: { keyctl: true } })),
    ).toEqual([]);
  }
});

lab('a container on a node that is down does not keep a VM elsewhere from attaching a local disk', async (it) => {
  await made(it, { host: 'pve2' });
  it.sandbox.setNodeOnline('pve2', false);
  const disk = it.resource('steady_disk');
  await disk.settle({ size: '1MiB', host: 'pve' });
  const disks = { scsi1: { attach: disk.state.id } };
  await it.resource('steady_vm').settle({ name: 'vm', host: 'pve', power: 'off', disks });
});
