import type { Objects } from '../../objects.ts';
import type { Fleet } from '../volumes/fleet.ts';
import type { Client } from '../wire/client.ts';
import { diskService } from './disks.ts';
import { imageService } from './images.ts';
import { inventoryService } from './inventory.ts';
import { snapshotService } from './snapshots.ts';

export function objectsOf(client: Client, fleet: Fleet): Objects {
  return {
    images: imageService(client),
    disks: diskService(client, fleet),
    snapshots: snapshotService(client),
    inventory: inventoryService(client),
  };
}
