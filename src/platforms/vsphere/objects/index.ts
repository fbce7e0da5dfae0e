import type { Services } from '../../objects.ts';
import type { Client } from '../wire/client.ts';
import { diskService } from './disks.ts';
import { imageService } from './images.ts';
import { inventoryService } from './inventory.ts';
import { snapshotService } from './snapshots.ts';

export function servicesOf(client: Client): Services {
  return {
    images: imageService(client),
    disks: diskService(client),
    snapshots: snapshotService(client),
    inventory: inventoryService(client),
  };
}
