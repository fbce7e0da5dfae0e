// A volume is deleted only if the plan announced it and nothing else uses it.
import { publish } from '../../support/web-server.ts';
import { Workspace } from '../../support/workspace.ts';
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { data, dataScenario, marked, ONE_DISK, rawImage, TWO_DISKS } from './support.ts';

const MOVED = `{ size = "8MiB", storage = "${platform.storages[1]}" }`;

dataScenario(
  'a disk that another VM uses is not dropped, moved or destroyed, and its owner keeps running',
  async (s) => {
    const owner = (disks: string) => s.vm('owner', disks, 'power = "ignore"');
    await s.given(s.vm('owner', TWO_DISKS));
    const { scsi0, scsi1 } = await s.markDisks('owner');
    const other = await s.outsider();
    await data.attach(other, 'scsi1', scsi1.volume);
    await platform.outside.powerOn(s.name('owner'));
    const { boot } = await view(s.name('owner'));

    await s.refuses(owner(ONE_DISK), [other]);
    await s.refuses(owner(`${ONE_DISK}, scsi1 = ${MOVED}`), [other]);
    await s.write(owner(TWO_DISKS));
    s.expectFailure(await s.attempt('-replace=steady_vm.owner'), [other]);
    s.expectFailure(await s.attempt('-destroy', '-refresh=false'), [other]);
    await s.expectKept(scsi0, scsi1);
    s.expect(await view(s.name('owner'))).toMatchObject({ running: true, boot });

    await data.detach(other, 'scsi1');
    await s.tf.destroy();
    await s.expectGone(scsi0, scsi1);
  },
);

dataScenario('a saved plan deletes no disk that has come into use since', async (s) => {
  await s.given(s.vm('owner', TWO_DISKS));
  const { scsi1 } = await s.markDisks('owner');
  await s.write(s.vm('owner', ONE_DISK));
  await s.announces(['scsi1']);
  const other = await s.outsider();
  await data.attach(other, 'scsi1', scsi1.volume);
  s.expectFailure(await s.attemptSaved(), [other]);
  await s.expectKept(scsi1);

  await data.detach(other, 'scsi1');
  await s.announces(['scsi1']);
  await data.snapshot(s.name('owner'), 'meanwhile');
  s.expectFailure(await s.attemptSaved(), ['meanwhile']);
  await s.expectInSlot('owner', 'scsi1', scsi1);
});

dataScenario('a saved plan to destroy a VM takes no snapshot that it did not announce', async (s) => {
  await s.given(s.vm('vm', ONE_DISK));
  const { scsi0 } = await s.markDisks('vm');
  await s.announces(['scsi0'], '-destroy');
  await data.snapshot(s.name('vm'), 'meanwhile');
  s.expectFailure(await s.attemptSaved(), ['meanwhile']);
  await s.expectKept(scsi0);
});

dataScenario('a snapshot keeps the disks and the seed that it needs', async (s) => {
  const name = s.name('vm');
  const config = (disks: string, user: string) => s.vm('vm', disks, `cloud_init = { user = "${user}" }`);
  await s.given(config(TWO_DISKS, 'first'));
  const { scsi0, scsi1 } = await s.markDisks('vm');
  const seeds = await data.media(name);
  await data.snapshot(name, 'monday');

  await s.refuses(config(ONE_DISK, 'first'), ['scsi1', 'monday']);
  await s.write(config(TWO_DISKS, 'second'));
  await s.tf.apply();
  await data.revert(name, 'monday');
  s.expect(await data.media(name)).toEqual(seeds);
  for (const seed of seeds) s.expect(await platform.volumeExists(seed), seed).toBe(true);
  await s.expectKept(scsi0, scsi1);

  await s.announces(['scsi0', 'scsi1', 'monday'], '-destroy');
  await s.applySaved();
  await s.expectGone(scsi0, scsi1);
  for (const seed of seeds) s.expect(await platform.volumeExists(seed), seed).toBe(false);
});

dataScenario(
  'the base of a linked clone is not dropped, moved or destroyed',
  async (s) => {
    const template = (disks: string) => s.vm('base', disks, 'template = true');
    // A thin volume's clone stands alone, so this takes the storage that has files on every platform.
    const disks = `scsi0 = ${MOVED.replace(' }', platform.name === 'vsphere' ? ' }' : ', format = "qcow2" }')}`;
    await s.given(template(disks) + s.vm('copy', '', 'clone = { vm = steady_vm.base.id, linked = true }'));
    await s.tf.run('state', 'rm', 'steady_cloned_vm.copy');
    const base = await marked((await view(s.name('base'))).disks.scsi0.volume);

    // vSphere changes no template's disks in any case, and may say just that.
    const names = platform.name === 'vsphere' ? [] : [s.name('copy')];
    await s.refuses(template(`scsi0 = { size = "8MiB", storage = "${platform.storages[0]}" }`), names);
    await s.refuses(template(''), names);
    await s.write(template(disks));
    s.expectFailure(await s.attempt('-destroy'), [s.name('copy')]);
    await s.expectKept(base);

    // To outlive its template on vSphere, the base would have to take in the snapshot that the clone stands on.
    if (platform.name === 'vsphere') {
      await s.write(template(`scsi0 = { attach = "${base.volume}" }`));
      s.expectFailure(await s.attempt('-replace=steady_vm.base'), [s.name('copy')]);
      s.expect(await data.snapshots(s.name('base'))).toHaveLength(1);
      await s.write(template(disks));
    }

    await platform.outside.delete(s.name('copy'));
    await s.tf.destroy();
    await s.expectGone(base);
  },
  'linked clones',
);

