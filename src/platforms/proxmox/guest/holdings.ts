// What belongs with a VM on the storages.

import pMap from 'p-map';
import type { Holding, VolumeRef } from '../../../guests/volumes.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { listVolumes, refOn, storageNamed, storagesFor } from '../cluster/storage.ts';
import { FEW_AT_ONCE, readSnapshots, type VmConfig } from '../cluster/vms.ts';
import type { Properties } from '../properties.ts';
import { isSeedIsoOf, kindOf, ownerOf, SLOT_KEY, storageOf, volumesIn } from '../volumes/names.ts';
import { ApiError } from '../wire/errors.ts';

const FIRMWARE_SLOTS: Readonly<Record<string, string>> = { efidisk0: 'efi', tpmstate0: 'tpm' };

/** The disks and firmware state that a configuration refers to. Proxmox's own cloud-init drive is left to Proxmox. */
function dataIn(config: Properties): [key: string, volume: string][] {
  return volumesIn(config).filter(
    ([key, volume]) => storageOf(volume) && kindOf(config.inner(key, 'file')) === 'volume',
  );
}

/** What Proxmox deletes with the VM: every volume that it refers to and that bears its id, even an unused one. */
export async function boundVolumes(cluster: Cluster, vm: VmConfig, signal: AbortSignal): Promise<string[]> {
  const volumes = new Set([vm.stored, vm.running].flatMap(dataIn).map(([, volume]) => volume));
  const ifBound = async (volume: string): Promise<string[]> => {
    if (ownerOf(volume)) return ownerOf(volume) === vm.id ? [volume] : [];
    // A storage plug-in may name its volumes as it likes. A listing can leave out one that is ours, but not another's.
    const listed = await listVolumes(
      cluster,
      vm.node,
      storageOf(volume),
      { content: vm.isContainer ? 'rootdir' : 'images' },
      signal,
    );
    return (listed.find((each) => each.volume === volume)?.owner ?? vm.id) === vm.id ? [volume] : [];
  };
  return (await pMap(volumes, ifBound, FEW_AT_ONCE)).flat();
}

/** The ISOs that were made for this VM, with any that a killed apply or a failover left behind. */
export async function seedIsosOf(cluster: Cluster, vm: VmConfig, signal: AbortSignal): Promise<VolumeRef[]> {
  if (vm.isContainer) return [];
  // A node or storage that is broken or forbidden must not stand in the way of every VM.
  const orNone = (error: unknown): never[] => {
    if (error instanceof ApiError) return [];
    throw error;
  };
  const search = async (node: string): Promise<VolumeRef[]> => {
    const storages = await storagesFor(cluster, node, 'iso', signal).catch(orNone);
    const lists = storages
      .filter(({ shared }) => !shared || node === vm.node)
      .map(({ name }) => cluster.isosOn(node, name).once(signal).catch(orNone));
    const seeds = (await Promise.all(lists)).flat().filter((iso) => isSeedIsoOf(iso, vm.uuid));
    return Promise.all(seeds.map((iso) => refOn(cluster, node, iso, signal)));
  };
  return (await pMap(await cluster.onlineNodes(signal), search, FEW_AT_ONCE)).flat();
}

export async function holdings(
  cluster: Cluster,
  vm: VmConfig,
  extent: 'defined' | 'all',
  signal: AbortSignal,
): Promise<Holding[]> {
  const found = new Map<string, Holding>();
  const note = (holding: Holding): void => {
    const key = `${holding.host}/${holding.id}`;
    if (!found.get(key)?.slot) found.set(key, { ...holding, role: found.get(key)?.role ?? holding.role });
  };
  const snapshots = extent === 'all' ? await readSnapshots(cluster.api, vm, signal) : [];
  const bound = extent === 'all' ? await boundVolumes(cluster, vm, signal) : [];
  for (const config of [vm.stored, vm.running, ...snapshots.map(([, each]) => each)]) {
    const data = dataIn(config).map(([, volume]) => volume);
    for (const [key, id] of volumesIn(config)) {
      const isScrap = isSeedIsoOf(id, vm.uuid);
      if (!isScrap && !data.includes(id)) continue;
      const firmware = ['', vm.id].includes(ownerOf(id)) ? FIRMWARE_SLOTS[key] : undefined;
      // Proxmox lets go of a volume only if it can open it.
      const isInseparable =
        bound.includes(id) &&
        (key === 'rootfs' || !(await storageNamed(cluster, vm.node, storageOf(id), signal))?.active);
      note({
        ...(await refOn(cluster, vm.node, id, signal)),
        role: isScrap ? 'scrap' : firmware ? 'firmware' : 'disk',
        slot: config === vm.stored ? (firmware ?? (SLOT_KEY.test(key) ? key : '')) : '',
        ...(isInseparable ? { isInseparable } : {}),
      });
    }
  }
  for (const seed of extent === 'all' ? await seedIsosOf(cluster, vm, signal) : [])
    note({ ...seed, role: 'scrap', slot: '' });
  return [...found.values()];
}
