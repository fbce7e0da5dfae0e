import { describe, expect, test } from 'vitest';
import { eventually, open, qcow2 } from './client.ts';

const VM = '/nodes/pve/qemu/100';

async function booted(config = {}) {
  const opened = await open();
  await opened.api('POST', '/nodes/pve/qemu/9000/clone', { newid: 100, name: 'web' });
  await opened.api('PUT', `${VM}/config`, { cores: 2, ...config });
  await opened.api('POST', `${VM}/status/start`);
  return opened;
}

async function addresses(api) {
  const { result } = await api('GET', `${VM}/agent/network-get-interfaces`);
  return Object.fromEntries(
    result.map((nic) => [nic.name, nic['ip-addresses']?.map((it) => `${it['ip-address']}/${it.prefix}`)]),
  );
}

/** The least that ISO 9660 needs: a primary descriptor, a root directory, and the files. */
function seedIso(files) {
  const image = Buffer.alloc((19 + files.length) * 2048);
  const record = (at, name, sector, length) => {
    image[at] = 33 + name.length;
    image.writeUInt32LE(sector, at + 2);
    image.writeUInt32LE(length, at + 10);
    image[at + 32] = image.write(name, at + 33);
  };
  image.write('\x01CD001', 16 * 2048);
  image.write('cidata'.padEnd(32), 16 * 2048 + 40);
  record(16 * 2048 + 156, '\0', 18, 2048);
  let at = 18 * 2048;
  for (const [index, [name, content]] of files.entries()) {
    record(at, `${name.toUpperCase()}.;1`, 19 + index, image.write(content, (19 + index) * 2048));
    at += image[at];
  }
  return image;
}

describe('a guest', () => {
  test('takes its network from the seed at boot, and leaves down what that leaves out', async () => {
    const { api } = await booted({
      net1: 'virtio=BC:24:11:88:4F:F0,bridge=vmbr1',
      net2: 'virtio,bridge=vmbr0,link_down=1',
      net3: 'virtio,bridge=vmbr0',
      ipconfig0: 'ip=dhcp',
      ipconfig2: 'ip=dhcp',
      ipconfig1: 'ip=192.0.2.50/26,ip6=2001:db8::5/64',
    });
    await api('PUT', `${VM}/config`, { ipconfig1: 'ip=192.0.2.51/24' });
    expect(await addresses(api)).toEqual({
      lo: ['127.0.0.1/8', '::1/128'],
      eth0: ['10.101.0.10/16', expect.stringMatching(/^fe80::/)],
      eth1: ['192.0.2.50/26', '2001:db8::5/64', 'fe80::be24:11ff:fe88:4ff0/64'],
      eth2: undefined,
      eth3: undefined,
    });
    await api('POST', `${VM}/status/shutdown`);
    await api('POST', `${VM}/status/start`);
    expect(await addresses(api)).toMatchObject({
      eth0: ['10.101.0.10/16', expect.anything()],
      eth1: ['192.0.2.51/24', expect.anything()],
    });
  });

  test('boots from an imported image, and reads a NoCloud ISO', async () => {
    const { api, upload } = await open();
    const network =
      'version: 2\nethernets:\n  a: { match: { macaddress: "bc:24:11:00:00:01" }, addresses: [192.0.2.7/24] }';
    const seed = seedIso([
      ['user-data', '#cloud-config\nhostname: seeded'],
      ['network-config', network],
    ]);
    await upload('/nodes/pve/storage/local', 'iso', 'seed.iso', seed);
    await upload('/nodes/pve/storage/local', 'import', 'os.qcow2', qcow2(512, 2 ** 30));
    const disks = { scsi0: 'local-lvm:0,import-from=local:import/os.qcow2', ide2: 'local:iso/seed.iso,media=cdrom' };
    await api('POST', '/nodes/pve/qemu', {
      vmid: 100,
      agent: 1,
      net0: 'virtio=BC:24:11:00:00:01,bridge=vmbr0',
      ...disks,
    });
    await api('POST', `${VM}/status/start`);
    expect((await addresses(api)).eth0[0]).toBe('192.0.2.7/24');
    expect(await api('GET', `${VM}/agent/get-host-name`)).toEqual({ result: { 'host-name': 'seeded' } });
  });

  test('does not exist without a system in the boot order', async () => {
    const { api } = await booted({ scsi1: 'shared:1', boot: 'order=scsi1' });
    await expect(api('POST', `${VM}/agent/ping`)).rejects.toThrow('agent is not running');
    await expect(api('POST', `${VM}/status/shutdown`, { timeout: 1 })).rejects.toThrow('got timeout');
  });

  test('has a new process and boot id after a reboot, and only a new boot id after a reset', async () => {
    const { sandbox, api } = await booted();
    const first = sandbox.vm(100);
    const file = await api('GET', `${VM}/agent/file-read`, { file: '/proc/sys/kernel/random/boot_id' });
    expect(file.content).toBe(`${first.bootId}\n`);
    await api('POST', `${VM}/status/reset`);
    expect(sandbox.vm(100).pid).toBe(first.pid);
    expect(sandbox.vm(100).bootId).not.toBe(first.bootId);
    await api('POST', `${VM}/status/reboot`);
    await eventually(() => sandbox.vm(100).pid).toBeGreaterThan(first.pid);
  });

  test('reports on cloud-init', async () => {
    const { sandbox, api } = await booted();
    sandbox.setGuest(100, { cloudInit: 'running' });
    const { pid } = await api('POST', `${VM}/agent/exec`, { command: ['cloud-init', 'status', '--wait'] });
    expect(await api('GET', `${VM}/agent/exec-status`, { pid })).toEqual({ exited: 0 });
    sandbox.setGuest(100, { cloudInit: 'error' });
    expect(await api('GET', `${VM}/agent/exec-status`, { pid })).toEqual({
      exited: 1,
      exitcode: 1,
      'out-data': 'status: error\n',
    });
    await expect(api('POST', `${VM}/agent/exec`, { command: 'nosuch' })).rejects.toThrow('Failed to execute');
  });

  test('can hang its agent, refuse an unplug, and ignore a shutdown', async () => {
    const { sandbox, api } = await booted();
    sandbox.setGuest(100, { agent: 'hanging' });
    const ping = api('POST', `${VM}/agent/ping`);
    await eventually(() => sandbox.requests.at(-1).path).toContain('ping');
    expect(sandbox.requests.at(-1).status).toBeUndefined();
    sandbox.setGuest(100, { refusesUnplug: true, ignoresShutdown: true });
    await ping;
    await expect(api('PUT', `${VM}/config`, { delete: 'net0' })).rejects.toThrow('still busy in guest');
    await expect(api('POST', `${VM}/status/shutdown`, { timeout: 1 })).rejects.toThrow('got timeout');
    expect(sandbox.vm(100)).toMatchObject({ running: true, pendingDeletes: ['net0'] });
  });
});

