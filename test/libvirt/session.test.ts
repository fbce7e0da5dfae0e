// qemu:///session. This file's process gives up root for good, and has a daemon that no other test uses.
import { chown, mkdtemp, readFile, rm } from 'node:fs/promises';
import { afterAll, expect, test, vi } from 'vitest';
import { Client } from '../../src/platforms/libvirt/wire/client.ts';
import { loadPlatform } from '../../src/platforms/registry.ts';
import { DirectVm, IDLE } from './direct-vm.ts';
import { exec } from './virsh.ts';

const URI = 'qemu:///session';
const NOBODY = 65534;

// Loaded first, since the checkout may be closed to other users.
await loadPlatform('libvirt');
const home = await mkdtemp('/tmp/session-');
await chown(home, NOBODY, NOBODY);
Object.assign(process.env, {
  HOME: home,
  XDG_RUNTIME_DIR: home,
  XDG_CONFIG_HOME: home,
  XDG_CACHE_HOME: `${home}/cache`,
  TMPDIR: home,
});
process.setgroups?.([]);
process.setgid?.(NOBODY);
process.setuid?.(NOBODY);

const virsh = (...args: string[]) => exec('virsh', '-q', '-c', URI, ...args);

async function stopDaemon(signal: NodeJS.Signals) {
  const pid = Number(await readFile(`${home}/libvirt/libvirtd.pid`, 'utf8'));
  process.kill(pid, signal);
  const isGone = async () => (await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '')) === '';
  await vi.waitUntil(isGone, { timeout: 60_000 });
}

afterAll(async () => {
  await stopDaemon('SIGTERM');
  await rm(home, { recursive: true, force: true });
});

test('a session daemon is started on demand, and one that is stopped is an error that leaves state alone', async () => {
  const vm = new DirectVm('mine', 'steady_vm', { libvirt: { uri: URI } });
  const inputs = { ...IDLE, firmware: 'efi', disks: { scsi0: { size: '8MiB' } }, nics: { net0: { network: 'user' } } };
  expect(await vm.errors(inputs)).toContain('no active storage pool');
  const network = new DirectVm('nat', 'steady_network', { libvirt: { uri: URI } });
  expect((await network.plan({ ipv4: { address: '192.0.2.1/24' } })).errors.join()).toContain('session daemon may not');
  await virsh('pool-define-as', 'home', 'dir', '--target', `${home}/images`);
  await virsh('pool-start', 'home', '--build');
  await vm.apply(inputs);
  expect(await virsh('dumpxml', 'mine')).toMatch(
    new RegExp(`${home}/libvirt/qemu/nvram/.*<interface type='user'>`, 's'),
  );

  const client = new Client(URI);
  const running = async () => (await client.call('domainLookupByName', { name: 'mine' })).id;
  const [id, before] = [await running(), structuredClone(vm.resource.instance)];
  await stopDaemon('SIGKILL');
  process.env.LIBVIRT_AUTOSTART = '0';
  expect((await vm.plan(inputs)).errors.join()).toContain('no daemon is listening');
  expect(vm.resource.instance).toEqual(before);

  delete process.env.LIBVIRT_AUTOSTART;
  expect(await running()).toBe(id);
  client.close();
  expect((await vm.plan(inputs)).action).toBe('none');
  await vm.destroy();
  expect([await virsh('list', '--all'), await virsh('vol-list', 'home')]).toEqual(['', '']);
});
