// How Steady comes to know a VM, which fixes its baseline: by making it, by cloning it or by importing it.

import type { Configuration } from '../guests/configuration.ts';
import type { Observation } from '../guests/observation.ts';
import type { Rules } from '../guests/rules.ts';
import { isStandIn } from '../guests/secrets.ts';
import { vmFields } from '../guests/vm/fields.ts';
import { buildSpec, declarationOf, isNativeKey, placesIn, VM, valuesAt } from '../guests/vm/spec.ts';
import { mapFields, type Values } from '../schema/field.ts';
import { describeVm } from './describe.ts';
import { heldKeys, initialValues } from './equivalence.ts';
import { type KnownVm, labelOf } from './known-guest.ts';
import { absorb } from './merge-observation.ts';

/** A VM that has only the creation defaults, to plan a create against. */
export function blankVm(rules: Rules, inherits: boolean): KnownVm {
  const baseline = buildSpec([VM], () => initialValues(rules, VM));
  return {
    rules,
    inherits,
    applied: {},
    baseline,
    inherited: [],
    volumes: {},
    claims: [],
    attempted: [],
    stored: { ...baseline, vm: { ...baseline.vm, power: 'off' } },
    running: undefined,
    boot: '',
    facts: {},
    deferred: [],
    refused: [],
  };
}

/** The VM as it is: every device came with it, and it owns every volume that is not marked as another's. */
function asFound(rules: Rules, inherits: boolean, seen: Observation): KnownVm {
  const claiming = { ...blankVm(rules, inherits), claims: Object.keys(seen.stored.disks ?? {}) };
  const nothing = buildSpec([], () => undefined);
  const vm = absorb(claiming, seen, nothing);
  const devices = placesIn(vm.stored).filter(
    (place) => place !== VM && !(place.part === 'disks' && seen.borrowed.includes(place.slot)),
  );
  const settings = mapFields(vmFields, (field, key) =>
    field.secret ? field.none : (valuesAt(vm.stored, VM)?.[key] ?? field.none),
  );
  return { ...vm, baseline: { ...vm.stored, vm: settings }, inherited: devices.map((place) => labelOf(place)) };
}

/** A VM that a driver has just made or cloned. */
export function newVm(rules: Rules, inherits: boolean, seen: Observation): KnownVm {
  const vm = asFound(rules, inherits, seen);
  const [initial, found] = [initialValues(rules, VM), valuesAt(vm.baseline, VM)];
  const settings = mapFields(
    vmFields,
    (field, key) => (inherits && !field.neverInherited ? found : initial)?.[key] ?? field.none,
  );
  const nativeKeys = placesIn(vm.stored).filter(isNativeKey);
  const inherited = inherits ? vm.inherited : nativeKeys.map((place) => labelOf(place));
  return { ...vm, baseline: { ...vm.baseline, vm: settings }, inherited };
}

/** What a clone of `source` would start as, to plan a create against. */
export function cloneToBe(rules: Rules, source: Observation): KnownVm {
  const vm = newVm(rules, true, { ...source, power: 'off' });
  const stored = buildSpec(placesIn(vm.stored), (place) =>
    mapFields(declarationOf(place.part), (field, key) => {
      const isIdentity = place === VM ? field.role === 'sticky' || key === 'template' : key === 'mac';
      return isIdentity ? field.none : (valuesAt(vm.stored, place)?.[key] ?? field.none);
    }),
  );
  return { ...vm, stored };
}

/** An imported VM owns nothing until an apply has shown which disks the configuration declares. */
export function importedVm(rules: Rules, inherits: boolean, seen: Observation): KnownVm {
  const vm = asFound(rules, inherits, seen);
  const untold = placesIn(vm.stored).flatMap((place) => {
    const values = valuesAt(vm.stored, place) ?? {};
    return heldKeys(rules, place, values)
      .filter((key) => key !== 'power' && (valuesAt(seen.stored, place)?.[key] === undefined || isStandIn(values[key])))
      .map((key) => labelOf(place, key));
  });
  return { ...vm, applied: describeVm(vm), imported: { untold } };
}

/** Takes the first configuration after an import at its word: for what the VM owns, and for what nobody can read. */
export function adopt(vm: KnownVm, { declared, inputs }: Configuration): KnownVm {
  if (!vm.imported) return vm;
  const { untold } = vm.imported;
  const trusting = (spec: KnownVm['stored']): KnownVm['stored'] =>
    buildSpec(placesIn(spec), (place): Values => {
      const said = Object.entries(valuesAt(declared, place) ?? {});
      return {
        ...valuesAt(spec, place),
        ...Object.fromEntries(said.filter(([key]) => untold.includes(labelOf(place, key)))),
      };
    });
  const volumes = Object.entries(vm.volumes).filter(([slot]) => {
    const disk = declared.disks?.[slot];
    return disk?.kind === 'volume' && disk.attach === undefined;
  });
  // What a steady_vm declares is from now on its configuration's to delete. A clone may have inherited it.
  const taken = vm.inherits ? [] : placesIn(declared).filter((place) => !isNativeKey(place));
  return {
    ...vm,
    imported: undefined,
    applied: inputs.remove ? { remove: inputs.remove } : {},
    inherited: vm.inherited.filter((label) => !taken.some((place) => labelOf(place) === label)),
    volumes: Object.fromEntries(volumes),
    stored: trusting(vm.stored),
    running: vm.running && trusting(vm.running),
  };
}