dataScenario('a steady_disk is not deleted from under a VM or a snapshot outside the state', async (s) => {
  await s.given(s.disk('data'));
  const disk = await s.markObject('steady_disk.data');
  const other = await s.outsider();
  await data.attach(other, 'scsi1', disk.volume);
  s.expectFailure(await s.attempt('-replace=steady_disk.data'), [other]);

  await data.snapshot(other, 'monday');
  await data.detach(other, 'scsi1');
  s.expectFailure(await s.attempt('-destroy'), [other, 'monday']);
  await s.expectKept(disk);
});

dataScenario(
  'every deletion of data is announced: TPM state, EFI variables, disks and snapshots',
  async (s) => {
    const rest = s.disk('data') + s.snapshot('monday', 'steady_vm.other.id') + s.vm('other', ONE_DISK);
    await s.given(s.vm('vm', TWO_DISKS, 'firmware = "efi"\ntpm = true') + rest);
    const { scsi0, scsi1 } = await s.markDisks('vm');
    const disk = await s.markObject('steady_disk.data');

    await s.write(s.vm('vm', ONE_DISK, 'firmware = "efi"') + rest);
    await s.announces(['scsi1', 'tpm']);
    await s.applySaved();
    s.expect((await s.tf.state('steady_vm.vm')).last_change.deletes_disks.sort()).toEqual(['scsi1', 'tpm']);
    await s.expectKept(scsi0);
    await s.expectGone(scsi1);

    await s.announces([s.name('vm'), 'scsi0', 'efi', s.name('data'), 'monday'], '-destroy');
    await s.applySaved();
    await s.expectGone(scsi0, disk);
  },
  'tpm',
);

dataScenario(
  'of two states that take one disk, or one image name, at the same moment, at most one succeeds',
  async (s) => {
    await s.given(s.disk('data'));
    const disk = await s.markObject('steady_disk.data');
    const labels = ['left', 'right'];
    const states = await Promise.all(labels.map(() => Workspace.create(s.tf.cli)));
    const race = async (config: (label: string) => Promise<string>) => {
      for (const [at, state] of states.entries()) {
        await state.write(`${platform.provider}\n${await config(labels[at])}`);
        await state.run('plan', '-out=race.tfplan');
      }
      const results = await Promise.all(states.map((state) => state.run('apply', 'race.tfplan')));
      return results.filter(({ code }) => code === 0).length;
    };

    const winners = await race(async () => s.image('os', (await rawImage()).url, `name = "${s.name('os')}"`));
    // Proxmox cannot tell which of two downloads of the same second came last, so both fail.
    s.expect(platform.name === 'proxmox' ? [0, 1] : [1]).toContain(winners);
    const images = (await Promise.all(states.map((state) => state.state('steady_image.os')))).filter(Boolean);
    for (const { id } of images) s.expect(await platform.volumeExists(id)).toBe(true);

    s.expect(await race(async (label) => s.vm(label, `scsi1 = { attach = "${disk.volume}" }`))).toBeLessThan(2);
    const views = await Promise.all(labels.map((label) => platform.view(s.name(label))));
    s.expect(views.filter((each) => each?.disks.scsi1).length).toBeLessThan(2);
    await s.expectKept(disk);
  },
);

dataScenario('half a qcow2, or an error reply, is not stored as an image', async (s) => {
  // A header for 1 GiB, whose tables lie beyond the end of the file.
  const half = Buffer.alloc(2 ** 16);
  half.write('QFI\xfb\0\0\0\x03', 'latin1');
  for (const [at, value] of Object.entries({
    20: 16,
    28: 2 ** 30,
    36: 2,
    44: 3 << 16,
    52: 1 << 16,
    56: 1,
    96: 4,
    100: 104,
  }))
    half.writeUInt32BE(value, Number(at));
  const reply = Buffer.from('{"error":"AccessDenied","message":"The link has expired."}\n');
  for (const content of [half, reply]) {
    await s.write(s.image('os', (await publish('os.qcow2', content)).url));
    s.expectFailure(await s.attempt(), []);
    s.expect(await s.tf.state('steady_image.os')).toBeUndefined();
  }
});
