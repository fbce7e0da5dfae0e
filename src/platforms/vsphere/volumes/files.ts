// Finding files by what a configuration calls them.

import type { Mark } from '../../../guests/volumes.ts';
import type { Client } from '../wire/client.ts';
import { textAt } from '../wire/data.ts';
import { DatastoreAway, type File, parsePath } from '../wire/datastores.ts';
import { candidates, type Entity, LookupError, type Tree } from '../wire/inventory.ts';

export const IMAGE_DIRECTORY = 'steady-images';
export const DISK_DIRECTORY = 'steady-disks';

export async function usableDatastores(client: Client, signal: AbortSignal): Promise<Entity[]> {
  const all = (await client.inventory.tree(signal)).all('datastore');
  const summaries = await Promise.all(all.map(({ ref }) => client.properties.read(ref, ['summary'], signal)));
  return all.filter((_, index) => textAt(summaries[index], 'summary', 'accessible') === 'true');
}

export async function usableDatastore({ inventory }: Client, name: string, signal: AbortSignal): Promise<Entity> {
  const found = await inventory.find('datastore', name, signal);
  const isAway = (tree: Tree): boolean => tree.awayDatastores.includes(found.name);
  if (isAway(await inventory.tree(signal, (tree) => !isAway(tree)))) throw new DatastoreAway(found.name);
  return found;
}

/** The one named, else the provider's default, else the only one. */
export async function chooseDatastore(client: Client, named: string | undefined, signal: AbortSignal): Promise<Entity> {
  const name = named || client.settings.storage;
  if (name) return usableDatastore(client, name, signal);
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
  const exact = parsePath(reference);
  if (exact) return client.datastores.stat(exact, signal);

  const hasExtension = extensions.some((extension) => reference.endsWith(extension));
  const files = hasExtension ? [reference] : extensions.map((extension) => reference + extension);
  const searches = (await usableDatastores(client, signal)).map(async ({ name: datastore }) => {
    const real = await client.datastores.realDirectory(datastore, directory, signal);
    return real
      ? Promise.all(files.map((file) => client.datastores.stat({ datastore, directory: real, file }, signal)))
      : [];
  });
  const found = (await Promise.all(searches)).flat().filter((file) => file !== undefined);
  if (found.length < 2) return found[0];
  const paths = candidates(found.map(({ path }) => path));
  throw new LookupError(`More than one file is called ${JSON.stringify(reference)}: ${paths}. Give its path.`, false);
}

/** For a file that is only ever read. A listing tells this at no further request. */
export function markOfFile({ size, modified }: File): Mark {
  const written = Date.parse(modified ?? '');
  return { ...(size > 0 && { bytes: String(size) }), ...(written > 0 && { written: String(written) }) };
}
