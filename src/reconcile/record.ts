// What state says of a guest's inputs: what was applied, and where the guest has since come to differ.

import { isDeepStrictEqual } from 'node:util';
import type { Configuration } from '../guests/configuration.ts';
import { type Inputs, isObject, withInput } from '../schema/inputs.ts';
import { compare } from './compare.ts';
import { withStored, withStoredSetting } from './describe.ts';
import { namesVolume } from './equivalence.ts';
import { contentsOnceApplied } from './image-contents.ts';
import { appliedTo, type KnownGuest, layoutOf } from './known-guest.ts';
import { type ChangePlan, labelsOf } from './plan.ts';
import { onceSeeded, seedSlotIn } from './seed-plan.ts';

/** The user's own spelling wherever it still holds. */
export function inputsInState(guest: KnownGuest): Inputs {
  const layout = layoutOf(guest);
  const applied = appliedTo(guest);
  const unsealed = [...layout.secrets.values()].reduce((inputs, twin) => withInput(inputs, twin, null), guest.applied);
  return compare(guest, applied, applied).differences.reduce((inputs, difference, _, all) => {
    if (difference.action === 'set') return withStoredSetting(inputs, guest, difference, difference.key);
    if (difference.action === 'remove') return withStored(inputs, guest, difference);
    const isReplaced = all.some(
      (each) => each.action === 'remove' && layout.labelOf(each) === layout.labelOf(difference),
    );
    return isReplaced ? inputs : withInput(inputs, difference.path, null);
  }, unsealed);
}

/**
 * The guest while a plan is under way. Until it is through, both the old and the new inputs count as applied, so that
 * after a failure the next plan finishes the work, or undoes it, whichever the configuration then says.
 */
export function whileApplying(guest: KnownGuest, configuration: Configuration, plan: ChangePlan): KnownGuest {
  const layout = layoutOf(guest);
  const { made, moved, renamed, givenUp, retried } = plan.volumes;
  const replaced = [...plan.actions].flatMap(([place, action]) => (action === 'replace' ? layout.labelOf(place) : []));
  return {
    ...guest,
    applied: mergeInputs(guest, configuration.inputs, plan),
    isHalfApplied: true,
    baseline: plan.baseline,
    inherited: guest.inherited.filter((label) => !replaced.includes(label)),
    volumes: Object.fromEntries(Object.entries(guest.volumes).filter(([slot]) => !givenUp.includes(slot))),
    pending: retried,
    contents: contentsOnceApplied(guest, configuration),
    seed: plan.seed?.reason === 'altered' ? { ...guest.seed, isDue: true } : guest.seed,
    claims: [...made, ...moved, ...renamed],
    attempted: labelsOf(plan.changes.filter(({ impact }) => impact === 'live')),
    deferred: [...new Set([...guest.deferred, ...plan.deferred])],
  };
}

/** The guest once a plan is through. */
export function onceApplied(guest: KnownGuest, { inputs, declared }: Configuration, plan: ChangePlan): KnownGuest {
  const layout = layoutOf(guest);
  const drives = layout.drivesIn(declared);
  const released = guest.released.filter((slot) => drives[slot] && drives[slot].attach === undefined);
  const seed = onceSeeded(guest, plan.seed, seedSlotIn(layout, guest.stored) !== undefined);
  return { ...guest, applied: inputs, isHalfApplied: undefined, refused: [], released, lost: {}, seed };
}

function mergeInputs(guest: KnownGuest, next: Inputs, plan: ChangePlan): Inputs {
  const layout = layoutOf(guest);
  const merge = (a: Inputs, b: Inputs): Inputs => ({
    ...a,
    ...Object.fromEntries(
      Object.entries(b).map(([name, value]) => {
        const earlier = a[name];
        return [name, isObject(value) && isObject(earlier) ? merge(earlier, value) : value];
      }),
    ),
  });
  // What is still attached must stay on record as Steady's, or the next plan would take it for a stranger's.
  const attached = Object.entries(layout.drivesIn(appliedTo(guest).declared)).filter(([slot, disk]) =>
    namesVolume(guest, disk.attach, layout.drivesIn(guest.stored)[slot]?.volume),
  );
  const givenUp = plan.volumes.givenUp.filter((slot) => !layout.drivesIn(plan.declared)[slot]);
  return [
    ...attached.map(([slot, { attach }]) => [slot, attach] as const),
    ...givenUp.map((slot) => [slot, guest.volumes[slot]] as const),
  ].reduce(
    (inputs, [slot, attach]) => withInput(inputs, [layout.drives, slot, 'attach'], attach),
    merge(guest.applied, next),
  );
}

/** An attached volume that was moved under the guest has a new id, which is what a reference to it now gives. */
export function withMovedAttachments(guest: KnownGuest, moves: ReadonlyMap<string, string>): KnownGuest {
  if (moves.size === 0) return guest;
  const layout = layoutOf(guest);
  const applied = Object.entries(layout.drivesIn(appliedTo(guest).declared)).reduce(
    (inputs, [slot, { attach = '' }]) => {
      const id = moves.get(attach);
      return id && id === layout.drivesIn(guest.stored)[slot]?.volume
        ? withInput(inputs, [layout.drives, slot, 'attach'], id)
        : inputs;
    },
    guest.applied,
  );
  return { ...guest, applied };
}

/** Whether the guest has met this very configuration before, so that whatever stands in its way now is drift. */
export function wasApplied(guest: KnownGuest, { inputs }: Configuration): boolean {
  return !guest.imported && !guest.isHalfApplied && isDeepStrictEqual(inputs, guest.applied);
}
