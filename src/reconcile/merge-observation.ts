// Folds what a platform tells into what Steady knows.

import type { Observation } from '../guests/observation.ts';
import { type Rules, settingRulesAt } from '../guests/rules.ts';
import { conceal } from '../guests/secrets.ts';
import { type BySlot, buildSpec, declarationOf, FAMILIES, placesIn, type Spec, valuesAt } from '../guests/vm/spec.ts';
import { type Meaning, mapFields, type Values } from '../schema/field.ts';
import { pendingOn } from './equivalence.ts';
import { type KnownVm, labelOf } from './known-guest.ts';
import { withLaterFields } from './later-fields.ts';

/** Settings that the platform will not tell are taken from `assumed`. */
export function absorb(known: KnownVm, seen: Observation, assumed: Spec = known.stored): KnownVm {
  const stored = completeStored(known.rules, seen, assumed);
  const vm = withLaterFields(known, stored);
  const sameRun = vm.running !== undefined && seen.power !== 'off' && seen.boot === vm.boot;
  const running = seen.power === 'off' ? undefined : completeRunning(vm, seen, stored, sameRun);
  const volumes = ownedVolumes(vm, seen, stored);
  const pending = pendingOn({ rules: vm.rules, stored, running });

  // A deleted disk never comes back, so nothing of it is worth keeping.
  const lostVolumes = Object.entries(vm.baseline.disks)
    .filter(([slot, disk]) => disk.kind === 'volume' && !volumes[slot])
    .map(([slot]) => labelOf({ part: 'disks', slot }));
  const inherited = vm.inherited.filter((label) => !lostVolumes.includes(label));
  const kept = placesIn(vm.baseline).filter((place) => valuesAt(stored, place) || inherited.includes(labelOf(place)));

  return {
    ...vm,
    baseline: buildSpec(kept, (place) => valuesAt(vm.baseline, place)),
    inherited,
    volumes,
    claims: [],
    attempted: [],
    stored,
    running,
    boot: seen.boot,
    facts: seen.facts,
    deferred: [...new Set([...vm.deferred, ...vm.attempted])].filter((label) => pending.includes(label)),
    refused: sameRun ? vm.refused : [],
  };
}

function completeStored(rules: Rules, seen: Observation, assumed: Spec): Spec {
  const told = { ...seen.stored, vm: { ...seen.stored.vm, power: seen.power === 'off' ? 'off' : 'on' } } as const;
  return buildSpec(placesIn(told), (place) => {
    const [values, last] = [valuesAt(told, place), valuesAt(assumed, place)];
    const held = settingRulesAt(rules, place);
    return mapFields(declarationOf(place.part), (field, key): Meaning => {
      if (field.role === 'derived') return values?.[key] ?? field.none;
      if (!held.has(key)) return field.none;
      const value = values?.[key];
      if (value === undefined) return last?.[key] ?? field.none;
      return field.secret ? conceal(value, last?.[key] ?? field.none) : value;
    });
  });
}

function completeRunning(vm: KnownVm, seen: Observation, stored: Spec, sameRun: boolean): Spec {
  const untoldFamilies = FAMILIES.filter((family) => !seen.running[family]).map((family) => [family, stored[family]]);
  const mayWait = sameRun && vm.deferred.length > 0;
  const told = { ...seen.running, ...Object.fromEntries(untoldFamilies) };
  return buildSpec(placesIn(told), (place): Values => {
    const [values, next, last] = [valuesAt(told, place), valuesAt(stored, place), valuesAt(vm.running, place)];
    const held = settingRulesAt(vm.rules, place);
    return mapFields(declarationOf(place.part), (field, key): Meaning => {
      const isHeld = field.role === 'derived' || (key !== 'power' && held.has(key));
      const value = isHeld && !field.secret ? values?.[key] : undefined;
      // Where the platform will not tell, only Steady's own record shows that a change is still waiting.
      const waiting = mayWait && vm.deferred.includes(labelOf(place, key)) ? last?.[key] : undefined;
      return value ?? waiting ?? next?.[key] ?? field.none;
    });
  });
}

function ownedVolumes(vm: KnownVm, seen: Observation, stored: Spec): BySlot<string> {
  const recorded = Object.values(vm.volumes);
  const owned = Object.entries(stored.disks).filter(([slot, { kind, volume }]) => {
    if (kind !== 'volume' || volume === '' || seen.borrowed.includes(slot)) return false;
    if (recorded.includes(volume) || vm.claims.includes(slot)) return true;
    const before = vm.volumes[slot];
    return before !== undefined && vm.rules.succeedsVolume?.(before, volume, seen.facts, { slot, facts: vm.facts });
  });
  return Object.fromEntries(owned.map(([slot, disk]) => [slot, disk.volume]));
}
