// Which volumes go with a VM on Proxmox VE, and which outlive it.
import { expect } from 'vitest';
import { GUEST, type Lab, lab } from './lab.ts';

const SMALL = { size: '8MiB' };
const volumeIn = (drive: string) => drive.split(',')[0];
const dataIds = (l: Lab) => l.sandbox.volumes().map(({ dataId }) => dataId);
const unusedOf = (l: Lab, name = 'vm') => Object.keys(l.vm(name).config).filter((key) => key.startsWith('unused'));

async function vmOn(l: Lab, storage: string, more = {}) {
  const vm = l.resource('steady_vm');
  const inputs = { name: 'vm', power: 'off', disks: { scsi0: { ...SMALL, storage } }, ...more };
  await vm.settle(inputs);
  const id = volumeIn(l.vm().config.scsi0);
  return { vm, inputs, id, data: l.sandbox.writeData(id) };
}

for (const storage of ['local-lvm', 'shared']) {
  lab(`on ${storage}, a stranger's disk under the name and in the slot of ours outlives the VM`, async (l) => {
    const { vm, id } = await vmOn(l, storage);
    await l.call('PUT', '/config', { delete: 'scsi0', force: 1 });
    await l.call('PUT', '/config', { scsi0: `${storage}:1${storage === 'shared' ? ',format=qcow2' : ''}` });
    expect(volumeIn(l.vm().config.scsi0)).toBe(id);
    expect([await vm.destroy(), l.newVolumes(), l.sandbox.vms().length]).toEqual([[], [id], 1]);
    expect(vm.warnings.join()).toContain(`${id} is kept`);
  });

  lab(`on ${storage}, hand edits, a resize, a rollback and a move keep a disk ours`, async (l) => {
    const { vm, inputs } = await vmOn(l, storage);
    await l.call('PUT', '/config', { scsi0: `${l.vm().config.scsi0},backup=0` });
    await l.call('POST', '/snapshot', { snapname: 'before' });
    await l.call('PUT', '/resize', { disk: 'scsi0', size: '16M' });
    await l.call('POST', '/snapshot/before/rollback');
    await l.call('DELETE', '/snapshot/before');
    await vm.settle(inputs);
    await l.call('POST', '/move_disk', { disk: 'scsi0', storage: 'local', delete: 1 });
    await l.call('POST', '/template');
    expect([await vm.destroy(), l.newVolumes()]).toEqual([[], []]);
  });
}

lab('a smaller volume that is put beneath our drive outlives the VM', async (l) => {
  const { vm, id } = await vmOn(l, 'shared');
  await l.sandbox.call('DELETE', `/nodes/pve/storage/shared/content/${id}`);
  await l.sandbox.call('POST', '/nodes/pve/storage/shared/content', {
    vmid: l.vm().vmid,
    filename: id.split('/')[1],
    size: '4M',
  });
  expect([await vm.destroy(), l.newVolumes()]).toEqual([[], [id]]);
});

lab('so does one of the same size, and a standalone disk that is made again under its name', async (l) => {
  const [{ vm, id }, disk] = [await vmOn(l, 'shared'), l.resource('steady_disk')];
  await disk.settle({ ...SMALL, name: 'data', storage: 'shared' });
  const ids = [id, disk.instance.state.id];
  for (const each of ids) {
    const [vmid, filename] = each.split(/[:/]/).slice(1);
    await l.sandbox.call('DELETE', `/nodes/pve2/storage/shared/content/${each}`);
    await l.sandbox.call('POST', '/nodes/pve/storage/shared/content', { vmid, filename, size: '8M' });
  }
  expect([await vm.destroy(), await disk.destroy(), l.newVolumes()]).toEqual([[], [], ids]);
});

lab('a standalone disk that Steady makes again under its name, at once, is its own', async (l) => {
  const disk = l.resource('steady_disk');
  for (let life = 0; life < 3; life++) {
    await disk.settle({ ...SMALL, name: 'data', storage: 'shared' });
    expect([await disk.destroy(), l.newVolumes()]).toEqual([[], []]);
  }
});

