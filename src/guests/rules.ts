// What a platform can do with each field. Rules are pure: a plan runs them with no connection.

import type { Meaning } from '../schema/field.ts';
import type { Problem } from '../schema/problem.ts';
import type { PlatformName } from '../schema/provider-fields.ts';
import type { Difference } from './change.ts';
import type { GuestKind } from './kind.ts';
import { type PartialSpec, type Place, SELF, type Spec } from './spec.ts';
import type { Mark } from './volumes.ts';

/** Whatever else a platform's rules need to know of a guest, such as its hot-plug flags. Small JSON, without secrets. */
export type Facts = Readonly<Record<string, Meaning | undefined>>;

export interface Situation<F extends Facts = Facts, S extends Spec = Spec> {
  /** The device's slot; empty for a setting of the guest itself. */
  readonly slot: string;
  /** What the guest runs with, before any change. */
  readonly running: S;
  readonly desired: S;
  readonly facts: F;
}

/**
 * What a change asks of a running guest (see `Impact`); `fixed` means that no existing guest can take it.
 * The docs' table of live changes is generated from these, `when` included.
 */
export type ImpactRule<S> =
  | 'live'
  | 'restart'
  | 'offline'
  | 'fixed'
  | {
      /** Completes "Live …", as in "up to `max_cpus`". */
      readonly when: string;
      live(situation: S): boolean;
      /** `restart` unless given. */
      readonly otherwise?: 'offline';
      /** Where only some of the changes that are not live cannot be stored either: which ones. */
      offline?(situation: S): boolean;
    };

export interface SettingRule<T extends Meaning = Meaning, F extends Facts = Facts, S extends Spec = Spec> {
  /** `from` is the value that the guest runs with. */
  readonly impact: ImpactRule<Situation<F, S> & { readonly from: T; readonly to: T }>;
  /** The creation default, where it is not the field's own. */
  readonly initial?: T;
  /** Unless it is declared, the desired value is `initial`, whatever a template or an import had. `same` decides what that matches. */
  readonly onlyIfDeclared?: true;
  /** For the platform's rounding and aliases: whether `found` is what it reports once it has been given `wanted`. */
  same?(wanted: T, found: T, context: { readonly slot: string; readonly desired: S; readonly found: S }): boolean;
  /** The state that this change of an existing guest deletes, such as `efi` or `tpm`. The plan treats it as a disk. */
  erases?(from: T, to: T, stored: S): string | undefined;
  /** For native keys: whether a value that somebody else set may be a secret, which state then never holds. */
  mayBeSecret?(value: T, slot: string): boolean;
  /** Why the platform cannot take a declared value, with the fix. */
  check?(value: T, context: { readonly slot: string; readonly desired: S }): string | undefined;
}

/** Declaring anything but the field's default is a plan error. The text gives the reason and the fix. */
export interface Unsupported {
  readonly unsupported: string;
}

/** For tuning hints that the platform has no use for, and (in `creation` fields) for "the driver reads it at creation". */
export type Rule<T extends Meaning = Meaning, F extends Facts = Facts, S extends Spec = Spec> =
  SettingRule<T, F, S> | Unsupported | 'ignored' | 'at creation';

export interface DeviceRules<F extends Facts = Facts, S extends Spec = Spec> {
  /** These may not depend on `size`, `storage`, `network`, `vlan`, `mac` or a volume's source, which may be unknown. */
  readonly add: ImpactRule<Situation<F, S>>;
  readonly remove: ImpactRule<Situation<F, S>>;
  /** Why the platform has no such slot or native key, with the fix. With `mayInherit`, the guest's devices are not known yet. */
  checkSlot?(slot: string, desired: S, mayInherit?: boolean): string | undefined;
  readonly fields: Readonly<Record<string, Rule<Meaning, F, S>>>;
}

/** A volume as one reading of its guest showed it. The last `facts` are empty where private state was lost. */
export interface Sighting<F extends Facts = Facts> {
  readonly id: string;
  readonly mark: Mark;
  readonly facts: F;
}

