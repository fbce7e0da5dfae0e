// Which node can reach what a container needs.

import type { ContainerSpec } from '../../../guests/container/spec.ts';
import { MiB, roundUp } from '../../../schema/units.ts';
import type { Cluster, Storage } from '../cluster/cluster.ts';
import { findVolume, storageNamed } from '../cluster/storage.ts';
import type { VmConfig } from '../cluster/vms.ts';
import { cloneStorage } from '../guest/clone-storage.ts';
import type { PlacementRequest } from '../guest/placement.ts';
import { chooseNode, hasNetworks, hasStorage, mayNameLocalFiles, placeGuest } from '../guest/placement.ts';
import { allocation, storageOf, volumesIn } from '../volumes/names.ts';

export async function findImage(
  cluster: Cluster,
  node: string,
  image: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  return (await findVolume(cluster, node, image, ['vztmpl'], signal))?.volume;
}

/**
 * The node on which to make a container: its host, or else the first that has all it needs. Where only another node
 * has its image, it is made there, and the update that follows migrates it.
 */
export async function nodeForNewContainer(
  cluster: Cluster,
  desired: ContainerSpec,
  signal: AbortSignal,
): Promise<string> {
  const { host, image } = desired.vm;
  const fits = async (node: string): Promise<boolean> => {
    if (image && !(await findImage(cluster, node, image, signal))) return false;
    if (host) return true;
    for (const { kind, attach, storage } of Object.values(desired.mounts)) {
      const name = kind === 'volume' && !attach && (storage || cluster.defaultStorage);
      if (name && !(await storageNamed(cluster, node, name, signal))?.active) return false;
      if (attach && !(await findVolume(cluster, node, attach, ['images', 'rootdir'], signal))) return false;
    }
    return hasNetworks(cluster, node, desired, signal);
  };
  return chooseNode(cluster, desired, fits, signal);
}

/** Proxmox counts a container's volumes in whole MiB, and LVM has extents of 4. */
export function stepOf(storage: Storage | undefined): number {
  return storage?.type.startsWith('lvm') ? 4 * MiB : MiB;
}

/** What asks for a new volume of this size. */
export function allocationOn(storage: Storage, bytes: number): string {
  return allocation(storage.name, roundUp(bytes, stepOf(storage)));
}

/** For local storages that the target lacks: where their volumes are meant to be. */
export async function storageMap(
  cluster: Cluster,
  { running }: VmConfig,
  { vm, mounts }: ContainerSpec,
  signal: AbortSignal,
): Promise<Map<string, string>> {
  const pairs = new Map<string, string>();
  for (const [slot, volume] of volumesIn(running)) {
    const [from, to] = [storageOf(volume), mounts[slot]?.storage];
    if (from && to && to !== from && !(await storageNamed(cluster, vm.host, from, signal))) pairs.set(from, to);
  }
  return pairs;
}

export function placeContainer(
  cluster: Cluster,
  request: PlacementRequest<ContainerSpec>,
  signal: AbortSignal,
): Promise<string> {
  const { desired, policy, source } = request;
  const mounts = Object.values(desired.mounts);
  const storage = source ? cloneStorage(cluster, policy) : '';
  const canRunOn = async (node: string): Promise<boolean> => {
    const storages = new Set([
      ...mounts.flatMap((mount) => (mount.kind === 'volume' && !mount.attach ? mount.storage : [])),
      ...(storage ? [storage] : []),
    ]);
    const checks = await Promise.all([
      ...[...storages].map((name) => hasStorage(cluster, node, 'rootdir', name, signal)),
      ...mounts.map(({ attach }) => !attach || findVolume(cluster, node, attach, ['images', 'rootdir'], signal)),
      hasNetworks(cluster, node, desired, signal),
    ]);
    return checks.every(Boolean);
  };
  const isHostBound =
    mounts.some(({ kind }) => kind === 'device') ||
    Object.keys(desired.devices).length > 0 ||
    desired.vm['proxmox.hookscript'] !== '' ||
    mayNameLocalFiles(desired);
  const canMakeOn = async (node: string): Promise<boolean> =>
    !desired.vm.image || (await findImage(cluster, node, desired.vm.image, signal)) !== undefined;
  return placeGuest(cluster, request, { isHostBound, cloneStorage: storage, canRunOn, canMakeOn }, signal);
}
