// Changes to a volume itself: moving, converting and growing it, whether or not a guest has it.

import type { Change } from '../../../../guests/change.ts';
import type { Disk } from '../../../../guests/vm/spec.ts';
import { KiB, roundUp } from '../../../../schema/units.ts';
import { poll } from '../../../shared/waiting.ts';
import { element, serializeXml } from '../../../shared/xml.ts';
import type { Task } from '../../../task.ts';
import { type Daemon, domainRef } from '../../daemon.ts';
import { isNamedFor } from '../../volumes/names.ts';
import { type NewVolumes, sourceOf } from '../../volumes/new-volumes.ts';
import { growInGuest, growVolume } from '../../volumes/pools.ts';
import { ErrorCode, hasCode, LibvirtError } from '../../wire/errors.ts';
import { kindNote } from '../backings.ts';
import { targetOf } from '../domain/slots.ts';
import { type DiskSource, formatOf, locationOf, mirrorOf, setSource } from '../domain/sources.ts';
import type { Vm } from '../observe.ts';
import { readStored } from '../read.ts';
import { sets } from './draft.ts';
import { withDiskOf, withStatedFormat } from './prerequisites.ts';

const BlockCopy = { reuseVolume: 2, transientJob: 4 } as const;
const PIVOT = 2;

/** A move whose apply was cut off goes on mirroring for ever, and blocks every other change to that disk. */
export async function cancelAbandonedMoves(daemon: Daemon, vm: Vm): Promise<void> {
  const disks = [...(vm.native.live?.slots('disks').values() ?? [])];
  for (const disk of disks.filter((each) => isNamedFor(mirrorOf(each), vm.uuid)))
    await daemon.client.call('domainBlockJobAbort', { domain: domainRef(vm.uuid), disk: targetOf(disk) });
}

/** Returns whether it rewrote the definition. */
export async function changeVolume(
  daemon: Daemon,
  vm: Vm,
  slot: string,
  changes: readonly Change[],
  wanted: Disk,
  volumes: NewVolumes,
  task: Task,
): Promise<boolean> {
  const moves = sets(changes, 'disks', 'storage', 'format');
  const path = moves ? await move(daemon, vm, slot, wanted, volumes, task) : wanted.volume;
  if (sets(changes, 'disks', 'size')) await grow(daemon, vm, slot, path, wanted.size);
  return moves;
}

/** The name under which the running guest has this slot's stored volume. */
function targetInGuest({ stored, running, native }: Vm, slot: string): string | undefined {
  const volume = stored.disks?.[slot]?.volume;
  const held = [...(native.live?.slots('disks') ?? [])].find(([each]) => running.disks?.[each]?.volume === volume);
  return held && targetOf(held[1]);
}

async function grow(daemon: Daemon, vm: Vm, slot: string, path: string, bytes: number): Promise<void> {
  const [size, disk] = [roundUp(bytes, KiB), targetInGuest(vm, slot)];
  if (!disk || path.startsWith('/dev/')) {
    const stored = (await readStored(daemon, vm.uuid)).slots('disks').get(slot);
    await withStatedFormat(daemon, path, stored ? formatOf(stored) : 'raw', (volume) =>
      growVolume(daemon.client, volume, size),
    );
  }
  if (disk) await growInGuest(daemon.client, domainRef(vm.uuid), disk, size);
}

/** The original stays where it is. */
async function move(
  daemon: Daemon,
  vm: Vm,
  slot: string,
  wanted: Disk,
  volumes: NewVolumes,
  task: Task,
): Promise<string> {
  const pool = await volumes.pool(wanted.storage);
  const format = pool.holdsFiles ? wanted.format || 'qcow2' : 'raw';
  const target = targetInGuest(vm, slot);
  let copy: DiskSource;
  if (target) {
    const { capacity } = await daemon.client.call('domainGetBlockInfo', { domain: domainRef(vm.uuid), disk: target });
    copy = sourceOf(await volumes.create(pool, slot, `.${format}`, { capacity, format }));
    await mirror(daemon, vm, target, copy, task.signal);
  } else {
    copy = await withDiskOf(daemon, vm, slot, async (source) =>
      sourceOf(await volumes.create(pool, slot, `.${format}`, { capacity: source.capacity, format, source })),
    );
  }
  const stored = await readStored(daemon, vm.uuid);
  const disk = stored.slots('disks').get(slot);
  if (disk && (locationOf(disk) !== copy.location || formatOf(disk) !== copy.format || copy.isBlock)) {
    setSource(disk, copy);
    stored.notes.set(kindNote(slot), copy.isBlock ? 'volume' : '');
    await daemon.client.call('domainDefineXml', { xml: stored.serialize(vm.native.live) });
  }
  return copy.location;
}

/** QEMU copies the disk while the guest writes to it, and then switches over. */
async function mirror({ client }: Daemon, vm: Vm, disk: string, to: DiskSource, signal: AbortSignal): Promise<void> {
  const job = { domain: domainRef(vm.uuid), disk };
  const destination = element('disk');
  setSource(destination, to);
  const flags = BlockCopy.reuseVolume | BlockCopy.transientJob;
  let isOurs = false;
  try {
    await client.call('domainBlockCopy', { ...job, xml: serializeXml(destination), parameters: [], flags });
    isOurs = true;
    const hasSwitched = async (): Promise<true | undefined> => {
      const { found, done, total } = await client.call('domainGetBlockJobInfo', job);
      if (!found) throw new Error(`QEMU gave up copying ${disk} to ${to.location}. Check that the pool has room.`);
      return (done === total && (await pivot())) || undefined;
    };
    await poll(hasSwitched, { signal });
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
