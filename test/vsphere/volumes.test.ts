import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { buildIso } from '../../src/media/seed/iso.ts';
import { run } from '../support/process.ts';
import { lab, vm } from './lab.ts';

const image = (name: string, file: string) => `resource "steady_image" "${name}" {\n file = "${file}"\n}\n`;

for (const flags of [[], ['--esxi']]) {
  lab(
    `VMDK and OVA files become thin disks on ${flags.length > 0 ? 'ESXi' : 'vCenter'}, and a medium changes live`,
    async ({ admin, tf, write }) => {
      const commands = `qemu-img create -f vmdk -o subformat=streamOptimized disk.vmdk 64M &&
        qemu-img create -f vmdk "sparse one.vmdk" 32M &&
        echo '<Envelope/>' > app.ovf && tar -cf app.ova app.ovf disk.vmdk`;
      expect(await run('sh', ['-c', commands], { cwd: tf.dir })).toMatchObject({ code: 0 });
      for (const name of ['a', 'b']) await writeFile(join(tf.dir, `${name}.iso`), buildIso(name, { readme: name }));
      const images =
        image('ova', 'app.ova') + image('vmdk', 'sparse one.vmdk') + image('a', 'a.iso') + image('b', 'b.iso');
      const disks =
        'scsi0 = { image = steady_image.ova.id, size = "1GiB" }, scsi1 = { image = steady_image.vmdk.id, storage = "LocalDS_1" }';
      const config = (iso: string) =>
        write(images + vm('app', `memory = "2GiB"\n disks = { ${disks}, ide2 = { iso = ${iso} } }`));
      const medium = async () => (await admin.devices('app', /Cdrom/))[0];
      const before = Object.keys(await admin.control('GET', 'files'));
      const vms = (await admin.control('GET', 'vms')).length;

      await config('steady_image.a.id');
      await tf.apply();
      expect(await admin.view('app')).toMatchObject({
        memoryMiB: 2048,
        disks: { scsi0: { sizeMiB: 1024 }, scsi1: { sizeMiB: 32, storage: 'LocalDS_1' } },
      });
      for (const { backing } of await admin.devices('app', /^VirtualDisk$/))
        expect(backing.thinProvisioned).toBe('true');
      expect(await admin.control('GET', 'vms')).toHaveLength(vms + 1);

      await config('basename(steady_image.b.id)');
      await tf.apply();
      expect(await medium()).toMatchObject({
        backing: { fileName: (await tf.state('steady_image.b')).id },
        connectable: { connected: 'true' },
      });
      await config('""');
      await tf.apply();
      expect((await medium()).backing.fileName).toBeUndefined();
      expect(await admin.powerEvents('app')).toEqual(['on']);

      await tf.destroy();
      expect(Object.keys(await admin.control('GET', 'files'))).toEqual(before);
    },
    { flags },
  );
}