lab('a drive that is typed anew with qm set stays ours where the time of its volume tells', async (l) => {
  const { vm, inputs, id } = await vmOn(l, 'local-lvm');
  await l.call('PUT', '/config', { scsi0: `${id},backup=0` });
  await vm.settle(inputs);
  expect([await vm.destroy(), l.newVolumes()]).toEqual([[], []]);
});

lab('a disk that is migrated by hand stays ours, there and back', async (l) => {
  const [away, back] = [await vmOn(l, 'local-lvm'), l.resource('steady_vm')];
  await back.settle({ ...away.inputs, name: 'back' });
  await l.call('POST', '/migrate', { target: 'pve2' });
  for (const target of ['pve2', 'pve']) await l.call('POST', '/migrate', { target }, 'back');
  expect([await away.vm.destroy(), await back.destroy(), l.newVolumes()]).toEqual([[], [], []]);
});

lab("a stranger's disk in our slot under another name is not taken for ours, moved", async (l) => {
  const { vm } = await vmOn(l, 'local-lvm');
  await l.call('PUT', '/config', { delete: 'scsi0', force: 1 });
  await l.call('PUT', '/config', { scsi0: 'shared:1' });
  const theirs = volumeIn(l.vm().config.scsi0);
  expect([await vm.destroy(), l.newVolumes()]).toEqual([[], [theirs]]);
});

lab(
  "volumes that bear a VM's id outlive it, attached, unused or in a snapshot, and the next VM of that id",
  async (l) => {
    const vm = l.resource();
    const inputs = { ...GUEST, proxmox: { vm_id: 300 } };
    await vm.settle(inputs);
    await l.call('PUT', '/config', { virtio5: 'local-lvm:1', scsi6: 'local-lvm:1' });
    const theirs = ['virtio5', 'scsi6'].map((slot) => volumeIn(l.vm().config[slot])).sort();
    await l.call('PUT', '/config', { delete: 'scsi6' });
    await l.call('POST', '/snapshot', { snapname: 'before' });
    expect((await vm.plan(inputs)).action).toBe('none');
    expect([await vm.destroy(), l.newVolumes()]).toEqual([[], theirs]);
    await vm.settle(inputs);
    expect([await vm.destroy(), l.newVolumes()]).toEqual([[], theirs]);
  },
);

lab('a volume that is given up is attached to a successor of the same id, and outlives that too', async (l) => {
  const { vm, inputs, id, data } = await vmOn(l, 'local-lvm', { proxmox: { vm_id: 300 } });
  const attaching = { ...inputs, disks: { scsi0: { attach: id } } };
  await vm.settle(attaching);
  expect(await vm.planError({ ...attaching, host: 'pve2' })).toContain(`cannot migrate ${id}`);
  for (let life = 0; life < 2; life++) {
    expect(await vm.destroy()).toEqual([]);
    await vm.settle(attaching);
  }
  expect([l.volume(l.vm().config.scsi0).dataId, l.vm().config.description]).toEqual([data, undefined]);
});

lab('a running, protected VM gives up a disk and lets it go, with no trace and nothing pending', async (l) => {
  const vm = l.resource();
  const holding = (scsi1?: object) => ({ ...GUEST, protect: true, restart: 'deny', disks: scsi1 ? { scsi1 } : {} });
  await vm.settle(holding(SMALL));
  const { bootId, config } = l.vm();
  const id = volumeIn(config.scsi1);
  await vm.settle(holding({ attach: id }));
  expect(l.vm().pending).toEqual({});
  await vm.settle(holding());
  const { scsi1, ...rest } = config;
  expect(l.vm()).toMatchObject({ bootId, pendingDeletes: [] });
  expect([l.vm().config, l.vm().pending]).toEqual([rest, {}]);
  expect(l.newVolumes()).toContain(id);
});

lab('an own disk moves to another slot by attach, and is replaced by a copy of itself', async (l) => {
  const { vm, inputs, id, data } = await vmOn(l, 'local-lvm');
  await vm.settle({ ...inputs, disks: { scsi1: { copy_of: { vm: 'vm', slot: 'scsi0' } } } });
  const copy = volumeIn(l.vm().config.scsi1);
  expect([l.newVolumes(), l.volume(copy).dataId, copy === id]).toEqual([[copy], data, false]);
  await vm.settle({ ...inputs, disks: { scsi2: { attach: copy } } });
  expect([volumeIn(l.vm().config.scsi2), unusedOf(l)]).toEqual([copy, []]);
});

