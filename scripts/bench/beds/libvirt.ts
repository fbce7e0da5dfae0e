// Stopped domains on the private libvirtd of test/rigs/with-libvirtd.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, rm, truncate, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { domainRef } from '../../../src/platforms/libvirt/daemon.ts';
import { Client } from '../../../src/platforms/libvirt/wire/client.ts';
import { FrameSplitter, FrameType } from '../../../src/platforms/libvirt/wire/frames.ts';
import { isInRig } from '../../lib/libvirt-rig.ts';
import type { Bed } from '../fleet.ts';
import { Relay } from './relay.ts';

const DAEMON_SOCKET = '/run/libvirt/libvirt-sock';
const POOL_PATH = '/var/lib/libvirt/images';

function domainXml(name: string, uuid: string, disk: string): string {
  return `<domain type='qemu'>
    <name>${name}</name><uuid>${uuid}</uuid><memory unit='GiB'>2</memory><vcpu>2</vcpu>
    <os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/><apic/></features>
    <devices>
      <controller type='scsi' model='virtio-scsi'/>
      <disk type='file'><driver name='qemu' type='raw'/><source file='${disk}'/><target dev='sda' bus='scsi'/></disk>
      <interface type='network'><source network='default'/><model type='virtio'/></interface>
      <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    </devices>
  </domain>`;
}

function callCounter(): (chunk: Buffer) => number {
  const splitter = new FrameSplitter();
  return (chunk) => splitter.push(chunk).filter(({ type }) => type === FrameType.call).length;
}

export async function openLibvirt(): Promise<Bed> {
  if (!isInRig()) throw new Error('A fleet of domains is made only inside test/rigs/with-libvirtd.');
  const folder = await mkdtemp(join(tmpdir(), 'steady-relay-'));
  const socket = join(folder, 'socket');
  const relay = new Relay(createServer(), 'connection', () => connect(DAEMON_SOCKET), callCounter);
  await once(relay.server.listen(socket), 'listening');
  const client = new Client('qemu:///system');
  const disks = new Map<string, string>();
  return {
    settings: { libvirt: { uri: `qemu:///system?socket=${socket}` } },
    inputs: {
      cpus: 2,
      memory: '2GiB',
      agent: true,
      power: 'off',
      disks: { scsi0: { size: '8GiB' } },
      nics: { net0: { network: 'default' } },
    },
    async addVm(name) {
      const [uuid, disk] = [randomUUID(), join(POOL_PATH, `${name}.raw`)];
      await writeFile(disk, '');
      await truncate(disk, 8 * 2 ** 30);
      await client.call('domainDefineXml', { xml: domainXml(name, uuid, disk), flags: 0 });
      disks.set(uuid, disk);
      return { id: uuid, uuid };
    },
    disturb: ({ uuid }) => client.call('domainSetAutostart', { domain: domainRef(uuid), autostart: true }),
    requests: () => relay.requests,
    setLatency(ms) {
      relay.latencyMs = ms;
    },
    async close() {
      for (const [uuid, disk] of disks) {
        await client.call('domainUndefine', { domain: domainRef(uuid), flags: 0 });
        await rm(disk);
      }
      client.close();
      relay.close();
      await rm(folder, { recursive: true });
    },
  };
}
