// libvirt keeps a disk in a definition whose file is gone, and finds out only when it copies or snapshots that.

import { posix } from 'node:path';
import type { Path, Problem } from '../../../schema/problem.ts';
import { child, children, type XmlElement } from '../../shared/xml.ts';
import type { Daemon } from '../daemon.ts';
import { volumeIn } from '../volumes/pools.ts';
import { LibvirtError } from '../wire/errors.ts';
import { locationOf } from './domain/sources.ts';

async function isLost(daemon: Daemon, file: string): Promise<boolean> {
  const pool = posix.isAbsolute(file) ? await daemon.poolAt(file) : undefined;
  if (!pool) return false;
  // A pool that does not answer proves nothing.
  return volumeIn(daemon.client, pool, posix.basename(file)).then(
    (volume) => volume === undefined,
    (error) => (error instanceof LibvirtError ? false : Promise.reject(error)),
  );
}

export async function checkDisksExist(daemon: Daemon, domain: XmlElement, path: Path): Promise<Problem[]> {
  const disks = children(child(domain, 'devices'), 'disk').filter(({ attributes }) => attributes.device === 'disk');
  const problems: Problem[] = [];
  for (const file of disks.map(locationOf)) {
    const message = `That VM's disk ${file} does not exist on the host. Bring it back, or first take it out of the VM.`;
    if (await isLost(daemon, file)) problems.push({ path, message });
  }
  return problems;
}
