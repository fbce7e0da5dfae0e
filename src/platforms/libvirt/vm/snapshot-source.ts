// A VM's disks as they were at a snapshot, to clone from.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Refusal } from '../../../schema/problem.ts';
import type { Task } from '../../driver.ts';
import { child, children, element, parseXml, serializeXml } from '../../shared/xml.ts';
import { ARCHITECTURE, domainRef, type Host } from '../host.ts';
import { NewVolumes, sourceOf } from '../volumes/new-volumes.ts';
import { describeVolume, type Pool, refreshPool, type Volume } from '../volumes/pools.ts';
import { ifFound } from '../wire/errors.ts';
import { Definition } from './domain/definition.ts';
import { setSource } from './domain/sources.ts';
import type { Vm } from './observe.ts';

const WITH_SECRETS = 1;
const REDEFINE = 1;
const REFRESH_POLL_MS = 250;
const WITH_SNAPSHOT_RECORDS = 2;

export interface FrozenState {
  readonly name: string;
  readonly definition: Definition;
  /** The disks that hold the snapshot inside their image. The others are cloned from the files that it names. */
  readonly internalTargets: readonly string[];
  /** The disks that it covers at all. The source goes on writing to the files of the rest. */
  readonly frozenTargets: readonly string[];
  readonly isExternal: boolean;
}

export async function frozenState({ client }: Host, vm: Vm, name: string): Promise<FrozenState> {
  const snapshot = { name, domain: domainRef(vm.uuid) };
  const xml = await ifFound(client.call('snapshotGetXml', { snapshot, flags: WITH_SECRETS }));
  const record = xml === undefined ? undefined : parseXml(xml);
  const domain = child(record, 'inactiveDomain') ?? child(record, 'domain');
  if (!domain) throw new Refusal({ path: ['clone', 'snapshot'], message: `The source has no snapshot "${name}".` });
  const disks = children(child(record, 'disks'), 'disk');
  const targetsOf = (kind: string): string[] =>
    disks.flatMap(({ attributes }) => (attributes.snapshot === kind && attributes.name) || []);
  const internalTargets = targetsOf('internal');
  const frozenTargets = [...internalTargets, ...targetsOf('external')];
  const definition = new Definition(serializeXml({ ...domain, name: 'domain' }));
  return { name, definition, internalTargets, frozenTargets, isExternal: internalTargets.length === 0 };
}

/**
 * libvirt copies only an image's present state. So this copies the file itself, snapshots and all, and reverts the copy
 * through a domain that exists for no other purpose.
 */
export async function withVolumeAsOf<T>(
  { host, domain: owner, task }: { readonly host: Host; readonly domain: Definition; readonly task: Task },
  original: Volume,
  snapshot: string,
  pool: Pool,
  use: (volume: Volume) => Promise<T>,
): Promise<T> {
  const { client } = host;
  const { signal } = task;
  const scratch = new NewVolumes(host, owner, task);
  try {
    const filePool = pool.holdsFiles ? pool : await scratch.pool(original.ref.pool);
    const copy = await scratch.create(filePool, 'snapshot', '.qcow2', { capacity: 0, format: 'raw' });
    await client.upload(copy.ref, client.download(original.ref, { signal }), { signal });
    await revert(host, { ...copy, format: original.format }, snapshot);
    await refreshUntil(host, filePool, copy, original.format, signal);
    return await use(await describeVolume(client, copy.ref));
  } finally {
    await scratch.discard();
  }
}

async function revert({ client }: Host, volume: Volume, name: string): Promise<void> {
  const uuid = randomUUID();
  const disk = element('disk', { device: 'disk' }, element('target', { dev: 'vda', bus: 'virtio' }));
  setSource(disk, sourceOf(volume));
  const definition = element(
    'domain',
    { type: 'qemu' },
    element('name', {}, `steady-scratch-${uuid}`),
    element('uuid', {}, uuid),
    element('memory', { unit: 'MiB' }, 16),
    element('os', {}, element('type', { arch: ARCHITECTURE }, 'hvm')),
    element('devices', {}, disk),
  );
  const record = element(
    'domainsnapshot',
    {},
    element('name', {}, name),
    element('state', {}, 'shutoff'),
    element('creationTime', {}, 0),
    element('memory', { snapshot: 'no' }),
    element('disks', {}, element('disk', { name: 'vda', snapshot: 'internal' })),
    definition,
  );
  const domain = await client.call('domainDefineXml', { xml: serializeXml(definition) });
  try {
    const snapshot = await client.call('snapshotCreateXml', { domain, xml: serializeXml(record), flags: REDEFINE });
    await client.call('snapshotRevert', { snapshot });
  } finally {
    await client.call('domainUndefine', { domain, flags: WITH_SNAPSHOT_RECORDS });
  }
}

/** A pool learns an upload's format at its next refresh, which has to wait while it is making other volumes. */
async function refreshUntil(
  { client }: Host,
  pool: Pool,
  copy: Volume,
  format: string,
  signal: AbortSignal,
): Promise<void> {
  for (;;) {
    await refreshPool(client, pool.ref);
    if ((await describeVolume(client, copy.ref)).format === format) return;
    await sleep(REFRESH_POLL_MS, undefined, { signal });
  }
}
