import { expect } from 'vitest';
import { GUEST, type Lab, lab } from './lab.ts';

const pendingOf = (l: Lab) => [...Object.keys(l.vm().pending), ...l.vm().pendingDeletes].sort();

lab('only the changed keys are sent, with the digest', async (l) => {
  const { tf, write } = await l.workspace();
  const config = (more: string) =>
    `resource "steady_cloned_vm" "vm" {\n name = "vm"\n clone = { vm = "debian-template" }\n cpus = 3\n ${more}\n}`;
  await write(config(''));
  await tf.applyOnly();
  const { digest } = await l.call('GET', '/config');
  await write(config('tags = ["Web", "a"]'));
  const writes = await l.writesDuring(() => tf.apply());
  expect(writes.map(({ method, params }) => [method, params])).toEqual([['PUT', { tags: 'Web;a', digest }]]);
});

lab('an edit that lands between reading and writing is kept, and ours is made after it', async (l) => {
  const vm = l.resource();
  await vm.settle(GUEST);
  const inputs = { ...GUEST, nics: { net0: { vlan: 7 } } };
  const plan = await vm.plan(inputs);
  const { net0 } = l.vm().config;
  // The privileges are looked up after the VM is read, and a failure there makes Steady pause.
  l.sandbox.inject({ path: '/access/permissions', status: 595, times: 3 });
  const asked = l.sandbox.requests.length;
  const applied = vm.apply(plan, inputs);
  await expect
    .poll(() => l.sandbox.requests.slice(asked).some(({ status }) => status === 595), { interval: 5, timeout: 60_000 })
    .toBe(true);
  await l.call('PUT', '/config', { net0: `${net0},trunks=20` });
  expect(await applied).toEqual([]);
  expect(l.vm().config.net0).toBe(`${net0},tag=7,trunks=20`);
});

lab('options that Steady does not model survive its edits, and removing a line restores the template', async (l) => {
  const odd = { cpu: 'host,hidden=1', agent: 'enabled=1,fstrim_cloned_disks=1', watchdog: 'action=reset', tablet: '0' };
  const { scsi0 } = l.vm('debian-template').config;
  await l.call('PUT', '/config', { ...odd, scsi0: `${scsi0},cache=writeback,werror=stop` }, 'debian-template');
  const vm = l.resource();
  await vm.settle({
    name: 'vm',
    clone: GUEST.clone,
    cpu_model: 'max',
    agent: false,
    disks: { scsi0: { ssd: true } },
    proxmox: { config: { tablet: 'true', cpulimit: '1.50', smbios1: 'serial=abc' } },
  });
  expect(l.vm().config).toMatchObject({
    cpu: 'max,hidden=1',
    agent: '0,fstrim_cloned_disks=1',
    watchdog: 'action=reset',
    tablet: '1',
    smbios1: `uuid=${vm.state.uuid},serial=abc`,
    scsi0: expect.stringMatching(/cache=writeback.*ssd=1,werror=stop/),
  });
  await vm.settle({ name: 'vm', clone: GUEST.clone });
  expect(l.vm().config).toMatchObject({ ...odd, agent: '1,fstrim_cloned_disks=1', smbios1: `uuid=${vm.state.uuid}` });
  expect(l.vm().config).not.toHaveProperty('cpulimit');
});

lab('one apply adds a CPU, memory, two disks and a NIC to a guest that keeps running', async (l) => {
  const vm = l.resource();
  const roomy = { ...GUEST, cpus: 2, max_cpus: 4, memory: '1GiB', max_memory: '4GiB' };
  await vm.settle(roomy);
  const { pid } = l.vm();
  expect(await vm.planError({ ...roomy, memory: '2300MiB' })).toContain('Write "2GiB" or "2560MiB"');
  const grown = {
    ...roomy,
    cpus: 4,
    memory: '4GiB',
    disks: { scsi1: { size: '1GiB' }, virtio1: { size: '1GiB' } },
    nics: { net1: { network: 'vmbr1' } },
  };
  await vm.settle({ ...grown, restart: 'deny' });
  expect(l.vm()).toMatchObject({
    pid,
    config: {
      vcpus: '4',
      memory: '4096',
      scsi1: expect.any(String),
      virtio1: expect.any(String),
      net1: expect.any(String),
    },
  });
  expect(pendingOf(l)).toEqual([]);
  // Proxmox would pull these out of the guest at once, so they cannot be stored for later.
  expect(await vm.planError({ ...grown, cpus: 2, memory: '2GiB', restart: 'defer' })).toContain(
    'cpus and memory cannot be stored',
  );
});

