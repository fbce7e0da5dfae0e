import type { BySlot } from '../../../guests/spec.ts';
import type { PartialVmSpec } from '../../../guests/vm/spec.ts';
import { MiB, roundUp } from '../../../schema/units.ts';
import { readFields } from '../../shared/field-rules.ts';
import { child, children, text, type XmlElement } from '../../shared/xml.ts';
import type { ObservedVm } from '../../vm-driver.ts';
import { type Daemon, domainRef } from '../daemon.ts';
import { ErrorCode, hasCode } from '../wire/errors.ts';
import { backingsOf, type Measure, measure } from './backings.ts';
import type { Definition } from './domain/definition.ts';
import { IGNITION_SLOT, looseIgnitionOf } from './domain/ignition.ts';
import { freePciPlaces } from './domain/placement.ts';
import { type DeviceFamily, slotInAlias } from './domain/slots.ts';
import { locationOf } from './domain/sources.ts';
import { freeMemorySlots, hasBalloon, memoryOf, numaCells } from './fields/compute.ts';
import { diskFields } from './fields/disks.ts';
import { pciFields, serialFields, usbFields } from './fields/host-devices.ts';
import { nicFields } from './fields/nics.ts';
import { folderFields } from './fields/shared-folders.ts';
import { type Backing, type DeviceSource, type DomainFacts, keysWith, type VmSource } from './fields/types.ts';
import { vmFields } from './fields/vm.ts';
import { isBorrowed, layersOf, pairOf } from './layers.ts';
import { unnotedLeases } from './leases.ts';
import { type Domain, powerOf, readLive, readStored } from './read.ts';

/** `chains` has the files of each stored volume by slot, the top one first. */
export type Native = Domain & { readonly chains: ReadonlyMap<string, readonly string[]> };
export type Vm = ObservedVm<Native>;

const PLUGS_CDROMS_SINCE = 8_008_000;
const STORED_ONLY = { vm: keysWith(vmFields, 'isStoredOnly'), nics: keysWith(nicFields, 'isStoredOnly') };

export async function observe(daemon: Daemon, uuid: string): Promise<Vm | undefined> {
  try {
    return await look(daemon, uuid);
  } catch (error) {
    if (hasCode(error, ErrorCode.noDomain)) return undefined;
    throw error;
  }
}

async function look(daemon: Daemon, uuid: string): Promise<Vm> {
  const [stored, power, autostart, hostName] = await Promise.all([
    readStored(daemon, uuid),
    powerOf(daemon, uuid),
    daemon.client.call('domainGetAutostart', { domain: domainRef(uuid) }),
    daemon.name(),
  ]);
  const live = power === 'off' ? undefined : await readLive(daemon, stored);
  const backings = await backingsOf(daemon, stored, stored);
  const measuring = [...stored.slots('disks')].map(async ([slot, disk]): Promise<[string, Measure][]> => {
    const backing = backings.get(slot);
    return backing?.kind === 'volume' ? [[slot, await measure(daemon, { stored, live }, slot, disk, backing)]] : [];
  });
  const measures = new Map((await Promise.all(measuring)).flat());
  const chains = new Map([...measures].map(([slot, { chain }]) => [slot, chain]));
  const noted = specOf({ domain: stored, host: hostName, autostart }, backings, measures);
  const leased = (await unnotedLeases(daemon, stored)).map(([slot, lease]) => [slot, { ...noted.nics?.[slot], lease }]);
  const spec = withLooseIgnition({ ...noted, nics: { ...noted.nics, ...Object.fromEntries(leased) } }, stored, stored);
  const liveSpec = live && specOf({ domain: live, host: hostName, autostart }, await backingsOf(daemon, live, stored));
  return {
    id: uuid,
    uuid,
    host: hostName,
    power: live ? power : 'off',
    stored: spec,
    running: live && liveSpec ? runningView(withLooseIgnition(liveSpec, live, stored), { stored, live }) : { vm: {} },
    boot: live?.root.attributes.id ?? '',
    borrowed: [...stored.slots('disks')].flatMap(([slot, disk]) =>
      measures.get(slot)?.isStandalone || isBorrowed(stored, slot, disk, chains.get(slot) ?? [locationOf(disk)])
        ? slot
        : [],
    ),
    marks: Object.fromEntries([...measures].map(([slot, { mark }]) => [slot, mark])),
    facts: await factsOf(daemon, { stored, live }, measures),
    native: { stored, live, chains },
  };
}

