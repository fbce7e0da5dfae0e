// Images and standalone disks. Both are plain volumes, with their path as their id.

import { posix } from 'node:path';
import { imageFileName, withImage } from '../../../media/image.ts';
import { listInWords, Refusal, refusing } from '../../../schema/problem.ts';
import { roundUp } from '../../../schema/units.ts';
import type { DiskService, ImageService, Volume as Summary } from '../../objects.ts';
import { child, parseXml, removeChildren, serializeXml, text } from '../../shared/xml.ts';
import { Affect, type Host } from '../host.ts';
import { targetOf } from '../vm/domain/slots.ts';
import { backingChain, isCdrom, locationOf } from '../vm/domain/sources.ts';
import {
  asGuestDisk,
  choosePool,
  createVolume,
  deleteVolume,
  describeVolume,
  findVolume,
  growInGuest,
  growVolume,
  type NewVolume,
  type Pool,
  refreshPool,
  type Volume,
} from '../volumes/pools.ts';
import { refuseIfBase } from '../volumes/usage.ts';
import type { Client } from '../wire/client.ts';
import { ErrorCode, hasCode, ifFound } from '../wire/errors.ts';
import { allDevices, namesOf, type Use } from './users.ts';

const INACTIVE_POOLS = 1;
/** Opens a tray that the guest has locked. */
const FORCE = 4;
const SECTOR = 512;

export function imageService(host: Host): ImageService {
  const { client, defaultStorage } = host;
  return {
    async create(request, operation) {
      const pool = await choosePool(client, request.storage ?? defaultStorage).catch(refusing('storage'));
      const accept = pool.holdsFiles ? (['qcow2', 'raw', 'iso'] as const) : (['raw', 'iso'] as const);
      return withImage(request, { ...operation, accept }, async (image) => {
        // Declared as what it will be, since libvirt probes the content only some time after the upload.
        const name = imageFileName(request.name, image.format);
        const volume = await createNew(client, pool, { name, format: image.format, capacity: image.virtualSize });
        try {
          await client.upload(volume.ref, image.open(), { signal: operation.signal });
          return { ...summarize(await describeVolume(client, volume.ref)), format: image.format };
        } catch (error) {
          await deleteVolume(client, volume.ref).catch(() => operation.log(`Could not delete ${volume.path}.`));
          throw error;
        }
      });
    },
    async find({ id }) {
      const volume = await findByAnySpelling(client, id);
      return volume && summarize(volume);
    },
    async delete({ id }) {
      const volume = await lookUp(client, id);
      if (!volume) return;
      const uses = await usesOf(client, volume);
      const holders = namesOf(uses.filter(({ device }) => !isCdrom(device)));
      if (holders.length > 0) throw new Error(`${id} is a disk of ${listInWords(holders)}, or the base of one.`);
      await refuseIfBase(host, [volume.path], 'deleting');
      for (const { domain, live, device } of uses) {
        removeChildren(device, (each) => each.name === 'source' || each.name === 'backingStore');
        const flags = live ? Affect.live | FORCE : Affect.stored;
        await ifFound(client.call('domainUpdateDevice', { domain, xml: serializeXml(device), flags }));
      }
      await deleteVolume(client, volume.ref);
    },
  };
}

