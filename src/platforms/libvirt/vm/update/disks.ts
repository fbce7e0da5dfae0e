// Changes to a volume itself: moving, converting and growing it, whether or not a guest has it.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Change } from '../../../../guests/change.ts';
import type { Disk } from '../../../../guests/vm/spec.ts';
import { KiB, roundUp } from '../../../../schema/units.ts';
import type { Task } from '../../../driver.ts';
import { child, element, serializeXml } from '../../../shared/xml.ts';
import { domainRef, type Host } from '../../host.ts';
import { deleteFiles } from '../../volumes/files.ts';
import { NewVolumes, ownerMark, sourceOf, warnOfUnused } from '../../volumes/new-volumes.ts';
import { growInGuest, growVolume } from '../../volumes/pools.ts';
import { refuseIfBase, refuseIfInUse } from '../../volumes/usage.ts';
import { ErrorCode, hasCode, LibvirtError } from '../../wire/errors.ts';
import { targetOf } from '../domain/slots.ts';
import { type DiskSource, formatOf, locationOf, mirrorOf, setSource } from '../domain/sources.ts';
import { filesInUse, kindNote, readDomain, readStored, type Vm } from '../observe.ts';
import { sets } from './draft.ts';
import { withDiskOf, withStatedFormat } from './prerequisites.ts';

const BlockCopy = { reuseVolume: 2, transientJob: 4 } as const;
const PIVOT = 2;
const COPY_POLL_MS = 200;

/** A move whose apply was cut off goes on mirroring for ever, and blocks every other change to that disk. */
export async function cancelAbandonedMoves(host: Host, vm: Vm): Promise<void> {
  const disks = [...(vm.native.live?.slots('disks').values() ?? [])];
  const abandoned = disks.filter((disk) => mirrorOf(disk).includes(`-${ownerMark(vm.uuid)}-`));
  if (abandoned.length === 0) return;
  for (const disk of abandoned)
    await host.client.call('domainBlockJobAbort', { domain: domainRef(vm.uuid), disk: targetOf(disk) });
  const held = await filesInUse(host, await readDomain(host, vm.uuid));
  await deleteFiles(
    host,
    abandoned.map(mirrorOf).filter((path) => !held.includes(path)),
  );
}

/** Returns whether it rewrote the definition. */
export async function changeVolume(
  host: Host,
  vm: Vm,
  slot: string,
  changes: readonly Change[],
  wanted: Disk,
  task: Task,
): Promise<boolean> {
  const moves = sets(changes, 'disks', 'storage', 'format');
  const path = moves ? await move(host, vm, slot, wanted, task) : wanted.volume;
  if (sets(changes, 'disks', 'size')) await grow(host, vm, slot, path, wanted.size);
  return moves;
}

/** The name under which the running guest has this slot's stored volume. */
function targetInGuest({ stored, running, native }: Vm, slot: string): string | undefined {
  const volume = stored.disks?.[slot]?.volume;
  const held = [...(native.live?.slots('disks') ?? [])].find(([each]) => running.disks?.[each]?.volume === volume);
  return held && targetOf(held[1]);
}

async function grow(host: Host, vm: Vm, slot: string, path: string, bytes: number): Promise<void> {
  const [size, disk] = [roundUp(bytes, KiB), targetInGuest(vm, slot)];
  await refuseIfBase(host, [path], 'growing');
  if (!disk || path.startsWith('/dev/')) {
    const stored = (await readStored(host, vm.uuid)).slots('disks').get(slot);
    await withStatedFormat(host, path, stored ? formatOf(stored) : 'raw', (volume) =>
      growVolume(host.client, volume, size),
    );
  }
  if (disk) await growInGuest(host.client, domainRef(vm.uuid), disk, size);
}

