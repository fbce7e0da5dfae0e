// Everything on the host that belongs with one VM.

import { posix } from 'node:path';
import type { Holding } from '../../../guests/volumes.ts';
import { children } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { basesOf, type Listing } from '../volumes/catalogue.ts';
import { isNamedFor, isSeedName, isSnapshotNameOver } from '../volumes/names.ts';
import { unlessRefused } from '../wire/errors.ts';
import { backingsOf } from './backings.ts';
import { ownFiles } from './domain/own-files.ts';
import { backingChain, bootFilesOf, locationOf, mirrorOf } from './domain/sources.ts';
import { firmwareSlotOf, tpmStateOf, variablesPath } from './firmware-state.ts';
import { layersOf } from './layers.ts';
import type { Vm } from './observe.ts';
import { viewsOf } from './read.ts';
import { readSnapshots, type SnapshotRecord } from './snapshots.ts';

export async function holdings(daemon: Daemon, vm: Vm, extent: 'defined' | 'all'): Promise<Holding[]> {
  const found = extent === 'all' ? await search(daemon, vm) : undefined;
  const all = [
    ...disksOf(vm, found),
    ...(await definedFiles(daemon, vm)),
    ...(found ? await leftFiles(daemon, vm, found) : []),
  ];
  // The first role that a file is found in is the most exact.
  return [...new Map(all.toReversed().map((holding) => [holding.id, holding])).values()].reverse();
}

interface Search {
  readonly listing: Listing;
  readonly snapshots: readonly SnapshotRecord[];
}

async function search(daemon: Daemon, vm: Vm): Promise<Search> {
  const [listing, snapshots] = await Promise.all([daemon.catalogue.recent(), readSnapshots(daemon, vm.uuid)]);
  return { listing, snapshots };
}

function disksOf(vm: Vm, found: Search | undefined): Holding[] {
  const { stored, live, chains } = vm.native;
  const holding = (id: string, role: Holding['role'], slot: string): Holding => ({ id, role, slot });
  const tops = [...chains].map(([slot, [top = '']]) => holding(top, 'disk', slot));
  const layers = [...chains].flatMap(([slot, chain]) =>
    [...(found ? allLayers(vm, slot, chain, found) : layersOf(stored, slot, chain, () => false))].map((id) =>
      holding(id, 'layer', slot),
    ),
  );
  const running = [...(live?.slots('disks') ?? [])].flatMap(([slot, disk]) => {
    const volume = vm.running.disks?.[slot]?.volume;
    return volume ? layersOf(stored, slot, [volume, ...backingChain(disk)], () => false) : [];
  });
  return [...tops, ...layers, ...running.map((id) => holding(id, 'disk', ''))];
}

/** Down to the disk's origin, and from there up every branch that a snapshot of this VM made. */
function allLayers(vm: Vm, slot: string, known: readonly string[], { listing, snapshots }: Search): Set<string> {
  const overlays = snapshots.flatMap((snapshot) => snapshot.overlays);
  // Where no pool lists a file, the snapshot's record is all there is to go by.
  const baseOf = (path: string): string | undefined =>
    listing.volumes.has(path)
      ? listing.volumes.get(path)?.backingPath
      : overlays.find((each) => each.path === path)?.base;
  const chain = [...known];
  for (let base = baseOf(chain.at(-1) ?? ''); base && !chain.includes(base); base = baseOf(base)) chain.push(base);
  const wasDisk = (path: string): boolean =>
    overlays.some(({ base }) => base === path) && !listing.volumes.get(path)?.isStandalone;
  const layers = new Set(layersOf(vm.native.stored, slot, chain, wasDisk));
  for (const layer of layers) {
    for (const { path, base } of overlays)
      if (base === layer && isStillOverlay(listing, path, layers)) layers.add(path);
    // A snapshot without a record leaves nothing but its overlay's name and base.
    for (const path of listing.overlays.get(layer) ?? [])
      if (isNamedFor(path, vm.uuid) && isSnapshotNameOver(path, layer)) layers.add(path);
  }
  return layers;
}

/** The record outlives a merge, after which the overlay's name may have gone to a stranger. */
function isStillOverlay(listing: Listing, path: string, layers: ReadonlySet<string>): boolean {
  return listing.volumes.has(path) ? basesOf(listing, path).some((base) => layers.has(base)) : mayExist(listing, path);
}

function mayExist({ volumes, pools }: Listing, path: string): boolean {
  return volumes.has(path) || !pools.has(posix.dirname(path));
}

function fileHolding(id: string): Holding {
  const slot = firmwareSlotOf(id);
  return slot ? { id, role: 'firmware', slot } : { id, role: 'scrap', slot: '' };
}

async function definedFiles(daemon: Daemon, { native, uuid }: Vm): Promise<Holding[]> {
  const found: Holding[] = [];
  const own = ownFiles(native.stored);
  for (const view of viewsOf(native)) {
    const disks = children(view.devices, 'disk');
    const drives = [...view.slots('disks')].map(([slot, disk]) => ({ slot, id: locationOf(disk) }));
    const seeds = drives.filter(({ id }) => own.includes(id));
    // An Ignition file goes with the seed that it is made with.
    const ignition = bootFilesOf(view.root).flatMap((id) =>
      own.includes(id) ? { slot: seeds[0]?.slot ?? '', id } : [],
    );
    const slotOf = (slot: string): string => (view === native.stored ? slot : '');
    // A move that was cut off leaves its copy running, until the next write or shutdown.
    const mirrors = disks.map(mirrorOf).filter((path) => isNamedFor(path, uuid));
    for (const { id, slot } of [...seeds, ...ignition]) found.push({ id, role: 'scrap', slot: slotOf(slot) });
    for (const id of mirrors) found.push({ id, role: 'scrap', slot: '' });
    // A host that has lost its firmware cannot tell where the variables would be.
    const states = { efi: await unlessRefused(variablesPath(daemon, view)), tpm: tpmStateOf(view) };
    for (const [slot, id] of Object.entries(states)) if (id) found.push({ id, role: 'firmware', slot: slotOf(slot) });
  }
  return found;
}

/** What only the notes, the snapshots or a name still tie to the VM. */
async function leftFiles(daemon: Daemon, vm: Vm, { listing, snapshots }: Search): Promise<Holding[]> {
  const frozen = snapshots.flatMap(({ definitions }) => definitions);
  const noted = [vm.native.stored, ...frozen].flatMap(ownFiles);
  const backings = await Promise.all(frozen.map((view) => backingsOf(daemon, view, view)));
  const disks = backings
    .flatMap((each) => [...each.values()])
    .flatMap(({ kind, path }) => (kind === 'volume' ? path : []));
  const named = [...listing.volumes.values()].filter(({ path }) => isNamedFor(path, vm.uuid));
  // A revert brings back the notes of its time, which lack later seeds.
  const seeds = named.flatMap(({ path, hasOwnMode }) => (hasOwnMode && isSeedName(path) ? path : []));
  const strays = [
    ...disks,
    ...snapshots.flatMap(({ overlays }) => overlays.map(({ path }) => path)),
    ...named.map(({ path }) => path),
  ];
  return [
    ...[...noted, ...seeds].map(fileHolding),
    ...strays.map((id): Holding => ({ id, role: 'disk', slot: '' })),
  ].filter(({ id }) => mayExist(listing, id));
}
