// A new disk without a new VM. The cluster example has the rolling of one through running guests.

import { randomBytes } from 'node:crypto';
import { expect } from 'vitest';
import { publish } from '../support/web-server.ts';
import { platform } from './platform.ts';
import { direct, IDLE, scenario, summaries, view } from './scenario.ts';

const diskOf = (mebibytes: number) =>
  publish('os.raw', Buffer.concat([Buffer.alloc(512), randomBytes(4096)], mebibytes * 2 ** 20));

scenario('images are compared by content, and a new one is a new disk in the same VM', async (s) => {
  const [name, replaced, still, image] = ['rebuilt', 'replaced', 'still', 'os'].map((label) => s.name(label));
  const [first, second] = [await diskOf(8), await diskOf(12)];
  const vm = (label: string, vmName: string, more: string) => `
    resource "steady_vm" "${label}" {
      name  = "${vmName}"
      power = "off"
      disks = { scsi0 = { image = steady_image.os.id }, scsi1 = { size = "8MiB" } }
      nics  = { net0 = { network = "${platform.networks[0]}" } }
      ${more}
    }`;
  const write = ({ url }: { url: string }, more = '') =>
    s.write(`
      resource "steady_image" "os" {
        name = "${image}"
        url  = "${url}"
      }
      ${vm('vm', name, `rebuild_on = ["image"]\n boot_order = ["scsi0", "net0"]\n ${more}`)}
      ${vm('replaced', replaced, 'replace_on = ["image"]')}
      ${vm('still', still, '')}`);
  await write(first);
  await s.tf.applyOnly();
  const before = await Promise.all([name, replaced, still].map(view));
  const [system, data] = [
    await platform.data.mark(before[0].disks.scsi0.volume),
    await platform.data.mark(before[0].disks.scsi1.volume),
  ];
  expect(before[0].definition).toMatch(/serial0|<serial|VirtualSerialPort/);

  const again = await s.tf.plan('-replace=steady_image.os');
  expect(summaries(again)).toEqual([]);
  await s.tf.applyPlan();
  expect(await Promise.all([name, replaced, still].map(view))).toEqual(before);

  await write(second, 'protect = true');
  expect(await s.tf.planError()).toMatch(/would delete the disk scsi0.*protected/s);
  await write(second);
  const plan = await s.tf.plan();
  expect(plan.changes['steady_vm.vm']).toMatchObject({
    actions: ['update'],
    after: { last_change: { restarts: false, deletes_disks: ['scsi0'] } },
  });
  expect(summaries(plan)).toContain(`VM "${still}" keeps what it has: disks.scsi0.image was edited`);
  await s.tf.applyPlan();
  const after = await Promise.all([name, replaced, still].map(view));
  expect(after[0]).toMatchObject({ uuid: before[0].uuid, nics: before[0].nics, disks: { scsi0: { sizeMiB: 12 } } });
  expect([await platform.data.find(system), await platform.data.find(data)]).toEqual([
    [],
    [before[0].disks.scsi1.volume],
  ]);
  expect(after[1].uuid).not.toBe(before[1].uuid);
  expect(after[2]).toEqual(before[2]);
  await s.tf.destroy();
  expect(await platform.volumeExists(after[0].disks.scsi0.volume)).toBe(false);
});

