// An administrator at the vSphere API. It borrows the driver's transport, but none of its reading of a VM.
import { randomBytes } from 'node:crypto';
import { Client } from '../../src/platforms/vsphere/wire/client.ts';
import { anyText, type Data, type Ref } from '../../src/platforms/vsphere/wire/data.ts';
import { parsePath } from '../../src/platforms/vsphere/wire/datastores.ts';
import { resolveSettings } from '../../src/platforms/vsphere/wire/settings.ts';
import type { TemplateRequest, VmView } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';
import { realServer, realSetting, type Server } from './server.ts';

export const list = (value: Json): Json[] => [value ?? []].flat();

const signal = new AbortController().signal;
const GIB = 2 ** 30;
const NEW_CONTROLLER = {
  operation: 'add',
  device: { $type: 'ParaVirtualSCSIController', key: -1, busNumber: 0, sharedBus: 'noSharing' },
};
const BUSES = { scsi: /SCSIController|LsiLogic|BusLogic/, sata: /AHCI/, nvme: /NVME/, ide: /IDEController/ };
const PER_CONTROLLER: Record<string, number> = { scsi: 15, sata: 30, nvme: 15, ide: 2 };
const STARTS = ['VmPoweredOnEvent', 'DrsVmPoweredOnEvent'];

export class Admin {
  readonly client: Client;

  constructor(readonly server: Server) {
    this.client = new Client(resolveSettings(server, {}), () => {});
  }

  async close() {
    await this.client.close();
    this.server.stop();
  }

  /** The simulator's own switches. */
  async control(method: string, path: string, body?: unknown): Promise<Json> {
    const reply = await this.client.https.request({ method, path: `/control/${path}`, body: JSON.stringify(body) });
    if (reply.status >= 300) throw new Error(`${method} ${path}: ${reply.status} ${reply.body}`);
    return JSON.parse(reply.body.toString() || 'null');
  }

  async find(name: string) {
    const found = (await this.client.inventory.vms(signal)).filter((vm) => vm.name === name);
    if (found.length > 1) throw new Error(`There are ${found.length} VMs called ${name}.`);
    return found[0];
  }

  async ref(name: string) {
    const found = await this.find(name);
    if (!found) throw new Error(`There is no VM called ${name}.`);
    return found.ref;
  }

  async read(ref: Ref, ...paths: string[]): Promise<Json> {
    return this.client.properties.require(ref, paths);
  }

  async config(name: string): Promise<Json> {
    return (await this.read(await this.ref(name), 'config')).config;
  }

  async devices(name: string, type: RegExp) {
    return list((await this.config(name)).hardware.device).filter((device) => type.test(device.$type));
  }

  async extraConfig(name: string): Promise<Record<string, string>> {
    return Object.fromEntries(list((await this.config(name)).extraConfig).map(({ key, value }) => [key, value]));
  }

  /** The inventory paths of the VM's host, pool and folder. */
  async place(name: string) {
    const values = await this.read(await this.ref(name), 'runtime.host', 'resourcePool', 'parent');
    const tree = await this.client.inventory.tree(signal, () => false);
    const [host, pool, folder] = ['runtime.host', 'resourcePool', 'parent'].map((path) => tree.get(values[path]));
    return { host: host?.name, pool: pool?.path, folder: folder?.path };
  }

  async task(method: string, target: Ref | string, parameters: Data = {}): Promise<Json> {
    return this.client.tasks.run(method, typeof target === 'string' ? await this.ref(target) : target, parameters, {
      signal,
    });
  }

  reconfigure(name: string, spec: Data) {
    return this.task('ReconfigVM_Task', name, { spec });
  }

  setExtraConfig(name: string, key: string, value: string) {
    return this.reconfigure(name, { extraConfig: { key, value: anyText(value) } });
  }

  snapshot(name: string, snapshot: string) {
    return this.task('CreateSnapshot_Task', name, { name: snapshot, memory: false, quiesce: false });
  }

  async entity(kind: 'host' | 'resource pool' | 'datastore' | 'network', name: string) {
    return this.client.inventory.find(kind, name, signal);
  }

  rest(path: string, body?: Data): Promise<Json> {
    const service = { root: '/rest', name: 'REST API', privileges: 'needed' };
    return this.client.rest.send(service, { method: 'POST', path, body, repeatable: false });
  }

  makeCategory(name: string) {
    const create_spec = { name, description: '', cardinality: 'SINGLE', associable_types: [] };
    return this.rest('/com/vmware/cis/tagging/category', { create_spec });
  }

