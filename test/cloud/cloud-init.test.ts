// Debian's own cloud-init, in a guest that boots from an xz image.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'vitest';
import { CLOUD_GUEST } from '../../scripts/lib/paths.ts';
import { type Scenario, scenario } from '../conformance/scenario.ts';
import { exec, inGuest } from '../libvirt/virsh.ts';
import { publish } from '../support/web-server.ts';

const { url, checksum } = await publish('cloud.img.xz', await readFile(join(CLOUD_GUEST, 'cloud.qcow2.xz')));
// Emulated, a boot takes about a minute of CPU time.
const OPTIONS = { oneCli: true, timeout: 20 * 60_000 };
const KEYS = [
  'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops@example.com',
  'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf on: "call"',
];

const IMAGE = `
  resource "steady_image" "cloud" {
    url      = "${url}"
    checksum = "${checksum}"
  }`;
const WAITING = `
  wait_for = { cloud_init = true }
  timeouts = { create = "8m", update = "8m" }`;

function writeVm(s: Scenario, name: string, settings: string, others = '') {
  return s.write(`${IMAGE}
    resource "steady_vm" "vm" {
      name   = "${name}"
      memory = "384MiB"
      agent  = true
      disks  = { scsi0 = { image = steady_image.cloud.id } }
      ${WAITING}
      ${settings}
    }
    ${others}`);
}

scenario(
  'the guest has what was asked for, keeps its host keys through a reseed, and its clone gets new ones',
  async (s) => {
    const [name, heir] = [s.name('cloud'), s.name('heir')];
    await s.tf.write('\uFEFF#cloud-config\r\nruncmd:\r\n  - echo ran >>/root/result\r\n\r\n', 'vendor.yaml');
    const write = async (address: string, keys: string[], more = '', others = '') => {
      await s.tf.write(`\uFEFF${keys.join('\r\n')}\r\n\r\n`, 'my keys.pub');
      const settings = `
        nics = {
          net0 = { network = "bridged", ipv4 = { address = "198.51.100.7/24" } }
          net1 = { network = "default", ipv4 = { address = "${address}/24", gateway = "192.168.122.1" } }
        }
        cloud_init = {
          user        = "ops"
          password_wo = "${keys.length > 1 ? 'never sent' : 'no: #secret'}"
          ssh_keys    = [file("my keys.pub")]
          vendor_data = file("vendor.yaml")
        }`;
      await writeVm(s, name, `${settings}\n${more}`, others);
    };
    const hostKey = (guest: string) => inGuest(guest, 'cat /etc/ssh/ssh_host_ed25519_key.pub');
    const expectPassword = async (guest: string) => {
      const hash = await inGuest(guest, 'getent shadow ops | cut -d: -f2');
      expect(await exec('openssl', 'passwd', '-6', '-salt', hash.split('$')[2], 'no: #secret')).toBe(hash);
    };
    await write('192.168.122.250', KEYS.slice(0, 1));
    await s.tf.apply();
    const { interfaces } = await s.tf.state('steady_vm.vm');
    const addressOn = (slot: string) =>
      inGuest(name, `ip -br -4 address show "$(ip -br link | grep ${interfaces[slot].mac} | cut -d' ' -f1)"`);

    expect(await inGuest(name, 'hostname; cat /root/result ~ops/.ssh/authorized_keys')).toBe(
      `${name}\nran\n${KEYS[0]}`,
    );
    expect(await addressOn('net0')).toMatch(/ 198\.51\.100\.7\/24$/);
    expect(await addressOn('net1')).toMatch(/ 192\.168\.122\.250\/24$/);
    expect(await inGuest(name, 'ip route show default')).toContain('via 192.168.122.1');
    const original = await hostKey(name);
    expect(original).toMatch(/^ssh-ed25519 /);

    await write('192.168.122.251', KEYS);
    await s.tf.apply();
    expect(await addressOn('net1')).toMatch(/ 192\.168\.122\.251\/24$/);
    expect((await inGuest(name, 'cat ~ops/.ssh/authorized_keys')).split('\n').sort()).toEqual(KEYS.toSorted());
    expect([await hostKey(name), await inGuest(name, 'cat /root/result')]).toEqual([original, 'ran\nran']);
    await expectPassword(name);
    expect(await inGuest(name, 'grep -F WARNING /var/log/cloud-init.log')).toBe('');

    // The clone inherits the whole seed, and gets it on a config drive.
    const clone = `
      resource "steady_cloned_vm" "heir" {
        name       = "${heir}"
        clone      = { vm = steady_vm.vm.id }
        cloud_init = { format = "configdrive" }
        ${WAITING}
      }`;
    await write('192.168.122.251', KEYS, 'power = "off"', clone);
    await s.tf.apply();
    expect(await inGuest(heir, 'hostname; cat /root/result')).toBe(`${heir}\nran\nran\nran`);
    expect(await inGuest(heir, 'cat /var/lib/cloud/instance/datasource; ip -br -4 address')).toMatch(
      /ConfigDrive.*192\.168\.122\.251\/24/s,
    );
    expect(await hostKey(heir)).toMatch(/^ssh-ed25519 /);
    expect((await hostKey(heir)).split(' ')[1]).not.toBe(original.split(' ')[1]);
    await expectPassword(heir);
  },
  OPTIONS,
);

scenario(
  "a failure of raw user data is reported in cloud-init's words",
  async (s) => {
    const name = s.name('failing');
    await writeVm(s, name, 'cloud_init = { user_data = "#!/bin/sh\\r\\necho ran >/root/result\\r\\nexit 3\\r\\n" }');
    expect(await s.tf.applyError()).toMatch(/cloud-init failed.*scripts.user.*untaint/s);
    expect(await inGuest(name, 'cat /root/result')).toBe('ran');
    expect((await s.tf.instance('steady_vm.vm')).status).toBe('tainted');
  },
  { ...OPTIONS, slowOn: 'libvirt' },
);