lab(
  'a write sends nothing that deletes, and a protected VM is protected again once its moved disk is gone',
  async (l) => {
    const { vm, inputs, data } = await vmOn(l, 'local-lvm', { protect: true });
    const writes = await l.writesDuring(() =>
      vm.settle({ ...inputs, disks: { scsi0: { ...SMALL, storage: 'shared' } } }),
    );
    expect(writes.find(({ path }) => path.endsWith('move_disk')).params).not.toHaveProperty('delete');
    expect(writes.filter(({ params }) => params.force)).toEqual([]);
    expect([l.vm().config.protection, unusedOf(l), l.newVolumes()]).toEqual(['1', [], [volumeIn(l.vm().config.scsi0)]]);
    expect(dataIds(l)).toContain(data);
  },
);

lab(
  'one apply migrates a running VM, drops a disk, moves another and reseeds, and leaves nothing behind',
  async (l) => {
    const vm = l.resource();
    const cloud_init = { user_data: '#cloud-config\n' };
    const seed = { cloud_init: true, storage: 'local' };
    await vm.settle({ ...GUEST, cloud_init, disks: { ide2: seed, scsi1: SMALL, scsi2: SMALL, scsi3: SMALL } });
    const disks = { ide2: seed, scsi2: { ...SMALL, storage: 'shared' }, scsi3: SMALL };
    await vm.settle({ ...GUEST, cloud_init, host: 'pve2', disks });
    const held = ['ide2', 'scsi0', 'scsi2', 'scsi3'].map((slot) => volumeIn(l.vm().config[slot]));
    expect([l.newVolumes(), unusedOf(l)]).toEqual([held.sort(), []]);
  },
);

lab('a VM with an attached disk cannot become a template', async (l) => {
  const disk = l.resource('steady_disk');
  await disk.settle(SMALL);
  const vm = l.resource('steady_vm');
  const inputs = { name: 'vm', power: 'off', disks: { scsi1: { attach: disk.state.id } } };
  expect(await vm.planError({ ...inputs, template: true })).toMatch(/rename the attached disk in disks.scsi1/);
  await vm.settle(inputs);
  expect(await vm.planError({ ...inputs, template: true })).toMatch(/rename the attached disk in disks.scsi1/);
  await vm.settle({ ...inputs, disks: {} });
  await l.call('PUT', '/config', { scsi2: disk.state.id });
  expect(await vm.planError({ ...inputs, disks: {}, template: true })).toMatch(/disks.scsi2/);
});

lab("a template's disk is neither moved nor deleted under a linked clone", async (l) => {
  const { vm, inputs, data } = await vmOn(l, 'shared', { template: true });
  await l.call('POST', '/clone', { newid: 400, name: 'twin' });
  const moved = { ...inputs, disks: { scsi0: { ...SMALL, storage: 'local-lvm' } } };
  expect(await vm.planError(moved)).toMatch(/cannot be moved.*linked clones \(twin\)/);
  expect((await vm.destroy()).join()).toContain('(twin)');
  await l.call('DELETE', '', {}, 'twin');
  await vm.settle(moved);
  expect(l.newVolumes().map((id) => [id.split(':')[0], l.volume(id).dataId])).toEqual([['local-lvm', data]]);
});

lab("a task's warnings are shown", async (l) => {
  const vm = l.resource('steady_vm');
  await vm.settle({ name: 'vm', disks: { scsi0: { ...SMALL, iothread: true } }, proxmox: { scsi_controller: 'lsi' } });
  expect(vm.warnings.join()).toMatch(/iothread is only valid.*qmstart/);
});

