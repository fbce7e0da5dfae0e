// The volumes that an update takes from a guest: checked before anything is done, and deleted last.

import type { GuestRef } from '../guests/observation.ts';
import { type Holding, isSameVolume, type PendingDeletion, type Use, type VolumeRef } from '../guests/volumes.ts';
import type { Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { isProtected, type KnownGuest } from '../reconcile/known-guest.ts';
import type { ChangePlan } from '../reconcile/plan.ts';
import { type Path, type Problem, pathText } from '../schema/problem.ts';
import { blindSpotIn, clearMade, describeObjection, type Ending, insist, ownVolume, review } from './deletion.ts';
import { discardRetiredImages } from './retired-images.ts';
import type { GuestContext } from './session.ts';
import { describeUses } from './volumes.ts';

/** The data that goes if the plan succeeds: removed disks, the originals of moved ones, and erased firmware state. */
export function doomedBy({ volumes }: ChangePlan, guest: KnownGuest, holdings: readonly Holding[]): PendingDeletion[] {
  const slots = [...volumes.deleted, ...volumes.moved];
  return holdings.flatMap(({ id, host, role, slot }) => {
    const isDisk = role === 'disk' && slots.includes(slot) && guest.volumes[slot] === id;
    const isPart = role === 'layer' ? slots.includes(slot) : role === 'firmware' && volumes.erased.includes(slot);
    return isDisk || isPart ? { id, host, slot, mark: (isDisk && guest.marks[slot]) || {} } : [];
  });
}

export function takesVolumes({ volumes: { deleted, erased, retried, moved, renamed } }: ChangePlan): boolean {
  return deleted.length + erased.length + retried.length + moved.length + renamed.length > 0;
}

/** Why the plan's deletions and moves would not pass the gate. */
export async function checkDetachments(
  { session, driver, rules }: GuestContext,
  guest: KnownGuest,
  observed: Observed,
  plan: ChangePlan,
  task: Task,
): Promise<Problem[]> {
  const { moved, renamed, retried } = plan.volumes;
  const holdings = await driver.holdings(observed, 'defined', task);
  const doomed = [...doomedBy(plan, guest, holdings), ...retried];
  const isProtectedData = (slot: string): boolean => isProtected(guest) && !moved.includes(slot);
  const data = doomed.map((each) => ({
    ...ownVolume(each, each.slot, each.mark),
    isProtected: isProtectedData(each.slot),
  }));
  const takesSnapshots = (id: string): boolean =>
    rules.movesSnapshots === true && doomed.some((each) => each.id === id && moved.includes(each.slot));
  const ends = ({ user, as, volume }: Use): boolean =>
    user.id === observed.id && (as !== 'snapshot' || takesSnapshots(volume.id));
  const verdict = await review(session, { data }, ends, task);
  const pathOf = (slot: string): Path => (guest.volumes[slot] ? [rules.kind.layout.drives, slot] : []);
  const problems = verdict.objections.map((objection): Problem => {
    const { volume, outcome, reason } = objection;
    if (moved.includes(volume.slot))
      return { path: pathOf(volume.slot), message: `${volume.id} cannot be moved, since it ${reason}.` };
    return { path: pathOf(volume.slot), message: describeObjection(objection), warning: outcome === 'kept' };
  });

  // A migration leaves shared volumes as they are.
  const migrates = plan.changes.some(({ path }) => pathText(path) === 'host');
  const leaving = holdings.filter(
    ({ role, slot, host }) => role === 'disk' && renamed.includes(slot) && (host || !migrates),
  );
  const isLeftBehind = (use: Use): boolean =>
    use.user.id !== observed.id && leaving.some((each) => isSameVolume(each, use.volume));
  const { uses } = leaving.length > 0 ? await session.usage.find(isLeftBehind, task) : { uses: [] };
  const stranded = uses
    .slice(0, 1)
    .map(({ volume }) => ({ path: [], message: `${volume.id} cannot be moved, since it ${describeUses(uses)}.` }));
  return [...problems, ...stranded, ...blindSpotIn(verdict)];
}

/** Deletes data that the guest has let go. Throws if the gate refuses any. Returns once none of it is Steady's any more. */
export async function discardData(
  { session, driver }: GuestContext,
  observed: Observed,
  doomed: readonly PendingDeletion[],
  task: Task,
): Promise<void> {
  const data = doomed.map((volume) => ownVolume(volume, volume.slot, volume.mark));
  const verdict = await insist(session, () => review(session, { data }, isDetachedFrom(observed), task), task);
  if (verdict.cleared.length > 0) {
    await driver.discard(observed, verdict.cleared, task);
    await discardRetiredImages(session, task);
  }
  for (const objection of verdict.objections) task.warn(describeObjection(objection));
}

/** Deletes former seeds, and what a write made and did not attach. One that a snapshot needs goes with the guest. */
export async function discardScrap(
  { session, driver }: GuestContext,
  observed: Observed,
  { former, made }: { readonly former: readonly VolumeRef[]; readonly made: readonly VolumeRef[] },
  task: Task,
): Promise<void> {
  const ends = isDetachedFrom(observed);
  const uses = (await session.driver.volumes.usesBy(observed.id, task)).filter((use) => !ends(use));
  const scrap = former.filter((volume) => !uses.some((use) => isSameVolume(use.volume, volume)));
  const verdict = await review(session, { data: [], scrap }, ends, task);
  const cleared = [...clearMade(made, uses), ...verdict.cleared];
  if (cleared.length > 0) await driver.discard(observed, cleared, task);
  for (const objection of verdict.objections) task.warn(describeObjection(objection));
}

function isDetachedFrom({ id }: GuestRef): Ending {
  return ({ user, as }) => user.id === id && as === 'unused';
}
