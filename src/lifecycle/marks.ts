// Keeps the record of a guest's volumes in step with the storage, where that takes requests of its own.

import { type Holding, isSameVolume, marksConflict, type VolumeRef } from '../guests/volumes.ts';
import type { Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import type { KnownGuest } from '../reconcile/known-guest.ts';
import { messageOf } from '../schema/problem.ts';
import { ownVolume, review } from './deletion.ts';
import type { GuestContext } from './session.ts';
import type { Objection } from './volumes.ts';

/** Completes the marks of volumes that have just become owned. One that cannot be read keeps the traits that it has. */
export async function withMarks(
  { session, driver }: GuestContext,
  guest: KnownGuest,
  observed: Observed,
  task: Task,
): Promise<KnownGuest> {
  if (guest.unmarked.length === 0 || guest.imported) return guest;
  const [volumes, marks, lost] = [{ ...guest.volumes }, { ...guest.marks }, { ...guest.lost }];
  try {
    const holdings = await driver.holdings(observed, 'defined', task);
    // A moved disk may have been swapped since, and an overlay is the guest's only if what it lies on still is.
    for (const { slot, id, host, role } of holdings) {
      const former = guest.succeeded?.[slot];
      if (!former || id !== (role === 'layer' ? former.id : guest.volumes[slot])) continue;
      const mark = role === 'layer' ? former.mark : (guest.marks[slot] ?? {});
      if (!marksConflict(mark, await session.driver.volumes.identify({ id, host, mark }, task))) continue;
      delete volumes[slot];
      lost[slot] = id;
    }
    const unmarked = holdings.filter(({ slot, id }) => guest.unmarked.includes(slot) && volumes[slot] === id);
    await Promise.all(
      unmarked.map(async ({ slot, id, host }) => {
        marks[slot] = { ...marks[slot], ...(await session.driver.volumes.identify({ id, host }, task)) };
      }),
    );
  } catch (error) {
    task.log(`Could not read the marks of ${observed.id}'s volumes: ${messageOf(error)}`);
  }
  return { ...guest, volumes, marks, lost, unmarked: [], succeeded: {} };
}

/** Drops the pending deletions that are done, or that have become somebody else's business. */
export async function withPendingReviewed(
  context: GuestContext,
  guest: KnownGuest,
  observed: Observed,
  task: Task,
): Promise<KnownGuest> {
  if (guest.pending.length === 0) return guest;
  const data = stillDetached(guest.pending, await context.driver.holdings(observed, 'defined', task));
  const candidates = data.map((volume) => ownVolume(volume, volume.slot, volume.mark));
  const verdict = await review(context.session, { data: candidates }, ({ user }) => user.id === observed.id, task);
  const [dropped, doubted] = [
    verdict.objections.filter(isSettled),
    verdict.objections.filter((each) => !isSettled(each)),
  ];
  for (const { volume, reason } of dropped) task.warn(`${volume.id} is no longer to be deleted, since it ${reason}.`);
  const standing = [...verdict.cleared, ...doubted.map(({ volume }) => volume)];
  return { ...guest, pending: data.filter(({ id }) => standing.some((each) => each.id === id)) };
}

function isSettled({ outcome, uses }: Objection): boolean {
  return outcome === 'kept' || uses !== undefined;
}

/** Those of `volumes` that have no slot among a guest's holdings. */
export function stillDetached<T extends VolumeRef>(volumes: readonly T[], holdings: readonly Holding[]): T[] {
  return volumes.filter((volume) => !holdings.some((held) => held.slot !== '' && isSameVolume(held, volume)));
}
