// What images and standalone disks have in common: each is one file in a directory of Steady's.

import type { Volume } from '../../objects.ts';
import { lookUp } from '../vm/resolve.ts';
import { chooseDatastore, type File } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { type DatastorePath, formatPath } from '../wire/datastores.ts';

export function volumeIn({ path, file, datastore, size }: File): Volume {
  return {
    id: path,
    name: file,
    storage: datastore,
    format: file.toLowerCase().endsWith('.iso') ? 'iso' : 'vmdk',
    size,
  };
}

/** Where a new file goes. Throws if that place is taken. */
export async function freePlace(
  client: Client,
  storage: string | undefined,
  directory: string,
  file: string,
  signal: AbortSignal,
): Promise<DatastorePath> {
  const { name: datastore } = await lookUp(['storage'], undefined, '', chooseDatastore(client, storage, signal));
  const place = { datastore, directory: await client.datastores.ensureDirectory(datastore, directory, signal), file };
  if ((await client.datastores.sizeOf(place, signal)) === undefined) return place;
  throw new Error(`${formatPath(place)} exists already, and is never overwritten. Import it, or choose another name.`);
}
