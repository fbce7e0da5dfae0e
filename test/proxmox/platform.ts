// The conformance suite's view of Proxmox VE: plain API calls as root.
import type { TestPlatform, VmView } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';
import { openCluster, providerBlock } from './cluster.ts';
import { openServer } from './server.ts';

const DRIVE = /^(scsi|virtio|sata|ide)\d+$/;

function option(text: unknown, name: string) {
  return new RegExp(`(?:^|,)${name}=([^,]*)`).exec(String(text))?.[1];
}

function mebibytes(size: string) {
  const [, digits, unit] = /^([\d.]+)([KMGT]?)$/.exec(size);
  return (Number(digits) * 1024 ** (unit ? 'KMGT'.indexOf(unit) + 1 : 0)) / 1024 ** 2;
}

/**
 * Proxmox cannot change `boot` on a running VM, yet edits it by itself as devices are plugged in and out. An entry that
 * only gains drives, or loses devices that are gone, asks nothing of the guest.
 */
function bootOnlyFollowsDevices({ value, pending }: Json, config: Json) {
  const [before, after] = [value, pending].map((boot) => option(boot, 'order')?.split(';') ?? []);
  const kept = after.filter((key) => before.includes(key) || !DRIVE.test(key));
  return kept.join() === before.filter((key) => key in config).join();
}

