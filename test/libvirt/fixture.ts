// The platform's side of a release's fixtures: the XML of each object, and each file but for its content.

import { chmod, type FileHandle, open, rm, stat, writeFile } from 'node:fs/promises';
import type { Json } from '../support/cli-output.ts';
import { exec, imageInfo, storedXml, virsh, virshWith } from './virsh.ts';

/** `start` is where a qcow2 of version 3 has its first header extension. */
async function withHeader<T>(path: string, use: (head: Buffer, start: number, file: FileHandle) => T) {
  const file = await open(path, 'r+');
  try {
    const { buffer } = await file.read(Buffer.alloc(4096), 0, 4096, 0);
    return await use(buffer, buffer.readUInt32BE(100), file);
  } finally {
    await file.close();
  }
}

/** Steady's header extension, byte for byte. The rest of a header says where that very file has its tables. */
function extensionOf(path: string) {
  return withHeader(path, (head, start) => {
    const at = head.indexOf('StdY', start);
    return at < 0 ? undefined : head.toString('hex', at, at + 8 + Math.ceil(head.readUInt32BE(at + 4) / 8) * 8);
  });
}

function addExtension(path: string, hex: string) {
  return withHeader(path, (head, start, file) => {
    const extensions = Buffer.concat([Buffer.from(hex, 'hex'), head.subarray(start)]);
    return file.write(extensions, 0, extensions.length, start);
  });
}

const CREATION_TIME = /(?<=<creationTime>)\d+/;
const snapshotXml = (vm: string, name: string) => virsh('snapshot-dumpxml', '--security-info', vm, name);

async function dateSnapshot(vm: string, name: string, creationTime: string) {
  const file = `/run/${vm}-${name}.xml`;
  await writeFile(file, (await snapshotXml(vm, name)).replace(CREATION_TIME, creationTime));
  await virsh('snapshot-create', vm, file, '--redefine', '--current').finally(() => rm(file));
}

export async function capture(objects: (type: string) => Json[]) {
  const each = (type: string, read: (state: Json) => Promise<Json>) => Promise.all(objects(type).map(read));
  const vms = await each('vms', async ({ id, power_state }) => ({
    id,
    running: power_state === 'on',
    xml: (await storedXml(id)).split('\n'),
  }));
  const held = [...JSON.stringify(vms).matchAll(/<source file='(.*?)'/g)].map(([, path]) => path);
  const paths = new Set([...held, ...[...objects('steady_image'), ...objects('steady_disk')].map(({ id }) => id)]);
  const describe = async (path: string) => {
    const { format, 'virtual-size': size, 'format-specific': specific } = await imageInfo(path);
    const compat = specific?.data.compat;
    const mode = ((await stat(path)).mode & 0o7777).toString(8);
    return { path, format, size, mode, compat, extension: compat === '1.1' ? await extensionOf(path) : undefined };
  };
  // A pool's figures are those of the machine that records.
  const definition = async (kind: string, id: string) => ({
    kind,
    id,
    xml: (await virsh(`${kind}-dumpxml`, '--inactive', id))
      .split('\n')
      .filter((line) => !line.includes("unit='bytes'")),
  });
  return {
    definitions: [
      ...(await each('steady_storage', ({ id }) => definition('pool', id))),
      ...(await each('steady_network', ({ id }) => definition('net', id))),
    ],
    files: await Promise.all([...paths].map(describe)),
    vms,
    snapshots: await each('steady_snapshot', async ({ vm_id, name, description }) => {
      const [creationTime] = CREATION_TIME.exec(await snapshotXml(vm_id, name));
      return { vm_id, name, description, creationTime };
    }),
  };
}

export async function restore({ definitions, files, vms, snapshots }: Json) {
  for (const { kind, id, xml } of definitions) {
    // libvirt chose the recorded bridge, and another test's network may have that name now.
    await virshWith(xml.join('\n').replace(/<bridge name='virbr\d+'/, "<bridge name='kept0'"), `${kind}-define`);
    await virsh(`${kind}-start`, id, ...(kind === 'pool' ? ['--build'] : []));
    await virsh(`${kind}-autostart`, id);
  }
  for (const { path, format, size, mode, compat, extension } of files) {
    await exec('qemu-img', 'create', '-f', format, ...(compat ? ['-o', `compat=${compat}`] : []), path, `${size}`);
    if (extension) await addExtension(path, extension);
    if (mode) await chmod(path, mode);
  }
  for (const { id, running, xml } of vms) {
    await virshWith(xml.join('\n'), 'define');
    if (running) await virsh('start', id);
  }
  for (const { vm_id, name, description, creationTime } of snapshots) {
    await virsh('snapshot-create-as', vm_id, name, description);
    if (creationTime) await dateSnapshot(vm_id, name, creationTime);
  }
  return {};
}
