// The rules on data, where libvirt has ways of its own: external snapshots, files for names, and firmware state.
import { existsSync } from 'node:fs';
import { chmod, mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { expect } from 'vitest';
import { dataScenario, ONE_DISK } from '../conformance/data-loss/support.ts';
import { platform } from '../conformance/platform.ts';
import { scenario, view } from '../conformance/scenario.ts';
import { type DirectVm, directly, IDLE, OFF } from './direct-vm.ts';
import { defineByHand } from './platform.ts';
import { edit, exec, IMAGES, imageInfo, refreshPool, SECOND_POOL, storedXml, virsh } from './virsh.ts';

const DISKS = { scsi0: { size: '8MiB' } };
const NVRAM = '/var/lib/libvirt/qemu/nvram';
const filesOf = async (name: string, folder = IMAGES) =>
  (await readdir(folder)).filter((file) => file.startsWith(name)).sort();
const topOf = async ({ name }: DirectVm, slot = 'scsi0') => (await view(name)).disks[slot].volume;
const snapshot = ({ name }: DirectVm, ...args: string[]) => virsh('snapshot-create-as', name, ...args, '--disk-only');
const commit = ({ name }: DirectVm) => virsh('blockcommit', name, 'sda', '--active', '--shallow', '--pivot');
const warningsOf = ({ resource }: DirectVm) => resource.warnings.join('\n');

async function settles(vm: DirectVm, inputs: object) {
  expect(await vm.plan(inputs)).toMatchObject({ action: 'none', errors: [] });
}

async function replaceWithStranger(path: string, format: string, ...options: string[]) {
  await platform.data.deleteVolume(path);
  await exec('qemu-img', 'create', '-f', format, ...options, path, '8M');
  await chmod(path, 0o600);
}

for (const refreshes of [true, false]) {
  directly(
    `ownership follows a snapshot and its merge, ${refreshes ? 'with' : 'without'} a refresh between`,
    async (t) => {
      const vm = t.vm('merged');
      const inputs = { ...IDLE, disks: DISKS };
      await vm.apply(inputs);
      const { scsi0 } = vm.state.volumes;
      await snapshot(vm, 'one');
      await snapshot(vm, 'two', '--no-metadata');
      if (refreshes) {
        await settles(vm, inputs);
        expect(vm.state.volumes.scsi0).toBe(scsi0.replace('.qcow2', '.two'));
      }
      await commit(vm);
      if (refreshes) await settles(vm, inputs);
      await commit(vm);
      await settles(vm, inputs);
      expect(vm.state.volumes).toEqual({ scsi0 });

      // The merged overlays still name the disk as their base, which must not keep the VM from starting.
      await virsh('destroy', vm.name);
      await vm.apply({ ...inputs, power: 'on' });
      expect(await filesOf(vm.name)).toHaveLength(3);
      await vm.destroy();
      expect(await filesOf(vm.name)).toEqual([]);
    },
  );
}

directly('snapshots of a stopped VM go with it, whatever their files are called', async (t) => {
  const vm = t.vm('cold');
  const [first, second] = [`${IMAGES}/${vm.name}-a.qcow2`, `${SECOND_POOL.path}/${vm.name}-b.qcow2`];
  await vm.apply({ ...OFF, disks: DISKS });
  // As when somebody refreshes the pools while libvirt is making the overlays.
  for (const file of [first, second]) await writeFile(file, '');
  for (const pool of platform.storages) await refreshPool(pool);
  expect(await virsh('vol-path', first)).toBe(first);
  await snapshot(vm, 'one', '--diskspec', `sda,file=${first}`, '--no-metadata');
  await snapshot(vm, 'two', '--diskspec', `sda,file=${second}`);
  await settles(vm, { ...OFF, disks: DISKS });
  expect(vm.state.volumes.scsi0).toBe(second);
  await vm.destroy();
  expect([await filesOf(vm.name), existsSync(second)]).toEqual([[], false]);
});

// libvirt 9 cannot revert to an external snapshot. This does to the files and the definition what later versions do.
directly('ownership follows a revert, which puts a new overlay beside the old one', async (t) => {
  const vm = t.vm('reverted');
  await vm.apply({ ...OFF, disks: DISKS });
  const { scsi0 } = vm.state.volumes;
  await snapshot(vm, 'one');
  await settles(vm, { ...OFF, disks: DISKS });
  const [former, next] = [await topOf(vm), scsi0.replace('qcow2', '1798698227')];
  await exec('qemu-img', 'create', '-f', 'qcow2', '-F', 'qcow2', '-b', scsi0, next);
  await edit(vm.name, (xml) => xml.replace(former, next));
  await rm(former);
  await settles(vm, { ...OFF, disks: DISKS });
  expect(vm.state.volumes.scsi0).toBe(next);
  await vm.destroy();
  expect(await filesOf(vm.name)).toEqual([]);
});

directly("a linked clone's base is not its own, under a snapshot or once the clone is merged into it", async (t) => {
  const [base, linked, merged] = [t.vm('base'), t.clone('linked'), t.clone('merged')];
  await base.apply({ ...OFF, disks: DISKS });
  const clone = { vm: base.name, linked: true };
  await linked.apply({ ...OFF, clone });
  await snapshot(linked, 'one');
  await settles(linked, { ...OFF, clone });
  await linked.destroy();
  expect([await filesOf(linked.name), (await filesOf(base.name)).length]).toEqual([[], 1]);

  await merged.apply({ ...IDLE, clone });
  await commit(merged);
  await merged.resource.refresh();
  expect(await topOf(merged)).toBe(base.state.volumes.scsi0);
  expect(Object.values(merged.state.volumes)).not.toContain(base.state.volumes.scsi0);
  await merged.destroy();
  expect(existsSync(base.state.volumes.scsi0)).toBe(true);
});

for (const power of ['on', 'off']) {
  directly(`a snapshot over an attached disk changes no plan, and outlives a VM that is ${power}`, async (t) => {
    const [vm, disk] = [t.vm('borrower'), t.disk('data')];
    await disk.apply({ size: '8MiB' });
    const inputs = { ...IDLE, power, disks: { scsi0: { attach: disk.state.id } } };
    await vm.apply(inputs);
    await snapshot(vm, 'one');
    const overlay = await topOf(vm);
    await settles(vm, inputs);
    await settles(disk, { size: '8MiB' });
    expect(await disk.errors({ size: '16MiB' })).toContain(overlay);

    await vm.destroy();
    expect(warningsOf(vm)).toContain(`The newest data of ${disk.state.id} is in ${overlay}`);
    expect(await t.vm('next').errors(inputs)).toContain(overlay);
    expect((await disk.resource.destroy()).join()).toContain(overlay);
    expect([existsSync(overlay), existsSync(disk.state.id)]).toEqual([true, true]);
  });
}

directly('a disk that was copied to another pool by hand stays owned, and its original is named', async (t) => {
  const vm = t.vm('copied');
  const inputs = { ...IDLE, disks: DISKS };
  await vm.apply(inputs);
  const [original, copy] = [vm.state.volumes.scsi0, `${SECOND_POOL.path}/${vm.name}.img`];
  await virsh('blockcopy', vm.name, 'sda', copy, '--format', 'qcow2', '--transient-job', '--pivot');
  await settles(vm, inputs);
  expect(vm.state.volumes.scsi0).toBe(copy);
  await vm.destroy();
  expect([existsSync(copy), existsSync(original)]).toEqual([false, true]);
  expect(warningsOf(vm)).toContain(original);
});

for (const refresh of [true, false]) {
  const when = refresh ? 'after a refresh' : 'without a refresh';

  directly(`a namesake in another pool is the VM's only if it bears the disk's mark, ${when}`, async (t) => {
    const vm = t.vm('namesakes');
    const [qcow2, raw] = [{ size: '8MiB' }, { size: '8MiB', format: 'raw' }];
    const inputs = { ...OFF, disks: { scsi0: qcow2, scsi1: raw, scsi2: qcow2, scsi3: raw } };
    await vm.apply(inputs);
    const moved: string[] = [];
    for (const slot of Object.keys(inputs.disks)) moved.push(await platform.data.move(vm.name, slot, SECOND_POOL.name));
    await replaceWithStranger(moved[2], 'qcow2');
    await replaceWithStranger(moved[3], 'raw');
    if (refresh) await vm.resource.refresh();
    await vm.destroy();
    expect(moved.map(existsSync)).toEqual([false, false, true, true]);
  });

  directly(`a stranger that takes the place of a running guest's copy is kept, ${when}`, async (t) => {
    const vm = t.vm('underneath');
    await vm.apply({ ...IDLE, disks: DISKS });
    const copy = await platform.data.move(vm.name, 'scsi0', SECOND_POOL.name);
    await replaceWithStranger(copy, 'qcow2');
    if (refresh) await vm.resource.refresh();
    await vm.destroy();
    expect(existsSync(copy)).toBe(true);
  });
}

directly('a volume that was written into the definition by hand is not owned', async (t) => {
  const vm = t.vm('edited');
  await vm.apply({ ...IDLE, disks: DISKS });
  const theirs = `${IMAGES}/${t.name('theirs')}.qcow2`;
  await exec('qemu-img', 'create', '-f', 'qcow2', theirs, '8M');
  await edit(vm.name, (xml) => xml.replace(`file='${vm.state.volumes.scsi0}'`, `file='${theirs}'`));
  await virsh(`destroy ${vm.name}; start ${vm.name}`);
  await vm.resource.refresh();
  await vm.destroy();
  expect(existsSync(theirs)).toBe(true);
});

directly("a stranger's volume under an owned one's name is kept, in either format", async (t) => {
  const [vm, disk] = [t.vm('swapped'), t.disk('data')];
  await vm.apply({ ...OFF, disks: { ...DISKS, scsi1: { size: '8MiB', format: 'raw' }, scsi2: { size: '8MiB' } } });
  await disk.apply({ size: '8MiB' });
  const [{ scsi0, scsi1, scsi2 }, { id }] = [vm.state.volumes, disk.state];
  await replaceWithStranger(scsi0, 'qcow2');
  await replaceWithStranger(scsi1, 'raw');
  await replaceWithStranger(id, 'qcow2');
  await vm.destroy();
  await disk.resource.refresh();
  expect([scsi0, scsi1, id, scsi2].map(existsSync)).toEqual([true, true, true, false]);
  expect(disk.state).toBeUndefined();
  for (const path of [scsi0, scsi1]) expect(warningsOf(vm)).toContain(`${path} is kept`);
});

directly("an imported disk stays the VM's once its pool has read its version, and tells one of another", async (t) => {
  const vm = t.vm('versions');
  await defineByHand({ name: vm.name, cpus: 1, memoryMiB: 128, description: '', disks: 0, nics: 0 });
  const paths = ['scsi0', 'scsi1'].map((slot) => `${IMAGES}/${vm.name}-${slot}`);
  // The default version is the older one on libvirt 9 and the newer on 11, and neither says so at first.
  await virsh('vol-create-as', 'default', basename(paths[0]), '8M', '--format', 'qcow2');
  await exec('qemu-img', 'create', '-f', 'qcow2', paths[1], '8M');
  for (const [at, path] of paths.entries()) await platform.data.attach(vm.name, `scsi${at}`, path);
  await vm.resource.import(vm.name);
  await vm.apply({ disks: { scsi0: { size: '8MiB' }, scsi1: { size: '8MiB' } } });
  await replaceWithStranger(paths[1], 'qcow2', '-o', 'compat=0.10');
  await refreshPool('default');
  await vm.destroy();
  expect(paths.map(existsSync)).toEqual([false, true]);
});

directly("a disk's token survives what QEMU and administrators do to the file, and harms no data", async (t) => {
  const [vm, linked, disk] = [t.vm('token'), t.clone('linked'), t.disk('data')];
  await vm.apply({ ...IDLE, disks: DISKS });
  await disk.apply({ size: '8MiB' });
  const { scsi0 } = vm.state.volumes;
  await vm.apply({ ...IDLE, disks: { scsi0: { size: '1TiB' } } });
  await virsh(`snapshot-create-as ${vm.name} one; snapshot-delete ${vm.name} one; destroy ${vm.name}`);
  await exec('qemu-io', '-c', 'write -P 7 0 64k', scsi0);
  await exec('qemu-img', 'amend', '-o', 'lazy_refcounts=on', scsi0);
  await exec('qemu-img', 'bitmap', '--add', scsi0, 'backup');
  for (const path of [scsi0, disk.state.id]) await chmod(path, 0o660);

  await linked.apply({ ...OFF, clone: { vm: vm.name, linked: true } });
  const overlay = linked.state.volumes.scsi0;
  expect(await imageInfo(overlay)).toMatchObject({ 'backing-filename': scsi0, 'backing-filename-format': 'qcow2' });
  expect(await exec('qemu-io', '-r', '-c', 'read -P 7 0 64k', overlay)).not.toContain('failed');
  for (const path of [scsi0, overlay]) expect(await exec('qemu-img', 'check', path)).toContain('No errors');
  await settles(disk, { size: '8MiB' });
  const paths = [scsi0, overlay, disk.state.id];
  for (const each of [linked, vm, disk]) await each.destroy();
  expect(paths.filter(existsSync)).toEqual([]);
});

directly('a disk that is moved to another pool under its name is followed', async (t) => {
  const disk = t.disk('moved');
  await disk.apply({ size: '8MiB' });
  const [from, to] = [disk.state.id, `${SECOND_POOL.path}/${basename(disk.state.id)}`];
  await exec('cp', from, to);
  await virsh('vol-delete', from);
  await disk.resource.refresh();
  expect(disk.state).toMatchObject({ id: to, current_storage: SECOND_POOL.name });
});

directly('a snapshot keeps the disk and the seed that it covers', async (t) => {
  const vm = t.vm('covered');
  const disks = { ...DISKS, scsi1: { size: '8MiB' } };
  await vm.apply({ ...OFF, disks, cloud_init: { user: 'first' } });
  await virsh('snapshot-create-as', vm.name, 'before');
  expect((await vm.plan({ ...OFF, disks: DISKS, cloud_init: { user: 'first' } })).errors.join()).toContain('"before"');
  await vm.apply({ ...OFF, disks, cloud_init: { user: 'second' } });
  await vm.apply({ ...OFF, disks, cloud_init: { user: 'third' } });
  expect((await filesOf(vm.name)).filter((file) => file.endsWith('.iso'))).toHaveLength(2);
  await virsh(`snapshot-revert ${vm.name} before; start ${vm.name}`);
  await vm.destroy();
  expect(await filesOf(vm.name)).toEqual([]);
});

directly('TPM state and EFI variables are deleted when the plan says so, and not under protect', async (t) => {
  const vm = t.vm('firmware');
  const inputs = { ...IDLE, firmware: 'efi', tpm: true };
  await vm.apply({ ...inputs, protect: true });
  const { uuid } = vm.state;
  const state = async () => [existsSync(`/var/lib/libvirt/swtpm/${uuid}`), await filesOf(uuid, NVRAM)];
  for (const change of [{ tpm: false }, { secure_boot: true }, { firmware: 'bios' }])
    expect((await vm.plan({ ...inputs, protect: true, ...change })).errors.join()).toContain('protect');
  await vm.apply(inputs);
  expect(await state()).toEqual([true, [`${uuid}_VARS.fd`]]);

  await vm.apply({ ...inputs, tpm: false, secure_boot: true });
  expect(vm.state.last_change.deletes_disks.toSorted()).toEqual(['efi', 'tpm']);
  expect(await state()).toEqual([false, [`${uuid}-secure_VARS.fd`]]);
  await vm.apply({ ...IDLE, tpm: true });
  expect(await state()).toEqual([true, []]);
  expect(await storedXml(vm.name)).not.toContain('name="file"');
  await vm.destroy();
  expect(await state()).toEqual([false, []]);
});

directly('TPM state goes with the VM if its removal was still waiting for a restart', async (t) => {
  const vm = t.vm('deferred');
  await vm.apply({ ...IDLE, tpm: true });
  const folder = `/var/lib/libvirt/swtpm/${vm.state.uuid}`;
  await vm.errors({ ...IDLE, tpm: false, restart: 'defer' });
  expect(existsSync(folder)).toBe(true);
  await vm.destroy();
  expect(existsSync(folder)).toBe(false);
});

directly(
  'the variables of a VM that was made by hand follow its rename, and none stay under the old name',
  async (t) => {
    const [name, vm] = [t.name('old'), t.vm('new')];
    await defineByHand({ name, cpus: 1, memoryMiB: 128, description: '', disks: 0, nics: 0 });
    await edit(name, (xml) => xml.replace('<os>', "<os firmware='efi'>"));
    await virsh(`start ${name}; destroy ${name}`);
    const variables = await readFile(`${NVRAM}/${name}_VARS.fd`);
    await vm.import(name);
    await vm.apply({ ...OFF, firmware: 'efi' });
    expect(await filesOf(name, NVRAM)).toEqual([]);
    expect((await readFile(`${NVRAM}/${(await filesOf(vm.state.uuid, NVRAM))[0]}`)).equals(variables)).toBe(true);
  },
);

directly('a disk whose storage is away is an error, and one that was deleted leaves state', async (t) => {
  const [disk, vm, pool] = [t.disk('away'), t.vm('away'), t.name('pool')];
  const folder = `/var/lib/libvirt/${pool}`;
  const inputs = { size: '8MiB', storage: pool };
  const define = `pool-define-as ${pool} dir --target ${folder}; pool-start ${pool}`;
  const isRefused = async (isVmToo = true) => {
    expect((await disk.plan(inputs)).errors.join()).toContain('state rm');
    if (isVmToo) expect((await vm.resource.destroy()).join()).toContain('state rm');
  };
  await mkdir(folder);
  await virsh(define);
  try {
    await disk.apply(inputs);
    await vm.apply({ ...OFF, disks: { scsi0: inputs } });
    await virsh('pool-destroy', pool);
    await isRefused();
    await virsh('pool-undefine', pool);
    await isRefused(false);
    await virsh(define);

    await rename(folder, `${folder}.away`);
    await isRefused();
    await mkdir(folder);
    await isRefused();
    await rm(folder, { recursive: true });
    await rename(`${folder}.away`, folder);
    await settles(disk, inputs);

    await vm.destroy();
    await virsh('vol-delete', disk.state.id);
    expect(await disk.plan(inputs)).toMatchObject({ action: 'create' });
    expect(await platform.view(vm.name)).toBeUndefined();
  } finally {
    await virsh(`pool-destroy ${pool}; pool-undefine ${pool}`);
  }
});

directly('of two runs that make one disk, one fails and leaves the other its volume', async (t) => {
  const runs = [t.disk('twice'), t.disk('twice')];
  const inputs = { name: runs[0].name, size: '8MiB' };
  const plans = await Promise.all(runs.map((run) => run.plan(inputs)));
  const errors = await Promise.all(runs.map((run, index) => run.resource.apply(plans[index], inputs)));
  expect(errors.flat()).toEqual([expect.stringContaining('already exists')]);
  expect(runs.flatMap((run) => run.state?.id ?? []).filter(existsSync)).toHaveLength(1);
});

scenario(
  'a VM is not replaced by one that could not attach its disk, or copy its source',
  async (s) => {
    const config = (power: string) => `
      resource "steady_disk" "data" { size = "8MiB" }
      resource "steady_vm" "source" {
        name           = "${s.name('source')}"
        memory         = "128MiB"
        power          = "${power}"
        force_shutdown = true
        timeouts       = { shutdown = "1s" }
      }
      resource "steady_cloned_vm" "copy" {
        name  = "${s.name('copy')}"
        power = "off"
        clone = { vm = steady_vm.source.id }
        disks = { scsi0 = { attach = steady_disk.data.id } }
      }`;
    await s.write(config('off'));
    await s.tf.applyOnly();
    await s.write(config('ignore'));
    await s.tf.applyOnly();
    await virsh('start', s.name('source'));
    expect(await s.tf.planError('-replace=steady_cloned_vm.copy')).toContain('is running');

    await virsh('destroy', s.name('source'));
    await virsh('snapshot-create-as', s.name('copy'), 'one', '--disk-only');
    const overlay = (await view(s.name('copy'))).disks.scsi0.volume;
    expect(await s.tf.planError('-replace=steady_cloned_vm.copy')).toContain(overlay);
    await s.tf.destroy('-target=steady_cloned_vm.copy');
    await rm(overlay);
  },
  { oneCli: true },
);

dataScenario('a snapshot is not replaced by one that libvirt cannot take', async (s) => {
  const config = (name: string, disks: string, power: string, more = '') =>
    s.vm('vm', disks, `firmware = "efi"\npower = "${power}"`) + s.snapshot('it', 'steady_vm.vm.id', more, name);
  await s.given(config('monday', ONE_DISK, 'off'));

  const withRaw = `${ONE_DISK}, scsi1 = { size = "8MiB", format = "raw" }`;
  await s.given(config('monday', withRaw, 'on'));
  await s.refuses(config('tuesday', withRaw, 'on', 'memory = false'), ['is raw', 'EFI variables', 'memory']);
  s.expect(await platform.data.snapshots(s.name('vm'))).toEqual(['monday']);
});

dataScenario("a running VM's snapshot is deleted though a disk has changed its slot since", async (s) => {
  const vm = (slot: string, power: string) =>
    s.disk('data') + s.vm('vm', `${ONE_DISK}, ${slot} = { attach = steady_disk.data.id }`, `power = "${power}"`);
  const snapshot = (name: string) => s.snapshot(name, 'steady_vm.vm.id');
  await s.given(vm('scsi1', 'off') + snapshot('monday'));
  await s.given(vm('scsi1', 'off') + snapshot('monday') + snapshot('tuesday'));
  await s.given(vm('scsi3', 'on') + snapshot('monday') + snapshot('tuesday'));

  await s.given(vm('scsi3', 'on') + snapshot('tuesday'));
  s.expect(await platform.data.snapshots(s.name('vm'))).toEqual(['tuesday']);
  for (const { volume } of Object.values((await view(s.name('vm'))).disks))
    s.expect((await imageInfo(volume)).snapshots.map(({ name }) => name)).toEqual(['tuesday']);
  await s.expectSettled();
});
