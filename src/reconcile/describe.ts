// From meanings back to inputs.

import { isStandIn } from '../guests/secrets.ts';
import { buildSpec, fieldsAt, isNativeKey, type Place, pathOf, placesIn, VM, valuesAt } from '../guests/vm/spec.ts';
import { attempt, type Inputs, withInput } from '../schema/inputs.ts';
import { heldKeys, initialValues, satisfies } from './equivalence.ts';
import { type KnownVm, labelOf } from './known-guest.ts';

/** `inputs` with one setting as the VM has it. */
export function withStoredSetting(inputs: Inputs, vm: KnownVm, place: Place, key: string): Inputs {
  const [field, value] = [fieldsAt(place.part).get(key), valuesAt(vm.stored, place)?.[key]];
  if (!field || value === undefined) return inputs;
  return withInput(inputs, pathOf(place, key), isStandIn(value) ? '(set outside Steady)' : field.format(value));
}

/** `inputs` with the VM's own settings or one device. Unless `whole`, only what differs from the creation defaults. */
export function withStored(inputs: Inputs, vm: KnownVm, place: Place, whole = false): Inputs {
  const values = valuesAt(vm.stored, place) ?? {};
  const defaults = buildSpec([VM, place], (each) =>
    each === place ? initialValues(vm.rules, place) : valuesAt(vm.stored, each),
  );
  const keys = heldKeys(vm.rules, place, values).filter((key) => {
    const [field, value] = [fieldsAt(place.part).get(key), values[key]];
    if (!field || value === undefined || field.secret) return false;
    // A value that no configuration could hold stays in the baseline alone.
    if (attempt([], { problems: [], unknown: [] }, () => field.parse(field.format(value))) === undefined) return false;
    if (whole || key === 'iso') return true;
    if (key === 'host' || (key === 'power' && values.template)) return false;
    return field.role === 'sticky' ? value !== field.none : !satisfies(vm.rules, place, key, defaults, vm.stored);
  });
  const entry = values.kind === 'seed' ? { cloud_init: true } : {};
  const start = place === VM || isNativeKey(place) ? inputs : withInput(inputs, pathOf(place), entry);
  return keys.reduce((described, key) => withStoredSetting(described, vm, place, key), start);
}

/** Inputs that declare a VM as it was found, without secrets, native keys or disks that are another's. */
export function describeVm(vm: KnownVm, whole = false): Inputs {
  // Terraform generates `iso = ""` as null, which would declare a disk. Left out, an empty drive stays as it is.
  const isDeclarable = (place: Place): boolean => {
    const values = valuesAt(vm.stored, place);
    return vm.inherited.includes(labelOf(place)) && !(values?.kind === 'cdrom' && values.iso === '');
  };
  return placesIn(vm.stored)
    .filter((place) => place === VM || (!isNativeKey(place) && (whole || isDeclarable(place))))
    .reduce<Inputs>((inputs, place) => withStored(inputs, vm, place, whole), {});
}
