// What guests and administrators do to data on vSphere. A mark is text at the start of a disk's extent, which the
// simulator keeps in a local directory.
import { randomUUID } from 'node:crypto';
import { open, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { OutsideData } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';
import { type Admin, list } from './admin.ts';

const { signal } = new AbortController();
const MARK = /^mark-[0-9a-f-]{36}/;
const EXTENT = '-flat.vmdk';
const lacking = () => Promise.reject(new Error('vSphere has no external snapshots.'));
const chainOf = (backing: Json): string[] => (backing ? [backing.fileName, ...chainOf(backing.parent)] : []);

/** Other tests make and delete files meanwhile, so one that cannot be opened has no mark. */
async function markIn(path: string) {
  const file = await open(path).catch(() => undefined);
  const start = await file?.read(Buffer.alloc(64), 0, 64, 0).finally(() => file.close());
  return start && MARK.exec(start.buffer.toString('latin1'))?.[0];
}

/** Unlike a recursive `readdir`, it outlasts a directory that goes while it is read. */
async function extentsBelow(root: string, below = ''): Promise<string[]> {
  const entries = await readdir(join(root, below), { withFileTypes: true }).catch(() => []);
  const found = entries.map((entry) => {
    const path = join(below, entry.name);
    return entry.isDirectory() ? extentsBelow(root, path) : path.endsWith(EXTENT) ? [path] : [];
  });
  return (await Promise.all(found)).flat();
}

export function outsideData(admin: Admin): OutsideData {
  const { inventory, session } = admin.client;
  const directories = new Map<string, string>();

  async function localDirectories() {
    for (const { name, ref } of (await inventory.tree(signal, () => directories.size > 0)).all('datastore')) {
      if (!directories.has(name)) directories.set(name, (await admin.read(ref, 'summary')).summary.url);
    }
    return directories;
  }

  async function extentOf(volume: string) {
    const [, datastore, file] = /^\[(.*?)\] (.*)$/.exec(volume);
    return join((await localDirectories()).get(datastore), file.replace(/\.vmdk$/, EXTENT));
  }

  async function marks() {
    const found = new Map<string, string[]>();
    for (const [datastore, root] of await localDirectories()) {
      for (const extent of await extentsBelow(root)) {
        const mark = await markIn(join(root, extent));
        if (mark) found.set(mark, [...(found.get(mark) ?? []), `[${datastore}] ${extent.replace(EXTENT, '.vmdk')}`]);
      }
    }
    return found;
  }

  async function onDisk(method: string, name: string, more: Json = {}) {
    const datacenter = (await inventory.tree(signal)).datacenter.ref;
    await admin.task(method, await session.manager('virtualDiskManager'), { name, datacenter, ...more });
  }

  async function diskWith(name: string, volume: string) {
    return (await admin.devices(name, /^VirtualDisk$/)).find(({ backing }) => chainOf(backing).includes(volume));
  }

  const diskIn = async (name: string, slot: string) => diskWith(name, (await admin.view(name)).disks[slot].volume);
  const change = (name: string, operation: string, device: Json) =>
    admin.reconfigure(name, { deviceChange: { operation, device } });

  async function holdersOf(volume: string): Promise<string[]> {
    const holds = ({ file, parents }: Json) => [file, ...list(parents)].includes(volume);
    const vms: Json[] = await admin.control('GET', 'vms');
    return vms.filter(({ disks }) => Object.values(disks).some(holds)).map(({ name }) => name);
  }

  async function snapshotsOf(name: string): Promise<Json[]> {
    const vm = await admin.find(name);
    const all = (trees: Json): Json[] => list(trees).flatMap((tree) => [tree, ...all(tree.childSnapshotList)]);
    return vm ? all((await admin.read(vm.ref, 'snapshot')).snapshot?.rootSnapshotList) : [];
  }

  async function onSnapshot(method: string, name: string, snapshot: string, parameters: Json = {}) {
    await admin.task(method, (await snapshotsOf(name)).find((each) => each.name === snapshot).snapshot, parameters);
  }

  async function unregister(name: string) {
    const ref = await admin.ref(name);
    const place = await admin.read(ref, 'config.files', 'parent', 'resourcePool', 'runtime.host');
    await session.call('UnregisterVM', ref);
    return async () => {
      const { resourcePool: pool, 'runtime.host': host, 'config.files': files } = place;
      await admin.task('RegisterVM_Task', place.parent, { path: files.vmPathName, asTemplate: false, pool, host });
    };
  }

  return {
    async mark(volume) {
      const text = `mark-${randomUUID()}`;
      await writeFile(await extentOf(volume), text, { flag: 'r+' });
      return text;
    },
    markOn: async (volume) => markIn(await extentOf(volume)),
    find: async (mark) => (await marks()).get(mark) ?? [],
    marks,

    makeVm: (name, disks = 0) => admin.makeVm({ name, cpus: 1, memoryMiB: 128, description: '', disks, nics: 0 }),
    async attach(name, slot, fileName) {
      const [controller] = await admin.devices(name, /SCSIController|LsiLogic/);
      await change(name, 'add', {
        $type: 'VirtualDisk',
        key: -10,
        backing: { $type: 'VirtualDiskFlatVer2BackingInfo', fileName, diskMode: 'persistent' },
        controllerKey: controller.key,
        unitNumber: Number(slot.replace('scsi', '')),
        capacityInKB: 0,
      });
    },
    detach: async (name, slot) => change(name, 'remove', await diskIn(name, slot)),
    deleteVolume: (volume) => onDisk('DeleteVirtualDisk_Task', volume),
    async replaceWithStranger(volume) {
      const { capacity } = (await admin.control('GET', 'files'))[volume];
      await onDisk('DeleteVirtualDisk_Task', volume);
      const spec = { $type: 'FileBackedVirtualDiskSpec', diskType: 'thin', adapterType: 'lsiLogic' };
      await onDisk('CreateVirtualDisk_Task', volume, { spec: { ...spec, capacityKb: capacity / 1024 } });
      // A VM reports a disk as it was when it last opened it.
      for (const name of await holdersOf(volume)) await change(name, 'edit', await diskWith(name, volume));
    },
    async grow(volume, sizeMiB) {
      const [name] = await holdersOf(volume);
      if (!name) return onDisk('ExtendVirtualDisk_Task', volume, { newCapacityKb: sizeMiB * 1024 });
      const size = { capacityInKB: sizeMiB * 1024, capacityInBytes: sizeMiB * 2 ** 20 };
      await change(name, 'edit', { ...(await diskWith(name, volume)), ...size });
    },
    async move(name, slot, storage) {
      const disk = {
        diskId: (await diskIn(name, slot)).key,
        datastore: (await admin.entity('datastore', storage)).ref,
      };
      await admin.task('RelocateVM_Task', name, { spec: { disk } });
      return (await admin.view(name)).disks[slot].volume;
    },

    snapshot: (name, snapshot) => admin.snapshot(name, snapshot),
    snapshots: async (name) => (await snapshotsOf(name)).map((each) => each.name).sort(),
    revert: (name, snapshot) => onSnapshot('RevertToSnapshot_Task', name, snapshot),
    deleteSnapshot: (name, snapshot) => onSnapshot('RemoveSnapshot_Task', name, snapshot, { removeChildren: false }),
    externalSnapshot: lacking,
    commitSnapshot: lacking,

    async restoreWithNewUuid(name) {
      await admin.reconfigure(name, { uuid: randomUUID(), instanceUuid: randomUUID() });
      await (await unregister(name))();
    },
    unregister,
    async spareStorage(name) {
      const setAccessible = (accessible: boolean) => admin.control('POST', `datastores/${name}`, { accessible });
      await setAccessible(true);
      await admin.entity('datastore', name);
      await localDirectories();
      return { name, takeAway: () => setAccessible(false), bringBack: () => setAccessible(true) };
    },

    mountIso: (name, fileName) =>
      change(name, 'add', {
        $type: 'VirtualCdrom',
        key: -30,
        backing: { $type: 'VirtualCdromIsoBackingInfo', fileName },
        connectable: { startConnected: true, allowGuestControl: true, connected: false },
        controllerKey: 201,
        unitNumber: 0,
      }),
    media: async (name) => (await admin.devices(name, /Cdrom$/)).flatMap(({ backing }) => backing.fileName || []),
    async setProtection(name, isProtected) {
      const { uuid, description } = await admin.view(name);
      const mark = new RegExp(`\\s*\\[steady ${uuid}: protected\\]`);
      const notes = description.replace(mark, '');
      await admin.reconfigure(name, { annotation: isProtected ? `${notes}\n\n[steady ${uuid}: protected]` : notes });
      const entity = await admin.ref(name);
      for (const { key, value } of list((await admin.read(entity, 'customValue')).customValue)) {
        if (!mark.test(value)) continue;
        await session.call('SetField', await session.manager('customFieldsManager'), { entity, key, value: '' });
      }
    },
  };
}
