// From meanings back to inputs.

import { isStandIn } from '../guests/secrets.ts';
import { type Place, SELF, valuesAt } from '../guests/spec.ts';
import { attempt, type Inputs, withInput } from '../schema/inputs.ts';
import { heldKeys, initialValues, satisfies } from './equivalence.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';
import { withNothingImplied } from './opt-ins.ts';

/** `inputs` with one setting as the guest has it. */
export function withStoredSetting(inputs: Inputs, guest: KnownGuest, place: Place, key: string): Inputs {
  const layout = layoutOf(guest);
  const [field, value] = [layout.fieldsAt(place.part).get(key), valuesAt(guest.stored, place)?.[key]];
  if (!field || value === undefined) return inputs;
  return withInput(inputs, layout.pathOf(place, key), isStandIn(value) ? '(set outside Steady)' : field.format(value));
}

/** `inputs` with the guest's own settings or one device. Unless `whole`, only what differs from the creation defaults. */
export function withStored(inputs: Inputs, guest: KnownGuest, place: Place, whole = false): Inputs {
  const {
    layout,
    driveInputs: { cdrom, seed = '' },
  } = guest.rules.kind;
  const values = valuesAt(guest.stored, place) ?? {};
  const defaults = layout.buildSpec([SELF, place], (each) =>
    each === place ? initialValues(guest.rules, place) : valuesAt(guest.stored, each),
  );
  const keys = heldKeys(guest.rules, place, values).filter((key) => {
    const [field, value] = [layout.fieldsAt(place.part).get(key), values[key]];
    if (!field || value === undefined || field.secret) return false;
    // A value that no configuration could hold stays in the baseline alone.
    if (attempt([], { problems: [], unknown: [] }, () => field.parse(field.format(value))) === undefined) return false;
    if (whole || key === cdrom) return true;
    if (key === 'host' || (key === 'power' && values.template)) return false;
    return field.role === 'sticky' ? value !== field.none : !satisfies(guest.rules, place, key, defaults, guest.stored);
  });
  const entry = values.kind === 'seed' ? { [seed]: true } : {};
  const start = place === SELF || layout.isNativeKey(place) ? inputs : withInput(inputs, layout.pathOf(place), entry);
  return keys.reduce((described, key) => withStoredSetting(described, guest, place, key), start);
}

/** Inputs that declare a guest as it was found, without secrets, native keys or disks that are another's. */
export function describeGuest(guest: KnownGuest, whole = false): Inputs {
  const layout = layoutOf(guest);
  // Terraform generates `iso = ""` as null, which would declare a disk. Left out, an empty drive stays as it is.
  const isDeclarable = (place: Place): boolean => {
    const values = valuesAt(guest.stored, place);
    return (
      guest.inherited.includes(layout.labelOf(place)) &&
      !(values?.kind === 'cdrom' && values[guest.rules.kind.driveInputs.cdrom ?? ''] === '')
    );
  };
  const described = layout
    .placesIn(guest.stored)
    .filter((place) => place === SELF || (!layout.isNativeKey(place) && (whole || isDeclarable(place))))
    .reduce<Inputs>((inputs, place) => withStored(inputs, guest, place, whole), {});
  return withNothingImplied(described, guest);
}
