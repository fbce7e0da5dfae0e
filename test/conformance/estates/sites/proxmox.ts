import { sandbox } from '../../../proxmox/sandbox-server.ts';
import { platform } from '../../platform.ts';
import type { Site } from '../site.ts';

// A task that ends before its first poll saves many requests.
sandbox.configure({ taskMs: 1 });

const FIRMWARE = { efidisk0: 'efi', tpmstate0: 'tpm' };
const volumeIn = (drive: string) => drive.split(',')[0];

/** On file storage, a linked clone's volume is spelt `storage:100/base-100-disk-0.qcow2/101/vm-101-disk-0.qcow2`. */
function chainOf(volume: string) {
  const base = /^(.*\/base-[^/]+)\/./.exec(volume)?.[1];
  return base ? [volume, base] : [volume];
}

export const site: Site = {
  async guests(prefix) {
    const vms = sandbox.vms().filter(({ config }) => config.name?.startsWith(prefix));
    return vms.map(({ vmid, node, config, running, snapshots }) => {
      const drives = Object.entries(config).filter(([key]) => /^(scsi|ide|efidisk|tpmstate)\d+$/.test(key));
      const disks = drives.filter(([, drive]) => !drive.includes('media=cdrom'));
      const path = `/nodes/${node}/qemu/${vmid}`;
      return {
        uuid: /uuid=([^,]*)/.exec(config.smbios1)?.[1] ?? `${vmid}`,
        name: config.name,
        isRunning: running,
        isTemplate: Boolean(Number(config.template)),
        disks: Object.fromEntries(disks.map(([key, drive]) => [FIRMWARE[key] ?? key, chainOf(volumeIn(drive))])),
        media: drives.map(([, drive]) => volumeIn(drive)).filter((volume) => volume.endsWith('.iso')),
        snapshots,
        definition: JSON.stringify(config),
        async remove() {
          if (running) await sandbox.call('POST', `${path}/status/stop`);
          await sandbox.call('PUT', `${path}/config`, { protection: 0 });
          await sandbox.call('DELETE', path, { purge: 1 });
        },
      };
    });
  },
  mark: (volume) => (/:(iso|import)\//.test(volume) ? platform.data.markOn(volume) : platform.data.mark(volume)),
  markOn: platform.data.markOn,
};
