// The examples under examples/, applied as they stand.

import { cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { GUEST, ROOT } from '../../scripts/lib/paths.ts';
import { exec, inGuest } from '../libvirt/virsh.ts';
import { publish } from '../support/web-server.ts';
import { platform } from './platform.ts';
import { type Scenario, scenario, view } from './scenario.ts';

// The simulators boot anything.
const guest =
  platform.name === 'libvirt' ? await readFile(join(GUEST, 'guest.qcow2')) : Buffer.alloc(2 ** 20, '\0guest');
const image = await publish('guest.img', guest);
const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops@example.com';

async function open(s: Scenario, example: string, suffixes: string[]) {
  await cp(join(ROOT, 'examples', example), s.tf.dir, { recursive: true });
  await s.tf.write(platform.provider, 'platform.tf');
  const name = s.name('example');
  const set = (more: object) => {
    const variables = { name, image, network: platform.networks[0], ssh_keys: [KEY], memory: '256MiB', ...more };
    return s.tf.write(JSON.stringify(variables), 'terraform.tfvars.json');
  };
  await set({});
  await s.tf.apply();
  return { names: suffixes.map((suffix) => name + suffix), set };
}

async function leaseOf(name: string) {
  return platform.leasedAddress(name, (await view(name)).nics.net0.mac);
}

async function destroy(s: Scenario, names: string[]) {
  await s.tf.destroy();
  for (const name of names) expect(await platform.view(name)).toBeUndefined();
}

scenario(
  'example: an image becomes a template, and the template clones',
  async (s) => {
    const { names } = await open(s, 'template-and-clones', ['-template', '-0', '-1']);
    const [template, first, second] = names;
    expect(await view(template)).toMatchObject({ template: true, running: false });
    expect(await s.tf.output('addresses')).toEqual({ [first]: await leaseOf(first), [second]: await leaseOf(second) });
    await destroy(s, names);
  },
  { oneCli: true, slowOn: 'libvirt' },
);

/** The same guest, with a word in an unused sector. */
async function nextImage() {
  if (platform.name !== 'libvirt') return publish('next.img', Buffer.alloc(2 ** 20, '\0next'));
  const path = `/run/next-${process.pid}.qcow2`;
  await writeFile(path, guest);
  await exec('qemu-io', '-c', 'write -P 0x6e 63M 512', path);
  return publish('next.img', await readFile(path));
}

const inEach = (names: string[], script: string) => Promise.all(names.map((name) => inGuest(name, script)));
/** Finds both disks by their sizes, in sectors. */
const DISKS = `for disk in /sys/block/sd*; do case $(cat $disk/size) in
  2097152) data=/dev/\${disk##*/};; 16777216) system=/dev/\${disk##*/};; esac; done; mkdir -p /data`;

scenario(
  'example: a cluster goes from one image to the next, one node at a time, with its data',
  async (s) => {
    const { names, set } = await open(s, 'cluster', ['-0', '-1', '-2']);
    const before = await Promise.all(names.map(view));
    const isReal = platform.name === 'libvirt';
    if (isReal)
      await inEach(
        names,
        `${DISKS}; mke2fs $data 8192; mount -t ext4 $data /data; echo kept >/data/file; umount /data`,
      );
    await set({ image: await nextImage() });
    await s.tf.apply();

    const histories = await Promise.all(names.map((name) => platform.powerHistory(name)));
    const restarts = histories.flatMap((history) => history.slice(1)).sort((a, b) => a.at - b.at);
    expect(restarts.map(({ running }) => running)).toEqual([false, true, false, true, false, true]);
    for (const [at, { uuid, nics, disks }] of before.entries()) {
      expect(await view(names[at])).toMatchObject({ uuid, nics, disks: { scsi1: disks.scsi1 } });
      expect((await view(names[at])).disks.scsi0.volume).not.toBe(disks.scsi0.volume);
    }
    const read = `${DISKS}; mount -t ext4 $data /data; cat /data/file; dd if=$system bs=4 skip=${63 * 2 ** 18} count=1`;
    if (isReal) expect(await inEach(names, read)).toEqual(names.map(() => 'kept\nnnnn'));
    await destroy(s, names);
  },
  { oneCli: true },
);

scenario(
  'example: a database keeps its data disk when a new image replaces its VM',
  async (s) => {
    const { names, set } = await open(s, 'database', ['']);
    const before = await view(names[0]);
    await set({ image: await publish('newer.img.gz', gzipSync(guest, { level: 1 })), protect: false });
    await s.tf.apply();
    const after = await view(names[0]);
    expect(after.uuid).not.toBe(before.uuid);
    expect(after.disks.scsi1).toEqual(before.disks.scsi1);
    await destroy(s, names);
  },
  { oneCli: true, slowOn: 'libvirt' },
);

scenario('example: one module runs on every platform', async (s) => {
  const { names } = await open(s, 'portable', ['']);
  expect(await s.tf.output('address')).toBe(await leaseOf(names[0]));
  expect((await view(names[0])).disks).toMatchObject({ scsi0: { sizeMiB: 8192 }, scsi1: { sizeMiB: 1024 } });
  await destroy(s, names);
});
