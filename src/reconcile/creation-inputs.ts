// Inputs that count only when a VM or disk is made. Editing one changes nothing, unless `replace_on` lists it.

import { type Configuration, isUncertain, readApplied } from '../guests/configuration.ts';
import { allPolicyFields } from '../guests/policy-fields.ts';
import { twinPath } from '../guests/secrets.ts';
import { vmFields } from '../guests/vm/fields.ts';
import { declarationOf, fieldsAt, pathOf, VM, valuesAt } from '../guests/vm/spec.ts';
import { type Children, equal, fieldsOf, type Values } from '../schema/field.ts';
import type { Path } from '../schema/problem.ts';
import type { KnownVm } from './known-guest.ts';

export interface CreationEdit {
  readonly path: Path;
  /** Whether `replace_on` asks for a new VM. */
  readonly replaces: boolean;
  /** Whether the edit takes effect without one. */
  readonly appliesInPlace: boolean;
}

function keysUnder(name: string, declaration: Children): string[] {
  return [...fieldsOf(declaration).keys()].filter((key) => key === name || key.startsWith(`${name}.`));
}

const CLONE_KEYS = keysUnder('clone', allPolicyFields);
const SEED_INPUTS = ['cloud_init', 'ignition'].map((input) => ({ input, keys: keysUnder(input, vmFields) }));
const DISK_INPUTS = ['image', 'copy_of'].map((input) => ({ input, keys: keysUnder(input, declarationOf('disks')) }));

export function creationEdits(vm: KnownVm, configuration: Configuration): CreationEdit[] {
  if (vm.imported) return [];
  const previous = readApplied(vm.applied);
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

  // A VM that was imported or moved here has no source on record, so the first one named is taken at its word.
  if (vm.inherits && previous.inputs.clone !== undefined)
    look('clone', ['clone'], previous.policy, configuration.policy, CLONE_KEYS);
  const [was = {}, is = {}] = [valuesAt(previous.declared, VM), valuesAt(configuration.declared, VM)];
  for (const { input, keys } of SEED_INPUTS) look(input, [input], was, is, keys, true);
  for (const [key, field] of fieldsAt('vm')) {
    if (field.role !== 'creation' || !vm.rules.vm[key]) continue;
    look(key, field.secret && configuration.secrets[key] ? twinPath(key) : pathOf(VM, key), was, is, [key]);
  }
  for (const [slot, disk] of Object.entries(configuration.declared.disks ?? {})) {
    if (!vm.volumes[slot]) continue;
    for (const { input, keys } of DISK_INPUTS) {
      look(input, ['disks', slot, input], previous.declared.disks?.[slot] ?? {}, disk, keys);
    }
  }
  return edits;
}
