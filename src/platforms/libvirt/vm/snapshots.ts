// libvirt's records of a domain's snapshots.

import pMap from 'p-map';
import { child, children, parseXml, serializeXml } from '../../shared/xml.ts';
import { type Daemon, domainRef } from '../daemon.ts';
import { READS_AT_ONCE } from '../wire/client.ts';
import { ifFound } from '../wire/errors.ts';
import { Definition } from './domain/definition.ts';
import { targetOf } from './domain/slots.ts';
import { locationOf } from './domain/sources.ts';

export const WITH_SECRETS = 1;
export const CREATE = { redefine: 1, current: 2, atomic: 128 } as const;

export interface SnapshotRecord {
  readonly name: string;
  /** The domain as it was: stored, and then running if it ran. */
  readonly definitions: readonly Definition[];
  /** The disks that hold the snapshot inside their image. */
  readonly internalTargets: readonly string[];
  /** The files that took over from disks, at the snapshot or at a revert to it. */
  readonly overlays: readonly { readonly target: string; readonly path: string; readonly base: string }[];
  readonly memoryFile: string | undefined;
}

export function parseSnapshot(name: string, xml: string): SnapshotRecord {
  const record = parseXml(xml);
  const definitions = [...children(record, 'inactiveDomain'), ...children(record, 'domain')].map(
    (domain) => new Definition(serializeXml({ ...domain, name: 'domain' })),
  );
  const disks = ['disks', 'revertDisks'].flatMap((list) => children(child(record, list), 'disk'));
  const overlays = disks.flatMap((disk) => {
    const { snapshot, name: target = '' } = disk.attributes;
    const frozen = children(definitions.at(-1)?.devices, 'disk').find((each) => targetOf(each) === target);
    return snapshot === 'external' ? { target, path: locationOf(disk), base: frozen ? locationOf(frozen) : '' } : [];
  });
  const internalTargets = disks.flatMap(
    ({ attributes }) => (attributes.snapshot === 'internal' && attributes.name) || [],
  );
  return { name, definitions, internalTargets, overlays, memoryFile: child(record, 'memory')?.attributes.file };
}

export async function readSnapshot(
  { client }: Daemon,
  uuid: string,
  name: string,
): Promise<SnapshotRecord | undefined> {
  const snapshot = { name, domain: domainRef(uuid) };
  const xml = await ifFound(client.call('snapshotGetXml', { snapshot, flags: WITH_SECRETS }));
  return xml === undefined ? undefined : parseSnapshot(name, xml);
}

export async function snapshotNames({ client }: Daemon, uuid: string): Promise<string[]> {
  const listed = await ifFound(client.call('domainListAllSnapshots', { domain: domainRef(uuid) }));
  return (listed ?? []).map(({ name }) => name);
}

export async function readSnapshots(daemon: Daemon, uuid: string): Promise<SnapshotRecord[]> {
  const read = (name: string): Promise<SnapshotRecord | undefined> => readSnapshot(daemon, uuid, name);
  const records = await pMap(await snapshotNames(daemon, uuid), read, { concurrency: READS_AT_ONCE });
  return records.filter((record) => record !== undefined);
}
