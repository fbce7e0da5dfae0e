import { existsSync } from 'node:fs';
import { copyFile, readFile, rm } from 'node:fs/promises';
import { vi } from 'vitest';
import { GUEST } from '../../scripts/lib/paths.ts';
import { child, children, parseXml, text, type XmlElement } from '../../src/platforms/shared/xml.ts';
import type { TemplateRequest, TestPlatform, VmView } from '../conformance/platform.ts';
import { outsideData, poolOf } from './outside-data.ts';
import { pendingBetween } from './pending.ts';
import {
  edit,
  exec,
  IMAGES,
  inGuest,
  liveXml,
  SECOND_POOL,
  startInGuest,
  stored,
  virsh,
  virshWith,
  virtualSize,
} from './virsh.ts';

const NETWORKS: [string, string] = ['default', 'bridged'];
const letter = (index: number) => String.fromCharCode(97 + index);
const devices = (domain: XmlElement, name: string) => children(child(domain, 'devices'), name);
const fileOf = (disk: XmlElement) => child(disk, 'source')?.attributes.file ?? '';
const hardDisks = (domain: XmlElement) => devices(domain, 'disk').filter((disk) => disk.attributes.device === 'disk');
const aliasedSlot = (device: XmlElement) => /^ua-(.*)/.exec(child(device, 'alias')?.attributes.name ?? '')?.[1];
const notes = (domain: XmlElement, name: string) =>
  children(child(domain, 'metadata', 'steady:vm'))
    .filter((note) => note.attributes.name === name)
    .map((note) => text(note));

async function ifExists<T>(command: Promise<T>) {
  return command.catch((error) => {
    if (/failed to get domain|Domain not found/.test(error.message)) return undefined;
    throw error;
  });
}

/** A domain as someone would write it, without aliases. `extra` goes among its devices. */
export async function defineByHand(
  { name, bootable, cpus, memoryMiB, description, disks, nics }: TemplateRequest,
  extra = '',
) {
  let xml = '';
  for (let index = 0; index < disks; index++) {
    const path = `${IMAGES}/${name}-${index}.qcow2`;
    if (index === 0 && bootable) {
      await copyFile(`${GUEST}/guest.qcow2`, path);
      await exec('qemu-img', 'resize', path, '1G');
    } else await exec('qemu-img', 'create', '-f', 'qcow2', path, '1G');
    xml += `<disk type='file'><driver name='qemu' type='qcow2'/><source file='${path}'/><target dev='sd${letter(index)}' bus='scsi'/></disk>`;
  }
  for (const network of NETWORKS.slice(0, nics)) {
    xml += `<interface type='network'><source network='${network}'/><model type='virtio'/></interface>`;
  }
  await virshWith(
    `<domain type='qemu'><name>${name}</name><description>${description}</description>
      <memory unit='MiB'>${memoryMiB}</memory><vcpu>${cpus}</vcpu>
      <os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/><apic/></features>
      <devices><controller type='scsi' model='virtio-scsi'/>${xml}${extra}
        <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
      </devices></domain>`,
    'define',
  );
}

async function disksOf(domain: XmlElement) {
  const entries = hardDisks(domain).map(async (disk) => {
    const { bus, dev = '' } = child(disk, 'target')?.attributes ?? {};
    const volume = fileOf(disk);
    const sizeMiB = existsSync(volume) ? (await virtualSize(volume)) / 2 ** 20 : 0;
    const storage = poolOf(volume);
    return [aliasedSlot(disk) ?? `${bus}${dev.charCodeAt(2) - 97}`, { volume, sizeMiB, storage }];
  });
  return Object.fromEntries(await Promise.all(entries));
}

/** As the guide says: by alias, else as pinned in the metadata, else in the lowest free slot. */
function nicsOf(domain: XmlElement) {
  const nics: VmView['nics'] = {};
  const found = devices(domain, 'interface').map((nic) => {
    const mac = child(nic, 'mac')?.attributes.address ?? '';
    const { network, bridge } = child(nic, 'source')?.attributes ?? {};
    return {
      slot: aliasedSlot(nic) ?? notes(domain, `slot.nics.${mac}`)[0],
      mac,
      network: network ?? bridge ?? 'user',
    };
  });
  for (const { slot, ...nic } of found.toSorted((a, b) => Number(!a.slot) - Number(!b.slot))) {
    let free = 0;
    while (nics[`net${free}`]) free++;
    nics[slot ?? `net${free}`] = nic;
  }
  return nics;
}

