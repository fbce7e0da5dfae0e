// What to put back when a guest that ran will not start with its new settings.

import type { Change } from '../guests/change.ts';
import { type Configuration, readApplied } from '../guests/configuration.ts';
import { inputAt, withInput } from '../schema/inputs.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';
import { type ChangePlan, planGuest } from './plan.ts';
import { inputsInState } from './record.ts';

/** Undoing these would move or delete data, or alter the seed. */
const LASTING = ['name', 'host', 'template', 'protect', 'size', 'storage', 'format', 'mac'];

function canBeUndone(guest: KnownGuest, { volumes }: ChangePlan, change: Change): boolean {
  if (change.action === 'set')
    return !LASTING.includes(change.key) && !guest.rules.kind.seed?.holds(change, change.key);
  const isDrive = change.part === layoutOf(guest).drives;
  return !isDrive || (change.action === 'add' && !volumes.made.includes(change.slot) && !guest.volumes[change.slot]);
}

/** `configuration`, with the settings that the guest ran with `before` in place of those that `plan` put into effect. */
export function configurationBack(before: KnownGuest, configuration: Configuration, plan: ChangePlan): Configuration {
  const former = inputsInState({ ...before, stored: before.running ?? before.stored });
  const layout = layoutOf(before);
  // A native key may hold dots of its own.
  const waiting = layout.placesIn(before.stored).flatMap((place) => {
    const keys = [undefined, ...layout.fieldsAt(place.part).keys()];
    const labelled = keys.filter((key) => before.deferred.includes(layout.labelOf(place, key)));
    return labelled.map((key) => layout.pathOf(place, key));
  });
  const paths = [...plan.changes.filter((each) => canBeUndone(before, plan, each)).map(({ path }) => path), ...waiting];
  const inputs = paths.reduce((all, path) => withInput(all, path, inputAt(former, path)), configuration.inputs);
  return readApplied(before.rules.kind, inputs);
}

/** The seed stays, and so does every disk that the guest owns, whatever a failed update left undone. */
export function planBack(guest: KnownGuest, back: Configuration): ChangePlan {
  const plan = planGuest(guest, back);
  const changes = plan.changes.filter((change) => canBeUndone(guest, plan, change) || isLoan(guest, change));
  const volumes = { ...plan.volumes, deleted: [], moved: [], renamed: [], made: [], attached: [] };
  return { ...plan, changes, volumes, seed: undefined };
}

function isLoan(guest: KnownGuest, { part, slot, action }: Change): boolean {
  return part === layoutOf(guest).drives && action === 'remove' && !guest.volumes[slot];
}