/** A platform's rules as the reconciler sees them. Drivers declare theirs as `DriverRules`, which checks every field. */
export interface Rules<F extends Facts = Facts, S extends Spec = Spec> {
  readonly platform: PlatformName;
  readonly kind: GuestKind;
  readonly vm: Readonly<Record<string, Rule<Meaning, F, S>>>;
  readonly devices: Readonly<Record<string, DeviceRules<F, S> | Unsupported | undefined>>;
  /**
   * What the platform has come to hold since the first release, such as `vm.tpm`, `disks.cache`, the family `usb` or one slot.
   * Private state counts these, so only ever append.
   */
  readonly laterFields?: readonly string[];
  /** What is declared, with each native spelling of an attribute turned into that attribute. */
  withoutAliases?(declared: PartialSpec): PartialSpec;
  /** The slot for a first-boot seed that no disk places, given the slots in use. Absent where no drive is needed. */
  seedSlot?(taken: readonly string[], declared: PartialSpec): string | undefined;
  /** Who makes the seed of such a guest, if not Steady. With `nobody`, its settings reach the guest in another way. */
  seedMaker?(spec: S): 'platform' | 'nobody' | undefined;
  /**
   * Whether an `attach`, `image` or `iso` value names the volume with this id. Equality unless given. `facts` are those
   * of a guest that has the volume, if one is in question.
   */
  namesVolume?(reference: string, volume: string, facts?: F): boolean;
  /** Whether what is `now` in a slot is certainly the volume that was owned there, after a move or snapshot outside. */
  succeedsVolume?(last: Sighting<F>, now: Sighting<F>, slot: string): boolean;
  /** Whether it is named and placed like a plain copy of that volume. Only the mark that such a copy keeps proves it. */
  resemblesCopy?(last: Sighting<F>, now: Sighting<F>, slot: string): boolean;
  /** Whether the drive in this slot is set up to share its volume with other guests. */
  sharesDrive?(spec: PartialSpec, slot: string): boolean;
  /** Where the source has to be off: for a `clone` that names no snapshot, and for the copy of a `disk`. */
  readonly copiesStoppedOnly?: readonly ('clone' | 'disk')[];
  /** The settings that mean one thing for a clone and another for a new guest, by key. */
  readonly judgedWithSource?: RegExp;
  /** A seed of Steady's making may be on storage that a migration leaves behind. */
  readonly leavesSeedBehind?: true;
  /** One disk cannot be copied out of a snapshot, only the whole guest. */
  readonly clonesSnapshotsWhole?: true;
  /** A disk that moves to another storage takes the guest's snapshots with it. */
  readonly movesSnapshots?: true;
  /** Whether a change to the guest's own setting gives its volumes new ids, beside `host`. */
  renamesVolumes?(difference: Difference): boolean;
  /** Refusals that involve several fields, or the guest as it is. `stored` is undefined for a guest that is yet to be made. */
  check?(request: {
    readonly differences: readonly Difference[];
    readonly desired: S;
    readonly stored: S | undefined;
    readonly facts: F | undefined;
  }): Problem[];
}

export function deviceRulesOf(rules: Rules, part: string): DeviceRules | undefined {
  const found = part === SELF.part ? undefined : rules.devices[part];
  return found && 'fields' in found ? found : undefined;
}

const POWER: SettingRule = { impact: 'live', same: (wanted) => wanted === 'ignore' };

/** Undefined for a field of another platform. */
export function ruleAt(rules: Rules, { part }: Pick<Place, 'part'>, key: string): Rule | undefined {
  if (part !== SELF.part) return deviceRulesOf(rules, part)?.fields[key];
  return key === 'power' ? POWER : rules.vm[key];
}

const heldTables = new WeakMap<Rules, Map<string, ReadonlyMap<string, SettingRule>>>();

/** The rules of the fields that the platform holds, in the order of their declaration. */
export function settingRulesAt(rules: Rules, place: Pick<Place, 'part'>): ReadonlyMap<string, SettingRule> {
  const known = heldTables.get(rules)?.get(place.part);
  if (known) return known;
  const table = new Map<string, SettingRule>();
  for (const key of rules.kind.layout.fieldsAt(place.part).keys()) {
    const rule = ruleAt(rules, place, key);
    if (typeof rule === 'object' && 'impact' in rule) table.set(key, rule);
  }
  heldTables.set(rules, (heldTables.get(rules) ?? new Map()).set(place.part, table));
  return table;
}

/** Undefined for a field that the platform does not hold. */
export function settingRuleAt(rules: Rules, place: Pick<Place, 'part'>, key: string): SettingRule | undefined {
  return settingRulesAt(rules, place).get(key);
}