/** The old volume is deleted only once neither definition refers to it. */
async function move(host: Host, vm: Vm, slot: string, wanted: Disk, task: Task): Promise<string> {
  const domain = domainRef(vm.uuid);
  const original = vm.native.stored.slots('disks').get(slot);
  if (child(original, 'encryption') || child(original, 'source', 'encryption')) {
    throw new Error(`${slot} is encrypted, and its copy would not be. Move it with "virsh blockcopy --xml" instead.`);
  }
  if ((await host.client.call('domainListAllSnapshots', { domain })).length > 0) {
    throw new Error(`Moving or converting ${slot} would lose the VM's snapshots. Delete them first.`);
  }
  await refuseIfInUse(host, [wanted.volume], vm.uuid, 'moving');
  const volumes = new NewVolumes(host, { name: vm.native.stored.name, uuid: vm.uuid }, task);
  const pool = await volumes.pool(wanted.storage);
  const format = pool.holdsFiles ? wanted.format || 'qcow2' : 'raw';
  const target = targetInGuest(vm, slot);
  let copy: DiskSource;
  try {
    if (target) {
      const { capacity } = await host.client.call('domainGetBlockInfo', { domain, disk: target });
      copy = sourceOf(await volumes.create(pool, slot, `.${format}`, { capacity, format }));
      await mirror(host, vm, target, copy, task.signal);
    } else {
      copy = await withDiskOf(host, vm, slot, async (source) =>
        sourceOf(await volumes.create(pool, slot, `.${format}`, { capacity: source.capacity, format, source })),
      );
    }
    const stored = await readStored(host, vm.uuid);
    const disk = stored.slots('disks').get(slot);
    if (disk && (locationOf(disk) !== copy.location || formatOf(disk) !== copy.format || copy.isBlock)) {
      setSource(disk, copy);
      stored.notes.set(kindNote(slot), copy.isBlock ? 'volume' : '');
      await host.client.call('domainDefineXml', { xml: stored.serialize(vm.native.live) });
    }
  } finally {
    await keepWhatIsHeld(host, vm, wanted.volume, volumes, task);
  }
  return copy.location;
}

/** Wherever a move stopped, the definitions tell which of the original and its copy is the disk now. */
async function keepWhatIsHeld(host: Host, vm: Vm, original: string, copies: NewVolumes, task: Task): Promise<void> {
  if (copies.made.length === 0) return;
  let held: string[];
  try {
    held = await filesInUse(host, await readDomain(host, vm.uuid));
  } catch (error) {
    return warnOfUnused([original, ...copies.made], error, task);
  }
  const hasMoved = !held.includes(original) && copies.made.some((path) => held.includes(path));
  await copies.discard((path) => held.includes(path));
  if (hasMoved) await deleteFiles(host, [original]);
}

/** QEMU copies the disk while the guest writes to it, and then switches over. */
async function mirror({ client }: Host, vm: Vm, disk: string, to: DiskSource, signal: AbortSignal): Promise<void> {
  const job = { domain: domainRef(vm.uuid), disk };
  const destination = element('disk');
  setSource(destination, to);
  const flags = BlockCopy.reuseVolume | BlockCopy.transientJob;
  let isOurs = false;
  try {
    await client.call('domainBlockCopy', { ...job, xml: serializeXml(destination), parameters: [], flags });
    isOurs = true;
    for (;;) {
      const { found, done, total } = await client.call('domainGetBlockJobInfo', job);
      if (!found) throw new Error(`QEMU gave up copying ${disk} to ${to.location}. Check that the pool has room.`);
      if (done === total && (await pivot())) return;
      await sleep(COPY_POLL_MS, undefined, { signal });
    }
  } catch (error) {
    // A refusal may be because of somebody else's job.
    if (isOurs || !(error instanceof LibvirtError))
      await client.call('domainBlockJobAbort', job).catch(() => undefined);
    throw error;
  }

  async function pivot(): Promise<boolean> {
    try {
      await client.call('domainBlockJobAbort', { ...job, flags: PIVOT });
      return true;
    } catch (error) {
      if (hasCode(error, ErrorCode.copyNotReady)) return false;
      throw error;
    }
  }
}
