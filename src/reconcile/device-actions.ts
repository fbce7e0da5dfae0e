// What becomes of each device. These are the ownership rules.

import type { Policy } from '../guests/policy-fields.ts';
import { isNativeKey, type PartialSpec, type Place, valuesAt } from '../guests/vm/spec.ts';
import type { Values } from '../schema/field.ts';
import { namesVolume } from './equivalence.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

/** One configuration, with what it implies. */
export interface Intent {
  readonly declared: PartialSpec;
  readonly policy: Policy;
}

/**
 * `foreign` is a disk that somebody else attached, which is never touched. `occupied` and `other kind` are
 * declarations that cannot be met without harming what is in the slot.
 */
export type Fate = 'absent' | 'add' | 'keep' | 'replace' | 'remove' | 'foreign' | 'occupied' | 'other kind';

export function fateOf(vm: KnownVm, place: Place, now: Intent, before: Intent): Fate {
  const [said, saidBefore] = [valuesAt(now.declared, place), valuesAt(before.declared, place)];
  const found = valuesAt(vm.stored, place);
  const inherited = vm.inherited.includes(labelOf(place));

  if (!found) return said || (inherited && drops(before, place) && !drops(now, place)) ? 'add' : 'absent';
  if (place.part === 'disks' && isForeign(vm, place, found, [said, saidBefore])) return said ? 'occupied' : 'foreign';
  if (said) return place.part === 'disks' ? fateOfDeclaredDisk(vm, place, found, said) : 'keep';

  const seedMoved =
    found.kind === 'seed' && Object.values(now.declared.disks ?? {}).some((disk) => disk.kind === 'seed');
  if (seedMoved || (inherited ? drops(now, place) : saidBefore)) return 'remove';
  // What remains came from outside. An owned disk that somebody moved to another slot is no reason to delete it.
  if (inherited || place.part === 'disks' || isNativeKey(place)) return 'keep';
  return !vm.inherits || drops(now, place) ? 'remove' : 'keep';
}

function drops({ policy }: Intent, place: Place): boolean {
  return !isNativeKey(place) && (!policy.inherit_devices || policy.remove.includes(place.slot));
}

function isForeign(vm: KnownVm, place: Place, found: Values, [said, saidBefore]: (Values | undefined)[]): boolean {
  if (found.kind === 'volume') {
    const attached = [said, saidBefore].some((each) => namesVolume(vm.rules, each?.attach, found.volume));
    return !attached && !vm.volumes[place.slot];
  }
  const inherited = vm.inherited.includes(labelOf(place)) && vm.baseline.disks[place.slot]?.kind === found.kind;
  const declaredAsFound = said?.kind === found.kind && (said?.device ?? '') === found.device;
  return !inherited && !declaredAsFound && saidBefore?.kind !== found.kind;
}

function fateOfDeclaredDisk(vm: KnownVm, place: Place, found: Values, said: Values): Fate {
  if (said.kind !== found.kind) return found.kind === 'seed' ? 'replace' : 'other kind';
  if (found.kind === 'device') return said.device === found.device ? 'keep' : 'replace';
  if (found.kind !== 'volume' || namesVolume(vm.rules, said.attach, found.volume)) return 'keep';
  if (vm.volumes[place.slot]) return said.attach === undefined ? 'keep' : 'other kind';
  return said.attach === undefined ? 'other kind' : 'replace';
}
