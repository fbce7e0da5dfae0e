// A plan sees itself: what one resource deletes, no other may need. Literal names hide that from the CLI's graph.
import { dirname } from 'node:path';
import { platform } from '../platform.ts';
import { data, dataScenario, importing, isoImage, marked, ONE_DISK, rawImage, TWO_DISKS } from './support.ts';

for (const first of ['source', 'user']) {
  dataScenario(`a VM's disk that another resource names is not deleted, with the ${first} planned first`, async (s) => {
    const name = s.name('source');
    const source = (disks: string, user = 'steady_vm.user') =>
      s.vm('source', disks, first === 'user' ? `depends_on = [${user}]` : '');
    const order = first === 'source' ? 'depends_on = [steady_vm.source]' : '';
    await s.given(s.vm('source', TWO_DISKS));
    const { scsi0, scsi1 } = await s.markDisks('source');
    const attaches = s.vm('user', `scsi1 = { attach = "${scsi1.volume}" }`, order);
    const copies = s.vm('user', `scsi1 = { copy_of = { vm = "${name}", slot = "scsi1" } }`, order);

    await s.refuses(source(ONE_DISK) + attaches, [name]);
    const late = `resource "terraform_data" "late" { input = "${scsi1.volume}" }\n`;
    const attachesLate = late + s.vm('user', 'scsi1 = { attach = terraform_data.late.output }', order);
    await s.refuses(source(ONE_DISK) + attachesLate, [name, '-target']);
    await s.refuses(source(ONE_DISK) + copies, [name, 'scsi1']);
    await s.refuses(source(TWO_DISKS) + attaches, [name], '-replace=steady_vm.source');
    await s.tf.run('taint', 'steady_vm.source');
    await s.refuses(source(TWO_DISKS) + attaches, [name]);
    await s.expectKept(scsi0, scsi1);
  });

  dataScenario(`a steady_disk or image that a VM names is not replaced, with the ${first} planned first`, async (s) => {
    const { url } = await rawImage();
    const after = first === 'user' ? 'depends_on = [steady_vm.user]' : '';
    const order = first === 'source' ? 'depends_on = [steady_disk.data, steady_image.os]' : '';
    // A disk that is made again under its name serves a VM that waits for it, and no other.
    const declared = first === 'user' ? s.disk('data', after) : 'resource "steady_disk" "data" { size = "8MiB" }\n';
    await s.given(declared.replace(after, '') + s.image('os', url));
    const [disk, image] = [await s.markObject('steady_disk.data'), await s.markObject('steady_image.os')];
    const config = (entry: string) => declared + s.image('os', url, after) + s.vm('user', `scsi1 = ${entry}`, order);

    await s.refuses(config(`{ attach = "${disk.volume}" }`), [s.name('user')], '-replace=steady_disk.data');
    await s.refuses(config(`{ image = "${image.volume}" }`), [s.name('user')], '-replace=steady_image.os');
    await s.expectKept(disk, image);
  });
}

dataScenario('a VM or a snapshot that a successor or a snapshot names is not removed', async (s) => {
  const name = s.name('source');
  const source = s.vm('source', ONE_DISK);
  const snapshot = s.snapshot('monday', `"${name}"`);
  const copy = s.vm('copy', '', `clone = { vm = "${name}" }`);
  await s.given(source);
  const { scsi0 } = await s.markDisks('source');
  await s.given(source + copy);
  const { scsi0: copied } = await s.markDisks('copy');

  await s.refuses(copy, [name], '-replace=steady_cloned_vm.copy');
  await s.given(source + copy + snapshot);
  await s.refuses(copy + snapshot, [name]);
  // Planned after its VM, the snapshot would pass for one that refers to it, and be announced as replaced.
  const plannedLast = s.vm('source', ONE_DISK, 'depends_on = [steady_snapshot.monday]');
  await s.refuses(plannedLast + copy + snapshot, [name], '-replace=steady_vm.source');
  await s.refuses(source + copy + s.vm('late', '', `clone = { vm = "${name}", snapshot = "monday" }`), ['monday']);
  await s.expectKept(scsi0, copied);
  s.expect(await data.snapshots(name)).toEqual(['monday']);

  // A clone that exists needs its source no longer.
  await s.write(copy);
  await s.tf.apply();
  await s.expectGone(scsi0);
  await s.expectKept(copied);
});

dataScenario('a steady_disk or an ISO that a VM still names is not removed, and all go together', async (s) => {
  const [disk, iso] = [s.disk('data'), s.image('tools', (await isoImage()).url)];
  await s.given(disk + iso);
  const [volume, { id }] = [await s.markObject('steady_disk.data'), await s.tf.state('steady_image.tools')];
  const vm = s.vm('vm', `scsi1 = { attach = "${volume.volume}" }, ide2 = { iso = "${id}" }`);
  await s.given(disk + iso + vm);

  await s.refuses(iso + vm, [s.name('vm')]);
  await s.refuses(disk + vm, [s.name('vm')]);
  await s.write(disk + iso + vm);
  s.expectFailure(await s.attempt('-destroy', '-target=steady_disk.data'), [s.name('vm')]);
  await s.expectInSlot('vm', 'scsi1', volume);
  s.expect(await data.media(s.name('vm'))).toEqual([id]);

  await s.tf.destroy();
  await s.expectGone(volume);
  s.expect(await platform.volumeExists(id)).toBe(false);
});

dataScenario(
  'a steady_storage that a disk names is not removed, or replaced by one elsewhere',
  async (s) => {
    const name = s.name('pool');
    await s.given(s.disk('probe'));
    const pools = dirname(dirname((await s.tf.state('steady_disk.probe')).id));
    const storage = (path: string) => `resource "steady_storage" "pool" {\nname = "${name}"\npath = "${path}"\n}\n`;
    const users = (more = '') =>
      s.vm('vm', `scsi0 = { size = "8MiB", storage = "${name}" }`, more) +
      s.disk('data', `storage = "${name}"\n${more}`);
    await s.given(storage(`${pools}/${name}`) + users('depends_on = [steady_storage.pool]'));
    const [{ scsi0 }, disk] = [await s.markDisks('vm'), await s.markObject('steady_disk.data')];

    await s.refuses(users(), [name]);
    await s.refuses(storage(`${pools}/${name}-elsewhere`) + users(), []);
    await s.expectKept(scsi0, disk);
    await s.write(storage(`${pools}/${name}`) + users());
    await s.expectSettled();
  },
  'managed storage',
);

for (const type of ['steady_vm', 'steady_disk']) {
  dataScenario(`a ${type} that is imported under a new address is not deleted under its old one`, async (s) => {
    const old = type === 'steady_vm' ? s.vm('old', ONE_DISK) : s.disk('old');
    await s.given(old);
    const { id, volumes } = await s.tf.state(`${type}.old`);
    const volume = await marked(volumes?.scsi0 ?? id);
    await s.refuses(old.replace('"old"', '"new"') + importing(`${type}.new`, id), [s.name('old')]);
    await s.expectKept(volume);
  });
}
