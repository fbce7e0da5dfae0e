import type { Seeds } from '../support/seeds.ts';
import { sandbox } from './sandbox-server.ts';

function find(name: string) {
  const { node, vmid, config } = sandbox.vms().find((vm) => vm.config.name === name);
  return { config, path: `/nodes/${node}/qemu/${vmid}` };
}

export const seeds: Seeds = {
  async of(name) {
    const { config, path } = find(name);
    const drives = Object.values<string>(config).filter((value) => value.includes('media=cdrom'));
    const dump = async (type: string) => String(await sandbox.call('GET', `${path}/cloudinit/dump`, { type }));
    const read = async (volume: string) =>
      volume.includes('cloudinit') && !volume.endsWith('.iso')
        ? { 'user-data': await dump('user'), 'network-config': await dump('network'), 'meta-data': await dump('meta') }
        : sandbox.volumes().find(({ volid }) => volid === volume)?.seed;
    return (await Promise.all(drives.map((drive) => read(drive.split(',')[0])))).filter(Boolean);
  },
  /** Other tools put user-data in a snippet, which the API can neither write nor read. */
  async giveForeign(name) {
    const params = { ide2: 'local-lvm:cloudinit', cicustom: 'user=local:snippets/other.yaml' };
    await sandbox.call('PUT', `${find(name).path}/config`, params);
  },
};
