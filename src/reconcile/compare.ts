// desired = baseline + configuration, and differences = desired − stored.

import type { Difference } from '../guests/change.ts';
import type { Configuration } from '../guests/configuration.ts';
import { deviceRulesOf, settingRuleAt, settingRulesAt } from '../guests/rules.ts';
import { type PartialSpec, type Place, SELF, type Spec, valuesAt } from '../guests/spec.ts';
import { mapFields, type Values } from '../schema/field.ts';
import { actionFor, type DeviceAction } from './device-actions.ts';
import { initialValues, isAttachedIn, unsatisfiedKeys } from './equivalence.ts';
import { appliedTo, type KnownGuest, layoutOf } from './known-guest.ts';
import { withOptInsImplied, withPreferredHost } from './opt-ins.ts';
import { seedSlotIn } from './seed-plan.ts';

export interface Comparison {
  /** What the configuration says or implies. */
  readonly declared: PartialSpec;
  readonly desired: Spec;
  /** Removals, then settings, then additions. */
  readonly differences: readonly Difference[];
  readonly actions: ReadonlyMap<Place, DeviceAction>;
  /** The guest's baseline, with an entry for each device that the configuration adds. */
  readonly baseline: Spec;
}

export function compare(guest: KnownGuest, configuration: Configuration, previous = appliedTo(guest)): Comparison {
  const layout = layoutOf(guest);
  const now = { declared: withImplied(configuration, guest), policy: configuration.policy };
  const before = { declared: withImplied(previous, guest), policy: previous.policy };
  const places = layout
    .placesIn(now.declared, guest.stored, guest.baseline)
    .filter((place) => place === SELF || deviceRulesOf(guest.rules, place.part));
  const actions = new Map(
    places.map((place) => [place, place === SELF ? 'keep' : actionFor(guest, place, now, before)] as const),
  );
  const having = (...wanted: DeviceAction[]): Place[] =>
    places.filter((place) => wanted.includes(actions.get(place) ?? 'absent'));
  const [added, removed, kept] = [having('add', 'replace'), having('remove', 'replace'), having('keep')];

  const baseline = layout.buildSpec(places, (place) => {
    if (added.includes(place)) return baselineOfAdded(guest, place, valuesAt(now.declared, place));
    return valuesAt(guest.baseline, place) ?? (valuesAt(now.declared, place) && valuesAt(guest.stored, place));
  });
  const settled = guest.rules.kind.settle(
    now.declared,
    layout.buildSpec(places, (place) => {
      const declaredNow = valuesAt(now.declared, place);
      if (added.includes(place)) return { ...valuesAt(baseline, place), ...macInUse(guest, place), ...declaredNow };
      if (kept.includes(place)) return desiredOfKept(guest, place, declaredNow, valuesAt(before.declared, place));
      return removed.includes(place) ? undefined : valuesAt(guest.stored, place);
    }),
  );
  const desired = withHostInService(guest, withPreferredHost(guest, now.declared, withStoredSpelling(guest, settled)));

  const differences: Difference[] = [
    ...removed.map((place) => {
      const volume = place.part === layout.drives ? guest.volumes[place.slot] : undefined;
      const isKept = [before, now].some(({ declared }) => valuesAt(declared, place)?.keep);
      const deletes = volume !== undefined && !isKept && !isAttachedIn(guest, now.declared, volume);
      return { ...place, path: layout.pathOf(place), action: 'remove', deletes } as const;
    }),
    ...kept.flatMap((place) =>
      unsatisfiedKeys(guest.rules, place, desired, guest.stored).map((key) => {
        const [from = '', to = ''] = [valuesAt(guest.stored, place)?.[key], valuesAt(desired, place)?.[key]];
        const erases = settingRuleAt(guest.rules, place, key)?.erases?.(from, to, guest.stored);
        return {
          ...place,
          path: layout.pathOf(place, key),
          action: 'set',
          key,
          from,
          to,
          ...(erases && { erases }),
        } as const;
      }),
    ),
    ...added.map((place) => ({ ...place, path: layout.pathOf(place), action: 'add' }) as const),
  ];
  return { declared: now.declared, desired, differences, actions, baseline };
}

/** A guest that a failover took off its host stays where it is until that host is back. */
function withHostInService({ awayHost, stored }: KnownGuest, desired: Spec): Spec {
  return awayHost === desired.vm.host ? { ...desired, vm: { ...desired.vm, host: stored.vm.host } } : desired;
}

/** Only a seed that Steady has written is known to have its defaults. */
function withStoredSpelling({ rules, stored, seed: record }: KnownGuest, desired: Spec): Spec {
  const { layout, seed } = rules.kind;
  if (!seed || record.foreign || [stored, desired].some((spec) => !seedSlotIn(layout, spec))) return desired;
  const isByPlatform = rules.seedMaker?.(stored) !== undefined || record.isDue === true;
  return seed.withStoredSpelling({ stored, desired, isByPlatform });
}

function baselineOfAdded(guest: KnownGuest, place: Place, declaredNow: Values | undefined): Values {
  const layout = layoutOf(guest);
  const inherited = guest.inherited.includes(layout.labelOf(place)) ? valuesAt(guest.baseline, place) : undefined;
  if (inherited && (!declaredNow || declaredNow.kind === inherited.kind)) return inherited;
  return {
    ...initialValues(guest.rules, place),
    ...(declaredNow?.kind === undefined ? {} : { kind: declaredNow.kind }),
  };
}

/** A NIC that comes back while its removal is still pending is the one that the guest has. */
function macInUse(guest: KnownGuest, place: Place): Values {
  const mac = valuesAt(guest.running, place)?.mac;
  return mac ? { mac } : {};
}

function desiredOfKept(
  guest: KnownGuest,
  place: Place,
  declaredNow: Values | undefined,
  declaredBefore: Values | undefined,
): Values {
  const layout = layoutOf(guest);
  const [found, baseline] = [valuesAt(guest.stored, place), valuesAt(guest.baseline, place)];
  const [driftCounts, held] = [!guest.inherits && !layout.isNativeKey(place), settingRulesAt(guest.rules, place)];
  return mapFields(layout.declarationOf(place.part), (field, key) => {
    const rule = held.get(key);
    if (rule?.onlyIfDeclared) return declaredNow?.[key] ?? rule.initial ?? field.initial;
    const given = declaredNow?.[key];
    const last = declaredBefore?.[key];
    // A disk that was grown by hand satisfies its size. Only asking for less than before asks to shrink it.
    if (place.part === layout.drives && key === 'size' && Number(given) >= Number(last)) {
      return Math.max(Number(given), Number(found?.size));
    }
    const isManaged = (!field.optIn && ((driftCounts && !field.secret) || field.neverInherited)) || last !== undefined;
    const canRestore = field.role === 'setting' && !(field.needed && baseline?.[key] === field.none);
    const restored = isManaged && canRestore ? baseline?.[key] : undefined;
    return given ?? restored ?? found?.[key] ?? field.none;
  });
}

/** What the configuration says or implies. */
export function withImplied(configuration: Configuration, guest: KnownGuest): PartialSpec {
  const { kind, seedSlot, withoutAliases } = guest.rules;
  const implied = kind.implied(configuration, guest, (taken) => seedSlot?.(taken, configuration.declared));
  const declared = withOptInsImplied(guest, configuration, withoutAliases?.(implied) ?? implied);
  return declared.vm.template ? { ...declared, vm: { ...declared.vm, power: 'off' } } : declared;
}
