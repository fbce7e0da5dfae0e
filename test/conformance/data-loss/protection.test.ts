// Protection counts in the prior state, in the configuration and on the platform, and lifting it takes an apply.
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { CREATE_FIRST, data, dataScenario, ONE_DISK, PROTECT, TWO_DISKS } from './support.ts';

const SAYS = ['protect'];
const REPLACE = '-replace=steady_vm.vm';
const seeded = (user: string) => `replace_on = ["cloud_init"]\ncloud_init = { user = "${user}" }`;

dataScenario('no way of replacing a protected VM gets past the plan, or takes its snapshot', async (s) => {
  const config = (more: string) => s.vm('vm', ONE_DISK, more) + s.snapshot('monday', 'steady_vm.vm.id');
  await s.given(config(PROTECT));
  const { scsi0 } = await s.markDisks('vm');

  await s.refuses(config(PROTECT), SAYS, REPLACE);
  await s.refuses(config(`${PROTECT}\n${CREATE_FIRST}`), SAYS, REPLACE);
  await s.refuses(config('protect = false'), SAYS, REPLACE, '-refresh=false');
  await s.refuses(config(PROTECT), SAYS, '-replace=steady_snapshot.monday');
  await s.refuses(s.vm('vm', ONE_DISK, 'protect = false'), SAYS);
  await s.tf.run('taint', 'steady_vm.vm');
  await s.refuses(config(PROTECT), SAYS);
  await s.refuses(config('protect = false'), SAYS);
  // Under a new name the plan may not recognise it, but nothing may go.
  await s.write(s.vm('vm', ONE_DISK, '', s.name('renamed')) + s.snapshot('monday', 'steady_vm.vm.id'));
  s.expectFailure(await s.attempt(), SAYS);
  await s.tf.run('untaint', 'steady_vm.vm');
  await s.expectKept(scsi0);
  s.expect(await data.snapshots(s.name('vm'))).toEqual(['monday']);

  await s.given(config('protect = false'));
  await s.tf.destroy();
  await s.expectGone(scsi0);
});

dataScenario(
  'an apply that sets or lifts protection deletes no disk and no firmware state',
  async (s) => {
    const config = (disks: string, more: string) => s.vm('vm', disks, `firmware = "efi"\n${more}`);
    await s.given(config(TWO_DISKS, 'tpm = true'));
    const { scsi0, scsi1 } = await s.markDisks('vm');
    await s.refuses(config(ONE_DISK, `tpm = true\n${PROTECT}`), SAYS);
    await s.refuses(config(TWO_DISKS, `tpm = true\n${PROTECT}`), SAYS, REPLACE);

    await s.given(config(TWO_DISKS, `tpm = true\n${PROTECT}`));
    const { definition } = await view(s.name('vm'));
    await s.refuses(config(ONE_DISK, 'tpm = true\nprotect = false'), SAYS);
    await s.refuses(config(TWO_DISKS, PROTECT), [...SAYS, 'tpm']);
    // vSphere keeps the variables when secure boot is switched.
    if (platform.name !== 'vsphere')
      await s.refuses(config(TWO_DISKS, `tpm = true\nsecure_boot = true\n${PROTECT}`), [...SAYS, 'efi']);
    await s.refuses('', SAYS);
    await s.expectKept(scsi0, scsi1);
    s.expect((await view(s.name('vm'))).definition).toBe(definition);
  },
  'tpm',
);

dataScenario(
  "the platform's own mark protects, and a replacement that it stopped is still planned once it is lifted",
  async (s) => {
    const name = s.name('vm');
    await s.given(s.vm('vm', TWO_DISKS, seeded('first')));
    const { scsi0, scsi1 } = await s.markDisks('vm');
    await s.write(s.vm('vm', TWO_DISKS, seeded('second')));
    await s.announces(['scsi0', 'scsi1']);
    await data.setProtection(name, true);
    s.expectFailure(await s.attemptSaved(), SAYS);

    await s.refuses(s.vm('vm', ONE_DISK, seeded('first')), SAYS);
    await s.refuses(s.vm('vm', TWO_DISKS, seeded('first')), SAYS, '-destroy');
    await s.expectKept(scsi0, scsi1);

    await data.setProtection(name, false);
    await s.write(s.vm('vm', TWO_DISKS, seeded('second')));
    s.expect((await s.announces([])).actions).toEqual({ 'steady_vm.vm': 'replace' });
  },
);

dataScenario('no way of replacing a protected steady_disk gets past the plan, or detaches it', async (s) => {
  const config = (more: string) => s.disk('data', more) + s.vm('vm', 'scsi1 = { attach = steady_disk.data.id }');
  await s.given(config(PROTECT));
  const disk = await s.markObject('steady_disk.data');

  await s.refuses(config(PROTECT), SAYS, '-destroy');
  await s.refuses(config(`${PROTECT}\n${CREATE_FIRST}`), SAYS, '-replace=steady_disk.data');
  await s.refuses(config('protect = false'), SAYS, '-replace=steady_disk.data');
  await s.tf.run('taint', 'steady_disk.data');
  await s.refuses(config(PROTECT), SAYS);
  await s.expectInSlot('vm', 'scsi1', disk);
});
