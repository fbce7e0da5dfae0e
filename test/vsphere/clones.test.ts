import { expect } from 'vitest';
import { clone, GOLDEN, lab, vm, warnings } from './lab.ts';

const OFF = 'power = "off"';

lab(
  'a template with six disks over four controllers is cloned slot for slot, thick if asked',
  async ({ admin, tf, write }) => {
    const slots = ['scsi0', 'scsi7', 'scsi15', 'scsi31', 'scsi45', 'scsi59'];
    const disks = slots.map((slot, at) => `${slot} = { size = "${at + 1}GiB" }`).join(', ');
    const base = (more = '') =>
      vm(
        'base',
        `template = true\n disks = { ${disks} }\n nics = { net0 = { network = "Backend", mac = "00:50:56:00:00:01" } }\n ${more}`,
      );
    const copy = (body: string) =>
      clone('copy', `${OFF}\n vsphere = { disk_provisioning = "eager_zeroed" }\n ${body}`, 'vm = steady_vm.base.id');
    await write(base() + copy('disks = { scsi31 = { size = "9GiB", storage = "LocalDS_1" } }'));
    await tf.apply();
    expect(Object.keys((await admin.control('GET', 'vms/base')).disks).sort()).toEqual([
      'scsi0:0',
      'scsi0:8',
      'scsi1:0',
      'scsi2:1',
      'scsi3:0',
      'scsi3:15',
    ]);
    const made = await admin.view('copy');
    expect(slots.map((slot) => (made?.disks[slot].sizeMiB ?? 0) / 1024)).toEqual([1, 2, 3, 9, 5, 6]);
    expect(slots.filter((slot) => made?.disks[slot].storage === 'LocalDS_1')).toEqual(['scsi31']);
    expect(made?.nics.net0.mac).not.toBe('00:50:56:00:00:01');
    for (const { backing } of await admin.devices('copy', /^VirtualDisk$/))
      expect(backing).toMatchObject({ thinProvisioned: 'false', eagerlyScrub: 'true' });

    await write(base('memory = "2GiB"') + copy('remove = ["scsi15"]'));
    await tf.apply();
    const { scsi15, ...others } = made?.disks ?? {};
    expect((await admin.view('copy'))?.disks).toEqual(others);
    expect(await admin.fileExists(scsi15.volume)).toBe(false);
    expect(await admin.view('base')).toMatchObject({ template: true, memoryMiB: 2048 });
  },
);

lab(
  'linked clones share a snapshot that follows their template, cannot grow, and keep it from being destroyed',
  async ({ admin, tf, write }) => {
    const base = (memory: string) =>
      vm('base', `template = true\n memory = "${memory}"\n disks = { scsi0 = { size = "1GiB" } }`);
    const linked = (name: string, body = '') =>
      clone(name, `${OFF}\n ${body}`, 'vm = steady_vm.base.name, linked = true');
    await write(
      base('1GiB') +
        linked('a') +
        linked('b') +
        clone('old', OFF, 'vm = "debian-template", snapshot = "base", linked = true'),
    );
    await tf.apply();
    const shared = (await admin.view('base'))?.disks.scsi0.volume;
    for (const name of ['a', 'b'])
      expect((await admin.control('GET', `vms/${name}`)).disks['scsi0:0'].parents).toEqual([shared]);
    expect((await admin.control('GET', 'vms/base')).snapshots).toHaveLength(1);

    await write(
      base('1GiB') +
        linked('a', 'disks = { scsi0 = { size = "2GiB" } }') +
        linked('b') +
        linked('c', 'disks = { scsi0 = { size = "2GiB" } }') +
        clone('lost', '', 'vm = "debian-template", snapshot = "gone"'),
    );
    const errors = await tf.planError();
    expect(errors.match(/cannot grow a disk of a linked clone/g)).toHaveLength(2);
    expect(errors).toMatch(/clone\.snapshot.*no snapshot "gone"\. It has "base"/s);

    await write(base('2GiB') + linked('a') + linked('c'));
    await tf.apply();
    expect([await admin.view('a'), await admin.view('c')]).toMatchObject([{ memoryMiB: 1024 }, { memoryMiB: 2048 }]);

    await tf.run('state', 'rm', 'steady_cloned_vm.a');
    expect(await tf.applyError('-destroy')).toContain('base of linked clones (a)');
    expect(await admin.fileExists(shared ?? '')).toBe(true);
  },
);

