// A name that is written out gives the CLI no order. `late` has it reach the maker only after what names it.
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { BLANK, data, dataScenario, ONE_DISK, rawImage, TWO_DISKS } from './support.ts';

const STEPS = 6;
const late = `depends_on = [terraform_data.step${STEPS}]`;
const steps = Array.from(
  { length: STEPS },
  (_, index) =>
    `resource "terraform_data" "step${index + 1}" {\n${index > 0 ? `depends_on = [terraform_data.step${index}]` : ''}\n}\n`,
).join('');

dataScenario('what names a new VM literally waits until that is whole', async (s) => {
  const source = s.name('source');
  await s.given(
    steps +
      s.vm('clone', '', `clone = { vm = "${source}" }`) +
      s.vm('copy', `scsi0 = { copy_of = { vm = "${s.name('clone')}", slot = "scsi1" } }`) +
      s.vm('source', TWO_DISKS, late),
  );
  s.expect(Object.keys((await view(s.name('clone'))).disks)).toEqual(['scsi0', 'scsi1']);
  s.expect(Object.keys((await view(s.name('copy'))).disks)).toEqual(['scsi0']);
  await s.expectSettled();
});

dataScenario('a source that is planned after its copy is judged by its plan', async (s) => {
  const copy = (slot: string) => s.vm('copy', `scsi0 = { copy_of = { vm = "${s.name('source')}", slot = "${slot}" } }`);
  await s.refuses(steps + copy('scsi1') + s.vm('source', ONE_DISK, late), ['no disk in scsi1']);
  await s.refuses(s.vm('self', '', `clone = { vm = "${s.name('self')}" }`), ['There is no VM']);

  await s.given(s.vm('source', ONE_DISK));
  await s.given(steps + copy('scsi1') + s.vm('source', `${ONE_DISK}, scsi1 = ${BLANK}`, late));
  await s.expectSettled();
});

dataScenario("a new guest that takes its source's name is no successor to that", async (s) => {
  const name = s.name('source');
  await s.given(s.vm('source', ONE_DISK));
  const heir = s.vm('heir', `scsi0 = { copy_of = { vm = "${name}", slot = "scsi0" } }`, '', name);
  await s.refuses(s.vm('source', ONE_DISK, '', s.name('renamed')) + heir, ['the name']);
});

dataScenario('no clone is deleted for a source that would share its name with a stranger', async (s) => {
  const clone = (source: string) => s.vm('clone', '', `clone = { vm = ${source} }\nreplace_on = ["clone"]`);
  await s.given(s.vm('old', ONE_DISK) + clone('steady_vm.old.name'));
  const { scsi0 } = await s.markDisks('clone');
  await data.makeVm(s.name('new'), 1);
  await s.refuses(s.vm('old', ONE_DISK) + s.vm('new', ONE_DISK) + clone('steady_vm.new.name'), [s.name('new')]);
  await s.expectKept(scsi0);
});

if (platform.name === 'proxmox')
  dataScenario("a clone is told at plan of documents that its new source's seed will not give back", async (s) => {
    const source = s.vm('source', ONE_DISK, 'cloud_init = { user_data = "#cloud-config\\nruncmd: [ls]\\n" }');
    const clone = (more = '') => s.vm('clone', '', `clone = { vm = steady_vm.source.name }\n${more}`);
    await s.refuses(source + clone(), ['cloud_init.user_data']);
    await s.given(source + clone('cloud_init = { user_data = "" }'));
    await s.expectSettled();
  });

dataScenario('snapshots and clones of one VM are made side by side', async (s) => {
  const clones = s.vm(
    'clone',
    '',
    'clone = { vm = steady_vm.source.id }\ncount = 3',
    `${s.name('clone')}\${count.index}`,
  );
  const snapshots = ['one', 'three', 'two'].map((label) => s.snapshot(label, 'steady_vm.source.id'));
  await s.given(s.vm('source', TWO_DISKS) + clones + snapshots.join(''));
  s.expect(await data.snapshots(s.name('source'))).toEqual(['one', 'three', 'two']);
  await s.expectSettled();
  await s.tf.destroy();
});