scenario(
  'a running VM is untouched if its new disk cannot be made',
  async (s) => {
    const name = s.name('spared');
    const [small, large] = [await diskOf(8), await diskOf(32)];
    const write = (url: string, size = '16MiB', more = '') =>
      s.write(`
        resource "steady_image" "os" { url = "${url}" }
        resource "steady_vm" "vm" {
          name       = "${name}"
          memory     = "128MiB"
          disks      = { scsi0 = { image = steady_image.os.id, size = "${size}" } }
          rebuild_on = ["image"]
          ${IDLE}
          ${more}
        }`);
    await write(small.url);
    await s.tf.applyOnly();
    const before = await view(name);

    await write(`${small.url}-mistyped`);
    expect(await s.tf.planError()).toContain('404');
    await write(large.url, '16MiB', 'restart = "defer"');
    expect(await s.tf.planError()).toMatch(/disks.scsi0.image cannot be stored for later/);
    await write(large.url);
    expect(await s.tf.applyError()).toMatch(/disks.scsi0.size.*never shrink/s);
    expect(await view(name)).toEqual(before);

    // The image exists by now, and the apply does not hear of it again.
    await write(large.url, '48MiB');
    const plan = await s.tf.plan();
    expect(plan.changes['steady_vm.vm'].after.last_change).toEqual({
      restarts: true,
      reasons: ['disks.scsi0.image'],
      deletes_disks: ['scsi0'],
    });
    await s.tf.applyPlan();
    expect(await view(name)).toMatchObject({
      uuid: before.uuid,
      running: true,
      pending: [],
      disks: { scsi0: { sizeMiB: 48 } },
    });
    expect((await platform.powerHistory(name)).map(({ running }) => running)).toEqual([true, false, true]);
    expect(await platform.volumeExists(before.disks.scsi0.volume)).toBe(false);
  },
  { oneCli: true },
);

direct('a clone and a copy follow their source, and the seed no longer keeps host keys', async (s) => {
  const [one, two, name] = [s.name('one'), s.name('two'), s.name('follower')];
  const marks = [];
  for (const source of [one, two]) {
    await platform.data.makeVm(source, 2);
    const { disks } = await view(source);
    marks.push([await platform.data.mark(disks.scsi0.volume), await platform.data.mark(disks.scsi1.volume)]);
  }
  const vm = s.resource('steady_cloned_vm');
  const inputs = (clone: object, copied = one, more = {}) => ({
    ...{ name, clone, power: 'off', rebuild_on: ['clone', 'copy_of'], ...more },
    disks: { scsi2: { copy_of: { vm: copied, slot: 'scsi1' } } },
  });
  const marksNow = async () => {
    const { disks } = await view(name);
    return Promise.all(['scsi0', 'scsi1', 'scsi2'].map((slot) => platform.data.markOn(disks[slot].volume)));
  };
  const seeded = (user: string) => ({ cloud_init: { user, hostname: 'h' } });
  await vm.settle(inputs({ vm: one }, one, seeded('a')));
  await platform.outside.powerOn(name);
  await vm.refresh();
  await platform.outside.powerOff(name);
  await vm.settle(inputs({ vm: one }, one, seeded('b')));
  const { seeds } = await import(`../${platform.name}/seeds.ts`);
  expect((await seeds.of(name))[0]['vendor-data']).toContain('ssh_deletekeys');
  const { uuid } = await view(name);

  expect(await vm.planError(inputs({ vm: 'mistyped' }, one, seeded('b')))).toContain('no VM or template "mistyped"');
  const plan = await vm.settle(inputs({ vm: two }, one, seeded('b')));
  expect(plan.planned.last_change.deletes_disks).toEqual(['scsi0']);
  expect(await marksNow()).toEqual([marks[1][0], marks[0][1], marks[0][1]]);
  expect((await seeds.of(name))[0]['vendor-data']).toBeUndefined();
  await vm.settle(inputs({ vm: two }, two));
  expect(await marksNow()).toEqual([marks[1][0], marks[0][1], marks[1][1]]);

  await platform.data.snapshot(one, 'v1');
  const frozen = inputs({ vm: one, snapshot: 'v1' }, two);
  if (platform.name === 'proxmox') return expect(await vm.planError(frozen)).toContain('Rebuild from a template');
  if (platform.name === 'libvirt') await platform.data.mark((await view(one)).disks.scsi0.volume);
  await vm.settle(frozen);
  expect([(await view(name)).uuid, (await marksNow())[0]]).toEqual([uuid, marks[0][0]]);
});