for (const isBack of [true, false]) {
  lab(`the seed that a failover left on a node is ${isBack ? 'deleted' : 'named while that is down'}`, async (l) => {
    const vm = l.resource('steady_vm');
    const disks = { ide2: { cloud_init: true, storage: 'local' } };
    await vm.settle({ name: 'vm', power: 'off', host: 'pve2', disks, cloud_init: { user_data: '#cloud-config\n' } });
    const seeds = l.newVolumes();
    expect(l.volume(seeds[0]).node).toBe('pve2');
    l.sandbox.moveVm(l.vm().vmid, 'pve3');
    l.sandbox.setNodeOnline('pve2', isBack);
    expect([await vm.destroy(), l.newVolumes()]).toEqual([[], isBack ? [] : seeds]);
    if (!isBack) expect(vm.warnings.join()).toMatch(new RegExp(`${seeds[0]}.*pve2`));
  });
}

lab('a VM whose storage is away is not destroyed, and neither shut down', async (l) => {
  const vm = l.resource();
  await vm.settle({ ...GUEST, disks: { scsi1: { ...SMALL, storage: 'shared' } } });
  l.sandbox.setStorageOnline('shared', false);
  expect((await vm.destroy()).join()).toContain('state rm');
  expect(l.vm().running).toBe(true);
});

lab('destroying many VMs reads the cluster and the other guests as often as destroying few', async (l) => {
  await l.sandbox.addVm({ vmid: 500, config: { name: 'bystander', scsi0: 'shared:1' } });
  const { tf, write } = await l.workspace();
  const costOf = async (count: number) => {
    await write(`resource "steady_vm" "vm" {
      count      = ${count}
      name       = "vm-\${count.index}"
      power      = "off"
      disks      = { scsi0 = { size = "8MiB" } }
      cloud_init = { user_data = "#cloud-config" }
    }`);
    await tf.applyOnly();
    const reads = (await l.requestsDuring(() => tf.destroy())).filter(({ method }) => method === 'GET');
    expect(l.newVolumes()).toHaveLength(1);
    const times = (test) => reads.filter(test).length;
    return {
      listings: times(({ path }) => /^\/cluster\/resources$|^\/nodes\/\w+\/(qemu|lxc)$/.test(path)),
      bystander: times(({ path }) => path.includes('/qemu/500/')),
      isos: times(({ params }) => params.content === 'iso'),
      each: reads.length / count,
    };
  };
  const [few, many] = [await costOf(6), await costOf(18)];
  expect(many.listings).toBeLessThanOrEqual(few.listings);
  expect(many.bystander).toBeLessThanOrEqual(few.bystander);
  expect(many.isos).toBeLessThanOrEqual(few.isos);
  expect(many.each).toBeLessThanOrEqual(few.each);
});

lab("a running VM's disk is replaced by a copy of itself, and a copy that fails leaves it whole", async (l) => {
  const vm = l.resource();
  await vm.settle({ ...GUEST, disks: { scsi1: SMALL } });
  const { scsi1 } = l.vm().config;
  const data = l.sandbox.writeData(volumeIn(scsi1));
  const copying = { ...GUEST, disks: { scsi2: { copy_of: { vm: 'vm', slot: 'scsi1' } } } };
  l.sandbox.failTask({ type: 'qmconfig', message: 'no space left on device' });
  expect(await vm.applyError(copying)).toContain('no space left');
  expect(l.vm()).toMatchObject({ running: true, config: { scsi1 } });
  await vm.settle(copying);
  expect([l.volume(l.vm().config.scsi2).dataId, l.volume(scsi1)]).toEqual([data, undefined]);
});

lab('a copy that is added to a template serves linked clones, and a disk that cannot is a plan error', async (l) => {
  const { vm, inputs } = await vmOn(l, 'local-lvm', { template: true });
  await vm.settle({ ...inputs, disks: { ...inputs.disks, scsi1: { copy_of: { vm: 'vm', slot: 'scsi0' } } } });
  const linked = { name: 'twin', power: 'off', clone: { vm: 'vm', linked: true } };
  await l.resource().settle(linked);
  await l.call('PUT', '/config', { scsi2: `local-lvm:0,import-from=${vm.state.volumes.scsi0}` });
  expect(await l.resource().planError({ ...linked, name: 'late' })).toContain('--disk scsi2');
  expect(vm.warnings).toEqual([]);
});
