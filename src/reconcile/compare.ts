// desired = baseline + configuration, and differences = desired − stored.

import type { Difference } from '../guests/change.ts';
import { type Configuration, readApplied } from '../guests/configuration.ts';
import { deviceRulesOf, settingRulesAt } from '../guests/rules.ts';
import {
  buildSpec,
  declarationOf,
  isNativeKey,
  type PartialSpec,
  type Place,
  pathOf,
  placesIn,
  type Spec,
  VM,
  valuesAt,
} from '../guests/vm/spec.ts';
import { mapFields, type Values } from '../schema/field.ts';
import { type Fate, fateOf } from './device-actions.ts';
import { initialValues, unsatisfiedKeys } from './equivalence.ts';
import { withImplied } from './implied.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

export interface Comparison {
  /** What the configuration says or implies. */
  readonly declared: PartialSpec;
  readonly desired: Spec;
  /** Removals, then settings, then additions. */
  readonly differences: readonly Difference[];
  readonly fates: ReadonlyMap<Place, Fate>;
  /** The VM's baseline, with an entry for each device that the configuration adds. */
  readonly baseline: Spec;
}

export function compare(vm: KnownVm, configuration: Configuration, previous = readApplied(vm.applied)): Comparison {
  const now = { declared: withImplied(configuration, vm), policy: configuration.policy };
  const before = { declared: withImplied(previous, vm), policy: previous.policy };
  const places = placesIn(now.declared, vm.stored, vm.baseline).filter(
    (place) => place === VM || deviceRulesOf(vm.rules, place.part),
  );
  const fates = new Map(
    places.map((place) => [place, place === VM ? 'keep' : fateOf(vm, place, now, before)] as const),
  );
  const having = (...wanted: Fate[]): Place[] =>
    places.filter((place) => wanted.includes(fates.get(place) ?? 'absent'));
  const [added, removed, kept] = [having('add', 'replace'), having('remove', 'replace'), having('keep')];

  const baseline = buildSpec(places, (place) => {
    if (added.includes(place)) return baselineOfAdded(vm, place, valuesAt(now.declared, place));
    return valuesAt(vm.baseline, place) ?? (valuesAt(now.declared, place) && valuesAt(vm.stored, place));
  });
  const desired = withBootableOrder(
    now.declared,
    buildSpec(places, (place) => {
      const said = valuesAt(now.declared, place);
      if (added.includes(place)) return { ...valuesAt(baseline, place), ...macInUse(vm, place), ...said };
      if (kept.includes(place)) return desiredOfKept(vm, place, said, valuesAt(before.declared, place));
      return removed.includes(place) ? undefined : valuesAt(vm.stored, place);
    }),
  );

  const differences: Difference[] = [
    ...removed.map((place) => {
      const deletes = place.part === 'disks' && vm.volumes[place.slot] !== undefined;
      return { ...place, path: pathOf(place), action: 'remove', deletes } as const;
    }),
    ...kept.flatMap((place) =>
      unsatisfiedKeys(vm.rules, place, desired, vm.stored).map((key) => {
        const [from = '', to = ''] = [valuesAt(vm.stored, place)?.[key], valuesAt(desired, place)?.[key]];
        return { ...place, path: pathOf(place, key), action: 'set', key, from, to } as const;
      }),
    ),
    ...added.map((place) => ({ ...place, path: pathOf(place), action: 'add' }) as const),
  ];
  return { declared: now.declared, desired, differences, fates, baseline };
}

function baselineOfAdded(vm: KnownVm, place: Place, said: Values | undefined): Values {
  const inherited = vm.inherited.includes(labelOf(place)) ? valuesAt(vm.baseline, place) : undefined;
  if (inherited && (!said || said.kind === inherited.kind)) return inherited;
  return { ...initialValues(vm.rules, place), ...(said?.kind === undefined ? {} : { kind: said.kind }) };
}

/** A NIC that comes back while its removal is still pending is the one that the guest has. */
function macInUse(vm: KnownVm, place: Place): Values {
  const mac = valuesAt(vm.running, place)?.mac;
  return mac ? { mac } : {};
}

function desiredOfKept(vm: KnownVm, place: Place, said: Values | undefined, saidBefore: Values | undefined): Values {
  const [found, baseline] = [valuesAt(vm.stored, place), valuesAt(vm.baseline, place)];
  const [driftCounts, held] = [!vm.inherits && !isNativeKey(place), settingRulesAt(vm.rules, place)];
  return mapFields(declarationOf(place.part), (field, key) => {
    const rule = held.get(key);
    if (rule?.onlyIfDeclared) return said?.[key] ?? rule.initial ?? field.initial;
    const isManaged = (driftCounts && !field.secret) || field.neverInherited || saidBefore?.[key] !== undefined;
    const canRestore = field.role === 'setting' && !(field.needed && baseline?.[key] === field.none);
    const restored = isManaged && canRestore ? baseline?.[key] : undefined;
    return said?.[key] ?? restored ?? found?.[key] ?? field.none;
  });
}

/** A boot order that nobody declared follows the devices that remain. */
function withBootableOrder(declared: PartialSpec, desired: Spec): Spec {
  if (declared.vm.boot_order) return desired;
  const slots = placesIn(desired).map((place) => place.slot);
  return {
    ...desired,
    vm: { ...desired.vm, boot_order: desired.vm.boot_order.filter((slot) => slots.includes(slot)) },
  };
}
