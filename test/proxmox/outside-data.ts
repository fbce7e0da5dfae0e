// What guests and administrators do to data on Proxmox VE. A mark is the sandbox's name for a volume's content.
import type { Sandbox } from '../../src/sandbox/types.ts';
import type { OutsideData } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';
import type { CallVm } from './server.ts';

const DRIVE = /^(scsi|virtio|sata|ide)\d+$/;
const volumeIn = (drive: string) => drive.split(',')[0];
const lacking = () => Promise.reject(new Error('Proxmox has no external snapshots.'));

export function outsideData(sandbox: Sandbox, call: CallVm, freeId: () => number): OutsideData {
  const vm = (name: string) => sandbox.vms().find(({ config }) => config.name === name);
  const set = async (name: string, params: Json) => void (await call(name, 'PUT', '/config', params));

  function locate(volid: string) {
    const found = sandbox.volumes().find((each) => each.volid === volid);
    if (!found) throw new Error(`There is no volume ${volid}.`);
    return { ...found, content: `/nodes/${found.node ?? 'pve'}/storage/${volid.split(':')[0]}/content` };
  }

  async function marks() {
    const found = new Map<string, string[]>();
    for (const { dataId, volid } of sandbox.volumes()) found.set(dataId, [...(found.get(dataId) ?? []), volid]);
    return found;
  }

  async function deleteVolume(volid: string) {
    await sandbox.call('DELETE', `${locate(volid).content}/${volid}`);
  }

  return {
    mark: async (volid) => sandbox.writeData(volid, locate(volid).node),
    markOn: async (volid) => sandbox.volumes().find((each) => each.volid === volid)?.dataId,
    find: async (mark) => (await marks()).get(mark) ?? [],
    marks,

    async makeVm(name, disks = 0) {
      const drives = Array.from({ length: disks }, (_, at) => [`scsi${at}`, 'local-lvm:1']);
      await sandbox.addVm({ vmid: freeId(), config: { name, memory: 128, ...Object.fromEntries(drives) } });
    },
    attach: (name, slot, volid) => set(name, { [slot]: volid }),
    detach: (name, slot) => set(name, { delete: slot }),
    deleteVolume,
    async replaceWithStranger(volid) {
      const { content, format, size } = locate(volid);
      const filename = volid.split(/[:/]/).at(-1);
      await deleteVolume(volid);
      // Proxmox tells a volume's age in whole seconds, and no administrator is quicker than that.
      await new Promise((resolve) => setTimeout(resolve, 1001 - (Date.now() % 1000)));
      await sandbox.call('POST', content, { vmid: filename.split('-')[1], filename, format, size: `${size / 1024}` });
    },
    async grow(volid, sizeMiB) {
      const [holder] = sandbox.vms().flatMap(({ config }) =>
        Object.keys(config)
          .filter((key) => DRIVE.test(key) && volumeIn(config[key]) === volid)
          .map((disk) => ({ name: config.name, disk })),
      );
      if (holder) return call(holder.name, 'PUT', '/resize', { disk: holder.disk, size: `${sizeMiB}M` });
      // The API resizes only through a VM.
      const vmid = freeId();
      const name = `resizer-${vmid}`;
      await sandbox.addVm({ vmid, node: locate(volid).node, config: { name, scsi0: volid } });
      await call(name, 'PUT', '/resize', { disk: 'scsi0', size: `${sizeMiB}M` });
      await call(name, 'DELETE', '');
    },
    async move(name, disk, storage) {
      await call(name, 'POST', '/move_disk', { disk, storage, delete: 1 });
      return volumeIn(vm(name).config[disk]);
    },

    snapshot: (name, snapname) => call(name, 'POST', '/snapshot', { snapname }),
    snapshots: async (name) => vm(name)?.snapshots.sort() ?? [],
    revert: (name, snapshot) => call(name, 'POST', `/snapshot/${snapshot}/rollback`),
    deleteSnapshot: (name, snapshot) => call(name, 'DELETE', `/snapshot/${snapshot}`),
    externalSnapshot: lacking,
    commitSnapshot: lacking,

    restoreWithNewUuid: (name) => set(name, { smbios1: `uuid=${crypto.randomUUID()}` }),
    async unregister(name) {
      const putBack = sandbox.unregisterVm(vm(name).vmid);
      return async () => putBack();
    },
    async spareStorage(name) {
      await sandbox.call('POST', '/storage', {
        storage: name,
        type: 'nfs',
        server: '192.0.2.9',
        export: `/${name}`,
        content: 'images,iso,import',
      });
      return {
        name,
        takeAway: async () => sandbox.setStorageOnline(name, false),
        bringBack: async () => sandbox.setStorageOnline(name, true),
      };
    },

    mountIso: (name, volid) => set(name, { ide2: `${volid},media=cdrom` }),
    media: async (name) =>
      Object.entries(vm(name).config)
        .filter(([key, drive]) => DRIVE.test(key) && drive.includes('media=cdrom'))
        .map(([, drive]) => volumeIn(drive))
        .filter((volid) => volid !== 'none'),
    setProtection: (name, isProtected) => set(name, { protection: Number(isProtected) }),
  };
}