lab('an instant clone is born running, and takes live changes without a start', async ({ admin, tf, write }) => {
  await admin.makeVm(GOLDEN);
  await write(
    clone(
      'fork',
      'vsphere = { instant_clone = true, extra_config = { "guestinfo.role" = "web" } }\n wait_for = { address = "ipv4" }',
      'vm = "golden"',
    ),
  );
  expect(await tf.planError()).toContain('needs a source that runs');
  await admin.task('PowerOnVM_Task', 'golden');
  await tf.apply();
  expect(await admin.view('fork')).toMatchObject({ running: true, cpus: 2 });
  expect(await admin.powerEvents('fork')).not.toContain('off');
  expect((await admin.control('GET', 'requests')).InstantClone_Task).toBe(1);
  expect((await admin.extraConfig('fork'))['guestinfo.role']).toBe('web');
  expect((await admin.view('fork'))?.nics.net0.mac).not.toBe((await admin.view('golden'))?.nics.net0.mac);
});

lab(
  "a template's notes and advanced settings are inherited quietly, and only declared keys are managed",
  async ({ admin, tf, write }) => {
    await admin.makeVm({ ...GOLDEN, description: 'Line one  \r\nline two\n' });
    await admin.setExtraConfig('golden', 'guestinfo.tier', 'gold');
    const config = (keys: string, more = '') =>
      write(clone('web', `vsphere = { extra_config = { ${keys} } }\n ${more}`, 'vm = "golden"'));
    await config('"guestinfo.tier" = "silver", "guestinfo.text" = "a <b>\\n\\n", "svga.autodetect" = "true"');
    await tf.apply();
    expect(await admin.extraConfig('web')).toMatchObject({ 'guestinfo.tier': 'silver', 'guestinfo.text': 'a <b>\n\n' });

    await admin.setExtraConfig('web', 'guestinfo.theirs', 'kept');
    await config('"svga.autodetect" = "TRUE"', 'description = ""');
    expect(warnings(await tf.apply())).toBe('');
    const keys = await admin.extraConfig('web');
    expect([keys['guestinfo.tier'], keys['guestinfo.text'], keys['guestinfo.theirs']]).toEqual([
      'gold',
      undefined,
      'kept',
    ]);
    expect((await admin.view('web'))?.description).toBe('');
    expect(await admin.powerEvents('web')).toEqual(['on']);

    await config('"disk.EnableUUID" = "TRUE"');
    expect(await tf.planError()).toContain('Set vsphere.disk_uuid instead');
  },
);

lab(
  'a template that is rebuilt under its name changes no clone, and a lost state imports as it was',
  async ({ admin, tf, write }) => {
    await admin.makeTemplate(GOLDEN);
    const web = clone(
      'web',
      'max_cpus = 4\n cloud_init = { user = "ops", password = "secret" }\n disks = { scsi1 = { size = "1GiB" } }\n nics = { net0 = { ipv4 = { address = "192.0.2.10/24" } } }',
      'vm = "golden"',
    );
    await write(web);
    await tf.applyOnly();
    const made = await admin.view('web');
    await admin.delete('golden');
    await admin.makeTemplate({ ...GOLDEN, cpus: 4, disks: 2 });
    expect((await tf.plan()).empty).toBe(true);

    await tf.run('state', 'rm', 'steady_cloned_vm.web');
    await write(`${web}\nimport {\n to = steady_cloned_vm.web\n id = "web"\n}`);
    expect(warnings(await tf.apply())).toContain('state-only update');
    expect(await admin.view('web')).toEqual(made);
  },
);