describe('a running VM', () => {
  test('keeps a disk that is in its boot order', async () => {
    const { api } = await booted();
    await expect(api('PUT', `${VM}/config`, { delete: 'scsi0' })).rejects.toThrow("can't unplug bootdisk");
  });

  test('grows its memory by modules that double after 32', async () => {
    const { sandbox, api } = await booted({ hotplug: 'memory', numa: 1 });
    await api('PUT', `${VM}/config`, { memory: 17_500 });
    expect(sandbox.vm(100).config.memory).toBe('18432');
  });

  test('takes a mapped USB device live, and a PCI device at its next start', async () => {
    const { sandbox, api } = await booted();
    await api('PUT', `${VM}/config`, { usb0: 'mapping=dongle', hostpci0: 'mapping=nosuch' });
    expect(sandbox.vm(100).pending).toEqual({ hostpci0: 'mapping=nosuch' });
    await api('POST', `${VM}/status/stop`);
    await expect(api('POST', `${VM}/status/start`)).rejects.toThrow("PCI device mapping not found for 'nosuch'");
  });

  test('is stopped by a rollback, unless the snapshot holds its memory', async () => {
    const { sandbox, api } = await booted();
    await api('POST', `${VM}/snapshot`, { snapname: 'disk' });
    await api('POST', `${VM}/snapshot`, { snapname: 'ram', vmstate: 1 });
    await api('POST', `${VM}/snapshot/disk/rollback`);
    expect(sandbox.vm(100).running).toBe(false);
    await api('POST', `${VM}/snapshot/ram/rollback`);
    expect(sandbox.vm(100).running).toBe(true);
    await api('DELETE', `${VM}/snapshot/ram`);
    expect(sandbox.volumes().filter(({ volid }) => volid.includes('state'))).toEqual([]);
  });
});
