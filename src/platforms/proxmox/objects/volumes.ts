// What images and standalone disks share: where a new one goes, and where one is.

import { listInWords, Refusal } from '../../../schema/problem.ts';
import type { Placement, Volume, VolumeReference } from '../../objects.ts';
import { withGrace } from '../../shared/grace.ts';
import type { Cluster, Storage } from '../cluster/cluster.ts';
import { type Content, chooseStorage, findVolume, NoStorage, storageNamed, volumeSize } from '../cluster/storage.ts';
import { fileNameOf, formatOf, storageOf } from '../volumes/names.ts';

export interface Located {
  readonly node: string;
  readonly volume: string;
}

export function checkedName(name: string): string {
  if (/^[\w.-]+$/.test(name)) return name;
  throw new Refusal({
    path: ['name'],
    message: 'Proxmox VE takes only letters, digits and "_.-" here. Remove the others.',
  });
}

/** Without a host, the first node that has the storage: the same one that a VM without a host prefers. */
export async function place(
  cluster: Cluster,
  placement: Placement,
  content: Content,
  signal: AbortSignal,
): Promise<{ node: string; storage: Storage }> {
  const online = await cluster.onlineNodes(signal);
  if (placement.host && !online.includes(placement.host)) {
    const message = `There is no online node "${placement.host}". Choose ${listInWords(online, 'or')}.`;
    throw new Refusal({ path: ['host'], message });
  }
  let failure: unknown;
  for (const node of placement.host ? [placement.host] : online) {
    try {
      return { node, storage: await chooseStorage(cluster, node, content, placement.storage ?? '', signal) };
    } catch (error) {
      if (!(error instanceof NoStorage)) throw error;
      failure ??= new Refusal({ path: ['storage'], message: error.message });
    }
  }
  throw failure ?? new Error('No node of the cluster is online.');
}

export async function locate(
  cluster: Cluster,
  reference: VolumeReference,
  contents: readonly Content[],
  signal: AbortSignal,
): Promise<Located | undefined> {
  const storageName = storageOf(reference.id);
  let isStorageSeen = storageName === '';
  for (const node of reference.host ? [reference.host] : await cluster.onlineNodes(signal)) {
    const storage = storageName ? await storageNamed(cluster, node, storageName, signal) : undefined;
    const volume = await findVolume(cluster, node, reference.id, contents, signal);
    if (volume) return { node, volume };
    if (storage?.shared) return undefined;
    isStorageSeen ||= storage !== undefined;
  }
  if (isStorageSeen) return undefined;
  // Listings leave out the storages that we may not see, so this does not show that the volume is gone.
  throw new Error(
    `The storage of ${reference.id} is disabled, removed or forbidden. Enable it and grant Datastore.Audit, or use "state rm".`,
  );
}

export async function describe(cluster: Cluster, { node, volume }: Located, signal: AbortSignal): Promise<Volume> {
  const [storage, nodes, size] = await Promise.all([
    storageNamed(cluster, node, storageOf(volume), signal),
    cluster.nodes.lately(signal),
    volumeSize(cluster, node, volume, signal),
  ]);
  return {
    id: volume,
    name: fileNameOf(volume).replace(/^vm-\d+-(.*?)(\.(raw|qcow2|vmdk))?$/, '$1'),
    storage: storageOf(volume),
    host: storage?.shared || nodes.length < 2 ? undefined : node,
    format: volume.includes(':iso/') ? 'iso' : formatOf(volume),
    size,
  };
}

export async function find(
  cluster: Cluster,
  reference: VolumeReference,
  contents: readonly Content[],
  signal: AbortSignal,
): Promise<Volume | undefined> {
  const located = await locate(cluster, reference, contents, signal);
  return located && describe(cluster, located, signal);
}

const beingMade = new WeakMap<Cluster, Set<string>>();

/** Runs `make` only if the volume neither exists nor is being made by this process. */
export async function makeAnew(
  cluster: Cluster,
  located: Located,
  signal: AbortSignal,
  make: () => Promise<void>,
): Promise<Volume> {
  const { node, volume } = located;
  const isShared = (await storageNamed(cluster, node, storageOf(volume), signal))?.shared;
  const claims = beingMade.get(cluster) ?? new Set();
  const claim = isShared ? volume : `${node}/${volume}`;
  const taken = new Error(`${volume} exists already, and is never overwritten. Choose another name, or import it.`);
  if (claims.has(claim)) throw taken;
  beingMade.set(cluster, claims.add(claim));
  try {
    if (await findVolume(cluster, node, volume, [], signal)) throw taken;
    await make();
  } finally {
    claims.delete(claim);
  }
  // The volume exists now, so an interrupt must not keep it out of state.
  return withGrace(signal, (late) => describe(cluster, located, late));
}
