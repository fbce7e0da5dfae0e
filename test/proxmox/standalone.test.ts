// Standalone disks and images, when something happens to them outside the run.

import { createHash } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { platform } from '../../src/platforms/proxmox/index.ts';
import { scratchFolder } from '../support/process.ts';
import { publish } from '../support/web-server.ts';
import { ROLE } from './cluster.ts';
import { type Lab, lab } from './lab.ts';

const SMALL = { size: '8MiB' };

function image(filler: number) {
  const content = Buffer.alloc(1024 * 1024, filler);
  content.writeUInt16BE(0x55aa, 510);
  return content;
}

async function attachedDisk(l: Lab, storage: string, name = 'vm') {
  const [disk, vm] = [l.resource('steady_disk'), l.resource('steady_vm')];
  await disk.settle({ ...SMALL, name, protect: true, storage });
  const holding = () => ({ name, power: 'off', disks: { scsi1: { attach: disk.state.id } } });
  await vm.settle(holding());
  return { disk, vm, holding, data: l.sandbox.writeData(disk.state.id) };
}

lab(
  'a standalone disk that is moved by hand, twice, is followed, and outlives the VM whose id it now bears',
  async (l) => {
    const { disk, vm, holding, data } = await attachedDisk(l, 'local-lvm');
    for (const storage of ['local', 'shared'])
      await l.call('POST', '/move_disk', { disk: 'scsi1', storage, delete: 1 });
    await disk.refresh();
    expect([disk.state.id.split(':')[0], l.volume(disk.state.id).dataId]).toEqual(['shared', data]);
    await vm.settle(holding());
    expect([await vm.destroy(), l.newVolumes()]).toEqual([[], [disk.state.id]]);
  },
);

for (const storage of ['local-lvm', 'shared']) {
  lab(
    `on ${storage}, a standalone disk that is reassigned by hand is followed, and a deleted one is not`,
    async (l) => {
      const [moved, deleted] = [await attachedDisk(l, storage), await attachedDisk(l, storage, 'other')];
      await l.sandbox.addVm({ vmid: 400, config: { name: 'heir' } });
      await l.call('POST', '/move_disk', { disk: 'scsi1', 'target-vmid': 400, 'target-disk': 'scsi4' });
      await l.sandbox.call('DELETE', `/nodes/pve/storage/${storage}/content/${deleted.disk.state.id}`);
      for (let times = 0; times < 2; times++) await moved.disk.refresh();
      expect(l.vm('heir').config.scsi4.split(',')[0]).toBe(moved.disk.state.id);
      expect(await deleted.disk.planError({ ...SMALL, name: 'other', protect: true, storage })).toContain('state rm');
    },
  );
}

lab('a standalone disk is followed when its VM is made a template by hand', async (l) => {
  const { disk, data } = await attachedDisk(l, 'local-lvm');
  await l.call('POST', '/template');
  await disk.refresh();
  expect([disk.state.id, l.volume(disk.state.id).dataId]).toEqual(['local-lvm:base-999999999-vm', data]);
});

const ABSENCES = {
  disabled: (l: Lab) => l.sandbox.call('PUT', '/storage/local', { disable: 1 }),
  away: async (l: Lab) => l.sandbox.setStorageOnline('local', false),
  'restricted to another node': (l: Lab) => l.sandbox.call('PUT', '/storage/local', { nodes: 'pve' }),
  'on a node that is down': async (l: Lab) => l.sandbox.setNodeOnline('pve2', false),
};

for (const [absence, cause] of Object.entries(ABSENCES)) {
  lab(`a disk whose storage is ${absence} does not read as gone`, async (l) => {
    const [disk, inputs] = [l.resource('steady_disk'), { ...SMALL, storage: 'local', host: 'pve2' }];
    await disk.settle(inputs);
    await cause(l);
    expect(await disk.planError(inputs)).toContain('state rm');
    expect((await disk.destroy()).join()).toContain('state rm');
    expect(l.newVolumes()).toEqual([disk.state.id]);
  });
}

lab('a token that sees only its pool is told, in the plan, that an unseen VM may use what it deletes', async (l) => {
  await l.sandbox.call('POST', '/pools', { poolid: 'team' });
  const limited = l.sandbox.createToken({ '/pool/team': ROLE, '/storage/local-lvm': ROLE });
  const { tf, write } = await l.workspace();
  const hcl = 'resource "steady_disk" "data" { size = "8MiB" }';
  await write(hcl, { api_token: limited });
  await tf.applyOnly();
  expect(JSON.stringify((await tf.plan('-destroy')).warnings)).toMatch(/lacks VM.Audit on \/vms/);
  await write(hcl);
  expect(JSON.stringify((await tf.plan('-destroy')).warnings)).not.toContain('VM.Audit');
});

for (const from of ['file', 'url']) {
  lab(
    `of two states that store one image name from a ${from} at once, at most one succeeds, with its own content`,
    async (l) => {
      const runs = await Promise.all(
        [1, 2].map(async (filler) => {
          const file = join(await scratchFolder(), 'disk.raw');
          await writeFile(file, image(filler));
          const source = from === 'file' ? { file } : { url: (await publish('disk.raw', image(filler))).url };
          const [resource, inputs] = [l.resource('steady_image'), { ...source, name: 'golden' }];
          const sha256 = createHash('sha256').update(image(filler)).digest('hex');
          return { resource, inputs, sha256, plan: await resource.plan(inputs) };
        }),
      );
      const errors = await Promise.all(runs.map(({ resource, plan, inputs }) => resource.apply(plan, inputs)));
      const winners = runs.filter(({ resource }) => resource.instance);
      // Two downloads that end in the same second both fail.
      expect(from === 'url' ? [0, 1] : [1]).toContain(winners.length);
      expect(errors.flat()).toEqual(Array(2 - winners.length).fill(expect.stringContaining('exists already')));
      for (const { sha256 } of winners) expect(l.newVolumes().map((id) => l.volume(id).sha256)).toEqual([sha256]);
    },
  );
}

lab('the node tells whether it can fetch a URL', async (l) => {
  const { url } = await publish('tools.iso', image(1));
  const task = { signal: new AbortController().signal, warn() {}, log() {} };
  const canFetch = async (url: string, connection = {}) => {
    const driver = platform.open({ ...l.connection, ...connection }, { env: {}, log() {} });
    return driver.objects.images.canFetch({ name: 'tools', source: { url } }, task).finally(driver.close);
  };
  const api_token = l.sandbox.createToken({ '/': ROLE }, { without: ['Sys.AccessNetwork', 'Sys.Modify'] });
  const answers = [
    await canFetch(url),
    await canFetch(url.replace('tools', 'typo')),
    await canFetch(url, { api_token }),
  ];
  expect(answers).toEqual([true, false, false]);
});
