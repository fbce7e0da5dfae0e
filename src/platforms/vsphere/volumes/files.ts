// Finding files by what a configuration calls them, and the VMs that use them.

import { chainOf, ofType, volumeOf } from '../vm/devices.ts';
import { isoIn } from '../vm/fields/disks.ts';
import type { Machine } from '../vm/machine.ts';
import type { Client } from '../wire/client.ts';
import { type Data, itemsAt, type Ref, refsAt, textAt, unescapeName } from '../wire/data.ts';
import { type DatastorePath, formatPath, parsePath } from '../wire/datastores.ts';
import { candidates, type Entity, LookupError } from '../wire/inventory.ts';

export const IMAGE_DIRECTORY = 'steady-images';
export const DISK_DIRECTORY = 'steady-disks';
/** Where Kubernetes' two storage drivers keep their volumes, and Steady its standalone disks. */
export const OTHERS_DIRECTORIES = ['fcd', 'kubevols', DISK_DIRECTORY];

/** The slots of the disks in one of those directories, also where vSAN or vVols call it by a UUID. */
export async function slotsInOthersDirectories(
  { datastores }: Client,
  { slots, home }: Machine,
  signal: AbortSignal,
): Promise<string[]> {
  const found: string[] = [];
  for (const [slot, disk] of slots.disks) {
    const path = disk.$type === 'VirtualDisk' ? parsePath(volumeOf(disk)) : undefined;
    if (!path || path.directory === home.directory) continue;
    if (OTHERS_DIRECTORIES.includes(await datastores.directoryName(path, signal))) found.push(slot);
  }
  return found;
}

export interface File extends DatastorePath {
  readonly path: string;
  readonly size: number;
}

async function usableDatastores(client: Client, signal: AbortSignal): Promise<Entity[]> {
  const all = (await client.inventory.tree(signal)).all('datastore');
  const summaries = await Promise.all(all.map(({ ref }) => client.properties.read(ref, ['summary'], signal)));
  return all.filter((_, index) => textAt(summaries[index], 'summary', 'accessible') === 'true');
}

/** The one named, else the provider's default, else the only one. */
export async function chooseDatastore(client: Client, named: string | undefined, signal: AbortSignal): Promise<Entity> {
  const name = named || client.settings.storage;
  if (name) return client.inventory.find('datastore', name, signal);
  const all = await usableDatastores(client, signal);
  if (all[0] && all.length === 1) return all[0];
  const choice = candidates(all.map((each) => each.name)) || 'none that the user can see';
  throw new LookupError(`No datastore is chosen. Set storage, here or in the provider. There are ${choice}.`, false);
}

/** `reference` is a datastore path, or a name in one of Steady's directories on any datastore. */
export async function findFile(
  client: Client,
  reference: string,
  directory: string,
  extensions: readonly string[],
  signal: AbortSignal,
): Promise<File | undefined> {
  const at = async (place: DatastorePath): Promise<File[]> => {
    const size = await client.datastores.sizeOf(place, signal);
    return size === undefined ? [] : [{ ...place, path: formatPath(place), size }];
  };
  const exact = parsePath(reference);
  if (exact) return (await at(exact))[0];

  const hasExtension = extensions.some((extension) => reference.endsWith(extension));
  const files = hasExtension ? [reference] : extensions.map((extension) => reference + extension);
  const searches = (await usableDatastores(client, signal)).map(async ({ name: datastore }) => {
    const real = await client.datastores.realDirectory(datastore, directory, signal);
    return real ? (await Promise.all(files.map((file) => at({ datastore, directory: real, file })))).flat() : [];
  });
  const found = (await Promise.all(searches)).flat();
  if (found.length < 2) return found[0];
  const paths = candidates(found.map(({ path }) => path));
  throw new LookupError(`More than one file is called ${JSON.stringify(reference)}: ${paths}. Give its path.`, false);
}

export interface Use {
  readonly vm: Ref;
  readonly name: string;
  /** A disk that is, or is based on, the file; or a drive that holds it. */
  readonly device: Data;
}

export function usesFile(device: Data, paths: readonly string[]): boolean {
  return (device.$type === 'VirtualCdrom' ? [isoIn(device)] : chainOf(device)).some((file) => paths.includes(file));
}

export async function usesOf(client: Client, paths: readonly string[], signal: AbortSignal): Promise<Use[]> {
  const names = new Set(paths.flatMap((path) => parsePath(path)?.datastore ?? []));
  const listings = [...names].map(async (name) => {
    const { ref } = await client.inventory.find('datastore', name, signal);
    return refsAt(await client.properties.require(ref, ['vm'], signal), 'vm');
  });
  const vms = new Map((await Promise.all(listings)).flat().map((vm) => [vm.id, vm]));
  const uses = [...vms.values()].map(async (vm) => {
    const values = await client.properties.read(vm, ['name', 'config.hardware.device'], signal);
    const devices = ofType(itemsAt(values, 'config.hardware.device'), 'VirtualDisk', 'VirtualCdrom');
    const name = unescapeName(textAt(values, 'name') ?? vm.id);
    return devices.filter((device) => usesFile(device, paths)).map((device) => ({ vm, name, device }));
  });
  return (await Promise.all(uses)).flat();
}
