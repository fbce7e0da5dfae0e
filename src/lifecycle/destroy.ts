// Destroy: observe, check, shut down, check again, delete. It works from public state, since the CLI deletes a tainted
// guest without its private state.

import type { GuestRef } from '../guests/observation.ts';
import type { Policy } from '../guests/policy-fields.ts';
import type { Drive } from '../guests/spec.ts';
import type { Holding, Mark, VolumeRef } from '../guests/volumes.ts';
import type { Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { namesVolume } from '../reconcile/equivalence.ts';
import { type LastOwnership, trackOwnership } from '../reconcile/ownership.ts';
import { listInWords, type Problem, Refusal } from '../schema/problem.ts';
import { describeObjection, insist, ownVolume, type Review, review } from './deletion.ts';
import { type Caller, reportFailure } from './diagnostics.ts';
import { shutDown } from './power.ts';
import type { GuestContext } from './session.ts';
import type { Candidate, Objection } from './volumes.ts';

/** A guest that is to be destroyed, as state has it. */
export interface Condemned extends GuestRef, LastOwnership {
  readonly name: string;
  readonly isProtected: boolean;
  readonly isForced: boolean;
  /** What its successor attaches. */
  readonly spared: readonly string[];
  /** What the plan said would go. Undefined if it could not look: then it is what the guest has on record. */
  readonly announced?: Announced | undefined;
}

export interface Announced {
  readonly slots: readonly string[];
  readonly snapshots: readonly string[];
}

export function protectedProblem(noun: string): Problem {
  const message =
    `The ${noun} is protected, so it is not destroyed. To destroy it, first apply protect = false ` +
    '(after "untaint", if it is tainted). To keep it and only stop managing it, use "state rm".';
  return { path: ['protect'], message };
}

export interface Destruction extends Review {
  readonly holdings: readonly Holding[];
  readonly snapshots: readonly string[];
}

/** What would go with the guest, and what stands in the way. */
export async function reviewDestruction(
  { session, driver, rules }: GuestContext,
  guest: Condemned,
  observed: Observed,
  task: Task,
): Promise<Destruction> {
  if (guest.isProtected || observed.stored.vm.protect) throw new Refusal(protectedProblem(rules.kind.noun));
  const [holdings, snapshots] = await Promise.all([
    driver.holdings(observed, 'all', task),
    session.driver.objects.snapshots.list({ vmId: observed.id, vmUuid: observed.uuid }, task),
  ]);
  const { announced } = guest;
  const newer = snapshots.filter((name) => announced?.snapshots.includes(name) === false).map((name) => `"${name}"`);
  if (newer.length > 0)
    throw new Error(`The snapshot ${listInWords(newer)} was taken after the plan was made. Plan again.`);
  const { volumes, marks, pending } = trackOwnership(rules, guest, observed);
  const markOf = ({ role, slot, id }: Holding): Mark | undefined => {
    if (role === 'firmware') return {};
    if (role === 'layer') return volumes[slot] ? {} : undefined;
    return volumes[slot] === id ? marks[slot] : undefined;
  };
  const held = holdings.filter(({ role, id }) => role !== 'scrap' && !pending.some((each) => each.id === id));
  const data = [
    ...held.map((each) => ({
      ...ownVolume(each, each.slot),
      isAnnounced: each.role === 'layer' || (announced?.slots.includes(each.slot || each.id) ?? true),
      mark: guest.isForced && each.isInseparable && !markOf(each) ? {} : markOf(each),
    })),
    ...pending.map((each) => ownVolume(each, `former ${each.slot}`, each.mark)),
  ].map((each) => ({
    ...each,
    isNamed: guest.spared.some((reference) => namesVolume({ rules, facts: observed.facts }, reference, each.id)),
  }));
  const scrap = holdings.filter(({ role }) => role === 'scrap');
  const verdict = await review(session, { data, scrap }, ({ user }) => user.id === observed.id, task);
  const isInseparable = ({ id }: VolumeRef): boolean => holdings.some((each) => each.id === id && each.isInseparable);
  const objections = verdict.objections.map((objection): Objection => {
    const { outcome, volume } = objection;
    if (outcome !== 'kept' || !isInseparable(volume)) return objection;
    const force = volume.isNamed || guest.isForced ? '' : ', or apply force_destroy = true';
    const reason =
      `${objection.reason}, and the platform would delete it with the ${rules.kind.noun}. To keep it, delete the snapshots that hold it ` +
      `or give it to another guest first. To let it go, delete it${force}`;
    return { volume, outcome: 'refused', reason };
  });
  return { ...verdict, objections, holdings, snapshots };
}

/** Returns whether the guest is gone. */
export async function destroyGuest(
  context: GuestContext,
  guest: Condemned,
  policy: Policy,
  call: Caller,
  subject: string,
): Promise<boolean> {
  const { session, driver, rules } = context;
  try {
    if (guest.isProtected) throw new Refusal(protectedProblem(rules.kind.noun));
    await session.run(call, subject, { ms: policy['timeouts.delete'], setting: 'timeouts.delete' }, async (task) => {
      const check = (observed: Observed): Promise<Destruction> =>
        insist(session, () => reviewDestruction(context, guest, observed, task), task);
      let observed = await driver.observe(guest, task);
      if (observed && observed.power !== 'off') {
        await stop(context, observed, await check(observed), policy, task);
        // A shutdown takes time, in which a disk may have been attached or the guest moved.
        observed = await driver.observe(guest, task);
      }
      if (!observed) {
        const left = listInWords([...Object.values(guest.volumes), ...guest.pending.map(({ id }) => id)]);
        return left
          ? task.warn(`It was gone already. Steady has not deleted ${left}, if that is still there.`)
          : undefined;
      }
      const destruction = await check(observed);
      await driver.destroy(observed, destruction.cleared, task);
      session.usage.noteDestroyed(observed.id);
      for (const objection of leftBehind(destruction)) task.warn(describeObjection(objection));
    });
    return true;
  } catch (error) {
    session.usage.noteChanged(guest.id);
    reportFailure(call, `destroy ${subject}`, error);
    return false;
  }
}

/** What survives that nobody expects to. That a disk which was merely attached does is no news. */
export function leftBehind({ objections, holdings }: Destruction): Objection[] {
  const isAttachedDisk = ({ id, mark, isNamed }: Candidate): boolean =>
    (!mark || isNamed) && holdings.some((each) => each.id === id && each.role === 'disk' && each.slot !== '');
  return objections.filter(({ outcome, volume }) => outcome === 'kept' && !isAttachedDisk(volume));
}

/** Cuts the power if every disk goes with the guest. One that survives needs a clean shutdown. */
function stop(
  { driver, rules }: GuestContext,
  observed: Observed,
  { cleared }: Destruction,
  policy: Policy,
  task: Task,
): Promise<void> {
  const drives = [observed.stored, observed.running].flatMap((spec) => Object.values(rules.kind.layout.drivesIn(spec)));
  const survives = ({ kind, volume }: Drive): boolean =>
    kind === 'device' || (kind === 'volume' && !cleared.some(({ id }) => id === volume));
  return drives.some(survives) ? shutDown(driver, observed, policy, task) : driver.powerOff(observed, task);
}
