// A clone that becomes a `steady_vm` must not take for drift what it has so far left alone.

import { readApplied } from '../guests/configuration.ts';
import { cloneFields } from '../guests/policy-fields.ts';
import { buildSpec, declarationOf, placesIn, VM, valuesAt } from '../guests/vm/spec.ts';
import { mapFields } from '../schema/field.ts';
import { withImplied } from './implied.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

/** Undeclared settings and devices join the baseline as they are now. Declared ones keep theirs, as does ownership. */
export function asDeclaredVm(vm: KnownVm): KnownVm {
  const applied = Object.fromEntries(Object.entries(vm.applied).filter(([name]) => !Object.hasOwn(cloneFields, name)));
  const declared = withImplied(readApplied(applied), vm);
  const places = placesIn(vm.stored, declared);
  const baseline = buildSpec(places, (place) => {
    const [said, found, before] = [declared, vm.stored, vm.baseline].map((spec) => valuesAt(spec, place));
    if (!found) return before;
    return mapFields(declarationOf(place.part), (field, key) => {
      const isKept = said?.[key] !== undefined || field.neverInherited || field.secret;
      return (isKept ? before?.[key] : undefined) ?? found[key] ?? field.none;
    });
  });
  // A disk from outside stays foreign, and a device that the clone dropped does not come back.
  const inherited = places.filter(
    (place) =>
      place !== VM && (vm.inherited.includes(labelOf(place)) || (place.part !== 'disks' && !valuesAt(declared, place))),
  );
  return { ...vm, applied, baseline, inherited: inherited.map((place) => labelOf(place)) };
}
