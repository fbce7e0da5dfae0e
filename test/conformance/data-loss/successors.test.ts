// Check, build, then delete: a plan that replaces something first checks what the successor needs.
import { publish } from '../../support/web-server.ts';
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { BLANK, CREATE_FIRST, data, dataScenario, ONE_DISK, rawImage, TWO_DISKS } from './support.ts';

const REPLACE = '-replace=steady_vm.vm';

dataScenario('an image that cannot be made again replaces neither the old one nor its VMs', async (s) => {
  const [good, next] = [await rawImage(), await rawImage()];
  const vm = s.vm('vm', 'scsi0 = { image = steady_image.os.id }', 'replace_on = ["image"]');
  await s.given(s.image('os', good.url) + vm);
  const [{ scsi0 }, image] = [await s.markDisks('vm'), await s.markObject('steady_image.os')];

  await s.refuses(s.image('os', `${next.url}-mistyped`) + vm, ['url', '404']);
  await s.refuses(s.image('os', next.url, `checksum = "${good.checksum}"`) + vm, ['checksum']);
  await s.refuses(s.image('os', (await publish('os.raw', Buffer.from('<!DOCTYPE html><html>Log in'))).url) + vm, []);
  await s.refuses(s.image('os', next.url, 'storage = "mistyped"') + vm, ['mistyped']);
  await s.refuses(`resource "steady_image" "os" { file = "${s.tf.dir}/mistyped.raw" }\n${vm}`, ['mistyped.raw']);
  await s.expectKept(scsi0, image);
});

dataScenario('a VM is not replaced by one that cannot be made', async (s) => {
  await s.given(s.vm('vm', ONE_DISK));
  const { scsi0 } = await s.markDisks('vm');
  const taken = await s.outsider();
  // Proxmox lets VMs share a name, and tells them apart by an id.
  const namesake =
    platform.name === 'proxmox'
      ? s.vm('vm', ONE_DISK, `proxmox = { vm_id = ${(await view(taken)).id} }`)
      : s.vm('vm', ONE_DISK, '', taken);
  const says = [platform.name === 'proxmox' ? 'vm_id' : taken];
  const nowhere = scsi0.volume.replace(/\d(?=\D*$)/, '77');
  const copyOf = (vm: string) => s.vm('vm', `scsi0 = { copy_of = { vm = "${vm}", slot = "scsi0" } }`);

  await s.refuses(namesake, says, REPLACE);
  await s.refuses(s.vm('vm', 'scsi0 = { size = "8MiB", storage = "mistyped" }'), ['mistyped'], REPLACE);
  await s.refuses(s.vm('vm', `scsi0 = { image = "${nowhere}" }`), [nowhere], REPLACE);
  await s.refuses(s.vm('vm', `${ONE_DISK}, scsi1 = { attach = "${nowhere}" }`), [nowhere], REPLACE);
  // Its source would be gone by then.
  await s.refuses(copyOf(s.name('vm')), [s.name('vm')], REPLACE);
  await s.tf.run('taint', 'steady_vm.vm');
  await s.refuses(copyOf('mistyped'), ['mistyped']);
  await s.refuses(namesake, says);
  const { uuid } = await s.tf.state('steady_vm.vm');
  for (const itself of [s.name('vm'), uuid]) {
    const disks = `scsi0 = { copy_of = { vm = "${itself}", slot = "scsi0" } }`;
    await s.refuses(s.vm('vm', disks, '', s.name('renamed')), [s.name('vm')]);
  }
  await s.expectKept(scsi0);
});

dataScenario('a clone is not replaced when the same run puts an attachment in its way on the source', async (s) => {
  const clone = s.vm('vm', `scsi1 = ${BLANK}`, 'clone = { vm = steady_vm.source.id }');
  await s.given(s.disk('data') + s.vm('source', ONE_DISK) + clone);
  const { scsi0, scsi1 } = await s.markDisks('vm');
  const source = s.vm('source', `${ONE_DISK}, scsi1 = { attach = steady_disk.data.id }`);
  await s.refuses(s.disk('data') + source + clone, ['scsi1'], '-replace=steady_cloned_vm.vm');
  await s.expectKept(scsi0, scsi1);
});

