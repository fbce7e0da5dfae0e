// A VM's baseline cannot hold what Steady did not read when the VM was made. So a field or a family of devices that a
// later release comes to manage joins the baseline as it is first found, and is no drift.

import { buildSpec, placesIn, type Spec, valuesAt } from '../guests/vm/spec.ts';
import type { Values } from '../schema/field.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

export function withLaterFields(vm: KnownVm, stored: Spec): KnownVm {
  const { unread } = vm;
  if (!unread?.length) return vm;
  const found = placesIn(stored).filter(({ part }) => unread.includes(part));
  const baseline = buildSpec(placesIn(vm.baseline, stored), (place): Values | undefined => {
    const [before, now] = [valuesAt(vm.baseline, place), valuesAt(stored, place)];
    if (unread.includes(place.part)) return now;
    const fresh = Object.entries(now ?? {}).filter(([key]) => unread.includes(`${place.part}.${key}`));
    return before && { ...before, ...Object.fromEntries(fresh) };
  });
  return { ...vm, baseline, inherited: [...vm.inherited, ...found.map((place) => labelOf(place))], unread: undefined };
}
