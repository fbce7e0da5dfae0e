import { expect } from 'vitest';
import { platform } from './platform.ts';
import { IDLE, scenario, view } from './scenario.ts';

scenario(
  'a steady_disk grows, moves from one VM to another, and outlives both',
  async (s) => {
    const [a, b] = [s.name('first'), s.name('second')];
    const disk = (size: string) => `resource "steady_disk" "data" { size = "${size}" }\n`;
    const vm = (name: string, attach: string) => `
    resource "steady_vm" "${name}" {
      name   = "${name}"
      memory = "128MiB"
      disks  = { scsi0 = { size = "1GiB" }, ${attach && `scsi1 = { attach = ${attach} }`} }
      ${IDLE}
    }\n`;
    const reference = 'steady_disk.data.id';
    await s.write(disk('1GiB') + vm(a, reference));
    await s.tf.apply();
    const { id } = await s.tf.state('steady_disk.data');
    const before = await view(a);
    expect(before.disks.scsi1).toMatchObject({ volume: id, sizeMiB: 1024 });

    await s.write(disk('2g') + vm(a, reference));
    expect(Object.keys((await s.tf.plan()).changes)).toEqual(['steady_disk.data']);
    await s.tf.applyPlan();
    expect(await view(a)).toMatchObject({ boot: before.boot, disks: { scsi1: { volume: id, sizeMiB: 2048 } } });

    await s.write(vm(a, `"${id}"`));
    expect(await s.tf.planError()).toContain(`VM "${a}" needs it for disks.scsi1.attach`);
    await s.write(disk('2g') + vm(a, reference) + vm(b, reference));
    expect(await s.tf.applyError()).toContain(a);

    await s.write(disk('2g'));
    await s.tf.applyOnly();
    await s.write(disk('3GiB') + vm(b, reference));
    await s.tf.apply();
    expect((await view(b)).disks.scsi1).toMatchObject({ volume: id, sizeMiB: 3072 });
    await s.tf.destroy();
    expect(await platform.volumeExists(id)).toBe(false);
  },
  { oneCli: true },
);

scenario(
  'no edit replaces or shrinks a steady_disk, protect guards it, and it can be imported',
  async (s) => {
    const name = s.name('data');
    const disk = (size: string, more = '') => `
      resource "steady_disk" "data" {
        name = "${name}"
        size = "${size}"
        ${more}
      }`;
    await s.write(disk('1000.001MiB', 'protect = true'));
    await s.tf.apply();
    const { id } = await s.tf.state('steady_disk.data');

    await s.write(disk('512MiB', `storage = "${platform.storages[1]}"`));
    const refusal = await s.tf.planError();
    expect(refusal).toMatch(/never shrink/);
    expect(refusal).toMatch(/keeps its storage/);

    await s.write(disk('1GiB', `protect = true\nstorage = "${platform.storages[0]}"`));
    await s.tf.applyOnly();
    expect(await s.tf.planError('-destroy')).toMatch(/protected/);
    expect(await s.tf.applyError('-replace=steady_disk.data')).toMatch(/protect = false/);

    await s.tf.run('state', 'rm', 'steady_disk.data');
    await s.write(`${disk('1024M')}\nimport {\nto = steady_disk.data\nid = "${name}"\n}`);
    await s.tf.apply();
    expect(await s.tf.state('steady_disk.data')).toMatchObject({ id, size: '1024M', capacity: 2 ** 30 });
    await s.tf.destroy();
    expect(await platform.volumeExists(id)).toBe(false);
  },
  { oneCli: true },
);
