import type { Mark, VolumeRef } from '../../../guests/volumes.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { type Listed, locate, storageNamed } from '../cluster/storage.ts';
import { configById } from '../cluster/vms.ts';
import type { Properties } from '../properties.ts';
import { type Evidence, isStamped, markOf } from './marks.ts';
import { DISK_KEY, isFile, storageOf } from './names.ts';

/** What the storage's listing alone gives. */
export async function evidenceOf(cluster: Cluster, listed: Listed, signal: AbortSignal): Promise<Evidence> {
  const { node, volume, ctime } = listed;
  const storage = await storageNamed(cluster, node, storageOf(volume), signal);
  const keepsCtime = isFile(volume) || /^lvm/.test(storage?.type ?? '');
  return { isStamped: undefined, node: storage?.shared ? 'shared' : node, ctime, keepsCtime };
}

/** The drive that has the volume in the VM whose id it bears, or that had it until this process detached it. */
async function driveOf(
  cluster: Cluster,
  { node, volume, owner }: Listed,
  signal: AbortSignal,
): Promise<Properties | undefined> {
  const vm = owner ? await configById(cluster, owner, signal) : undefined;
  if (!vm) return undefined;
  const drives = [vm.stored, vm.running].flatMap((config) =>
    config.keys(DISK_KEY).map((key) => config.inner(key, 'file')),
  );
  const former = [node, vm.node].map((each) => cluster.formerDrives.get(`${each}/${volume}`)).find(Boolean);
  return drives.find((drive) => drive.get('file') === volume) ?? former;
}

export async function identify(
  cluster: Cluster,
  volume: VolumeRef & { readonly mark?: Mark | undefined },
  signal: AbortSignal,
): Promise<Mark | undefined> {
  const listed = await locate(cluster, volume, [], signal);
  if (!listed) return undefined;
  const [evidence, drive] = await Promise.all([evidenceOf(cluster, listed, signal), driveOf(cluster, listed, signal)]);
  return markOf({ ...evidence, isStamped: drive && isStamped(drive) }, volume.mark);
}