dataScenario('a VM is not replaced by one that attaches a disk which an outsider has too', async (s) => {
  await s.given(s.vm('vm', TWO_DISKS));
  const { scsi0, scsi1 } = await s.markDisks('vm');
  const outsider = await s.outsider();
  await data.attach(outsider, 'scsi4', scsi1.volume);
  await s.refuses(s.vm('vm', `${ONE_DISK}, scsi2 = { attach = "${scsi1.volume}" }`), [outsider], REPLACE);
  await s.expectKept(scsi0, scsi1);
});

dataScenario('a clone is not replaced once its source is gone', async (s) => {
  const template = await s.template();
  const clone = (source: string) => s.vm('copy', '', `clone = { vm = "${source}" }\nreplace_on = ["clone"]`);
  await s.given(clone(template));
  const { scsi0 } = await s.markDisks('copy');
  await s.refuses(clone('mistyped'), ['mistyped']);
  await platform.outside.delete(template);
  await s.refuses(clone(template), [template], '-replace=steady_cloned_vm.copy');
  await s.expectKept(scsi0);
});

dataScenario('a steady_disk or a named image is not replaced by one whose name is taken', async (s) => {
  const [first, second] = [await rawImage(), await rawImage()];
  const image = (label: string, url: string, name = label) => s.image(label, url, `name = "${s.name(name)}"`);
  const taken = s.disk('other') + image('theirs', first.url);
  await s.given(s.disk('data') + image('os', first.url) + taken);
  const volumes = await Promise.all(
    ['steady_disk.data', 'steady_disk.other', 'steady_image.os', 'steady_image.theirs'].map((at) => s.markObject(at)),
  );

  await s.refuses(s.disk('data') + image('os', second.url, 'theirs') + taken, [s.name('theirs')]);
  await s.tf.run('taint', 'steady_disk.data');
  const renamed = s.disk('data').replace(s.name('data'), s.name('other'));
  await s.refuses(renamed + image('os', first.url) + taken, [s.name('other')]);
  await s.expectKept(...volumes);
});

dataScenario('a snapshot outlives a name that it cannot take, and a new name of its VM', async (s) => {
  const config = (snapshot: string, vm = s.name('vm')) =>
    s.vm('vm', ONE_DISK, '', vm) + s.snapshot('it', 'steady_vm.vm.name', '', snapshot);
  await s.given(config('monday'));
  const { scsi0 } = await s.markDisks('vm');
  await data.snapshot(s.name('vm'), 'byhand');

  await s.refuses(config('byhand'), ['byhand']);
  const badName = { proxmox: '1 bad name', libvirt: 'bad/name' }[platform.name];
  if (badName) await s.refuses(config(badName), [badName]);

  await s.write(config('monday', s.name('renamed')));
  const { actions } = await s.announces([]);
  s.expect(actions['steady_snapshot.it'] ?? 'update').toBe('update');
  const { ok, errors } = await s.attemptSaved();
  s.expect(ok, errors).toBe(true);
  s.expect(await data.snapshots(s.name('renamed'))).toEqual(['byhand', 'monday']);
  await s.expectKept(scsi0);
  await s.expectSettled();
});

dataScenario('a steady_disk stays whole when its VM becomes a template, or is made anew first', async (s) => {
  const holder = (label: string, more = '', name?: string) =>
    s.disk(`for-${label}`) + s.vm(label, `${ONE_DISK}, scsi1 = { attach = steady_disk.for-${label}.id }`, more, name);
  await s.given(holder('vm') + holder('golden'));
  const [{ scsi0, scsi1 }, golden] = [await s.markDisks('vm'), await s.markDisks('golden')];

  await s.write(holder('vm') + holder('golden', 'template = true'));
  const converted = await s.attempt();
  s.expect(converted.ok || !converted.began, converted.errors).toBe(true);
  s.expect((await view(s.name('golden'))).template).toBe(converted.ok);
  await s.expectKept(golden.scsi1);

  // The successor needs the disk while the old VM still holds it. No provider is told of that order at plan.
  const template = holder('golden', converted.ok ? 'template = true' : '');
  await s.write(holder('vm', CREATE_FIRST, s.name('next')) + template);
  const { ok } = await s.attempt(REPLACE);
  await s.expectInSlot(ok ? 'next' : 'vm', 'scsi1', scsi1);
  if (ok) return s.expectSettled();
  await s.expectKept(scsi0);
  s.expect(await platform.view(s.name('next'))).toBeUndefined();
  await s.write(holder('vm') + template);
  await s.expectSettled();
});

