import type { Cleared } from '../../../lifecycle/volumes.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { locate, volumePath } from '../cluster/storage.ts';
import { NO_VOLUME } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';

/** Deletes a volume that no guest lists. Proxmox would not ask whether one does. */
export async function deleteVolume(cluster: Cluster, volume: Cleared, task: Task): Promise<void> {
  const listed = await locate(cluster, volume, [], task.signal);
  if (!listed) return;
  await perform(
    cluster.api,
    { method: 'DELETE', path: volumePath(listed.node, listed.volume), doneIf: NO_VOLUME },
    task,
  );
}
