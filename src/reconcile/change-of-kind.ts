// A clone that becomes a `steady_vm` must not take for drift what it has so far left alone.

import { readApplied } from '../guests/configuration.ts';
import { inheritanceFields } from '../guests/policy-fields.ts';
import { SELF, valuesAt } from '../guests/spec.ts';
import { mapFields } from '../schema/field.ts';
import { withImplied } from './compare.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';

/** Undeclared settings and devices join the baseline as they are now. Declared ones keep theirs, as does ownership. */
export function asDeclared(guest: KnownGuest): KnownGuest {
  const layout = layoutOf(guest);
  const applied = Object.fromEntries(
    Object.entries(guest.applied).filter(([name]) => name !== 'clone' && !(name in inheritanceFields)),
  );
  const declared = withImplied(readApplied(guest.rules.kind, applied), guest);
  const places = layout.placesIn(guest.stored, declared);
  const baseline = layout.buildSpec(places, (place) => {
    const [given, found, before] = [declared, guest.stored, guest.baseline].map((spec) => valuesAt(spec, place));
    if (!found) return before;
    return mapFields(layout.declarationOf(place.part), (field, key) => {
      const isKept = given?.[key] !== undefined || field.neverInherited || field.secret;
      return (isKept ? before?.[key] : undefined) ?? found[key] ?? field.none;
    });
  });
  // A disk from outside stays foreign, and a device that the clone dropped does not come back.
  const inherited = places.filter(
    (place) =>
      place !== SELF &&
      (guest.inherited.includes(layout.labelOf(place)) || (place.part !== layout.drives && !valuesAt(declared, place))),
  );
  return { ...guest, applied, baseline, inherited: inherited.map((place) => layout.labelOf(place)) };
}
