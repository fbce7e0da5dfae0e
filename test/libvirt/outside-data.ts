// What guests and administrators do to data on a libvirt host. A mark is text in one sector of the disk.
import { randomUUID } from 'node:crypto';
import { type FileHandle, mkdir, open, readdir, rename, rm, rmdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { OutsideData, SpareStorage, TemplateRequest, TestPlatform } from '../conformance/platform.ts';
import type { Json } from '../support/cli-output.ts';
import { edit, exec, IMAGES, imageInfo, storedXml, virsh, virshWith } from './virsh.ts';

/** Every pool of the tests is a directory in here, of the pool's name. */
const POOLS = dirname(IMAGES);
const NOT_POOLS = ['qemu', 'dnsmasq', 'swtpm'];
const UNMOUNTED = '.unmounted';
/** Between a partition table and the first partition. */
const MARK_AT = 512 * 1024;
const MARK = /^mark-[0-9a-f-]{36}/;
const QCOW2_OFFSET = 0x00ff_ffff_ffff_fe00n;
const QCOW2_COMPRESSED = 1n << 62n;

export const poolOf = (path: string) => (dirname(path) === IMAGES ? 'default' : basename(dirname(path)));
const directoryOf = (pool: string) => (pool === 'default' ? IMAGES : join(POOLS, pool));
const lines = (text: string) => text.split('\n').filter(Boolean);
const isRunning = async (name: string) => (await virsh('domstate', name)) !== 'shut off';

async function bytesAt(file: FileHandle, position: number, length: number) {
  return (await file.read(Buffer.alloc(length), 0, length, position)).buffer;
}

/** Where this very file keeps the marked sector, if it does. Far cheaper than a QEMU tool for every file of a pool. */
async function markPosition(file: FileHandle) {
  const header = await bytesAt(file, 0, 48);
  if (header.toString('latin1', 0, 4) !== 'QFI\xfb') return MARK_AT;
  const clusterSize = 2 ** header.readUInt32BE(20);
  const entryAt = async (position: number) => (await bytesAt(file, position, 8)).readBigUInt64BE();
  const table = Number((await entryAt(Number(header.readBigUInt64BE(40)))) & QCOW2_OFFSET);
  const entry = table ? await entryAt(table + 8 * Math.floor(MARK_AT / clusterSize)) : 0n;
  const cluster = entry & QCOW2_COMPRESSED ? 0 : Number(entry & QCOW2_OFFSET);
  return cluster ? cluster + (MARK_AT % clusterSize) : undefined;
}

/** Other tests make and delete files meanwhile, so one that cannot be read has no mark. */
async function markIn(path: string) {
  let file: FileHandle | undefined;
  try {
    file = await open(path);
    const position = await markPosition(file);
    return position ? MARK.exec((await bytesAt(file, position, 64)).toString('latin1'))?.[0] : undefined;
  } catch {
    return undefined;
  } finally {
    await file?.close();
  }
}

async function marks() {
  const found = new Map<string, string[]>();
  for (const pool of (await readdir(POOLS)).filter((name) => !NOT_POOLS.includes(name))) {
    const names = await readdir(join(POOLS, pool)).catch(() => []);
    for (const path of names.map((name) => join(POOLS, pool, name))) {
      const mark = await markIn(path);
      if (mark) found.set(mark, [...(found.get(mark) ?? []), path.replace(UNMOUNTED, '')]);
    }
  }
  return found;
}

/** The running VM that writes to a file. */
async function writerOf(path: string) {
  for (const name of lines(await virsh('list', '--name'))) {
    if ((await virsh('domblklist', name).catch(() => '')).includes(path)) return name;
  }
  throw new Error(`${path} is locked, but by no VM.`);
}

/** QEMU's tools refuse an image that a guest has open, which then has to be changed through that guest's QEMU. */
function orThroughWriter(path: string, live: (name: string) => Promise<unknown>) {
  return async (error: Error) => {
    if (!/Failed to get .*lock/.test(error.message)) throw error;
    await live(await writerOf(path));
  };
}

async function mark(path: string) {
  const text = `mark-${randomUUID()}`;
  const source = `/run/${text}`;
  await writeFile(source, text.padEnd(512), { mode: 0o644 });
  const write = `write -s ${source} ${MARK_AT} 512`;
  await exec('qemu-io', '-f', await formatOf(path), '-c', write, path).catch(
    orThroughWriter(path, async (name) => {
      const devices = JSON.parse(await virsh('qemu-monitor-command', name, '{"execute":"query-block"}')).return;
      const { qdev } = devices.find(({ inserted }: Json) => inserted?.image.filename === path);
      for (const command of [write, 'flush'])
        await virsh('qemu-monitor-command', name, '--hmp', `qemu-io -d ${qdev} "${command}"`);
    }),
  );
  await rm(source);
  if ((await markIn(path)) !== text) throw new Error(`${path} did not take its mark.`);
  return text;
}

async function formatOf(path: string) {
  const file = await open(path);
  const magic = await bytesAt(file, 0, 4).finally(() => file.close());
  return magic.toString('latin1') === 'QFI\xfb' ? 'qcow2' : 'raw';
}

/** A pool knows nothing of a file that was put there behind its back. */
const deleteVolume = async (path: string) => void (await virsh('vol-delete', path).catch(() => rm(path)));

async function spareStorage(name: string): Promise<SpareStorage> {
  const path = directoryOf(name);
  const define = `pool-define-as ${name} dir --target ${path}`;
  await virsh(`${define}; pool-start ${name} --build`);
  let undo: (() => Promise<unknown>) | undefined;
  return {
    name,
    async takeAway(how = 'offline') {
      if (how === 'unmounted') {
        await rename(path, path + UNMOUNTED);
        await mkdir(path);
        await virsh('pool-refresh', name).catch(() => virsh('pool-start', name));
        undo = async () => {
          // What was written to the bare mount point is hidden by the mount.
          await rmdir(path).catch(() => rename(path, `${path}.hidden-${randomUUID()}`));
          await rename(path + UNMOUNTED, path);
          await virsh('pool-refresh', name).catch(() => virsh('pool-start', name));
        };
      } else {
        await virsh(`pool-destroy ${name}${how === 'undefined' ? `; pool-undefine ${name}` : ''}`);
        undo = () => virsh(`${how === 'undefined' ? `${define}; ` : ''}pool-start ${name}`);
      }
    },
    async bringBack() {
      await undo?.();
      undo = undefined;
    },
  };
}

interface Host extends Pick<TestPlatform, 'view'> {
  defineByHand(request: TemplateRequest): Promise<void>;
}

export function outsideData({ view, defineByHand }: Host): OutsideData {
  const volumesOf = async (name: string) =>
    Object.fromEntries(Object.entries((await view(name)).disks).map(([slot, { volume }]) => [slot, volume]));

  async function unregister(name: string) {
    const xml = await storedXml(name);
    await virsh('undefine', name, '--keep-nvram', '--keep-tpm');
    return xml;
  }

  return {
    mark,
    markOn: async (path) => (await markIn(path)) ?? markIn(join(dirname(path) + UNMOUNTED, basename(path))),
    find: async (text) => (await marks()).get(text) ?? [],
    marks,

    makeVm: (name, disks = 0) => defineByHand({ name, cpus: 1, memoryMiB: 128, description: '', disks, nics: 0 }),
    async attach(name, slot, path) {
      const target = `sd${String.fromCharCode(97 + Number(slot.replace('scsi', '')))}`;
      const options = ['--targetbus', 'scsi', '--subdriver', await formatOf(path), '--persistent'];
      await virsh('attach-disk', name, path, target, ...options);
    },
    detach: async (name, slot) =>
      void (await virsh('detach-disk', name, (await volumesOf(name))[slot], '--persistent')),
    deleteVolume,
    async replaceWithStranger(path) {
      const { format, 'virtual-size': size } = await imageInfo(path);
      await deleteVolume(path);
      // The version of qcow2 that Steady makes too. libvirt 9 would choose the older one.
      const target = `<target><format type='${format}'/>${format === 'qcow2' ? '<compat>1.1</compat>' : ''}</target>`;
      const volume = `<name>${basename(path)}</name><capacity>${size}</capacity><allocation>0</allocation>${target}`;
      await virshWith(`<volume>${volume}</volume>`, 'vol-create', poolOf(path));
    },
    async grow(path, sizeMiB) {
      await exec('qemu-img', 'resize', '-f', await formatOf(path), path, `${sizeMiB}M`).catch(
        orThroughWriter(path, (name) => virsh('blockresize', name, path, `${sizeMiB}MiB`)),
      );
    },
    async move(name, slot, pool) {
      const from = (await volumesOf(name))[slot];
      const to = join(directoryOf(pool), basename(from));
      if (await isRunning(name)) {
        const options = ['--format', await formatOf(from), '--transient-job', '--wait', '--pivot'];
        await virsh('blockcopy', name, from, to, ...options);
      } else await exec('cp', '--sparse=always', from, to);
      await edit(name, (xml) => xml.replace(`<source file='${from}'`, `<source file='${to}'`));
      await deleteVolume(from);
      return to;
    },

    snapshot: async (name, snapshot) => void (await virsh('snapshot-create-as', name, snapshot)),
    async snapshots(name) {
      const listed = await virsh('snapshot-list', name, '--name').catch((error) => {
        if (!/failed to get domain/.test(error.message)) throw error;
        return '';
      });
      return lines(listed).sort();
    },
    revert: async (name, snapshot) => void (await virsh('snapshot-revert', name, snapshot, '--force')),
    deleteSnapshot: async (name, snapshot) => void (await virsh('snapshot-delete', name, snapshot)),
    async externalSnapshot(name, snapshot) {
      await virsh('snapshot-create-as', name, snapshot, '--disk-only', '--atomic');
      return volumesOf(name);
    },
    async commitSnapshot(name, snapshot) {
      for (const overlay of Object.values(await volumesOf(name)))
        await virsh('blockcommit', name, overlay, '--active', '--shallow', '--wait', '--pivot');
      await virsh('snapshot-delete', name, snapshot, '--metadata');
    },

    async restoreWithNewUuid(name) {
      const xml = await unregister(name);
      await virshWith(xml.replaceAll(/<uuid>(.*)<\/uuid>/.exec(xml)[1], randomUUID()), 'define');
    },
    async unregister(name) {
      const xml = await unregister(name);
      return async () => void (await virshWith(xml, 'define'));
    },
    spareStorage,

    async mountIso(name, path) {
      await virsh('attach-disk', name, path, 'sdz', '--type', 'cdrom', '--targetbus', 'scsi', '--config');
    },
    async media(name) {
      const drives = (await storedXml(name)).match(/<disk [^>]*device='cdrom'.*?<\/disk>/gs) ?? [];
      return drives.flatMap((drive) => /<source file='(.*?)'/.exec(drive)?.[1] ?? []);
    },
    setProtection: (name, isProtected) =>
      edit(name, (xml) =>
        xml
          .replace(/<steady:note name="protect">.*?<\/steady:note>/, '')
          .replace('</steady:vm>', `${isProtected ? '<steady:note name="protect">true</steady:note>' : ''}$&`),
      ),
  };
}
