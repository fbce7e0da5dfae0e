// libvirt refuses to delete a running VM's internal snapshot once one of its drives has changed, and libvirtd 9.0 crashes
// if one has gone. So such a snapshot is first recorded anew with the drives that the VM has now.

import { listInWords } from '../../../schema/problem.ts';
import { child, children, parseXml, serializeXml, setChild, type XmlElement } from '../../shared/xml.ts';
import type { Task } from '../../task.ts';
import { type Daemon, XmlView } from '../daemon.ts';
import { targetOf } from '../vm/domain/slots.ts';
import { CREATE } from '../vm/snapshots.ts';
import type { SnapshotRef } from '../wire/procedures.ts';
import { isRunning } from './users.ts';

const METADATA_ONLY = 2;

/** By target, what each drive holds. */
function drivesOf(domain: XmlElement | undefined): Map<string, string> {
  const drives = children(child(domain, 'devices'), 'disk').map((disk) => {
    const { file, dev, volume, name } = child(disk, 'source')?.attributes ?? {};
    return [targetOf(disk), file ?? dev ?? volume ?? name ?? ''] as const;
  });
  return new Map(drives);
}

export async function makeDeletable({ client }: Daemon, snapshot: SnapshotRef, task: Task): Promise<void> {
  const domain = await client.call('domainLookupByUuid', { uuid: snapshot.domain.uuid });
  if (!isRunning(domain)) return;
  const record = parseXml(await client.call('snapshotGetXml', { snapshot }));
  const live = parseXml(await client.call('domainGetXml', { domain, flags: XmlView.live }));
  const parts = children(child(record, 'disks'), 'disk');
  const [then, now] = [drivesOf(child(record, 'domain')), drivesOf(live)];
  const isExternal = [child(record, 'memory'), ...parts].some((part) => part?.attributes.snapshot === 'external');
  if (isExternal || [...then].every(([target, source]) => now.get(target) === source)) return;

  setChild(record, 'disks', undefined);
  setChild(record, 'domain', live);
  // A redefinition in place may not change the drives.
  await client.call('snapshotDelete', { snapshot, flags: METADATA_ONLY });
  await client.call('snapshotCreateXml', { domain, xml: serializeXml(record), flags: CREATE.redefine });

  const detached = parts
    .flatMap(({ attributes }) => (attributes.snapshot === 'internal' && then.get(attributes.name ?? '')) || [])
    .filter((source) => ![...now.values()].includes(source));
  if (detached.length > 0) {
    task.warn(
      `The VM no longer has ${listInWords(detached)}, which keeps its part of the snapshot. "qemu-img snapshot -d" frees that space.`,
    );
  }
}
