import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { Sandbox } from '../../src/sandbox/types.ts';
import {
  AWKWARD_NOTES,
  bareImport,
  importBlock,
  importGenerated,
  movedBlock,
  read,
  succeeds,
  writeOldState,
} from '../conformance/switching.ts';
import { steady } from '../support/steady.ts';
import { type Cli, clis, Workspace } from '../support/workspace.ts';
import { openCluster, providerBlock } from './cluster.ts';

async function withCluster(
  cli: Cli,
  work: (lab: { sandbox: Sandbox; tf: Workspace; provider: string; run; writes }) => Promise<void>,
) {
  const { sandbox, connection, close } = await openCluster();
  const env = { PROXMOX_VE_ENDPOINT: sandbox.endpoint, PROXMOX_VE_API_TOKEN: String(connection.api_token) };
  const tf = await Workspace.create(cli, { env });
  const run = (args: string[], more = {}) =>
    steady([...args, '--fingerprint', sandbox.fingerprint], tf.dir, { ...env, ...more });
  const writes = () => sandbox.requests.filter(({ method }) => method !== 'GET');
  await work({ sandbox, tf, provider: providerBlock(connection), run, writes }).finally(close);
}

const AWKWARD_IDS = [100, 101, 102, 103];

async function addAwkwardVms(sandbox: Sandbox) {
  const foreign = await sandbox.call('POST', '/nodes/pve/storage/shared/content', {
    vmid: 9999,
    filename: 'vm-9999-pvc-1.raw',
    size: '1G',
  });
  const iso = await sandbox.call('POST', '/nodes/pve/storage/local/content', {
    vmid: 9998,
    filename: 'vm-9998-disk-0.raw',
    size: '1M',
  });
  await sandbox.addVm({
    vmid: 100,
    bootable: true,
    config: {
      name: 'awkward',
      description: AWKWARD_NOTES,
      tags: 'Prod;db',
      bios: 'ovmf',
      machine: 'q35',
      efidisk0: 'local-lvm:1,efitype=4m,pre-enrolled-keys=1',
      tpmstate0: 'local-lvm:1,version=v2.0',
      ostype: 'win11',
      sockets: 2,
      cores: 3,
      vcpus: 4,
      cpu: 'host,flags=+aes',
      memory: 3000,
      balloon: 1000,
      agent: '1,fstrim_cloned_disks=1',
      scsi3: 'local-lvm:2,discard=on,mbps=50,iops_rd=100',
      scsi7: `${foreign},backup=0`,
      virtio11: 'shared:1,format=qcow2,cache=writeback',
      sata1: 'local-lvm:1',
      ide0: `${iso},media=cdrom`,
      ide3: 'none,media=cdrom',
      net2: 'e1000,bridge=vmbr1,tag=7,trunks=2;3,link_down=1',
      net9: 'virtio,bridge=vmbr0,rate=1.5,mtu=1',
      boot: 'order=ide0;scsi3;net2',
      serial0: 'socket',
      usb1: 'spice',
      vga: 'qxl,memory=32',
      watchdog: 'model=i6300esb,action=reset',
      startup: 'order=2,up=30',
      hotplug: 'disk',
      onboot: 1,
      protection: 0,
    },
  });
  const vm = '/nodes/pve/qemu/100';
  await sandbox.call('PUT', `${vm}/config`, { delete: 'sata1' });
  await sandbox.call('PUT', `${vm}/config`, { delete: 'scsi7' });
  await sandbox.call('POST', `${vm}/snapshot`, { snapname: 'old' });
  await sandbox.call('PUT', `${vm}/config`, { scsi7: `${foreign},backup=0` });
  await sandbox.call('POST', `${vm}/status/start`);
  await sandbox.call('PUT', `${vm}/config`, { memory: 4000 });

  const seeded = { ide2: 'local-lvm:cloudinit', ciuser: 'ops', cipassword: 'hunter2', nameserver: '192.0.2.1' };
  const network = { net0: 'virtio,bridge=vmbr0', ipconfig0: 'ip=192.0.2.9/24,gw=192.0.2.1,ip6=auto' };
  await sandbox.addVm({ vmid: 101, node: 'pve2', running: true, config: { name: 'awkward', ...seeded, ...network } });
  // No name, no UUID, a NIC on no bridge, and the boot order of old releases.
  await sandbox.addVm({ vmid: 102, config: { net0: 'rtl8139', ide0: 'local-lvm:1', boot: 'cdn', bootdisk: 'ide0' } });
  await sandbox.call('PUT', '/nodes/pve/qemu/102/config', { delete: 'smbios1' });
  await sandbox.addVm({ vmid: 103, config: { name: '3rd.example.com', protection: 1, ide2: 'cdrom,media=cdrom' } });
}

test.concurrent.for(clis)('awkward VMs import with generated configuration and no write [%s]', (cli) =>
  withCluster(cli, async ({ sandbox, tf, provider, writes }) => {
    await addAwkwardVms(sandbox);
    const imports = AWKWARD_IDS.flatMap((id) =>
      ['steady_vm', 'steady_cloned_vm'].map((type) => importBlock(`${type}.vm${id}`, String(id))),
    );
    await tf.write(
      [provider, ...imports, ...['100', '101'].map((id) => bareImport(`bare${id}`, 'awkward', id))].join('\n'),
    );
    await importGenerated(tf);
    expect(writes()).toEqual([]);
    expect(Object.keys((await tf.state('steady_vm.vm100')).volumes)).toEqual(['scsi3', 'virtio11']);
  }),
);

const FLEET = process.env.STEADY_THOROUGH ? 200 : 30;

