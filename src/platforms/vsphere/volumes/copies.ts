// The copies that a VM's disks start from.

import { randomBytes } from 'node:crypto';
import type { Making } from '../../volume-store.ts';
import { chainOf } from '../vm/devices.ts';
import type { Machine } from '../vm/machine.ts';
import type { Client } from '../wire/client.ts';
import { formatPath, type Provisioning } from '../wire/datastores.ts';

const COPY = /-[a-z]+\d+-[0-9a-f]{8}(\.part)?\.vmdk$/;
/** A copy loses this ending before it is attached, so no guest has ever written to a file that has it. */
const UNFINISHED = '.part.vmdk';

export interface CopyRequest {
  readonly source: string;
  readonly slot: string;
  readonly datastore: string;
  readonly provisioning: Provisioning;
}

/** Returns the copy's path, which is never one that exists. */
export async function copyFor(
  { datastores }: Client,
  { home }: Machine,
  { source, slot, datastore, provisioning }: CopyRequest,
  making: Making,
  signal: AbortSignal,
): Promise<string> {
  const base = home.file.replace(/\.vm(t?)x$/, '');
  const directory =
    datastore === home.datastore ? home.directory : await datastores.ensureDirectory(datastore, base, signal);
  const stem = formatPath({ datastore, directory, file: `${base}-${slot}-${randomBytes(4).toString('hex')}` });
  const [unfinished, path] = [stem + UNFINISHED, `${stem}.vmdk`];
  making({ id: unfinished });
  await datastores.copyDisk(source, unfinished, provisioning, signal);
  making({ id: path });
  await datastores.move(unfinished, path, signal);
  return path;
}

/** Copies in the VM's directory that are not attached to it. vSphere would not delete them with the VM. */
export async function looseCopiesOf(
  client: Client,
  { home, devices }: Machine,
  signal: AbortSignal,
): Promise<string[]> {
  const attached = devices.flatMap(chainOf);
  return (await client.datastores.list(home.datastore, home.directory, signal))
    .filter((file) => COPY.test(file))
    .map((file) => formatPath({ ...home, file }))
    .filter((path) => !attached.includes(path));
}

/** Any other loose copy may be a disk that was used and then detached. */
export function isUnfinished(copy: string): boolean {
  return copy.endsWith(UNFINISHED);
}
