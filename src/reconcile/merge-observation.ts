// Folds what a platform tells into what Steady knows.

import type { Observation } from '../guests/observation.ts';
import { type Rules, settingRulesAt } from '../guests/rules.ts';
import { conceal } from '../guests/secrets.ts';
import { devicesIn, type Spec, valuesAt } from '../guests/spec.ts';
import { type Meaning, mapFields, type Values } from '../schema/field.ts';
import { pendingOn } from './equivalence.ts';
import { asFoundWithSeed } from './foreign-seed.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';
import { withLaterFields } from './later-fields.ts';
import { trackOwnership } from './ownership.ts';
import { mayBeSecret } from './secrets.ts';

/** Settings that the platform will not tell are taken from `assumed`. */
export function mergeObservation(known: KnownGuest, found: Observation, assumed: Spec = known.stored): KnownGuest {
  const { rules } = known;
  const layout = layoutOf(known);
  const withForeignSeed = asFoundWithSeed(rules, found, known.seed.foreign);
  const observed = withForeignSeed ?? found;
  const stored = completeStored(rules, observed, assumed);
  const guest = withLaterFields(known, stored);
  const sameRun = guest.running !== undefined && observed.power !== 'off' && observed.boot === guest.boot;
  const running = observed.power === 'off' ? undefined : completeRunning(guest, observed, stored, sameRun);
  const ownership = trackOwnership(rules, { ...guest, host: guest.stored.vm.host }, observed);
  const unplugged = sameRun ? guest.unplugged : undefined;
  const pending = pendingOn({ rules, stored, running, unplugged });

  // A deleted disk never comes back, so nothing of it is worth keeping.
  const lostVolumes = Object.entries(layout.drivesIn(guest.baseline))
    .filter(([slot, drive]) => drive.kind === 'volume' && !ownership.volumes[slot])
    .map(([slot]) => layout.labelOf({ part: layout.drives, slot }));
  const inherited = guest.inherited.filter((label) => !lostVolumes.includes(label));
  const kept = layout
    .placesIn(guest.baseline)
    .filter((place) => valuesAt(stored, place) || inherited.includes(layout.labelOf(place)));

  return {
    ...guest,
    ...ownership,
    baseline: layout.buildSpec(kept, (place) => valuesAt(guest.baseline, place)),
    inherited,
    claims: [],
    attempted: [],
    stored,
    running,
    boot: observed.boot,
    facts: observed.facts,
    deferred: [...new Set([...guest.deferred, ...guest.attempted])].filter((label) => pending.includes(label)),
    refused: sameRun ? guest.refused : [],
    unplugged,
    seed: {
      ...guest.seed,
      isPending: sameRun ? guest.seed.isPending : undefined,
      isUnbooted: running ? undefined : guest.seed.isUnbooted,
      foreign: withForeignSeed && guest.seed.foreign,
    },
  };
}

function completeStored(rules: Rules, observed: Observation, assumed: Spec): Spec {
  const { layout } = rules.kind;
  const power = observed.power === 'off' ? 'off' : 'on';
  const stored = { ...observed.stored, vm: { ...observed.stored.vm, power } } as const;
  return layout.buildSpec(layout.placesIn(stored), (place) => {
    const [values, last] = [valuesAt(stored, place), valuesAt(assumed, place)];
    const held = settingRulesAt(rules, place);
    return mapFields(layout.declarationOf(place.part), (field, key): Meaning => {
      if (field.role === 'derived') return values?.[key] ?? field.none;
      if (!held.has(key)) return field.none;
      const value = values?.[key];
      if (value === undefined) return last?.[key] ?? field.none;
      const known = last?.[key] ?? field.none;
      if (!field.secret && !mayBeSecret({ rules }, place, value)) return value;
      const isRespelt =
        !field.secret && held.get(key)?.same?.(known, value, { ...place, desired: assumed, found: assumed });
      return isRespelt ? known : conceal(value, known);
    });
  });
}

function completeRunning(guest: KnownGuest, observed: Observation, stored: Spec, sameRun: boolean): Spec {
  const layout = layoutOf(guest);
  const untold = layout.familyNames.filter((family) => !Reflect.get(observed.running, family));
  const mayWait = sameRun && guest.deferred.length > 0;
  const running = {
    ...observed.running,
    ...Object.fromEntries(untold.map((family) => [family, devicesIn(stored, family)])),
  };
  return layout.buildSpec(layout.placesIn(running), (place): Values => {
    const [values, next, last] = [valuesAt(running, place), valuesAt(stored, place), valuesAt(guest.running, place)];
    const held = settingRulesAt(guest.rules, place);
    return mapFields(layout.declarationOf(place.part), (field, key): Meaning => {
      const isHeld = field.role === 'derived' || (key !== 'power' && held.has(key));
      const value = isHeld && !field.secret ? values?.[key] : undefined;
      if (value && mayBeSecret(guest, place, value)) {
        const isAsStored = value === valuesAt(observed.stored, place)?.[key];
        return (isAsStored && next?.[key]) || conceal(value, last?.[key] ?? field.none);
      }
      // Where the platform will not tell, only Steady's own record shows that a change is still waiting.
      const waiting = mayWait && guest.deferred.includes(layout.labelOf(place, key)) ? last?.[key] : undefined;
      return value ?? waiting ?? next?.[key] ?? field.none;
    });
  });
}