export async function openPlatform(): Promise<TestPlatform> {
  const server = await openServer();
  const { connection, networks, storages } = server;
  let nextId = 5000;

  const lookUp = async (name: string) => {
    const found = (await server.vms()).filter((vm) => vm.name === name);
    if (found.length > 1) throw new Error(`${found.length} VMs are named ${name}.`);
    return found[0];
  };
  const call = async (name: string, method: string, below: string, params?: Json, attempts = 10): Promise<Json> => {
    const { node, vmid } = await lookUp(name);
    return server.call(method, `/nodes/${node}/qemu/${vmid}${below}`, params).catch((error) => {
      // After a quick restart, Proxmox's clean-up of the old process holds the VM's lock for a while.
      if (attempts === 1 || !error.message.includes("can't lock file")) throw error;
      return call(name, method, below, params, attempts - 1);
    });
  };
  const set = async (name: string, params: Json) => void (await call(name, 'PUT', '/config', params));

  async function powerHistory(name: string) {
    const tasks = await server.tasksOf(await lookUp(name));
    const events = tasks
      .slice(tasks.findLastIndex(({ type }) => type === 'qmdestroy') + 1)
      .filter(({ type }) => /^qm(start|stop|shutdown|reboot|reset)$/.test(type))
      .map(({ at, type }) => ({ at, running: type === 'qmstart' }));
    return events.filter(({ running }, at) => running !== (events[at - 1]?.running ?? false));
  }

  async function view(name: string): Promise<VmView | undefined> {
    const found = await lookUp(name);
    if (!found) return undefined;
    const [{ digest, ...config }, status, pending] = await Promise.all(
      ['/config', '/status/current', '/pending'].map((below) => call(name, 'GET', below)),
    );
    const index = (await server.call('GET', '/cluster/resources', { type: 'vm' })) as Json[];
    const { node, pool } = index.find(({ vmid }) => vmid === status.vmid);
    const entries = Object.entries<string>(config).sort(([a], [b]) => (a < b ? -1 : 1));
    const disks = entries.filter(([key, drive]) => DRIVE.test(key) && !drive.includes('media=cdrom'));
    const waiting = pending.filter((row) => row.pending !== undefined || row.delete);
    return {
      id: String(status.vmid),
      uuid: option(config.smbios1, 'uuid'),
      running: status.status === 'running',
      // A live migration gives the guest a new process without booting it, so the pid does not serve.
      boot: status.status === 'running' ? (found.bootId ?? `task ${(await powerHistory(name)).at(-1).at}`) : '',
      template: Boolean(config.template),
      description: config.description ?? '',
      tags: (config.tags ?? '').split(/[; ]/).filter(Boolean).sort(),
      cpus: config.vcpus ?? (config.sockets ?? 1) * (config.cores ?? 1),
      memoryMiB: Number(config.memory ?? 512),
      firmware: config.bios === 'ovmf' ? 'efi' : 'bios',
      disks: Object.fromEntries(
        disks.map(([slot, drive]) => [
          slot,
          { volume: drive.split(',')[0], storage: drive.split(':')[0], sizeMiB: mebibytes(option(drive, 'size')) },
        ]),
      ),
      nics: Object.fromEntries(
        entries
          .filter(([key]) => /^net\d+$/.test(key))
          .map(([slot, nic]) => [
            slot,
            { mac: /([0-9A-F]{2}:){5}[0-9A-F]{2}/i.exec(nic)[0].toLowerCase(), network: option(nic, 'bridge') },
          ]),
      ),
      pending: waiting
        .filter((row) => row.key !== 'boot' || !bootOnlyFollowsDevices(row, config))
        .map((row) => row.key),
      definition: [...entries, ['node', node], ['pool', pool]].map((entry) => entry.join(': ')).join('\n'),
    };
  }

  return {
    name: 'proxmox',
    provider: providerBlock(connection, storages[0]),
    providerSettings: { storage: storages[0], proxmox: connection },
    unreachableProvider: providerBlock({ ...connection, endpoint: await closedEndpoint() }),
    networks,
    storages,
    lacks: {
      ...server.lacks,
      'external snapshots': "Proxmox's snapshots leave a disk's id as it is.",
      'managed storage': 'steady_storage is for libvirt.',
    },
    data: server.data?.(call, () => nextId++),
    view,

    async makeTemplate({ name, bootable, cpus, memoryMiB, description, disks, nics }) {
      const numbered = (count: number, entry) =>
        Object.fromEntries(Array.from({ length: count }, (_, at) => entry(at)));
      const config = {
        name,
        description,
        cores: cpus,
        memory: memoryMiB,
        ostype: 'l26',
        agent: 1,
        scsihw: 'virtio-scsi-single',
        ...numbered(disks, (at) => [`scsi${at}`, `${storages[0]}:1`]),
        ...numbered(nics, (at) => [`net${at}`, `virtio,bridge=${networks[at]}`]),
      };
      await server.addVm(nextId++, config, bootable);
      await call(name, 'POST', '/template');
    },
    powerHistory,
    volumeExists: server.hasVolume,
    async leasedAddress(name, mac) {
      const { result } = await call(name, 'GET', '/agent/network-get-interfaces');
      const nic = result.find((each) => each['hardware-address'] === mac);
      return nic?.['ip-addresses'].find((each) => each['ip-address-type'] === 'ipv4')?.['ip-address'];
    },

    outside: {
      setMemory: (name, memory) => set(name, { memory }),
      setDescription: (name, description) => set(name, { description }),
      async addNic(name) {
        const { nics } = await view(name);
        const slot = Array.from({ length: 32 }, (_, at) => `net${at}`).find((each) => !nics[each]);
        await set(name, { [slot]: `virtio,bridge=${networks[0]}` });
      },
      async attachDisk(name, slot) {
        const params = { vmid: 9999, filename: `vm-9999-pvc-${crypto.randomUUID()}.raw`, size: '1G' };
        const volume = String(
          await server.call('POST', `/nodes/${server.node}/storage/${storages[1]}/content`, params),
        );
        await set(name, { [slot]: volume });
        return volume;
      },
      async addUnmodelled(name) {
        await set(name, { watchdog: 'model=i6300esb,action=reset' });
        return 'watchdog: model=i6300esb,action=reset';
      },
      async powerOn(name) {
        if (!(await lookUp(name)).running) await call(name, 'POST', '/status/start');
      },
      powerOff: (name) => call(name, 'POST', '/status/stop'),
      silenceAgent: async (name) => server.misbehave(await lookUp(name), 'silent agent'),
      ignoreShutdown: async (name) => server.misbehave(await lookUp(name), 'no shutdown'),
      async delete(name) {
        const vm = await lookUp(name);
        if (!vm) return;
        await call(name, 'POST', '/status/stop');
        await set(name, { protection: 0 });
        await server.misbehave(vm, undefined);
        await call(name, 'DELETE', '', { purge: 1 });
      },
    },
  };
}

/** The address of a sandbox that has been closed. */
async function closedEndpoint() {
  const { sandbox, close } = await openCluster();
  await close();
  return sandbox.endpoint;
}
