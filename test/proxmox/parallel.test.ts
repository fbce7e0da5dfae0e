import { randomUUID } from 'node:crypto';
import { expect, vi } from 'vitest';
import { markFor } from '../../src/platforms/proxmox/cluster/unfinished.ts';
import { Api } from '../../src/platforms/proxmox/wire/client.ts';
import { resolveConnection } from '../../src/platforms/proxmox/wire/settings.ts';
import type { Fault } from '../../src/sandbox/types.ts';
import { ROLE } from './cluster.ts';
import { GUEST, type Lab, lab } from './lab.ts';

const succeeded = (l: Lab, type: string) =>
  l.sandbox.tasks().filter((task) => task.type === type && task.exitStatus === 'OK');
const fleet = (count: number, prefix: string) => `
  resource "steady_cloned_vm" "vm" {
    count = ${count}
    name  = "${prefix}-\${count.index}"
    agent = count.index % 2 == 0
    clone = { vm = "debian-template" }
  }`;

lab(
  'fifty clones without ids survive another run, locks, 595 and 596, and refresh in a request each',
  async (l) => {
    const [ours, theirs] = await Promise.all([l.workspace(), l.workspace()]);
    await Promise.all([ours.write(fleet(50, 'web')), theirs.write(fleet(10, 'other'))]);
    l.sandbox.inject({ path: /\/clone$/, status: 595, times: 3 });
    l.sandbox.inject({ path: /\/clone$/, status: 596, when: 'after', times: 5 });
    l.sandbox.inject({ path: /\/status\/start$/, status: 596, when: 'after', times: 3 });
    l.sandbox.failTask({
      type: 'qmclone',
      message: "cfs-lock 'storage-shared' error: got lock request timeout",
      times: 8,
    });
    await Promise.all([ours.tf.applyOnly('-parallelism=50'), theirs.tf.applyOnly()]);

    const clones = l.sandbox.vms().filter(({ vmid }) => vmid !== 9000);
    expect(new Set(clones.map(({ config }) => config.name)).size).toBe(60);
    expect(
      clones.filter(({ running, config }) => running && !/Steady is making/.test(config.description)),
    ).toHaveLength(60);
    expect([succeeded(l, 'qmclone').length, succeeded(l, 'qmstart').length]).toEqual([60, 60]);

    const requests = await l.requestsDuring(async () => expect((await ours.tf.plan()).empty).toBe(true));
    const count = (pattern: RegExp) => requests.filter(({ path }) => pattern.test(path)).length;
    expect([count(/\/pending$/), count(/\/agent\//), count(/\/status\/current$/)]).toEqual([50, 25, 4]);
    // The rest are the index and the nodes' lists, read again every few seconds.
    expect(count(/^\/cluster\/resources$|^\/nodes\/\w+\/qemu$/)).toBe(requests.length - 79);

    // The index has not noticed yet, but a refresh must.
    await l.call('POST', '/status/stop', {}, 'web-49');
    await l.call('PUT', '/config', { name: 'renamed' }, 'web-48');
    expect(Object.keys((await ours.tf.plan()).changes).sort()).toEqual([
      'steady_cloned_vm.vm[48]',
      'steady_cloned_vm.vm[49]',
    ]);
  },
  { taskMs: 50 },
);

lab('a plan of one VM reads no other', async (l) => {
  for (let vmid = 500; vmid < 520; vmid++) await l.sandbox.addVm({ vmid });
  const vm = l.resource();
  await vm.settle(GUEST);
  const at = `/nodes/pve/qemu/${vm.state.id}`;
  expect((await l.requestsDuring(() => vm.plan(GUEST))).map(({ path }) => path).sort()).toEqual([
    '/cluster/resources',
    `${at}/agent/network-get-interfaces`,
    `${at}/pending`,
    `${at}/status/current`,
  ]);
});

const WRITES: [string, RegExp][] = [
  ['POST', /\/clone$/],
  ['POST', /\/qemu$/],
  ['PUT', /\/config$/],
  ['POST', /\/config$/],
  ['PUT', /\/resize$/],
  ['POST', /\/move_disk$/],
  ['POST', /\/migrate$/],
  ['POST', /\/upload$/],
  ['POST', /\/status\/start$/],
  ['POST', /\/status\/shutdown$/],
  ['POST', /\/status\/stop$/],
  ['DELETE', /\/qemu\/\d+$/],
  ['GET', /\/tasks\/.*\/status$/],
  ['GET', /\/pending$/],
];

const LOSSES: Pick<Fault, 'status' | 'when'>[] = [
  { status: 596, when: 'after' },
  { status: 'reset', when: 'after' },
  { status: 'reset', when: 'before' },
  { status: 595 },
];

for (const loss of LOSSES) {
  lab(
    `every kind of request outlasts ${loss.status} ${loss.when ?? 'before'} the server acts, and nothing happens twice`,
    async (l) => {
      for (const [method, path] of WRITES) l.sandbox.inject({ method, path, ...loss });
      const [bare, vm] = [l.resource('steady_vm'), l.resource()];
      await bare.settle({ name: 'bare', power: 'off' });
      const first = {
        ...GUEST,
        disks: { scsi0: { size: '3GiB' }, scsi1: { size: '1GiB' } },
        cloud_init: { user_data: '#cloud-config\n{}' },
      };
      await vm.settle(first);
      await vm.settle({
        ...first,
        host: 'pve2',
        cpus: 3,
        disks: { ...first.disks, scsi1: { size: '1GiB', storage: 'shared' } },
      });
      expect(l.newVolumes()).toHaveLength(3);
      expect([await vm.destroy(), await bare.destroy()]).toEqual([[], []]);

      const counts = {
        qmcreate: 1,
        qmclone: 1,
        resize: 1,
        qmmove: 1,
        qmigrate: 1,
        qmstart: 2,
        qmshutdown: 1,
        qmstop: 1,
        qmdestroy: 2,
      };
      const started = (type: string) =>
        l.sandbox.tasks().filter((task) => task.type === type && task.upid.includes('!'));
      expect(Object.fromEntries(Object.keys(counts).map((type) => [type, started(type).length]))).toEqual(counts);
      expect([l.sandbox.vms().length, l.newVolumes()]).toEqual([1, []]);
    },
  );
}

lab('a lost reply never makes a rival on the same id ours, even one of the same name', async (l) => {
  l.sandbox.inject({ path: /\/clone$/, status: 'reset' });
  const vm = l.resource();
  const settled = vm.settle(GUEST);
  await vi.waitUntil(() => l.sandbox.requests.some(({ path }) => path.endsWith('/clone')), {
    timeout: 60_000,
    interval: 5,
  });
  await l.sandbox.addVm({ vmid: 100, config: { name: 'vm' } });
  const rival = l.sandbox.vm(100);
  await settled;
  expect([vm.state.id, l.sandbox.vm(100)]).toEqual(['101', rival]);
});

for (const [power, other, path] of [
  ['on', 'off', /status\/start$/],
  ['off', 'on', /status\/shutdown$/],
] as const) {
  lab(`a lost request for power = "${power}" is not taken for the one that an earlier run has just made`, async (l) => {
    const vm = l.resource();
    const apply = (power: string) => vm.settle({ name: 'vm', clone: GUEST.clone, power });
    for (const each of [other, power, other]) await apply(each);
    // Tasks have whole seconds, so on an idle machine the earlier one is no older than this request.
    l.sandbox.inject({ path, status: 'reset' });
    await apply(power);
    expect(l.vm().running).toBe(power === 'on');
  });
}

lab('locks are waited out, and named if the time runs out', async (l) => {
  const vm = l.resource();
  const release = await l.sandbox.holdLock({ storage: 'local-lvm' });
  const settled = vm.settle(GUEST);
  await vi.waitUntil(() => l.sandbox.tasks().some(({ exitStatus }) => exitStatus?.includes("can't lock")), {
    timeout: 60_000,
  });
  release();
  await settled;

  const { vmid } = l.vm();
  l.sandbox.setConfigLock(vmid, 'backup');
  expect(await vm.applyError({ ...GUEST, tags: ['a'], timeouts: { update: '2s' } })).toMatch(
    /VM is locked \(backup\).*raise timeouts.update/s,
  );
  const asked = l.sandbox.requests.length;
  const tagged = vm.settle({ ...GUEST, tags: ['a'] });
  await vi.waitUntil(() => l.sandbox.requests.slice(asked).some(({ status }) => status === 500), { timeout: 60_000 });
  l.sandbox.setConfigLock(vmid, undefined);
  await tagged;
  expect(l.vm().config.tags).toBe('a');
});

lab(
  'an interrupted clone is cancelled, and leaves nothing behind',
  async (l) => {
    const [vm, interrupt] = [l.resource(), new AbortController()];
    vm.signal = interrupt.signal;
    const failed = vm.applyError(GUEST);
    await vi.waitUntil(() => l.sandbox.vms().length > 1, { timeout: 60_000 });
    interrupt.abort();
    expect(await failed).toContain('Interrupted');
    expect([vm.instance, l.sandbox.vms().length, l.newVolumes()]).toEqual([null, 1, []]);
  },
  { taskMs: 600_000 },
);

lab('a failed clone is reported in its own words, and is not tried again', async (l) => {
  l.sandbox.failTask({ type: 'qmclone', message: 'no space left on device' });
  const vm = l.resource();
  expect(await vm.applyError(GUEST)).toContain('no space left on device');
  expect([vm.instance, l.sandbox.tasks().filter(({ type }) => type === 'qmclone').length]).toEqual([null, 1]);
});

/** Leaves a clone copying its first disk for `taskMs`, as a provider that is killed would. */
async function abandonClone(l: Lab, name: string, taskMs: number, connection = {}) {
  const api = new Api(resolveConnection({ ...l.connection, ...connection }, {}), () => {});
  const params = { newid: 700, name, full: true, description: markFor(randomUUID()) };
  l.sandbox.configure({ taskMs });
  await api.send({ method: 'POST', path: '/nodes/pve/qemu/9000/clone', params }, api.lifetime);
  api.close();
  await vi.waitUntil(() => l.sandbox.vm(700), { timeout: 60_000, interval: 5 });
  l.sandbox.configure({ taskMs: 5 });
}

lab('an abandoned clone that has no name yet is found, and not made again', async (l) => {
  await abandonClone(l, 'vm', 3000);
  expect(await l.resource().applyError(GUEST)).toMatch(/VM 700 on pve has this name, and is unfinished/);
  expect(l.vm().vmid).toBe(700);
});

lab('an abandoned clone of another name only delays a create', async (l) => {
  await abandonClone(l, 'other', 3000);
  await l.resource().settle(GUEST);
});

lab("an abandoned clone of another user's is not waited for", async (l) => {
  await abandonClone(l, 'other', 600_000, { api_token: l.sandbox.createToken({ '/': ROLE }) });
  const vm = l.resource();
  await vm.settle(GUEST);
  expect([vm.warnings, l.sandbox.vm(700).config.lock]).toEqual([[], 'clone']);
});