test.concurrent(`steady adopt takes ${FLEET} VMs to an empty plan with no edit by hand and no write`, () =>
  withCluster(clis[0], async ({ sandbox, tf, run, writes }) => {
    await addAwkwardVms(sandbox);
    for (let vmid = 200; sandbox.vms().length < FLEET; vmid++) {
      const config = {
        name: `web-${vmid}`,
        tags: 'web',
        scsi0: 'local-lvm:1',
        net0: 'virtio,bridge=vmbr0',
        cores: 1 + (vmid % 4),
      };
      await sandbox.addVm({ vmid, node: ['pve', 'pve2', 'pve3'][vmid % 3], running: vmid % 2 === 0, config });
    }
    const { code, stderr } = await run(['adopt']);
    expect(stderr).toContain(`Read ${FLEET} of ${FLEET} guests`);
    expect(code).toBe(0);
    const text = await read(tf, 'adopted.tf');
    for (const secret of ['hunter2', '*****', tf.env.PROXMOX_VE_API_TOKEN.split('=')[1]])
      expect(text).not.toContain(secret);

    await succeeds(tf, 'fmt', '-check', '-diff');
    expect((await steady(['check'], tf.dir)).code).toBe(0);
    await tf.apply();
    expect(JSON.parse(await read(tf, 'terraform.tfstate')).resources).toHaveLength(FLEET);
    expect(writes()).toEqual([]);
    expect((await tf.state('steady_vm.awkward')).description).toBe(AWKWARD_NOTES.normalize());
    expect((await run(['adopt', '--out', 'more.tf'])).stderr).toContain(`Left out ${FLEET} guests`);
  }));

test.concurrent('steady adopt filters, overwrites nothing, and goes on past a VM that it cannot read', () =>
  withCluster(clis[0], async ({ sandbox, tf, run }) => {
    await sandbox.addVm({ vmid: 100, config: { name: 'web-1', tags: 'prod' } });
    await sandbox.addVm({ vmid: 101, node: 'pve2', config: { name: 'web-2' } });
    const ids = async (...filter: string[]) =>
      [...(await run(['adopt', '-o', '-', ...filter])).stdout.matchAll(/^ {2}id = "(\d+)"/gm)].map(([, id]) => id);
    expect(await ids('--name', 'web-*')).toEqual(['100', '101']);
    expect(await ids('--tag', 'prod')).toEqual(['100']);
    expect(await ids('--host', 'pve2', '--host', 'pve3')).toEqual(['101']);
    expect(await run(['adopt', '--name', 'none'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('no guest'),
    });

    await writeFile(join(tf.dir, 'mine.tf'), 'resource "steady_vm" "web_1" {}\n');
    expect(await run(['adopt', '-o', 'mine.tf'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('exists already'),
    });
    sandbox.inject({ path: '/nodes/pve2/qemu/101/pending', status: 403, times: 9 });
    expect(await run(['adopt'])).toMatchObject({ code: 1, stderr: expect.stringContaining('Left out VM "web-2"') });
    expect(await read(tf, 'adopted.tf')).toContain('resource "steady_vm" "web_1_2"');
  }));

test.concurrent('a move never takes a stranger on a recycled id', () =>
  withCluster(clis[0], async ({ sandbox, tf, provider }) => {
    await sandbox.addVm({ vmid: 100, config: { name: 'stranger' } });
    await tf.write(provider);
    await writeOldState(tf, [
      { type: 'proxmox_virtual_environment_vm', name: 'a', attributes: { id: '100', name: 'mine' } },
    ]);
    await tf.write(
      `${provider}\n${movedBlock('proxmox_virtual_environment_vm.a', 'steady_vm.a')}resource "steady_vm" "a" { name = "mine" }`,
    );
    expect(await tf.planError()).toContain('may be another VM on the same id');
  }));

test.concurrent('steady doctor gives the fix for each failure, and the role that it prints serves', () =>
  withCluster(clis[0], async ({ sandbox, tf, run, writes }) => {
    const doctor = (token: string) => run(['doctor'], { PROXMOX_VE_API_TOKEN: token });
    const untrusted = await steady(['doctor'], tf.dir, {
      PROXMOX_VE_ENDPOINT: sandbox.endpoint,
      PROXMOX_VE_API_TOKEN: sandbox.apiToken,
    });
    expect(untrusted).toMatchObject({
      code: 1,
      stdout: expect.stringContaining(`set fingerprint = "${sandbox.fingerprint}"`),
    });
    expect((await doctor('')).stdout).toMatch(/^failed +Settings: .*PROXMOX_VE_API_TOKEN/);
    const refused = await doctor('nobody@pve!x=s3cret');
    expect(refused.stdout).toMatch(/^failed +Login: /m);
    expect(refused.stdout).not.toContain('s3cret');

    const weak = await doctor(sandbox.createToken({ '/': ['Sys.Audit'] }));
    expect(weak.code).toBe(1);
    expect(writes()).toEqual([]);
    const least = /pveum role add Steady --privs "(.*)"/.exec(weak.stdout)[1].split(' ');
    tf.env.PROXMOX_VE_API_TOKEN = sandbox.createToken({ '/': least });
    expect(await doctor(tf.env.PROXMOX_VE_API_TOKEN)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('Snapshots: VM.Snapshot'),
    });
    await tf.write(`${providerBlock({ fingerprint: sandbox.fingerprint })}
      resource "steady_vm" "a" {
        name  = "least"
        disks = { scsi0 = { size = "1GiB" } }
        nics  = { net0 = { network = "vmbr0" } }
      }`);
    await tf.apply();
    await tf.destroy();
  }));
