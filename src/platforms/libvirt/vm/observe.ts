import { posix } from 'node:path';
import type { PowerState, VmRef } from '../../../guests/observation.ts';
import type { BySlot, PartialSpec } from '../../../guests/vm/spec.ts';
import { MiB, roundUp } from '../../../schema/units.ts';
import type { Observed } from '../../driver.ts';
import { readFields } from '../../shared/field-rules.ts';
import { child, children, type XmlElement } from '../../shared/xml.ts';
import { domainRef, type Host, XmlView } from '../host.ts';
import { findVolume } from '../volumes/pools.ts';
import { ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import { isUuid } from '../wire/xdr.ts';
import { Definition } from './domain/definition.ts';
import { freePciPlaces } from './domain/placement.ts';
import { type DeviceFamily, targetOf } from './domain/slots.ts';
import { backingChain, isCdrom, locationOf, mirrorOf } from './domain/sources.ts';
import { freeMemorySlots, hasBalloon, memoryOf, numaCells } from './fields/compute.ts';
import { diskFields } from './fields/disks.ts';
import { pciFields, serialFields, usbFields } from './fields/host-devices.ts';
import { nicFields } from './fields/nics.ts';
import type { Backing, DeviceSource, DomainFacts, VmSource } from './fields/types.ts';
import { vmFields } from './fields/vm.ts';

export interface Domain {
  readonly stored: Definition;
  /** Undefined while it is off. */
  readonly live: Definition | undefined;
}

export type Vm = Observed<Domain>;

/** libvirt's `virDomainState`. */
const POWER_STATES: Readonly<Record<number, PowerState>> = { 3: 'paused', 5: 'off', 7: 'paused' };
const PLUGS_CDROMS_SINCE = 8_008_000;
/** Pools whose block devices libvirt makes and deletes. Any other block device is the host's. */
const BLOCK_VOLUME_POOLS = ['logical', 'zfs'];

/**
 * The live definition respells these, fills them in from the host, or does not hold them. Steady's own record shows
 * when a change to one is still waiting.
 */
const NOT_IN_LIVE_VIEW = {
  vm: /^(name|description|tags|template|protect|os|cpu_model|min_memory|secure_boot|boot_order|cloud_init\..*|libvirt\.(xml|graphics\.(listen|port)))$/,
  nics: /^(vlan|mtu|rate_limit|ipv[46]\..*)$/,
};

export const kindNote = (slot: string): string => `${slot}.kind`;

export async function find({ client }: Host, reference: string): Promise<VmRef | undefined> {
  const found =
    (isUuid(reference) ? await ifFound(client.call('domainLookupByUuid', { uuid: reference })) : undefined) ??
    (await ifFound(client.call('domainLookupByName', { name: reference })));
  return found && { id: found.uuid, uuid: found.uuid };
}

export async function powerOf({ client }: Host, uuid: string): Promise<PowerState> {
  const { state } = await client.call('domainGetState', { domain: domainRef(uuid) });
  return POWER_STATES[state] ?? 'on';
}

export async function readStored({ client }: Host, uuid: string): Promise<Definition> {
  return new Definition(await client.call('domainGetXml', { domain: domainRef(uuid), flags: XmlView.stored }));
}

/** Undefined if the domain is not running. */
export async function readLive({ client }: Host, stored: Definition): Promise<Definition | undefined> {
  const xml = await client.call('domainGetXml', { domain: domainRef(stored.uuid), flags: XmlView.live });
  const live = new Definition(xml, stored);
  return live.root.attributes.id === undefined ? undefined : live;
}

export async function readDomain(host: Host, uuid: string): Promise<Domain> {
  const stored = await readStored(host, uuid);
  return { stored, live: await readLive(host, stored) };
}

/** The disks, media and firmware files that either definition refers to. */
export async function filesInUse(host: Host, { stored, live }: Domain): Promise<string[]> {
  const views = live ? [stored, live] : [stored];
  const disks = views.flatMap(({ devices }) => children(devices, 'disk'));
  const entries = views.flatMap(({ root }) => children(root, 'sysinfo')).flatMap((table) => children(table));
  const paths = await Promise.all(disks.map((disk) => pathOf(host, disk)));
  return [
    ...paths,
    ...disks.flatMap((disk) => mirrorOf(disk) || []),
    ...entries.flatMap((entry) => entry.attributes.file ?? []),
  ];
}

export async function observe(host: Host, uuid: string): Promise<Vm | undefined> {
  try {
    return await look(host, uuid);
  } catch (error) {
    if (hasCode(error, ErrorCode.noDomain)) return undefined;
    throw error;
  }
}

async function look(host: Host, uuid: string): Promise<Vm> {
  const [stored, power, autostart, hostName] = await Promise.all([
    readStored(host, uuid),
    powerOf(host, uuid),
    host.client.call('domainGetAutostart', { domain: domainRef(uuid) }),
    host.name(),
  ]);
  const live = power === 'off' ? undefined : await readLive(host, stored);
  const storedBackings = await backingsOf(host, stored, stored, (disk, path) =>
    sizeOf(host, { stored, live }, disk, path),
  );
  const spec = specOf({ domain: stored, host: hostName, autostart }, storedBackings);
  const liveSpec = live && specOf({ domain: live, host: hostName, autostart }, await backingsOf(host, live, stored));
  return {
    id: uuid,
    uuid,
    host: hostName,
    power: live ? power : 'off',
    stored: spec,
    running: live && liveSpec ? runningView(liveSpec, { stored, live }) : { vm: {} },
    boot: live?.root.attributes.id ?? '',
    borrowed: [...stored.slots('disks')].flatMap(([slot, disk]) => (isBorrowed(stored, slot, disk) ? slot : [])),
    facts: await factsOf(host, stored, live),
    native: { stored, live },
  };
}

export const attachedNote = (slot: string): string => `${slot}.attached`;

function isBorrowed({ notes }: Definition, slot: string, disk: XmlElement): boolean {
  return (
    child(disk, 'shareable') !== undefined ||
    (notes.has(attachedNote(slot)) && notes.get(attachedNote(slot)) === locationOf(disk))
  );
}

function specOf(source: VmSource, backings: ReadonlyMap<string, Backing>): PartialSpec {
  const { domain } = source;
  const each = <T>(family: DeviceFamily, read: (device: DeviceSource) => T): BySlot<T> =>
    Object.fromEntries([...domain.slots(family)].map(([slot, device]) => [slot, read({ domain, slot, device })]));
  return {
    vm: readFields('vm', vmFields, source),
    disks: each('disks', (disk) => {
      const backing = backings.get(disk.slot) as Backing;
      const volume = backing.kind === 'volume' ? backing.path : '';
      return { ...readFields('disks', diskFields, { ...disk, backing }), kind: backing.kind, volume };
    }),
    nics: each('nics', (nic) => readFields('nics', nicFields, nic)),
    serials: each('serials', (serial) => readFields('serials', serialFields, serial)),
    pci: each('pci', (device) => readFields('pci', pciFields, device)),
    usb: each('usb', (device) => readFields('usb', usbFields, device)),
  };
}

function runningView(spec: PartialSpec, { stored, live }: { stored: Definition; live: Definition }): PartialSpec {
  const without = <T extends object>(values: T, hidden: RegExp): T =>
    Object.fromEntries(Object.entries(values).filter(([key]) => !hidden.test(key))) as T;
  // A start rounds memory up to whole MiB.
  const isRounded = memoryOf(live) === roundUp(memoryOf(stored), MiB);
  return {
    ...spec,
    vm: { ...without(spec.vm, NOT_IN_LIVE_VIEW.vm), memory: memoryOf(isRounded ? stored : live) },
    nics: Object.fromEntries(
      Object.entries(spec.nics ?? {}).map(([slot, nic]) => [slot, without(nic, NOT_IN_LIVE_VIEW.nics)]),
    ),
  };
}

/** What is behind each disk of `domain`. The notes that say so are in `stored`. */
export async function backingsOf(
  host: Host,
  domain: Definition,
  stored: Definition,
  measure?: (disk: XmlElement, path: string) => Promise<number | undefined>,
): Promise<Map<string, Backing>> {
  const entries = [...domain.slots('disks')].map(async ([slot, disk]): Promise<[string, Backing]> => {
    const path = await pathOf(host, disk);
    const noted = stored.notes.get(kindNote(slot));
    if (isCdrom(disk) && noted !== 'seed') return [slot, { kind: 'cdrom', path, storage: undefined, size: undefined }];
    const pool = posix.isAbsolute(path) ? await host.poolAt(path) : undefined;
    const { type, device } = disk.attributes;
    const isBlockVolume =
      type === 'block' && (noted === 'volume' || (noted !== 'device' && BLOCK_VOLUME_POOLS.includes(pool?.type ?? '')));
    const isVolume = device === 'disk' && (type === 'file' || type === 'volume' || isBlockVolume);
    const kind = isCdrom(disk) ? 'seed' : isVolume ? 'volume' : 'device';
    const size = kind === 'volume' ? await measure?.(disk, path) : undefined;
    return [slot, { kind, path, storage: kind === 'device' ? undefined : (pool?.ref.name ?? ''), size }];
  });
  return new Map(await Promise.all(entries));
}

/** A disk's location, with a pool's volume given by its path. */
export async function pathOf(host: Host, disk: XmlElement): Promise<string> {
  const { pool: poolName, volume } = child(disk, 'source')?.attributes ?? {};
  if (poolName === undefined || volume === undefined) return locationOf(disk);
  const pool = await host.poolNamed(poolName);
  if (pool?.path && (pool.holdsFiles || BLOCK_VOLUME_POOLS.includes(pool.type))) return posix.join(pool.path, volume);
  return (await findVolume(host.client, locationOf(disk)))?.path ?? locationOf(disk);
}

/** Undefined where the file is missing or the guest is too busy to say. */
async function sizeOf(
  host: Host,
  { stored, live }: Domain,
  disk: XmlElement,
  path: string,
): Promise<number | undefined> {
  const held = [...(live ?? stored).slots('disks').values()].find((each) => locationOf(each) === locationOf(disk));
  try {
    // Asking the domain takes one call, and works outside pools too. It cannot open a pool's volume while it is off.
    if (!held || (!live && disk.attributes.type === 'volume')) return (await findVolume(host.client, path))?.capacity;
    const request = { domain: domainRef(stored.uuid), disk: targetOf(held) };
    return (await host.client.call('domainGetBlockInfo', request)).capacity;
  } catch (error) {
    if (error instanceof LibvirtError && !hasCode(error, ErrorCode.noDomain, ErrorCode.accessDenied)) return undefined;
    throw error;
  }
}

async function factsOf(host: Host, stored: Definition, live: Definition | undefined): Promise<DomainFacts> {
  const isBridged = (nic: XmlElement): boolean => nic.attributes.type === 'network' || nic.attributes.type === 'bridge';
  const facts: DomainFacts = {
    hasSeveralNumaCells: numaCells(stored).length > 1,
    overlays: [...stored.slots('disks').values()].flatMap((disk) =>
      backingChain(disk).map((base) => `${locationOf(disk)}\n${base}`),
    ),
    ...(live && {
      freePciPlaces: freePciPlaces(live),
      freeMemorySlots: freeMemorySlots(live),
      hasScsi: live.controllers('scsi').length > 0,
      hasUsb: live.controllers('usb').some((controller) => controller.attributes.model !== 'none'),
      hasBalloon: hasBalloon(live),
      plugsCdroms: (await host.version()) >= PLUGS_CDROMS_SINCE,
      unbridged: [...live.slots('nics')].flatMap(([slot, nic]) => (isBridged(nic) ? [] : slot)),
    }),
  };
  return Object.fromEntries(
    Object.entries(facts).filter(([, value]) => (typeof value === 'object' ? value.length > 0 : value)),
  );
}
