import type { Policy } from '../../../guests/policy-fields.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { storageNamed } from '../cluster/storage.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { storageOf, volumesIn } from '../volumes/names.ts';

export async function isAllShared(cluster: Cluster, source: VmConfig, signal: AbortSignal): Promise<boolean> {
  const volumes = volumesIn(source.running).filter(([key, volume]) => !key.startsWith('unused') && volume !== 'none');
  const storages = await Promise.all(
    volumes.map(([, volume]) => storageNamed(cluster, source.node, storageOf(volume), signal)),
  );
  return storages.every((storage) => storage?.shared);
}

/** Empty for what is no full clone, and for one that stays on its source's storage. */
export function cloneStorage(cluster: Cluster, policy: Policy): string {
  return policy.source && !policy['clone.linked'] ? policy['clone.storage'] || cluster.defaultStorage : '';
}
