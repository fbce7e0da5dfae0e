import { describe, expect, test } from 'vitest';
import { readConfig } from '../../../src/platforms/proxmox/cluster/vms.ts';
import { Properties } from '../../../src/platforms/proxmox/properties.ts';
import { pluggableSizes } from '../../../src/platforms/proxmox/qemu/fields/compute.ts';
import { nativeFields } from '../../../src/platforms/proxmox/qemu/fields/native.ts';
import { observationOf } from '../../../src/platforms/proxmox/qemu/observe.ts';
import { allocation, ownerOf } from '../../../src/platforms/proxmox/volumes/names.ts';
import { violationsOf } from '../../proxmox/api-schema.ts';
import { readReference, referenceMissing } from '../sandbox/reference.ts';

const MiB = 2 ** 20;

async function observed(rows) {
  return observationOf(await readConfig({ get: async () => rows }, { node: 'pve', id: '100' }), '');
}
const stored = async (config) =>
  (await observed(Object.entries(config).map(([key, value]) => ({ key, value })))).stored;

test.each([
  ['local-lvm:vm-100-disk-0', '100'],
  ['local:100/anything.raw', '100'],
  ['local:130/base-130-disk-1.qcow2/132/vm-132-disk-1.qcow2', '132'],
  ['tank:base-9000-disk-0/vm-101-disk-0', '101'],
  ['local:iso/vm-100-disk.iso', ''],
  ['/dev/pve/vm-100-disk-0', ''],
  ['san:0.0.1.scsi-3600', ''],
])('%s belongs to %j', (volume, owner) => expect(ownerOf(volume)).toBe(owner));

test.each([
  ['affinity', '0,2,4', '1,3,4', false],
  ['affinity', '4', '0,4', false],
  ['args', '-cpu host,+aes', '-cpu kvm64,+aes', false],
  ['args', '-device a,id=x,bus=1 -device b,id=y,bus=2', '-device a,id=y,bus=1 -device b,id=x,bus=2', false],
  ['rng0', 'period=500,source=/dev/urandom', 'source=/dev/urandom,period=500', true],
  ['tablet', 'false', '0', true],
  ['cpulimit', '1.50', '1.5', true],
])('the native key %s: %j means %j: %s', (slot, wanted, found, isSame) =>
  expect(nativeFields.value.same(wanted, found, { slot })).toBe(isSame),
);

test.each([
  [1024, 's:0.00000095367431640625'],
  [1536 * MiB, 's:1.5'],
  [10240 * MiB, 's:10'],
  [0, 's:0'],
])('%d bytes are allocated as %s', (bytes, text) => expect(allocation('s', bytes)).toBe(text));

test.each([
  [512, 1024, 1024],
  [2300, 2048, 2560],
  [17408, 17408, 17408],
  [17920, 17408, 18432],
  [50177, 50176, 52224],
])('%d MiB lies between the module sums %d and %d', (size, below, above) => {
  expect(pluggableSizes(size * MiB)).toEqual({ below: below * MiB, above: above * MiB });
});

test('a value never becomes another property', () => {
  for (const [name, value] of [
    ['file', 'a,b'],
    ['file', 'a=b'],
    ['serial', 'a,ro=1'],
    ['serial', 'a\nlock: x'],
  ]) {
    expect(() => new Properties([[name, value]]).format('file')).toThrow('cannot store');
  }
});

test('old and odd spellings are read by meaning', async () => {
  const { vm, disks, nics, pci } = await stored({
    cores: '02',
    smp: 2,
    memory: 'current=4096',
    onboot: '1',
    boot: 'dc',
    bootdisk: 'virtio0',
    tags: ' ',
    sshkeys: 'ssh-rsa%20AAAA%20%C3%A9%ZZ%0D%0A%0A',
    virtio0: 'file=local:100/vm-100-disk-0.qcow2,size=1025.5M,backup=no',
    ide2: 'none,media=cdrom',
    net0: 'bridge=vmbr0,e1000=BC:24:11:AA:BB:CC,link_down=on',
    hostpci0: '01:00,x-vga=1',
    'a-future-key': { odd: true },
  });
  expect(vm).toMatchObject({
    cpus: 4,
    memory: 4096 * MiB,
    start_on_boot: true,
    boot_order: ['ide2', 'virtio0'],
    tags: [],
  });
  expect(vm['cloud_init.ssh_keys']).toEqual(['ssh-rsa AAAA é%ZZ']);
  expect(disks).toMatchObject({
    virtio0: { size: 1025.5 * MiB, format: 'qcow2', backup: false },
    ide2: { kind: 'cdrom', iso: '' },
  });
  expect(nics.net0).toMatchObject({ model: 'e1000', mac: 'bc:24:11:aa:bb:cc', connected: false });
  expect(pci.pci0).toMatchObject({ address: '0000:01:00', primary_gpu: true });
});

describe.skipIf(referenceMissing)("against Proxmox's own records", () => {
  const recorded = (name) =>
    readReference(`transcripts/${name}.jsonl`)
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));

  test('every recorded configuration gives each disk a size and each NIC a MAC', async () => {
    const exchanges = ['create', 'normalise', 'disks', 'nic', 'clone', 'resize-move', 'cloudinit'].flatMap(recorded);
    const configs = exchanges.filter(
      ({ method, path, status }) => method === 'GET' && /\d\/config$/.test(path) && status === 200,
    );
    expect(configs.length).toBeGreaterThan(100);
    for (const { body } of configs) {
      const { disks, nics } = await stored(body.data);
      for (const disk of Object.values(disks))
        if (disk.kind === 'volume') expect(disk.size, disk.volume).toBeGreaterThanOrEqual(0);
      for (const nic of Object.values(nics)) expect(nic.mac).toMatch(/^([0-9a-f]{2}:){5}[0-9a-f]{2}$/);
    }
  });

  test('a recorded pending list gives both views', async () => {
    const { body } = recorded('power').find(({ path }) => path?.endsWith('/pending'));
    const { stored, running } = await observed(body.data);
    expect([stored.vm, running.vm]).toMatchObject([
      { memory: 768 * MiB, cpus: 2 },
      { memory: 512 * MiB, cpus: 1 },
    ]);
  });

  test('the schema check that guards the end-to-end tests can fail', () => {
    const params = {
      cores: '0',
      onboot: 'true',
      nosuch: '1',
      virtio0: 'local:1,ssd=1',
      net0: 'virtio=01:00:00:00:00:01',
    };
    const problems = violationsOf({ method: 'PUT', path: '/nodes/pve/qemu/100/config', params });
    expect(problems.map((problem) => problem.split(': ')[1])).toEqual([
      'cores fails its minimum',
      'onboot fails its type',
      'nosuch is unknown',
      'virtio0.ssd is unknown',
      'net0.macaddr fails its format',
    ]);
    expect(violationsOf({ method: 'POST', path: '/nodes/pve/qemu/100/clone', params: {} })).toEqual([
      expect.stringContaining('newid is missing'),
    ]);
  });
});
