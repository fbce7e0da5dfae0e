// Drift never blocks destroy, which begins with an ordinary plan.
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { data, dataScenario, marked, ONE_DISK, rawImage, TWO_DISKS } from './support.ts';

dataScenario('disks that were grown by hand satisfy their sizes, and are destroyed', async (s) => {
  await s.given(s.vm('vm', `${ONE_DISK}, scsi1 = { attach = steady_disk.held.id }`) + s.disk('held') + s.disk('loose'));
  const volumes = [...Object.values(await s.markDisks('vm')), await s.markObject('steady_disk.loose')];
  for (const { volume } of volumes) await data.grow(volume, 32);
  await s.expectSettled();
  await s.tf.destroy();
  await s.expectGone(...volumes);
});

dataScenario('drift that restart = "deny" cannot undo stops an apply, but no destroy', async (s) => {
  const name = s.name('vm');
  await s.given(s.vm('vm', ONE_DISK, 'restart = "deny"\npower = "ignore"'));
  await platform.outside.powerOff(name);
  const { scsi0 } = await s.markDisks('vm');
  await platform.outside.setMemory(name, 256);
  await platform.outside.powerOn(name);
  const { boot, definition } = await view(name);

  s.expectFailure(await s.attempt(), ['memory']);
  s.expect(await view(name)).toMatchObject({ running: true, boot, definition });
  await s.tf.destroy();
  await s.expectGone(scsi0);
});

dataScenario('a foreign disk in a declared slot is reported, and survives apply and destroy', async (s) => {
  const name = s.name('vm');
  await s.given(s.vm('vm', TWO_DISKS));
  const { scsi0, scsi1 } = await s.markDisks('vm');
  await data.detach(name, 'scsi1');
  await data.deleteVolume(scsi1.volume);
  const foreign = await marked(await platform.outside.attachDisk(name, 'scsi1'));

  const { errors, warnings } = await s.attempt();
  s.expect(errors + warnings).toContain('scsi1');
  await s.expectInSlot('vm', 'scsi1', foreign);
  await s.tf.destroy();
  await s.expectGone(scsi0);
  await s.expectKept(foreign);
});

dataScenario('destroy succeeds when VMs, their sources and their volumes were deleted by hand', async (s) => {
  const template = await s.template();
  await s.given(
    s.vm('copy', '', `clone = { vm = "${template}" }`) +
      s.vm('copied', `scsi0 = { copy_of = { vm = "${template}", slot = "scsi0" } }`) +
      s.vm('hollow', `${TWO_DISKS}, scsi2 = { attach = steady_disk.data.id }, scsi3 = { image = steady_image.os.id }`) +
      s.disk('data') +
      s.image('os', (await rawImage()).url),
  );
  const { scsi0, scsi1, scsi2, scsi3 } = await s.markDisks('hollow');
  for (const name of [s.name('copy'), s.name('copied'), template]) await platform.outside.delete(name);
  for (const volume of [scsi1.volume, scsi2.volume, (await s.tf.state('steady_image.os')).id])
    await data.deleteVolume(volume);

  await s.tf.destroy();
  s.expect(await platform.view(s.name('hollow'))).toBeUndefined();
  await s.expectGone(scsi0, scsi3);
});

dataScenario('destroy succeeds when the disk beneath a snapshot was deleted by hand', async (s) => {
  await s.given(s.vm('vm', ONE_DISK));
  const { scsi0 } = await s.markDisks('vm');
  await s.given(s.vm('vm', ONE_DISK) + s.snapshot('before', 'steady_vm.vm.id'));
  await data.deleteVolume(scsi0.volume);
  await s.tf.destroy();
  s.expect(await platform.view(s.name('vm'))).toBeUndefined();
});

dataScenario('destroy succeeds when a snapshot pins a disk that was moved by hand', async (s) => {
  const name = s.name('vm');
  const declared = `scsi0 = { size = "8MiB", storage = "${platform.storages[1]}", ${platform.name === 'vsphere' ? '' : 'format = "qcow2"'} }`;
  await s.given(s.vm('vm', declared));
  const { scsi0 } = await s.markDisks('vm');
  await data.move(name, 'scsi0', platform.storages[0]);
  // Moving it back, as the configuration asks, is now impossible.
  await data.snapshot(name, 'monday');
  await s.tf.destroy();
  await s.expectGone(scsi0);
});
