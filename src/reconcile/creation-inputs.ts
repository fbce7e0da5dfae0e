// Inputs that count when a guest or disk is made. An edit changes nothing, unless `rebuild_on` or `replace_on` lists it.

import { type Configuration, isUncertain } from '../guests/configuration.ts';
import { SELF, valuesAt } from '../guests/spec.ts';
import { type Children, equal, fieldsOf, type Values } from '../schema/field.ts';
import type { Path } from '../schema/problem.ts';
import { type Likeness, likenessOf } from './image-contents.ts';
import { appliedTo, type KnownGuest } from './known-guest.ts';

export interface CreationEdit {
  readonly path: Path;
  /** `may rebuild` depends on inputs that are not known yet. */
  readonly effect: 'replaces' | 'rebuilds' | 'may rebuild' | 'in place' | 'none';
}

function keysUnder(name: string, declaration: Children): string[] {
  const node = declaration[name];
  return node?.node === 'group' ? [...fieldsOf(node.children).keys()].map((key) => `${name}.${key}`) : [name];
}

export function creationEdits(guest: KnownGuest, configuration: Configuration): CreationEdit[] {
  if (guest.imported) return [];
  const { layout, policyFields, seedInputs, driveInputs, sourceKey, imageSlot } = guest.rules.kind;
  const { policy } = configuration;
  const previous = appliedTo(guest);
  const edits: CreationEdit[] = [];
  const compare = (path: Path, was: Values, is: Values, keys: readonly string[]): Likeness => {
    if (keys.some((key) => !equal(was[key], is[key]))) return 'other';
    return isUncertain(configuration, path) ? 'unknown' : 'same';
  };
  const note = (input: string, path: Path, likeness: Likeness, canRebuild = false): void => {
    const isOpen = canRebuild && isUncertain(configuration, ['rebuild_on']);
    if (likeness === 'same') return;
    // An input that may yet turn out the same is worth a replacement, as it is for any resource, but no warning.
    if (policy.replace_on.includes(input)) {
      if (likeness !== 'mixed') edits.push({ path, effect: 'replaces' });
    } else if (isOpen || (canRebuild && policy.rebuild_on.includes(input)))
      edits.push({ path, effect: likeness === 'other' && !isOpen ? 'rebuilds' : 'may rebuild' });
    else if (likeness === 'other') edits.push({ path, effect: seedInputs.includes(input) ? 'in place' : 'none' });
  };

  // A guest that was imported or moved here has no source on record, so the first one named is taken at its word.
  if (guest.inherits && previous.inputs.clone !== undefined) {
    const source = compare(['clone'], previous.policy, policy, [sourceKey, 'clone.snapshot']);
    const whole = compare(['clone'], previous.policy, policy, keysUnder('clone', policyFields));
    const canRebuild = source !== 'same' && (policy.source !== '' || source === 'unknown');
    note('clone', ['clone'], canRebuild && !policy.replace_on.includes('clone') ? source : whole, canRebuild);
  }
  const [was = {}, is = {}] = [valuesAt(previous.declared, SELF), valuesAt(configuration.declared, SELF)];
  for (const input of seedInputs) note(input, [input], compare([input], was, is, keysUnder(input, layout.fields)));
  layout.fieldsAt(SELF.part).forEach((field, key) => {
    if (field.role !== 'creation' || !guest.rules.vm[key]) return;
    const path = field.secret && configuration.secrets[key] ? layout.twinPath(key) : layout.pathOf(SELF, key);
    note(
      key,
      path,
      key === 'image' && imageSlot ? likenessOf(guest, configuration, imageSlot) : compare(path, was, is, [key]),
    );
  });
  for (const [slot, disk] of Object.entries(layout.drivesIn(configuration.declared))) {
    if (!guest.volumes[slot]) continue;
    const keysOf = (input: string): string[] => keysUnder(input, layout.declarationOf(layout.drives));
    const hasSource = driveInputs.content.some(
      (input) => keysOf(input).some((key) => disk[key]) || isUncertain(configuration, [layout.drives, slot, input]),
    );
    for (const input of driveInputs.content) {
      const [path, before] = [[layout.drives, slot, input], layout.drivesIn(previous.declared)[slot] ?? {}];
      const likeness =
        input === 'image' ? likenessOf(guest, configuration, slot) : compare(path, before, disk, keysOf(input));
      note(input, path, likeness, hasSource);
    }
    // A disk that is made anew is linked as the configuration then says.
    const isRemade = edits.some(({ path, effect }) => path[1] === slot && effect !== 'none');
    const wasLinked = layout.drivesIn(previous.declared)[slot]?.linked ?? false;
    const path = [layout.drives, slot, 'linked'];
    if (!isRemade && wasLinked !== (disk.linked ?? false) && !isUncertain(configuration, path))
      edits.push({ path, effect: 'none' });
  }
  return edits;
}