  async fileExists(path: string) {
    const parsed = parsePath(path);
    return parsed !== undefined && (await this.client.datastores.stat(parsed, signal)) !== undefined;
  }

  download(path: string) {
    return this.client.datastores.download(parsePath(path), 2 ** 24, AbortSignal.timeout(60_000));
  }

  async deleteFile(name: string) {
    const [manager, method] = name.endsWith('.vmdk')
      ? ['virtualDiskManager', 'DeleteVirtualDisk_Task']
      : ['fileManager', 'DeleteDatastoreFile_Task'];
    const { datacenter } = await this.client.inventory.tree(signal);
    await this.task(method, await this.client.session.manager(manager), { name, datacenter: datacenter.ref });
  }

  /** Storage vMotion of the whole VM, as the dialog does it unless told otherwise. */
  async moveStorage(name: string, datastore: string) {
    await this.task('RelocateVM_Task', name, { spec: { datastore: (await this.entity('datastore', datastore)).ref } });
  }

  async powerHistory(name: string) {
    const filter = {
      entity: { entity: await this.ref(name), recursion: 'self' },
      eventTypeId: [...STARTS, 'VmPoweredOffEvent'],
    };
    const events = await this.client.session.call('QueryEvents', await this.client.session.manager('eventManager'), {
      filter,
    });
    return list(events)
      .map((event) => ({ at: Number(event.key), running: STARTS.includes(event.$type) }))
      .sort((a, b) => a.at - b.at);
  }

  /** As in `['on', 'off', 'on']`. */
  async powerEvents(name: string) {
    return (await this.powerHistory(name)).map(({ running }) => (running ? 'on' : 'off'));
  }

  async view(name: string): Promise<VmView | undefined> {
    const vm = await this.find(name);
    if (!vm) return undefined;
    const { config, runtime } = await this.read(vm.ref, 'config', 'runtime');
    const devices = list(config.hardware.device);
    const isVcenter = await this.client.session.isVcenter();
    const tags = isVcenter ? await this.client.tagging.namesOn(vm.ref.id, signal) : [];
    const tree = await this.client.inventory.tree(signal);
    const networkOf = ({ backing }: Json) =>
      backing.port
        ? tree.all('network').find(({ values }) => values.key === backing.port.portgroupKey)?.name
        : backing.deviceName;
    const nics = devices.filter((device) => device.macAddress);
    const disks = devices.filter((device) => device.$type === 'VirtualDisk');
    const autoStart = list((await this.read(runtime.host, 'config.autoStart'))['config.autoStart']?.powerInfo);
    const { changeVersion, modified, hotPlugMemoryLimit, hotPlugMemoryIncrementSize, ...stored } = config;
    const place = [vm.path, runtime.host, await this.read(vm.ref, 'resourcePool')];
    return {
      id: vm.ref.id,
      uuid: config.instanceUuid,
      running: runtime.powerState === 'poweredOn',
      boot: String((await this.powerHistory(name)).findLast(({ running }) => running)?.at ?? ''),
      template: config.template === 'true',
      description: config.annotation ?? '',
      tags,
      cpus: Number(config.hardware.numCPU),
      memoryMiB: Number(config.hardware.memoryMB),
      firmware: config.firmware,
      disks: Object.fromEntries(disks.map((disk) => [slotOf(disk, devices), describeDisk(disk)])),
      nics: Object.fromEntries(
        nics.map((nic) => [`net${nic.unitNumber - 7}`, { mac: nic.macAddress.toLowerCase(), network: networkOf(nic) }]),
      ),
      // vSphere refuses what it cannot do at once.
      pending: [],
      definition: JSON.stringify([stored, tags, place, autoStart.filter(({ key }) => key.id === vm.ref.id)]),
    };
  }

  async nicSpec(network: string, index: number): Promise<Data> {
    const { ref, values } = await this.entity('network', network);
    const owner = values['config.distributedVirtualSwitch'] as Ref | undefined;
    const backing = owner
      ? {
          $type: 'VirtualEthernetCardDistributedVirtualPortBackingInfo',
          port: { switchUuid: (await this.read(owner, 'uuid')).uuid, portgroupKey: values.key },
        }
      : { $type: 'VirtualEthernetCardNetworkBackingInfo', deviceName: network, network: ref };
    const connectable = { startConnected: true, allowGuestControl: true, connected: true };
    const device = {
      $type: 'VirtualVmxnet3',
      key: -20 - index,
      backing,
      connectable,
      controllerKey: 100,
      unitNumber: 7 + index,
    };
    return { operation: 'add', device: { ...device, addressType: 'generated' } };
  }

