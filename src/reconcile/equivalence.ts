// When two values mean the same on a platform.

import { type Rules, settingRuleAt, settingRulesAt } from '../guests/rules.ts';
import { isStandIn } from '../guests/secrets.ts';
import { declarationOf, fieldsAt, type Place, placesIn, type Spec, valuesAt } from '../guests/vm/spec.ts';
import { equal, type Meaning, mapFields, type Values } from '../schema/field.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

function appliesToKind(kind: Meaning | undefined, key: string): boolean {
  if (kind === 'cdrom') return key === 'iso';
  if (kind === 'seed') return key === 'storage';
  if (kind === 'device') return !['iso', 'size', 'storage', 'format'].includes(key);
  return kind !== 'volume' || (key !== 'iso' && key !== 'device');
}

/** The keys that the platform holds for a device like this one, and so are worth comparing. */
export function heldKeys(rules: Rules, place: Place, values: Values): string[] {
  return [...settingRulesAt(rules, place).keys()].filter((key) => appliesToKind(values.kind, key));
}

/** The creation defaults. */
export function initialValues(rules: Rules, place: Place): Values {
  return mapFields(
    declarationOf(place.part),
    (field, key) => settingRuleAt(rules, place, key)?.initial ?? field.initial,
  );
}

/** Whether `found` already has the setting as `desired` wants it. */
export function satisfies(rules: Rules, place: Place, key: string, desired: Spec, found: Spec): boolean {
  const [want, have] = [valuesAt(desired, place) ?? {}, valuesAt(found, place) ?? {}];
  const [wanted, had] = [want[key], have[key]];
  if (equal(wanted, had)) return true;
  if (wanted === undefined || had === undefined || isStandIn(wanted) || isStandIn(had)) return false;
  // The CLI composes every string that it passes on, so it cannot spell a platform's decomposed accents.
  if (typeof had === 'string' && had.normalize() === wanted) return true;
  const floor = fieldsAt(place.part).get(key)?.ceilingOf;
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
    if (equal(want[key], have[key]) || !appliesToKind(want.kind, key)) continue;
    if (!satisfies(rules, place, key, desired, found)) keys.push(key);
  }
  return keys;
}

export function namesVolume(rules: Rules, reference: Meaning | undefined, volume: Meaning | undefined): boolean {
  if (!reference || !volume) return false;
  return reference === volume || (rules.namesVolume?.(String(reference), String(volume)) ?? false);
}

/** Settings and devices that are stored but not in effect, whoever stored them. */
export function pendingOn({ rules, stored, running }: Pick<KnownVm, 'rules' | 'stored' | 'running'>): string[] {
  if (!running) return [];
  return placesIn(stored, running).flatMap((place) => {
    const [next, now] = [valuesAt(stored, place), valuesAt(running, place)];
    if (!next || !now || next.kind !== now.kind || next.volume !== now.volume) return [labelOf(place)];
    return unsatisfiedKeys(rules, place, stored, running).map((key) => labelOf(place, key));
  });
}