function specOf(
  source: VmSource,
  backings: ReadonlyMap<string, Backing>,
  measures?: ReadonlyMap<string, Measure>,
): PartialVmSpec {
  const { domain } = source;
  const each = <T>(family: DeviceFamily, read: (device: DeviceSource) => T): BySlot<T> =>
    Object.fromEntries([...domain.slots(family)].map(([slot, device]) => [slot, read({ domain, slot, device })]));
  return {
    vm: readFields('vm', vmFields, source),
    disks: each('disks', (disk) => {
      const backing = { ...(backings.get(disk.slot) as Backing), size: measures?.get(disk.slot)?.size };
      const volume = backing.kind === 'volume' ? backing.path : '';
      return { ...readFields('disks', diskFields, { ...disk, backing }), kind: backing.kind, volume };
    }),
    nics: each('nics', (nic) => readFields('nics', nicFields, nic)),
    serials: each('serials', (serial) => readFields('serials', serialFields, serial)),
    pci: each('pci', (device) => readFields('pci', pciFields, device)),
    usb: each('usb', (device) => readFields('usb', usbFields, device)),
    shared_folders: each('shared_folders', (device) => readFields('shared_folders', folderFields, device)),
  };
}

function withLooseIgnition(spec: PartialVmSpec, view: Definition, stored: Definition): PartialVmSpec {
  if (!looseIgnitionOf(view, stored) || Object.values(spec.disks ?? {}).some(({ kind }) => kind === 'seed'))
    return spec;
  return { ...spec, disks: { ...spec.disks, [IGNITION_SLOT]: { kind: 'seed', volume: '' } } };
}

function runningView(spec: PartialVmSpec, { stored, live }: { stored: Definition; live: Definition }): PartialVmSpec {
  const without = <T extends object>(values: T, hidden: readonly string[]): T =>
    Object.fromEntries(Object.entries(values).filter(([key]) => !hidden.includes(key))) as T;
  // A start rounds memory up to whole MiB.
  const isRounded = memoryOf(live) === roundUp(memoryOf(stored), MiB);
  return {
    ...spec,
    vm: { ...without(spec.vm, STORED_ONLY.vm), memory: memoryOf(isRounded ? stored : live) },
    nics: Object.fromEntries(
      Object.entries(spec.nics ?? {}).map(([slot, nic]) => [slot, without(nic, STORED_ONLY.nics)]),
    ),
  };
}

/** The highest number that a running guest has given a disk's file. */
function lastNodeIn(parent: XmlElement): number {
  const own = parent.name === 'source' || parent.name === 'backingStore' ? Number(parent.attributes.index ?? 0) : 0;
  return Math.max(own, ...children(parent).map(lastNodeIn));
}

/** libvirt hands each file that it opens for a guest to QEMU's user, so a file of another user has taken that one's place. */
function mayBeOpenIn(live: Definition, owner: string | undefined): boolean {
  const label = children(live.root, 'seclabel').find(({ attributes }) => attributes.model === 'dac');
  const user = /^\+(\d+):/.exec(text(child(label, 'imagelabel')) ?? '')?.[1];
  return user === undefined || owner === undefined || owner === user;
}

function diskFacts({ stored, live }: Domain, measures: ReadonlyMap<string, Measure>): DomainFacts {
  const disks = [...measures].map(([slot, measured]) => ({ slot, ...measured }));
  const pairs = ([top = '', ...below]: readonly string[]): string[] => below.map((path) => pairOf(top, path));
  const handMade = [...stored.slots('disks')].flatMap(([slot, disk]) =>
    measures.has(slot) && !slotInAlias('disks', disk) ? slot : [],
  );
  const drives = disks.flatMap(({ slot, size, chain, owner }) => {
    const held = live?.slots('disks').get(slot);
    if (!live || !held || handMade.includes(slot) || locationOf(held) !== chain[0] || !mayBeOpenIn(live, owner))
      return [];
    return `${slot} ${live.root.attributes.id} ${size} ${child(held, 'source')?.attributes.index}`;
  });
  return {
    overlays: disks.flatMap(({ chain }) => pairs(chain)),
    layers: disks.flatMap(({ slot, chain }) => pairs(layersOf(stored, slot, chain))),
    handMade,
    drives,
    lastNode: live && drives.length > 0 ? lastNodeIn(live.devices) : 0,
  };
}

async function factsOf(
  daemon: Daemon,
  { stored, live }: Domain,
  measures: ReadonlyMap<string, Measure>,
): Promise<DomainFacts> {
  const isBridged = (nic: XmlElement): boolean => nic.attributes.type === 'network' || nic.attributes.type === 'bridge';
  const facts: DomainFacts = {
    hasSeveralNumaCells: numaCells(stored).length > 1,
    ...diskFacts({ stored, live }, measures),
    ...(live && {
      freePciPlaces: freePciPlaces(live),
      freeMemorySlots: freeMemorySlots(live),
      hasScsi: live.controllers('scsi').length > 0,
      hasUsb: live.controllers('usb').some((controller) => controller.attributes.model !== 'none'),
      hasBalloon: hasBalloon(live),
      plugsCdroms: (await daemon.version()) >= PLUGS_CDROMS_SINCE,
      unbridged: [...live.slots('nics')].flatMap(([slot, nic]) => (isBridged(nic) ? [] : slot)),
    }),
  };
  return Object.fromEntries(
    Object.entries(facts).filter(([, value]) => (typeof value === 'object' ? value.length > 0 : value)),
  );
}