async function view(name: string): Promise<VmView | undefined> {
  // One virsh for all three, since starting it costs more than they do.
  const quoted = `'${name.replaceAll("'", `'"'"'`)}'`;
  const commands = ['dumpxml --inactive --security-info', 'dumpxml --security-info', 'dominfo'];
  const output = await ifExists(virsh(commands.map((command) => `${command} ${quoted}`).join('; ')));
  if (!output) return undefined;
  const both = output.split(/(?<=^<\/domain>)$/m).map((part) => part.trim());
  const [domain, live] = [parseXml(both[0]), parseXml(both[1])];
  const uuid = text(child(domain, 'uuid')) ?? '';
  const running = live.attributes.id !== undefined;
  const vcpu = child(domain, 'vcpu');
  return {
    id: uuid,
    uuid,
    running,
    boot: running ? await readFile(`/run/libvirt/qemu/${name}.pid`, 'utf8') : '',
    template: notes(domain, 'template').length > 0,
    description: text(child(domain, 'description')) ?? '',
    tags: notes(domain, 'tag').sort(),
    cpus: Number(vcpu?.attributes.current ?? text(vcpu)),
    memoryMiB: Number(text(child(domain, 'memory'))) / 1024,
    firmware: child(domain, 'os')?.attributes.firmware === 'efi' ? 'efi' : 'bios',
    disks: await disksOf(domain),
    nics: nicsOf(domain),
    pending: running ? pendingBetween(domain, live) : [],
    definition: `${both[0]}\n${/^Autostart:.*/m.exec(both[2])}`,
  };
}

const isRunning = async (name: string) => (await virsh('domstate', name)) !== 'shut off';
const providerFor = (uri: string) => `provider "steady" {
  libvirt { uri = "${uri}" }
  storage = "default"
}`;

export async function openPlatform(): Promise<TestPlatform> {
  return {
    name: 'libvirt',
    provider: providerFor('qemu:///system'),
    providerSettings: { storage: 'default', libvirt: { uri: 'qemu:///system' } },
    unreachableProvider: providerFor('qemu:///system?socket=/run/no-daemon-here'),
    networks: NETWORKS,
    storages: ['default', SECOND_POOL.name],
    lacks: (await virsh('domcapabilities', '--virttype', 'qemu')).includes('<value>spice</value>')
      ? {}
      : { spice: 'This QEMU has no SPICE.' },
    data: outsideData({ view, defineByHand }),
    makeTemplate: defineByHand,
    view,
    async powerHistory(name) {
      const log = await readFile(`/var/log/libvirt/qemu/${name}.log`, 'utf8').catch(() => '');
      return [...log.matchAll(/^(\S+) (\S+)\+0000: (starting up|shutting down)/gm)].map(([, day, time, event]) => ({
        at: Date.parse(`${day}T${time}Z`),
        running: event === 'starting up',
      }));
    },
    volumeExists: async (volume) => existsSync(volume),
    // dnsmasq tells libvirt of a lease only after the guest has it.
    leasedAddress: (_name, mac) =>
      vi.waitUntil(async () => /ipv4\s+([\d.]+)/.exec(await virsh('net-dhcp-leases', NETWORKS[0], '--mac', mac))?.[1], {
        timeout: 30_000,
        interval: 250,
      }),
    outside: {
      setMemory: (name, memoryMiB) =>
        edit(name, (xml) => xml.replace(/<(memory|currentMemory) unit='KiB'>\d+/g, `<$1 unit='MiB'>${memoryMiB}`)),
      async setDescription(name, description) {
        await virsh(
          'desc',
          name,
          '--config',
          ...((await isRunning(name)) ? ['--live'] : []),
          '--new-desc',
          description,
        );
      },
      async addNic(name) {
        await virsh('attach-interface', name, 'network', NETWORKS[0], '--model', 'virtio', '--config');
      },
      async attachDisk(name, slot) {
        const [, bus = '', index] = /^(\D+)(\d+)$/.exec(slot) ?? [];
        const volume = `foreign-${name}-${slot}.qcow2`;
        await virsh('vol-create-as', 'default', volume, '1G', '--format', 'qcow2');
        const target = `${bus === 'virtio' ? 'vd' : 'sd'}${letter(Number(index))}`;
        await virsh(
          'attach-disk',
          name,
          `${IMAGES}/${volume}`,
          target,
          '--targetbus',
          bus,
          '--subdriver',
          'qcow2',
          '--persistent',
        );
        return `${IMAGES}/${volume}`;
      },
      async addUnmodelled(name) {
        const title = '<title>Set by hand</title>';
        await edit(name, (xml) => xml.replace(/<title>.*<\/title>/, '').replace('</uuid>', `</uuid>${title}`));
        return title;
      },
      powerOn: async (name) => void (await virsh('start', name)),
      powerOff: async (name) => void (await virsh('destroy', name)),
      async silenceAgent(name) {
        await startInGuest(name, 'sleep 0.2; kill -STOP $PPID');
        await new Promise((resolve) => setTimeout(resolve, 1000));
      },
      async ignoreShutdown(name) {
        if ((await liveXml(name)).includes("state='connected'")) await inGuest(name, 'echo "#!/bin/sh" >/bin/shutdown');
      },
      async delete(name) {
        const domain = await ifExists(stored(name));
        if (!domain) return;
        if (await isRunning(name)) await virsh('destroy', name);
        await virsh('undefine', name, '--nvram', '--snapshots-metadata', '--managed-save');
        for (const path of hardDisks(domain).map(fileOf).filter(Boolean))
          await virsh('vol-delete', path).catch(() => rm(path, { force: true }));
      },
    },
  };
}