dataScenario('a clone is judged by the plan of a source that only gives up a disk', async (s) => {
  await s.given(s.vm('source', ONE_DISK));
  const { volume } = (await view(s.name('source'))).disks.scsi0;
  const clone = s.vm('clone', ONE_DISK, 'clone = { vm = steady_vm.source.name }');
  await s.refuses(s.vm('source', `scsi0 = { attach = "${volume}" }`) + clone, ['scsi0']);
});

if (platform.name !== 'proxmox')
  dataScenario('a source that is started after its copy is planned fails the plan', async (s) => {
    await s.given(s.vm('source', ONE_DISK));
    const copy = s.vm('copy', `scsi0 = { copy_of = { vm = "${s.name('source')}", slot = "scsi0" } }`);
    await s.refuses(steps + copy + s.vm('source', ONE_DISK, `power = "on"\n${late}`), [s.name('copy'), 'stopped']);
  });

dataScenario('a source that outgrows a clone which was planned before it fails the plan', async (s) => {
  await s.given(s.vm('source', TWO_DISKS));
  const clone = s.vm('clone', ONE_DISK, `clone = { vm = "${s.name('source')}" }`);
  await s.refuses(steps + clone + s.vm('source', `scsi0 = { size = "16MiB" }, scsi1 = ${BLANK}`, late), [
    s.name('clone'),
    'shrink',
  ]);
});

dataScenario("a clone's own settings are checked while its template is yet to be made", async (s) => {
  const template =
    s.image('os', (await rawImage()).url) + s.vm('source', 'scsi0 = { image = steady_image.os.id }', 'template = true');
  const clone = (by: string, more: string, disks = '') =>
    s.vm('clone', disks, `clone = { vm = steady_vm.source.${by} }\n${more}`);
  const tooLarge = 'memory = "25TiB"\npower = "on"';
  await s.refuses(template + clone('name', tooLarge), ['Invalid memory']);
  await s.refuses(template + clone('id', tooLarge), ['Invalid memory', s.name('source')]);
  await s.refuses(template + clone('id', '', 'scsi1 = { size = "8MiB", storage = "nowhere" }'), ['nowhere']);
  await s.given(template + clone('id', '', 'scsi0 = { size = "16MiB" }'));
  await s.expectSettled();
});

dataScenario(
  'a plan says that a template stays for an overlay which its guest leaves behind',
  async (s) => {
    // A thin volume's clone needs no base.
    const template = s.vm(
      'source',
      `scsi0 = { size = "8MiB", storage = "${platform.storages[1]}" }`,
      'template = true',
    );
    const clone = (disks: string) => s.vm('clone', disks, 'clone = { vm = steady_vm.source.id, linked = true }');
    await s.given(template + clone(''));
    s.expect((await s.announces([], '-destroy')).warnings).not.toContain('cannot be deleted');

    const { volume } = (await view(s.name('clone'))).disks.scsi0;
    await s.given(template + clone(`scsi0 = { attach = "${volume}" }`));
    await s.announces([`linked clones (${volume})`], '-destroy');
  },
  'linked clones',
);

dataScenario('a disk grows while a VM that names it literally takes it', async (s) => {
  await s.given(s.disk('data') + s.vm('vm', ''));
  const disk = await s.markObject('steady_disk.data');
  await s.given(s.disk('data', '', '16MiB') + s.vm('vm', `scsi1 = { attach = "${disk.volume}" }`));
  s.expect((await view(s.name('vm'))).disks.scsi1).toMatchObject({ volume: disk.volume, sizeMiB: 16 });
  await s.expectSettled();
});

dataScenario('disks grow while their VM lets go of one', async (s) => {
  const disks = (size: string) => s.disk('kept', '', size) + s.disk('freed', '', size);
  const kept = 'scsi1 = { attach = steady_disk.kept.id }';
  await s.given(disks('8MiB') + s.vm('vm', `${kept}, scsi2 = { attach = steady_disk.freed.id }`));
  const { volume } = await s.markObject('steady_disk.kept');
  await s.given(disks('16MiB') + s.vm('vm', `scsi1 = { attach = "${volume}" }`, 'description = "Edited"'));
  s.expect((await view(s.name('vm'))).disks).toEqual({ scsi1: s.expect.objectContaining({ volume, sizeMiB: 16 }) });
  await s.expectSettled();
});
