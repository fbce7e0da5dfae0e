// When two values mean the same on a platform.

import { type Facts, type Rules, settingRuleAt, settingRulesAt } from '../guests/rules.ts';
import { isStandIn } from '../guests/secrets.ts';
import { type PartialSpec, type Place, type Spec, valuesAt } from '../guests/spec.ts';
import { equal, type Meaning, mapFields, type Values } from '../schema/field.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';

function applies(rules: Rules, { kind }: Values, key: string): boolean {
  return kind === undefined || rules.kind.driveHas(kind, key);
}

/** The keys that the platform holds for a device like this one, and so are worth comparing. */
export function heldKeys(rules: Rules, place: Place, values: Values): string[] {
  return [...settingRulesAt(rules, place).keys()].filter((key) => applies(rules, values, key));
}

/** The creation defaults. */
export function initialValues(rules: Rules, place: Place): Values {
  const { layout } = rules.kind;
  return mapFields(
    layout.declarationOf(place.part),
    (field, key) => settingRuleAt(rules, place, key)?.initial ?? field.initial,
  );
}

/** Whether `found` already has the setting as `desired` wants it. */
export function satisfies(rules: Rules, place: Place, key: string, desired: Spec, found: Spec): boolean {
  const { layout } = rules.kind;
  const [want, have] = [valuesAt(desired, place) ?? {}, valuesAt(found, place) ?? {}];
  const [wanted, had] = [want[key], have[key]];
  if (equal(wanted, had)) return true;
  if (wanted === undefined || had === undefined || isStandIn(wanted) || isStandIn(had)) return false;
  // The CLI composes every string that it passes on, so it cannot spell a platform's decomposed accents.
  if (typeof had === 'string' && had.normalize() === wanted) return true;
  const floor = layout.fieldsAt(place.part).get(key)?.ceilingOf;
  if (floor) {
    const hadRoom = Number(had) > Number(have[floor]);
    if (!hadRoom && Number(wanted) <= Number(want[floor])) return true;
    if (hadRoom && Math.max(Number(wanted), Number(want[floor])) === Number(had)) return true;
  }
  const rule = settingRuleAt(rules, place, key);
  return rule?.same?.(wanted, had, { slot: place.slot, desired, found }) ?? false;
}

export function unsatisfiedKeys(rules: Rules, place: Place, desired: Spec, found: Spec): string[] {
  const [want, have] = [valuesAt(desired, place) ?? {}, valuesAt(found, place) ?? {}];
  const keys: string[] = [];
  for (const key of settingRulesAt(rules, place).keys()) {
    if (equal(want[key], have[key]) || !applies(rules, want, key)) continue;
    if (!satisfies(rules, place, key, desired, found)) keys.push(key);
  }
  return keys;
}

export function namesVolume(
  { rules, facts }: Pick<KnownGuest, 'rules'> & { readonly facts?: Facts },
  reference: Meaning | undefined,
  volume: Meaning | undefined,
): boolean {
  if (!reference || !volume) return false;
  return reference === volume || (rules.namesVolume?.(String(reference), String(volume), facts) ?? false);
}

/** Whether any slot of the configuration attaches this volume. */
export function isAttachedIn(guest: KnownGuest, declared: PartialSpec, volume: Meaning | undefined): boolean {
  return Object.values(layoutOf(guest).drivesIn(declared)).some(({ attach }) => namesVolume(guest, attach, volume));
}

/** Settings and devices that are stored but not in effect, whoever stored them. */
export function pendingOn(guest: Pick<KnownGuest, 'rules' | 'stored' | 'running' | 'unplugged'>): string[] {
  const { rules, stored, running, unplugged = [] } = guest;
  const { layout } = rules.kind;
  if (!running) return [];
  return layout.placesIn(stored, running).flatMap((place) => {
    const [next, now] = [valuesAt(stored, place), valuesAt(running, place)];
    const label = layout.labelOf(place);
    if (!next || !now || next.kind !== now.kind || next.volume !== now.volume || unplugged.includes(label))
      return [label];
    return unsatisfiedKeys(rules, place, stored, running).map((key) => layout.labelOf(place, key));
  });
}
