// When a write-only secret is sent, and which of others' values state may hold.

import type { Configuration } from '../guests/configuration.ts';
import { settingRuleAt } from '../guests/rules.ts';
import { isStandIn, SET_OUTSIDE } from '../guests/secrets.ts';
import { type Place, SELF, type Spec, valuesAt } from '../guests/spec.ts';
import type { Meaning } from '../schema/field.ts';
import type { Problem } from '../schema/problem.ts';
import type { Comparison } from './compare.ts';
import { appliedTo, type KnownGuest, layoutOf } from './known-guest.ts';

/** The write-only secrets that this run must not send. Its values may be ephemeral ones, which nobody has saved. */
export function sealedKeys(guest: KnownGuest, { declared }: Configuration, isNew: boolean): string[] {
  const layout = layoutOf(guest);
  if (isNew) return [];
  return [...layout.secrets.keys()].filter((key) => {
    const wanted = declared.vm[key];
    if (!isStandIn(wanted)) return false;
    const isNewVersion = wanted !== appliedTo(guest).declared.vm[key] || guest.isHalfApplied;
    return !isNewVersion || wanted === guest.stored.vm[key];
  });
}

export function lostSecrets(guest: KnownGuest, { differences }: Comparison, sealed: readonly string[]): Problem[] {
  const message =
    'This was changed or removed outside Steady, which has no copy. To send it again, change secrets_version.';
  return differences.flatMap((each) =>
    each.action === 'set' && each.part === SELF.part && sealed.includes(each.key)
      ? { path: layoutOf(guest).twinPath(each.key), message }
      : [],
  );
}

export function mayBeSecret({ rules }: Pick<KnownGuest, 'rules'>, place: Place, value: Meaning | undefined): boolean {
  if (!value || isStandIn(value) || !rules.kind.layout.isNativeKey(place)) return false;
  return settingRuleAt(rules, place, 'value')?.mayBeSecret?.(value, place.slot) ?? false;
}

/** Earlier releases kept others' native values in private state, in the clear or as a digest. */
export function withoutOthersSecrets(guest: KnownGuest): KnownGuest {
  const layout = layoutOf(guest);
  const scrub = (spec: Spec, standsFor: (place: Place) => Meaning | undefined): Spec => {
    const places = layout.placesIn(spec);
    const exposed = places.filter((place) => mayBeSecret(guest, place, valuesAt(spec, place)?.value));
    if (exposed.length === 0) return spec;
    return layout.buildSpec(places, (place) =>
      exposed.includes(place) ? { value: standsFor(place) ?? SET_OUTSIDE } : valuesAt(spec, place),
    );
  };
  const declared = (place: Place): Meaning | undefined => valuesAt(appliedTo(guest).declared, place)?.value;
  const declaredInEffect = (place: Place): Meaning | undefined =>
    valuesAt(guest.running, place)?.value === valuesAt(guest.stored, place)?.value ? declared(place) : undefined;
  const { baseline, stored, running } = guest;
  return {
    ...guest,
    baseline: scrub(baseline, () => undefined),
    stored: scrub(stored, declared),
    running: running && scrub(running, declaredInEffect),
  };
}
