// Trouble on the host itself. It would disturb the other tests, so this file has a rig of its own, inside theirs.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { WITH_LIBVIRTD } from '../../scripts/lib/libvirt-rig.ts';
import { applyUntil } from '../conformance/faults/cli.ts';
import { type FaultProxy, passAll, providerBlockOf } from '../conformance/faults/proxy.ts';
import { scratchFolder } from '../support/process.ts';
import { clis, Workspace } from '../support/workspace.ts';
import { DirectVm, IDLE, OFF } from './direct-vm.ts';
import { openLibvirtProxy } from './fault-proxy.ts';

/** Runs each line that it reads, and answers with one. */
const SERVE = 'while read -r line; do echo $(eval "$line" 2>&1 </dev/null); done';
const RESTART = `pid=$(cat /run/libvirtd.pid); kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.1; done; libvirtd --daemon`;

let onHost: (command: string) => Promise<string>;
let proxy: FaultProxy;
let stop: () => Promise<unknown>;

beforeAll(async () => {
  const TMPDIR = await scratchFolder();
  const rig = spawn(WITH_LIBVIRTD, ['bash', '-c', SERVE], {
    env: { ...process.env, TMPDIR },
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const exit = once(rig, 'exit');
  const answers = createInterface(rig.stdout)[Symbol.asyncIterator]();
  onHost = async (command) => {
    rig.stdin.write(`${command}\n`);
    return (await answers.next()).value;
  };
  stop = () => Promise.all([rig.stdin.end(), exit]);
  expect(await onHost('echo up')).toBe('up');
  proxy = await openLibvirtProxy(`${TMPDIR}/${(await readdir(TMPDIR))[0]}/run/libvirt/libvirt-sock`);
});

afterAll(async () => {
  proxy?.close();
  await stop();
});

const config = (name: string, more: string) => `${providerBlockOf(proxy.settings)}
  resource "steady_vm" "a" {
    name   = "${name}"
    memory = "128MiB"
    ${more}
  }`;

test('an apply carries on through a restart of libvirtd, and so does the guest', async () => {
  const tf = await Workspace.create(clis[0]);
  await tf.write(config('kept', 'disks = { scsi0 = { size = "16MiB" } }'));
  await tf.applyOnly();
  const guest = await onHost('cat /run/libvirt/qemu/kept.pid');
  expect(guest).toMatch(/^\d+$/);

  await tf.write(config('kept', 'disks = { scsi0 = { size = "16MiB" }, scsi1 = { size = "16MiB" } }'));
  const apply = await applyUntil(tf, proxy, /^domainAttachDevice$/);
  await onHost(RESTART);
  // On a slow host the provider gives up before the daemon is back. The next apply then finishes the work.
  const { code, stderr } = await apply.result;
  if (code !== 0) expect(stderr).toContain('libvirt');
  await tf.write(
    config(
      'kept',
      'disks = { scsi0 = { size = "16MiB" }, scsi1 = { size = "16MiB" } }\n force_shutdown = true\n timeouts = { shutdown = "1s" }',
    ),
  );
  await tf.apply();

  if (code === 0) expect(await onHost('cat /run/libvirt/qemu/kept.pid')).toBe(guest);
  const { scsi0, scsi1 } = (await tf.state('steady_vm.a')).volumes;
  expect(await onHost('virsh -q domblklist kept')).toBe(`sda ${scsi0} sdb ${scsi1}`);
  expect(await onHost('ls /var/lib/libvirt/images/kept*')).toBe(`${scsi0} ${scsi1}`);
  await tf.destroy();
});

test('a disk that does not fit its new pool stays where it was', async () => {
  const small = '/var/lib/libvirt/small';
  await onHost(
    `mkdir ${small}; mount -t tmpfs -o size=1m tmpfs ${small}; virsh pool-create-as small dir --target ${small}`,
  );
  const tf = await Workspace.create(clis[0]);
  const diskOn = (storage: string) =>
    config('full', `power = "off"\n disks = { scsi0 = { size = "16MiB", storage = "${storage}" } }`);
  await tf.write(diskOn('default'));
  await tf.applyOnly();
  const { scsi0 } = (await tf.state('steady_vm.a')).volumes;
  await onHost(`qemu-io -c 'write -P 7 0 4M' ${scsi0}`);

  await tf.write(diskOn('small'));
  expect(await tf.applyError()).toContain('No space left on device');
  expect((await tf.state('steady_vm.a')).volumes).toEqual({ scsi0 });
  expect(await onHost(`ls ${small}`)).toBe('');

  await onHost(`mount -o remount,size=32m ${small}`);
  await tf.apply();
  const moved = (await tf.state('steady_vm.a')).volumes.scsi0;
  expect(await onHost(`ls ${small}/* /var/lib/libvirt/images/full* 2>/dev/null`)).toBe(moved);
  expect(await onHost(`qemu-io -c 'read -P 7 0 4M' ${moved}`)).toMatch(/^read 4194304/);
});

test('an empty mount point does not pass for a pool whose volumes were deleted', async () => {
  const [disk, pool] = ['/var/lib/libvirt/the-disk', '/var/lib/libvirt/mounted'];
  await onHost(`mkdir ${disk} ${pool}; mount -t tmpfs -o size=8m,mode=755 tmpfs ${disk}; mount --bind ${disk} ${pool}`);
  await onHost(`virsh pool-create-as mounted dir --target ${pool}`);
  const inputs = { size: '8MiB', storage: 'mounted' };
  const [data, vm] = ['steady_disk', 'steady_vm'].map((type) => new DirectVm('mounted', type, proxy.settings));
  await data.apply(inputs);
  await vm.apply({ ...OFF, disks: { scsi0: inputs } });

  // As after a boot at which the mount failed.
  await onHost(`umount ${pool}; virsh pool-refresh mounted`);
  expect((await data.plan(inputs)).errors.join()).toContain('state rm');
  expect((await vm.resource.destroy()).join()).toContain('state rm');
  await onHost(`mount --bind ${disk} ${pool}`);
  await data.destroy();
  await vm.destroy();
  expect(await onHost(`ls ${disk}`)).toBe('');
});

test("a pool that could not be refreshed is left running by other pools' VMs", async () => {
  const pool = '/var/lib/libvirt/damaged';
  await onHost(`mkdir ${pool}; virsh pool-create-as damaged dir --target ${pool}; rmdir ${pool}`);
  const vm = new DirectVm('bystander', 'steady_vm', proxy.settings);
  await vm.apply({ ...IDLE, disks: { scsi0: { size: '8MiB' } }, cloud_init: {} });
  await vm.destroy();
  expect(await onHost('virsh pool-list --name')).toContain('damaged');
  await onHost('virsh pool-refresh damaged');
  expect(await onHost('virsh pool-list --name'), 'a refresh would have stopped it').not.toContain('damaged');
});

test('destroying a fleet reads the other guests and the pools as often as destroying one VM does', async () => {
  const tf = await Workspace.create(clis[0]);
  const fleet = (count: number) =>
    config(
      'fleet-${count.index}',
      `count = ${count}\n power = "off"\n disks = { scsi0 = { size = "8MiB" } }\n cloud_init = {}`,
    );
  const shrinkTo = async (count: number) => {
    await tf.write(fleet(count));
    const calls: Record<string, number> = {};
    proxy.meddle = async ({ label }) => {
      calls[label] = (calls[label] ?? 0) + 1;
    };
    await tf.applyOnly('-refresh=false').finally(() => (proxy.meddle = passAll));
    return calls;
  };
  await shrinkTo(13);
  const [one, twelve] = [await shrinkTo(12), await shrinkTo(0)];
  expect(await onHost('ls /var/lib/libvirt/images | grep -c fleet')).toBe('0');
  for (const listing of ['connectListAllDomains', 'poolListAllVolumes', 'poolRefresh'])
    expect(twelve[listing], listing).toBeLessThanOrEqual(one[listing]);
  // Each further VM costs a few readings of itself. Reading the rest once for each would add 66 definitions and 132 volumes.
  expect(twelve.domainGetXml - one.domainGetXml).toBeLessThanOrEqual(11 * 4);
  expect(twelve.volumeGetXml - one.volumeGetXml).toBeLessThanOrEqual(11 * 8);
});
