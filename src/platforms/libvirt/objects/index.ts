import type { Services } from '../../objects.ts';
import type { Host } from '../host.ts';
import { inventoryService } from './inventory.ts';
import { networkService } from './networks.ts';
import { snapshotService } from './snapshots.ts';
import { storageService } from './storages.ts';
import { diskService, imageService } from './volumes.ts';

export function servicesOf(host: Host): Services {
  const { client } = host;
  return {
    images: imageService(host),
    disks: diskService(host),
    snapshots: snapshotService(client),
    inventory: inventoryService(host),
    networks: networkService(client),
    storages: storageService(client),
  };
}
