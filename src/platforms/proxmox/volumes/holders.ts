// Proxmox keeps no record of who uses a volume, and would attach one to two VMs. So every configuration is read.

import { listInWords } from '../../../schema/problem.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { storageNamed } from '../cluster/storage.ts';
import { configById, readFleet, type VmAddress, type VmConfig } from '../cluster/vms.ts';
import { pause } from '../wire/waiting.ts';
import { storageOf, volumesIn } from './names.ts';

const QUIET_MS = 2000;
const LONGEST_WAIT_MS = 300_000;

export function keysHolding(config: VmConfig, volume: string): string[] {
  const held = [config.stored, config.running].flatMap(volumesIn).filter(([, each]) => each === volume);
  return [...new Set(held.map(([key]) => key))];
}

export function nameOf(config: VmConfig): string {
  return config.stored.text('name', config.id);
}

/** The VMs that refer to a volume that `node` sees. With `mustKnow`, a VM that cannot be read is an error. */
export async function holdersOf(
  cluster: Cluster,
  { node, volume, mustKnow }: { readonly node: string; readonly volume: string; readonly mustKnow: boolean },
  signal: AbortSignal,
): Promise<VmConfig[]> {
  const isShared = (await storageNamed(cluster, node, storageOf(volume), signal))?.shared ?? true;
  const { configs, unread } = await readFleet(cluster, (vm) => isShared || vm.node === node, signal);
  if (mustKnow && unread.length > 0) {
    const nodes = listInWords([...new Set(unread.map((vm) => vm.node))]);
    throw new Error(`A VM on ${nodes} may be using ${volume}, and cannot be asked. Try again when the node is back.`);
  }
  return configs.filter((config) => keysHolding(config, volume).length > 0);
}

/** Throws if another VM holds the volume. While this run is busy with other VMs, it may be about to release it. */
export async function awaitRelease(
  cluster: Cluster,
  vm: VmAddress,
  volume: string,
  signal: AbortSignal,
): Promise<void> {
  const holders = await holdersOf(cluster, { node: vm.node, volume, mustKnow: true }, signal);
  const deadline = performance.now() + LONGEST_WAIT_MS;
  for (const holder of holders.filter(({ id }) => id !== vm.id)) {
    for (let isHeld = true; isHeld; ) {
      const writes = cluster.api.writes;
      await pause(QUIET_MS, signal);
      const config = await configById(cluster, holder.id, signal);
      isHeld = config !== undefined && keysHolding(config, volume).length > 0;
      const isBusy = cluster.api.writes !== writes || cluster.api.writing > 0;
      if (isHeld && (!isBusy || performance.now() > deadline)) {
        throw new Error(`${volume} is attached to the VM "${nameOf(holder)}" (${holder.id}). Detach it there first.`);
      }
    }
  }
}

/** Runs `attach` once no other VM holds the volume, and while no other operation of this process tries the same. */
export function whenFree(
  cluster: Cluster,
  vm: VmAddress,
  volume: string,
  signal: AbortSignal,
  attach: () => Promise<void>,
): Promise<void> {
  const turn = Promise.allSettled([cluster.attaching.get(volume)]).then(async () => {
    await awaitRelease(cluster, vm, volume, signal);
    await attach();
  });
  cluster.attaching.set(volume, turn);
  return turn;
}
