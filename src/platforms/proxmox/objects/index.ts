import type { Objects } from '../../objects.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { diskService } from './disks.ts';
import { imageService } from './images.ts';
import { inventoryService } from './inventory.ts';
import { networkService } from './networks.ts';
import { snapshotService } from './snapshots.ts';

export function objectsOf(cluster: Cluster): Objects {
  return {
    images: imageService(cluster),
    disks: diskService(cluster),
    snapshots: snapshotService(cluster),
    inventory: inventoryService(cluster),
    networks: networkService(cluster),
    remote: async (task) => (await import('./remote.ts')).remoteOf(cluster, task),
  };
}
