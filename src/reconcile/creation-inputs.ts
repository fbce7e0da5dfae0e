// Inputs that count only when a guest or disk is made. Editing one changes nothing, unless `replace_on` lists it.

import { type Configuration, isUncertain } from '../guests/configuration.ts';
import { SELF, valuesAt } from '../guests/spec.ts';
import { type Children, equal, fieldsOf, type Values } from '../schema/field.ts';
import type { Path } from '../schema/problem.ts';
import { appliedTo, type KnownGuest } from './known-guest.ts';

export interface CreationEdit {
  readonly path: Path;
  /** Whether `replace_on` asks for a new guest. */
  readonly replaces: boolean;
  /** Whether the edit takes effect without one. */
  readonly appliesInPlace: boolean;
}

function keysUnder(name: string, declaration: Children): string[] {
  const node = declaration[name];
  return node?.node === 'group' ? [...fieldsOf(node.children).keys()].map((key) => `${name}.${key}`) : [name];
}

export function creationEdits(guest: KnownGuest, configuration: Configuration): CreationEdit[] {
  if (guest.imported) return [];
  const { layout, policyFields, seedInputs, driveInputs } = guest.rules.kind;
  const previous = appliedTo(guest);
  const listed: readonly string[] = configuration.policy.replace_on;
  const edits: CreationEdit[] = [];
  const look = (input: string, path: Path, was: Values, is: Values, keys: readonly string[], inPlace = false): void => {
    const isOpen = isUncertain(configuration, path);
    const differs = keys.some((key) => !equal(was[key], is[key]));
    // An input that may yet turn out the same is worth a replacement, as it is for any resource, but no warning.
    if (differs || (isOpen && listed.includes(input))) {
      edits.push({ path, replaces: listed.includes(input), appliesInPlace: inPlace });
    }
  };

  // A guest that was imported or moved here has no source on record, so the first one named is taken at its word.
  if (guest.inherits && previous.inputs.clone !== undefined)
    look('clone', ['clone'], previous.policy, configuration.policy, keysUnder('clone', policyFields));
  const [was = {}, is = {}] = [valuesAt(previous.declared, SELF), valuesAt(configuration.declared, SELF)];
  for (const input of seedInputs) look(input, [input], was, is, keysUnder(input, layout.fields), true);
  for (const [key, field] of layout.fieldsAt(SELF.part)) {
    if (field.role !== 'creation' || !guest.rules.vm[key]) continue;
    look(key, field.secret && configuration.secrets[key] ? layout.twinPath(key) : layout.pathOf(SELF, key), was, is, [
      key,
    ]);
  }
  for (const [slot, disk] of Object.entries(layout.drivesIn(configuration.declared))) {
    if (!guest.volumes[slot]) continue;
    for (const input of driveInputs.content) {
      const keys = keysUnder(input, layout.declarationOf(layout.drives));
      look(input, [layout.drives, slot, input], layout.drivesIn(previous.declared)[slot] ?? {}, disk, keys);
    }
  }
  return edits;
}