lab('an unplug that the guest refuses leaves nothing pending, and the next plan restarts', async (l) => {
  const vm = l.resource();
  await vm.settle({ ...GUEST, disks: { virtio1: { size: '1GiB' } }, nics: { net1: { network: 'vmbr1' } } });
  const before = l.vm();
  l.sandbox.setGuest('all', { refusesUnplug: true });
  const inputs = { ...GUEST, tags: ['a'] };
  expect(await vm.applyError(inputs)).toMatch(/still busy in guest.*next plan offers a restart/s);
  expect(l.vm()).toEqual({ ...before, config: { ...before.config, tags: 'a' } });
  const { planned } = await vm.settle(inputs);
  expect(planned.last_change).toEqual({
    restarts: true,
    reasons: ['disks.virtio1', 'nics.net1'],
    deletes_disks: ['virtio1'],
  });
  expect(l.volume(before.config.virtio1)).toBeUndefined();
});

lab('a disk with deferred options still takes limits, grows and moves, and loses none of them', async (l) => {
  const vm = l.resource();
  const deferring = (scsi1) => ({ ...GUEST, restart: 'defer', disks: { scsi1: { size: '1GiB', ...scsi1 } } });
  await vm.settle(deferring({}));
  const { pid, config } = l.vm();
  const { dataId } = l.volume(config.scsi1);
  await vm.settle(deferring({ discard: true, limits: { read_iops: 100 } }));
  expect(l.vm().config.scsi1).toMatch(/^[^,]+,iops_rd=100,shared=0,size=1G$/);
  const last = deferring({ discard: true, limits: { read_iops: 200 }, size: '2GiB', storage: 'shared' });
  await vm.settle(last);
  expect(l.vm()).toMatchObject({
    pid,
    config: { scsi1: expect.stringMatching(/^shared:[^,]+,iops_rd=200,shared=0,size=2G$/) },
  });
  expect(vm.state.pending_restart).toEqual(['disks.scsi1.discard']);
  await vm.settle({ ...last, restart: 'allow' });
  expect(l.vm().config.scsi1).toMatch(/^shared:[^,]+,discard=on,iops_rd=200,shared=0,size=2G$/);
  expect(l.volume(l.vm().config.scsi1).dataId).toBe(dataId);
});

lab('deferred changes that are taken back leave nothing pending and no volume behind', async (l) => {
  const vm = l.resource();
  const base = { ...GUEST, restart: 'defer', disks: { scsi1: { size: '1GiB' } } };
  await vm.settle(base);
  const [before, volumes] = [l.vm(), l.newVolumes()];
  await vm.settle({
    ...base,
    cpus: 4,
    cpu_sockets: 2,
    max_memory: '8GiB',
    cpu_model: 'host',
    os: 'other',
    firmware: 'efi',
    tpm: true,
    boot_order: ['net0', 'scsi0'],
    disks: { scsi1: { size: '1GiB', ssd: true }, sata1: { size: '1GiB' }, ide0: { iso: '' } },
    serials: { serial1: {} },
    proxmox: { display: 'qxl', machine: 'q35', config: { keyboard: 'de' } },
  });
  expect(vm.state.pending_restart).toEqual(expect.arrayContaining(['cpus', 'disks.sata1', 'firmware', 'tpm']));
  await vm.settle({ ...base, restart: 'deny' });
  expect([l.vm(), l.newVolumes()]).toEqual([before, volumes]);
});

lab('EFI and TPM volumes come and go with their settings, beside the first disk', async (l) => {
  const vm = l.resource('steady_vm');
  const base = { name: 'vm', power: 'off', disks: { scsi0: { size: '1GiB', storage: 'shared' } } };
  await vm.settle({ ...base, firmware: 'efi', tpm: true });
  expect(l.vm().config).toMatchObject({
    bios: 'ovmf',
    efidisk0: expect.stringMatching(/^shared:.*efitype=4m.*pre-enrolled-keys=0/),
    tpmstate0: expect.stringMatching(/^shared:.*version=v2.0/),
  });
  await vm.settle({ ...base, secure_boot: true, tpm: true });
  expect([l.vm().config.efidisk0, l.newVolumes().length]).toEqual([expect.stringContaining('pre-enrolled-keys=1'), 3]);
  await vm.settle(base);
  expect(l.newVolumes()).toEqual([vm.state.volumes.scsi0]);
});