  /** On a real vCenter a bootable one is a copy of STEADY_VSPHERE_GUEST. The simulator's guests all boot. */
  async makeVm({ name, cpus, memoryMiB, description, disks, nics, bootable }: TemplateRequest, more: Data = {}) {
    const { networks, storages } = this.server;
    const tree = await this.client.inventory.tree(signal);
    const hosts = tree.all('host');
    const host = hosts.find((each) => each.parent?.type === 'ClusterComputeResource') ?? hosts[0];
    const guest = bootable && realServer ? await this.copyOfGuest(name) : undefined;
    const deviceChange = [
      NEW_CONTROLLER,
      ...Array.from({ length: disks }, (_, unit) =>
        diskSpec(-1, unit, unit === 0 && guest ? guest : `[${storages[0]}]`),
      ),
      ...(await Promise.all(networks.slice(0, nics).map((network, index) => this.nicSpec(network, index)))),
    ];
    const config = {
      name,
      guestId: 'debian10_64Guest',
      annotation: description,
      files: { vmPathName: `[${storages[0]}]` },
      numCPUs: cpus,
      numCoresPerSocket: more.numCoresPerSocket,
      memoryMB: memoryMiB,
      ...more,
      deviceChange,
      firmware: 'bios',
    };
    return this.task('CreateVM_Task', tree.vmFolder.ref, { config, pool: tree.rootPoolOf(host)?.ref, host: host.ref });
  }

  async makeTemplate(request: TemplateRequest, more: Data = {}) {
    await this.client.session.call('MarkAsTemplate', await this.makeVm(request, more));
  }

  private async newFile(label: string) {
    const [datastore] = this.server.storages;
    const directory = await this.client.datastores.ensureDirectory(datastore, 'steady-tests', signal);
    return `[${datastore}] ${directory}/${label}-${randomBytes(3).toString('hex')}.vmdk`;
  }

  private async copyOfGuest(label: string) {
    const path = await this.newFile(label);
    await this.client.datastores.copyDisk(realSetting('GUEST'), path, 'thin', signal);
    return path;
  }

  /** Without `inHome` the volume is made apart from the VM; with it, as "Add new disk" would. */
  async attachDisk(name: string, slot: string, inHome = false) {
    const controller = (await this.devices(name, BUSES.scsi)).find(({ busNumber }) => Number(busNumber) === 0);
    const path = inHome ? `[${this.server.storages[0]}]` : await this.newFile(name);
    if (!inHome) await this.client.datastores.createDisk(path, GIB, signal);
    const disk = diskSpec(controller?.key ?? -1, Number(slot.replace('scsi', '')), path);
    await this.reconfigure(name, { deviceChange: controller ? disk : [NEW_CONTROLLER, disk] });
    return (await this.view(name))?.disks[slot].volume as string;
  }

  async delete(name: string) {
    const vm = await this.find(name);
    if (!vm) return;
    if (vm.values['runtime.powerState'] !== 'poweredOff') await this.task('PowerOffVM_Task', vm.ref);
    await this.task('Destroy_Task', vm.ref);
  }
}

function diskSpec(controllerKey: number, unitNumber: number, fileName: string): Data {
  const backing = { $type: 'VirtualDiskFlatVer2BackingInfo', fileName, diskMode: 'persistent', thinProvisioned: true };
  const exists = fileName.endsWith('.vmdk');
  return {
    operation: 'add',
    fileOperation: exists ? undefined : 'create',
    device: {
      $type: 'VirtualDisk',
      key: -10 - unitNumber,
      backing,
      controllerKey,
      unitNumber,
      capacityInKB: exists ? 0 : GIB / 1024,
    },
  };
}

function slotOf(disk: Json, devices: Json[]) {
  const controller = devices.find(({ key }) => key === disk.controllerKey);
  const [bus] = Object.entries(BUSES).find(([, type]) => type.test(controller.$type)) ?? ['unknown'];
  const place = bus === 'scsi' && disk.unitNumber > 7 ? disk.unitNumber - 1 : Number(disk.unitNumber);
  return `${bus}${controller.busNumber * PER_CONTROLLER[bus] + place}`;
}

/** A snapshot's delta stands for the disk beneath it. */
function describeDisk(disk: Json) {
  const directory = (backing: Json) => backing.fileName.replace(/[^/]*$/, '');
  let { backing } = disk;
  while (backing.parent && directory(backing.parent) === directory(backing)) backing = backing.parent;
  return {
    volume: backing.fileName,
    sizeMiB: disk.capacityInKB / 1024,
    storage: /^\[(.*?)\]/.exec(backing.fileName)?.[1] as string,
  };
}
