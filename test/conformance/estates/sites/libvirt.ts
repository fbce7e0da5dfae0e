// Reads libvirtd's own files, since a call of virsh costs as much as a whole step.
import { randomUUID } from 'node:crypto';
import { closeSync, existsSync, openSync, readdirSync, readFileSync, readSync, statSync, writeSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { child, children, parseXml, text } from '../../../../src/platforms/shared/xml.ts';
import { platform } from '../../platform.ts';
import type { Guest, Site } from '../site.ts';

const DEFINITIONS = '/etc/libvirt/qemu';
const SNAPSHOTS = '/var/lib/libvirt/qemu/snapshot';
const TPMS = '/var/lib/libvirt/swtpm';
const MARK_LENGTH = 36;

const namesIn = (directory: string) =>
  (existsSync(directory) ? readdirSync(directory) : []).flatMap((file) => /^(.*)\.xml$/.exec(file)?.[1] ?? []);
/** Where a file is, also while its file system is not mounted. */
const located = (path: string) => [path, join(`${dirname(path)}.unmounted`, basename(path))].find(existsSync);
const isVariables = (path: string) => /VARS|nvram|\.fd$/i.test(path);

function bytesAt(path: string, position: number, length: number) {
  const [file, bytes] = [openSync(path, 'r'), Buffer.alloc(length)];
  readSync(file, bytes, 0, length, position);
  closeSync(file);
  return bytes;
}

function chainOf(volume: string): string[] {
  const path = located(volume);
  const header = path && bytesAt(path, 0, 20);
  if (header?.toString('latin1', 0, 4) !== 'QFI\xfb' || header.readUInt32BE(16) === 0) return [volume];
  return [volume, ...chainOf(bytesAt(path, Number(header.readBigUInt64BE(8)), header.readUInt32BE(16)).toString())];
}

function guest(name: string): Guest {
  const definition = readFileSync(`${DEFINITIONS}/${name}.xml`, 'utf8');
  const domain = parseXml(definition);
  const uuid = text(child(domain, 'uuid'));
  const drives = children(child(domain, 'devices'), 'disk').map((drive) => ({
    isDisk: drive.attributes.device === 'disk',
    file: child(drive, 'source')?.attributes.file,
    slot:
      /^ua-(.*)/.exec(child(drive, 'alias')?.attributes.name ?? '')?.[1] ??
      `scsi${child(drive, 'target').attributes.dev.charCodeAt(2) - 97}`,
  }));
  const disks = Object.fromEntries(
    drives.filter(({ isDisk }) => isDisk).map(({ slot, file }) => [slot, chainOf(file)]),
  );
  const variables = text(child(domain, 'os', 'nvram'));
  if (variables) disks.efi = [variables];
  if (child(domain, 'devices', 'tpm')) disks.tpm = [`${TPMS}/${uuid}`];
  return {
    uuid,
    name,
    isRunning: existsSync(`/run/libvirt/qemu/${name}.pid`),
    isTemplate: definition.includes('name="template"'),
    disks,
    media: drives.filter(({ isDisk, file }) => file && !isDisk).map(({ file }) => file),
    snapshots: namesIn(`${SNAPSHOTS}/${name}`),
    definition,
    remove: () => platform.outside.delete(name),
  };
}

async function markOn(volume: string) {
  const path = located(volume);
  if (!path) return undefined;
  const { ino, birthtimeMs, size } = statSync(path);
  if (isVariables(volume)) return bytesAt(path, Math.max(size - MARK_LENGTH, 0), MARK_LENGTH).toString('latin1');
  if (volume.endsWith('.iso') || volume.startsWith(TPMS)) return `${ino} ${birthtimeMs}`;
  return (await platform.data.markOn(volume)) ?? `${ino} ${birthtimeMs}`;
}

export const site: Site = {
  guests: async (prefix) =>
    namesIn(DEFINITIONS)
      .filter((name) => name.startsWith(prefix))
      .map(guest),
  markOn,
  async mark(volume) {
    if (volume.endsWith('.iso') || volume.startsWith(TPMS)) return markOn(volume);
    // A file beneath a running guest's overlay cannot be written to, and is then told by its inode.
    const unlessLocked = (error: Error) =>
      error.message.includes('is locked') ? markOn(volume) : Promise.reject(error);
    if (!isVariables(volume)) return platform.data.mark(volume).catch(unlessLocked);
    // A renamed VM's variables are copied, so the mark is in the file: in the spare area at its end.
    const file = openSync(volume, 'r+');
    writeSync(file, randomUUID(), statSync(volume).size - MARK_LENGTH);
    closeSync(file);
    return markOn(volume);
  },
};