dataScenario('no snapshot is replaced while a disk of its VM is away, though the run changes that VM', async (s) => {
  const spare = await s.spareStorage();
  const config = (name: string, more = '') =>
    s.vm('vm', `scsi0 = { size = "8MiB", storage = "${spare.name}" }`, more) +
    s.snapshot('it', 'steady_vm.vm.id', '', name);
  await s.given(config('one'));
  await spare.takeAway();
  await s.refuses(config('two', 'description = "Changed"'), [spare.name]);
  await spare.bringBack();
  s.expect(await data.snapshots(s.name('vm'))).toEqual(['one']);
});

dataScenario('no copy is made of a disk that is away, though the run changes its VM', async (s) => {
  const spare = await s.spareStorage();
  const source = (more = '') => s.vm('source', `scsi0 = { size = "8MiB", storage = "${spare.name}" }`, more);
  const clone = s.vm('clone', '', `clone = { vm = steady_vm.source.id, storage = "${platform.storages[0]}" }`);
  await s.given(source() + clone);
  const { scsi0 } = await s.markDisks('clone');
  await spare.takeAway();
  await s.refuses(source('description = "Changed"') + clone, [spare.name], '-replace=steady_cloned_vm.clone');
  await s.expectKept(scsi0);
});

dataScenario('no copy or snapshot is replaced once its source has lost a disk', async (s) => {
  const [source, copy] = ['steady_vm.source.id', 'scsi0 = { copy_of = { vm = steady_vm.source.id, slot = "scsi0" } }'];
  // The source is left alone: in a run of its own it would get a blank disk.
  const literal = (hcl: string) => hcl.replaceAll(source, `"${s.name('source')}"`);
  const hcl = literal(s.vm('clone', '', `clone = { vm = ${source} }`) + s.vm('vm', copy) + s.snapshot('one', source));
  await data.makeVm(s.name('source'), 1);
  await s.given(hcl);
  const kept = [(await s.markDisks('clone')).scsi0, (await s.markDisks('vm')).scsi0];
  const { volume } = (await view(s.name('source'))).disks.scsi0;
  await data.deleteVolume(volume);

  for (const address of ['steady_cloned_vm.clone', 'steady_vm.vm'])
    await s.refuses(hcl, ['does not exist'], `-replace=${address}`);
  await s.refuses(hcl.replace('name = "one"', 'name = "two"'), ['does not exist']);
  await s.expectKept(...kept);
  s.expect(await data.snapshots(s.name('source'))).toEqual(['one']);
});

dataScenario('a tainted disk with no name and a new size is announced, with the guest that holds it', async (s) => {
  const config = (size: string) =>
    `resource "steady_disk" "data" { size = "${size}" }\n${s.vm('vm', 'scsi1 = { attach = steady_disk.data.id }')}`;
  await s.given(config('8M'));
  const disk = await s.markObject('steady_disk.data');
  await s.tf.run('taint', 'steady_disk.data');
  await s.write(config('16M'));
  const warnings = JSON.stringify((await s.tf.plan()).warnings);
  s.expect(warnings).toContain(`${disk.volume} goes with all that it holds`);
  s.expect(warnings).toContain(`still attached to ${s.name('vm')}`);

  await s.tf.run('untaint', 'steady_disk.data');
  await s.tf.apply();
  await s.expectInSlot('vm', 'scsi1', disk);
});
