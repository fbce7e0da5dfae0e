// What vCenter would refuse or do by itself, by the simulator's rules.
import { afterAll, expect, test } from 'vitest';
import { Resource } from '../support/direct.ts';
import { Admin } from './admin.ts';
import { GOLDEN } from './lab.ts';
import { startSimulator } from './server.ts';

const admin = new Admin(await startSimulator());
afterAll(() => admin.close());

const { server, user, password, datacenter, fingerprint, storages } = admin.server;
const resource = (type = 'steady_vm') =>
  new Resource({ vsphere: { server, user, password, datacenter, fingerprint }, storage: storages[0] }, type);
const NETWORK = { network: admin.server.networks[0] };

test('customize needs a guest in which Tools have run', async () => {
  await admin.makeTemplate({ ...GOLDEN, name: 'bare' });
  await admin.control('POST', 'vms/bare/guest', { toolsInstalled: false });
  const inputs = { name: 'custom', vsphere: { customize: { os: 'linux' } } };
  expect(await resource('steady_cloned_vm').planError({ ...inputs, clone: { vm: 'bare' } })).toContain(
    'Tools have never run in bare',
  );
  expect(await resource().planError(inputs)).toContain('Clone such a VM');
  expect(await admin.find('custom')).toBeUndefined();
});

test("a MAC in ESXi's own range is refused", async () => {
  const inputs = { name: 'mac', nics: { net0: { ...NETWORK, mac: '00:0C:29:01:02:03' } } };
  expect(await resource().planError(inputs)).toMatch(/nics\.net0\.mac.*00:0c:29/);
});

test('a start outlasts InvalidState, and DRS does not take the VM off its host', async () => {
  const [vm, inputs] = [resource(), { name: 'pinned', host: 'DC0_C0_H0' }];
  await vm.settle({ ...inputs, power: 'off' });
  await admin.control('POST', 'vms/pinned/guest', { refusedStarts: 2, drsHost: 'DC0_C0_H1' });
  await vm.settle(inputs);
  expect([await admin.powerEvents('pinned'), (await admin.place('pinned')).host]).toEqual([['on'], 'DC0_C0_H0']);
});

test('an SR-IOV card is a NIC like any other', async () => {
  await resource().settle({ name: 'fast', power: 'off', nics: { net0: NETWORK } });
  const backing = { $type: 'VirtualEthernetCardNetworkBackingInfo', deviceName: 'VM Network' };
  const device = { $type: 'VirtualSriovEthernetCard', key: -1, backing, controllerKey: 100, unitNumber: 45 };
  await admin.reconfigure('fast', { deviceChange: { operation: 'add', device } });
  const [clone, inputs] = [resource('steady_cloned_vm'), { name: 'copy', power: 'off', clone: { vm: 'fast' } }];
  await clone.settle(inputs);
  expect(await admin.devices('copy', /Sriov/)).toHaveLength(1);
  await clone.settle({ ...inputs, inherit_devices: false, nics: { net0: NETWORK } });
  expect(await admin.devices('copy', /Sriov/)).toEqual([]);
});

test("vCenter's own medium in an empty drive is no drift", async () => {
  const [vm, inputs] = [resource(), { name: 'vapp', power: 'off', disks: { ide2: { iso: '' } } }];
  await vm.settle(inputs);
  const [drive] = await admin.devices('vapp', /Cdrom/);
  const backing = { $type: 'VirtualCdromIsoBackingInfo', fileName: '[LocalDS_0] vapp/_ovfenv-vapp.iso' };
  await admin.reconfigure('vapp', { deviceChange: { operation: 'edit', device: { ...drive, backing } } });
  expect((await vm.plan(inputs)).action).toBe('none');
});

test("vCenter's dry runs refuse a size and a start at plan", async () => {
  const [vm, inputs] = [resource(), { name: 'checked', power: 'off', nics: { net0: NETWORK } }];
  expect(await vm.planError({ ...inputs, cpus: 769 })).toMatch(/cpus.*at most 768/);
  await vm.settle(inputs);
  expect(await vm.planError({ ...inputs, memory: '25TiB' })).toMatch(/memory.*at most/);
  const [card] = await admin.devices('checked', /Vmxnet3/);
  const device = { ...card, addressType: 'manual', macAddress: '00:0c:29:01:02:03' };
  await admin.reconfigure('checked', { deviceChange: { operation: 'edit', device } });
  const adopted = resource();
  await adopted.import('checked');
  expect(await adopted.planError({ ...inputs, power: 'on' })).toMatch(/would not start the VM.*reserved MACs/);
});