export function diskService(host: Host): DiskService {
  const { client, defaultStorage } = host;
  return {
    async create({ name, size, storage, format: wanted }) {
      const pool = await choosePool(client, storage ?? defaultStorage).catch(refusing('storage'));
      const formats = pool.holdsFiles ? (['qcow2', 'raw'] as const) : (['raw'] as const);
      const format = formats.find((each) => each === (wanted ?? each));
      if (!format) {
        const message = `The pool "${pool.ref.name}" takes ${listInWords(formats, 'or')}, not ${wanted}.`;
        throw new Refusal({ path: ['format'], message });
      }
      const volume = { name: imageFileName(name, format), format, capacity: roundUp(size, SECTOR) };
      return summarize(await createNew(client, pool, volume));
    },
    async find({ id }) {
      const volume = await findByAnySpelling(client, id);
      return volume && summarize(asGuestDisk(volume));
    },
    async grow({ id }, size) {
      const volume = await lookUp(client, id);
      if (!volume) throw new Error(`${id} no longer exists.`);
      const capacity = roundUp(size, SECTOR);
      const uses = await usesOf(client, volume);
      const guest = uses.find(({ live, device }) => live && isItself(volume, device));
      if (!guest && asGuestDisk(volume).format !== volume.format) {
        throw new Error(
          `${id} is raw but looks like ${volume.format}, so libvirt would damage it. Grow it while its VM runs.`,
        );
      }
      // QEMU locks the file of a running guest, and cannot grow a block device itself.
      if (!guest || volume.type === 'block') await growVolume(client, volume, capacity);
      if (guest) await growInGuest(client, guest.domain, targetOf(guest.device), capacity);
      return summarize(asGuestDisk(await describeVolume(client, volume.ref)));
    },
    async holders({ id }) {
      const volume = await lookUp(client, id);
      return volume ? namesOf(await usesOf(client, volume)) : [];
    },
    async delete({ id }) {
      const volume = await lookUp(client, id);
      if (!volume) return;
      await refuseIfBase(host, [volume.path], 'deleting');
      await deleteVolume(client, volume.ref);
    },
  };
}

function summarize({ ref, path, format, capacity }: Volume): Summary {
  return { id: path, name: ref.name, storage: ref.pool, format, size: capacity };
}

async function findByAnySpelling(client: Client, id: string): Promise<Volume | undefined> {
  const spellings = posix.isAbsolute(id) ? [id] : [id, `${id}.qcow2`, `${id}.raw`, `${id}.iso`];
  for (const spelling of spellings) {
    const volume = await lookUp(client, spelling);
    if (volume) return volume;
  }
  return undefined;
}

async function lookUp(client: Client, id: string): Promise<Volume | undefined> {
  const volume = await findVolume(client, id).catch(async (error: unknown) => {
    // A file that was deleted behind libvirt's back stays listed until a refresh.
    const listed = hasCode(error, ErrorCode.systemError, ErrorCode.noVolume) && posix.isAbsolute(id);
    const pool = listed && (await ifFound(client.call('poolLookupByTargetPath', { path: posix.dirname(id) })));
    if (!pool) throw error;
    await refreshPool(client, pool);
    return findVolume(client, id);
  });
  if (!volume) await refuseIfPoolStopped(client, id);
  return volume;
}

/** A stopped pool lists no volumes, which must not pass for their deletion. */
async function refuseIfPoolStopped(client: Client, path: string): Promise<void> {
  for (const pool of await client.call('connectListAllStoragePools', { flags: INACTIVE_POOLS })) {
    const xml = await ifFound(client.call('poolGetXml', { pool }));
    if (xml && text(child(parseXml(xml), 'target', 'path')) === posix.dirname(path)) {
      throw new Error(`The storage pool "${pool.name}" is not active. Start it with: virsh pool-start ${pool.name}`);
    }
  }
}

async function createNew(client: Client, pool: Pool, volume: NewVolume): Promise<Volume> {
  // A file that libvirt does not know of yet would be overwritten, or deleted when the creation fails.
  await refreshPool(client, pool.ref);
  try {
    return await createVolume(client, pool, volume);
  } catch (error) {
    if (!hasCode(error, ErrorCode.volumeExists)) throw error;
    const message = `"${volume.name}" already exists in "${pool.ref.name}". Import it, or choose another name.`;
    throw new Refusal({ path: ['name'], message });
  }
}

function isItself({ path, ref }: Volume, disk: Use['device']): boolean {
  return [path, `${ref.pool}/${ref.name}`].includes(locationOf(disk));
}

async function usesOf(client: Client, volume: Volume): Promise<Use[]> {
  const disks = await allDevices(client, 'disk');
  return disks.filter(({ device }) => isItself(volume, device) || backingChain(device).includes(volume.path));
}
