// vSphere deletes every disk that a VM holds, in its snapshots too. So all that must survive is detached first.

import { listInWords } from '../../../schema/problem.ts';
import type { Destruction } from '../../driver.ts';
import { usesOf } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { type Data, itemsAt } from '../wire/data.ts';
import { parsePath } from '../wire/datastores.ts';
import { ignoring } from '../wire/fault.ts';
import { chainOf, ofType, volumeOf } from './devices.ts';
import { editAfresh, markAsVm, runOnVm } from './edit.ts';
import { type Machine, reread, snapshotsOf } from './machine.ts';
import type { Reconfiguration } from './reconfiguration.ts';
import { isOwnMapping } from './update/disks.ts';

export async function destroy(
  client: Client,
  seen: Machine,
  destruction: Destruction,
  signal: AbortSignal,
): Promise<void> {
  const { owned, force } = destruction;
  const spared = (machine: Machine, devices = machine.devices): Data[] =>
    ofType(devices, 'VirtualDisk').filter((disk) => !owned.has(volumeOf(disk)) && !isOwnMapping(machine, disk));

  await refuseWhileShared(client, seen, owned, signal);
  await destruction.stop();
  // Read again: a volume may have been attached while the guest shut down.
  const machine = await reread(client, seen.ref, signal);
  const snapshots = snapshotsOf(machine).map(({ ref }) =>
    client.properties.require(ref, ['config.hardware.device'], signal),
  );
  const inSnapshots = (await Promise.all(snapshots)).flatMap((each) =>
    spared(machine, itemsAt(each, 'config.hardware.device')),
  );
  const survivors = [...new Set([...spared(machine), ...inSnapshots].map(volumeOf))];

  if (survivors.length > 0) {
    const detach = (edit: Reconfiguration): void => {
      for (const disk of spared(edit.machine)) edit.remove(disk);
    };
    try {
      if (machine.isTemplate) await markAsVm(client, machine, signal);
      // This also merges what was written since into the disks themselves.
      if (inSnapshots.length > 0) await runOnVm(client, machine.ref, 'RemoveAllSnapshots_Task', {}, signal);
      await editAfresh(client, machine.ref, detach, signal);
      if (spared(await reread(client, machine.ref, signal)).length > 0) throw new Error('A disk is still attached.');
    } catch (error) {
      if (!force || signal.aborted) {
        const reason = error instanceof Error ? error.message : String(error);
        throw new Error(
          `The VM is kept, since destroying it would delete ${listInWords(survivors)}, which it does not own. ${reason} ` +
            'Detach that by hand, or set force_destroy = true.',
          { cause: error },
        );
      }
    }
  }
  await runOnVm(client, machine.ref, 'Destroy_Task', {}, signal).catch(ignoring('ManagedObjectNotFound'));

  const left = await Promise.all(
    [...owned].map(async (volume) => {
      const path = parsePath(volume);
      return path && (await client.datastores.sizeOf(path, signal)) !== undefined ? volume : [];
    }),
  );
  if (left.flat().length > 0)
    throw new Error(`The VM is destroyed, but vSphere left ${listInWords(left.flat())} behind. Delete it by hand.`);
}

/** Only a disk with a layer on top of it can be the base of a linked clone. */
async function refuseWhileShared(
  client: Client,
  machine: Machine,
  owned: ReadonlySet<string>,
  signal: AbortSignal,
): Promise<void> {
  const bases = ofType(machine.devices, 'VirtualDisk').flatMap((disk) => {
    const volume = volumeOf(disk);
    return owned.has(volume) && (machine.isTemplate || chainOf(disk)[0] !== volume) ? volume : [];
  });
  if (bases.length === 0) return;
  const others = (await usesOf(client, bases, signal)).filter(({ vm }) => vm.id !== machine.ref.id);
  if (others.length === 0) return;
  const names = listInWords([...new Set(others.map(({ name }) => name))]);
  throw new Error(`The VM is kept, since its disks are the base of the linked clones ${names}. Destroy those first.`);
}
