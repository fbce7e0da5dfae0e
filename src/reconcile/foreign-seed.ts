// Another tool's seed is a plain CD to the platform. To the reconciler it is the guest's seed, so it never gets a second.

import type { Change } from '../guests/change.ts';
import type { Observation } from '../guests/observation.ts';
import { type Rules, settingRulesAt } from '../guests/rules.ts';
import { type PartialSpec, type Spec, valuesAt } from '../guests/spec.ts';
import { equal } from '../schema/field.ts';
import { pathText } from '../schema/problem.ts';
import { type KnownGuest, layoutOf, type SeedRecord } from './known-guest.ts';

function withKind<T extends PartialSpec>({ kind: { layout } }: Rules, spec: T, slot: string, kind: string): T {
  const drives = layout.drivesIn(spec);
  return drives[slot] ? { ...spec, [layout.drives]: { ...drives, [slot]: { ...drives[slot], kind } } } : spec;
}

/** The observation with that CD as its seed, whose settings nobody tells. Undefined if the CD has gone. */
export function asFoundWithSeed(
  rules: Rules,
  observed: Observation,
  foreign: SeedRecord['foreign'],
): Observation | undefined {
  const { layout, driveInputs, seed } = rules.kind;
  const drive = foreign && layout.drivesIn(observed.stored)[foreign.slot];
  if (drive?.kind !== 'cdrom' || drive[driveInputs.cdrom ?? ''] !== foreign?.medium || !foreign) return undefined;
  const stored = layout.buildSpec<PartialSpec>(layout.placesIn(observed.stored), (place) => {
    const entries = Object.entries(valuesAt(observed.stored, place) ?? {});
    const isSeedDrive = place.part === layout.drives && place.slot === foreign.slot;
    return Object.fromEntries(
      entries.filter(([key]) => !seed?.holds(place, key) && !(isSeedDrive && key === 'storage')),
    );
  });
  return {
    ...observed,
    stored: withKind(rules, stored, foreign.slot, 'seed'),
    running: withKind(rules, observed.running, foreign.slot, 'seed'),
  };
}

/** A configuration that declares that drive as a CD goes on managing it as one. */
export function withSeedAsDeclared(guest: KnownGuest, declared: PartialSpec): KnownGuest {
  const { slot = '' } = guest.seed.foreign ?? {};
  if (layoutOf(guest).drivesIn(declared)[slot]?.kind !== 'cdrom') return guest;
  const asCd = (spec: Spec): Spec => withKind(guest.rules, spec, slot, 'cdrom');
  return {
    ...guest,
    baseline: asCd(guest.baseline),
    stored: asCd(guest.stored),
    running: guest.running && asCd(guest.running),
    seed: { ...guest.seed, foreign: undefined },
  };
}

/** When Steady takes such a seed over, it also records the settings that it had taken at their word. */
export function withTrustedSettings(guest: KnownGuest, desired: Spec, changes: readonly Change[]): readonly Change[] {
  const { layout, seed } = guest.rules.kind;
  if (!guest.seed.foreign) return changes;
  const changed = changes.map(({ path }) => pathText(path));
  const trusted = layout.placesIn(desired).flatMap((place) =>
    [...settingRulesAt(guest.rules, place).keys()].flatMap((key): Change[] => {
      const [field, to = ''] = [layout.fieldsAt(place.part).get(key), valuesAt(desired, place)?.[key]];
      const isWritten = [layout.labelOf(place), layout.labelOf(place, key)].some((each) => changed.includes(each));
      if (!seed?.holds(place, key) || !field || field.secret || equal(to, field.none) || isWritten) return [];
      return [{ ...place, path: layout.pathOf(place, key), action: 'set', key, from: to, to, impact: 'none' }];
    }),
  );
  return [...changes, ...trusted];
}
