// The platform's side of a release's fixtures: each VM's configuration, and the volumes by name, size and time.

import type { Json } from '../support/cli-output.ts';
import { publish } from '../support/web-server.ts';
import { sandbox } from './sandbox-server.ts';

export async function capture(objects: (type: string) => Json[]) {
  const vms = objects('vms').map(({ id }) => sandbox.vm(Number(id)));
  const mentions = JSON.stringify([vms, objects('steady_image'), objects('steady_disk')]);
  const rows = (path: string) => sandbox.call('GET', path) as Promise<Json[]>;
  const volumes = sandbox
    .volumes()
    .filter(({ volid }) => mentions.includes(volid) && !volid.includes('cloudinit'))
    .map(async ({ volid, node = 'pve', size, format }) => {
      const listed = await rows(`/nodes/${node}/storage/${volid.split(':')[0]}/content`);
      return { volid, node, size, format, ctime: Number(listed.find((row) => row.volid === volid).ctime) };
    });
  const snapshots = objects('steady_snapshot').map(async ({ vm_id, name, description }) => {
    const listed = await rows(`/nodes/${sandbox.vm(Number(vm_id)).node}/qemu/${vm_id}/snapshot`);
    return { vm_id, name, description, snaptime: listed.find((row) => row.name === name).snaptime };
  });
  return {
    volumes: await Promise.all(volumes),
    vms: vms.map(({ vmid, node, config, running }) => ({ vmid, node, config, running })),
    snapshots: await Promise.all(snapshots),
  };
}

/** A template's volumes get their names when it is converted. */
const unconverted = (text: string) => text.replace(/\bbase-(?=\d+-disk)/, 'vm-');

export async function restore({ volumes, vms, snapshots }: Json) {
  for (const { volid, node, size, format } of volumes) {
    const [, storage, content, filename] = /^(.*?):(?:(.*)\/)?(.*)$/.exec(unconverted(volid));
    const at = `/nodes/${node}/storage/${storage}`;
    if (['iso', 'import'].includes(content)) {
      const { url } = await publish(filename, Buffer.alloc(size));
      await sandbox.call('POST', `${at}/download-url`, { url, content, filename });
    } else {
      await sandbox.call('POST', `${at}/content`, {
        vmid: filename.split('-')[1],
        filename,
        format,
        size: `${size / 1024}`,
      });
    }
  }
  for (const { vmid, node, config, running } of vms) {
    const { meta, parent, template, ...settings } = config;
    const params = Object.entries<string>(settings).map(([key, value]) => [
      key,
      unconverted(value).replace(/:[^,]*-cloudinit[^,]*/, ':cloudinit'),
    ]);
    const post = (below: string, more?: Json) => sandbox.call('POST', `/nodes/${node}/qemu${below}`, more);
    await post('', { vmid, ...Object.fromEntries(params) });
    if (template) await post(`/${vmid}/template`);
    if (running) await post(`/${vmid}/status/start`);
    for (const { name, description, snaptime } of snapshots.filter(({ vm_id }) => Number(vm_id) === vmid)) {
      await post(`/${vmid}/snapshot`, { snapname: name, description });
      if (snaptime) sandbox.setTime({ vmid, snapshot: name }, snaptime);
    }
  }
  for (const { volid, node, ctime } of volumes) if (ctime) sandbox.setTime({ volid, node }, ctime);
  return {};
}