lab('the automatic boot order follows the disks, and a clone keeps the order of its template', async (l) => {
  const [own, clone] = [l.resource('steady_vm'), l.resource()];
  const disk = { size: '1GiB' };
  await own.settle({
    name: 'vm',
    power: 'off',
    disks: { scsi1: disk, virtio0: disk, ide2: { iso: '' }, ide3: { iso: '' } },
  });
  expect(l.vm().config.boot).toBe('order=virtio0;ide2');
  await own.settle({ name: 'vm', power: 'off', template: true, disks: { virtio0: disk } });
  expect(l.vm().config.boot).toBe('order=virtio0');
  await clone.settle({ name: 'copy', clone: { vm: 'vm' }, disks: { scsi0: disk, ide2: { iso: '' } } });
  expect(l.vm('copy').config.boot).toBe('order=virtio0');
  expect(await own.planError({ name: 'vm', power: 'off', disks: { virtio0: disk } })).toContain(
    'cannot turn a template back',
  );
});

lab('the machine version that Proxmox pins for Windows is no drift', async (l) => {
  const vm = l.resource('steady_vm');
  await vm.settle({ name: 'vm', power: 'off', os: 'windows' });
  expect(l.vm().config).toMatchObject({ ostype: 'win11', machine: expect.stringMatching(/^pc-i440fx-/) });
  await vm.settle({ name: 'vm', power: 'off' });
  expect([l.vm().config.ostype, l.vm().config.machine]).toEqual(['l26', undefined]);
});

lab("root's password can pass devices of the host through", async (l) => {
  const vm = l.resource('steady_vm', { api_token: undefined, ...l.sandbox.root });
  const devices = (n: number) => ({
    name: 'vm',
    force_shutdown: true,
    timeouts: { shutdown: '1s' },
    disks: { scsi1: { device: `/dev/disk/by-id/wwn-${n}` } },
    pci: { pci0: { address: `0${n}:00.0` } },
    usb: { usb0: { device: `046d:c52${n}` } },
    serials: { serial0: { device: `/dev/ttyS${n}` } },
    proxmox: { config: { args: '-no-reboot' } },
  });
  await vm.settle(devices(1));
  const { planned } = await vm.settle(devices(2));
  expect(planned.last_change.reasons).toEqual(['disks.scsi1', 'pci.pci0.address', 'serials.serial0.device']);
  expect(l.vm().config).toMatchObject({
    scsi1: expect.stringMatching(/^\/dev\/disk\/by-id\/wwn-2/),
    hostpci0: '0000:02:00.0',
    usb0: '046d:c522',
    serial0: '/dev/ttyS2',
    args: '-no-reboot',
  });
});

lab('text that would become another option is refused by name', async (l) => {
  const vm = l.resource('steady_vm');
  const refusals = {
    name: { name: 'a_b' },
    tags: { tags: ['a;b'] },
    cpu_model: { cpu_model: 'host,hidden=1' },
    'nics.net0.network': { nics: { net0: { network: 'vmbr0,tag=5' } } },
    'nics.net0.model': { nics: { net0: { network: 'vmbr0', model: 'virtio,tag=5' } } },
    'disks.ide2.iso': { disks: { ide2: { iso: 'a.iso,media=disk' } } },
    'disks.scsi0': { disks: { scsi0: { image: 'a,size=1' } } },
    'disks.scsi0.storage': { disks: { scsi0: { size: '1GiB', storage: 'local:1,backup=0' } } },
    'usb.usb0.mapping': { usb: { usb0: { mapping: 'dongle,usb3=1' } } },
    'proxmox.config.delete': { proxmox: { config: { delete: 'scsi0' } } },
    'proxmox.config.scsi0': { proxmox: { config: { scsi0: 'local:1' } } },
    'cloud_init.ssh_keys': { cloud_init: { ssh_keys: ['ssh-ed25519 AAAA note: x'] } },
  };
  for (const [attribute, inputs] of Object.entries(refusals))
    expect(await vm.planError({ name: 'vm', ...inputs })).toContain(attribute);
  expect(l.sandbox.requests.filter(({ method }) => method !== 'GET')).toEqual([]);
});
