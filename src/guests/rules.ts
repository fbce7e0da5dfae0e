// What a platform can do with each field. Rules are pure: a plan runs them with no connection.

import type { Meaning, Settings } from '../schema/field.ts';
import type { Problem } from '../schema/problem.ts';
import type { PlatformName } from '../schema/provider-fields.ts';
import type { Difference } from './change.ts';
import { type DeclarationOf, type Family, fieldsAt, type Part, type Place, type Spec } from './vm/spec.ts';

/** Whatever else a platform's rules need to know of a VM, such as its hot-plug flags. Small JSON, without secrets. */
export type Facts = Readonly<Record<string, Meaning | undefined>>;

export interface Situation<F extends Facts = Facts> {
  /** The device's slot; empty for a setting of the VM itself. */
  readonly slot: string;
  /** What the guest runs with, before any change. */
  readonly running: Spec;
  readonly desired: Spec;
  readonly facts: F;
}

/**
 * What a change asks of a running guest (see `Impact`); `fixed` means that no existing VM can take it.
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

export interface SettingRule<T extends Meaning = Meaning, F extends Facts = Facts> {
  /** `from` is the value that the guest runs with. */
  readonly impact: ImpactRule<Situation<F> & { readonly from: T; readonly to: T }>;
  /** The creation default, where it is not the field's own. */
  readonly initial?: T;
  /** Unless it is declared, the desired value is `initial`, whatever a template or an import had. `same` decides what that matches. */
  readonly onlyIfDeclared?: true;
  /** For the platform's rounding and aliases: whether `found` is what it reports once it has been given `wanted`. */
  same?(wanted: T, found: T, context: { readonly slot: string; readonly desired: Spec; readonly found: Spec }): boolean;
  /** Why the platform cannot take a declared value, with the fix. */
  check?(value: T, context: { readonly slot: string; readonly desired: Spec }): string | undefined;
}

/** Declaring anything but the field's default is a plan error. The text gives the reason and the fix. */
export interface Unsupported {
  readonly unsupported: string;
}

/** For tuning hints that the platform has no use for, and (in `creation` fields) for "the driver reads it at creation". */
export type Rule<T extends Meaning = Meaning, F extends Facts = Facts> =
  SettingRule<T, F> | Unsupported | 'ignored' | 'at creation';

export interface DeviceRules<F extends Facts = Facts> {
  /** These may not depend on `size`, `storage`, `network`, `vlan`, `mac` or a volume's source, which may be unknown. */
  readonly add: ImpactRule<Situation<F>>;
  readonly remove: ImpactRule<Situation<F>>;
  /** Why the platform has no such slot or native key, with the fix. */
  checkSlot?(slot: string, desired: Spec): string | undefined;
  readonly fields: Readonly<Record<string, Rule<Meaning, F>>>;
}

/** A platform's rules as the reconciler sees them. Drivers declare theirs as `DriverRules`, which checks every field. */
export interface Rules<F extends Facts = Facts> {
  readonly platform: PlatformName;
  readonly vm: Readonly<Record<string, Rule<Meaning, F>>>;
  readonly devices: { readonly [P in Family]?: DeviceRules<F> | Unsupported };
  /**
   * What the platform has come to hold since the first release, such as `vm.tpm`, `disks.cache` or the family `usb`.
   * Private state counts these, so only ever append.
   */
  readonly laterFields?: readonly string[];
  /** The slot for a first-boot seed that no disk places, given the slots in use. Absent where no drive is needed. */
  seedSlot?(taken: readonly string[]): string | undefined;
  /** Whether an `attach` value names the volume with this id. Equality unless given. */
  namesVolume?(reference: string, volume: string): boolean;
  /** Whether `volume` is certainly the owned volume `recorded` under a new id, after a move or snapshot outside. */
  succeedsVolume?(
    recorded: string,
    volume: string,
    facts: F,
    last: { readonly slot: string; readonly facts: F },
  ): boolean;
  /** Refusals that involve several fields, or the VM as it is. `stored` is undefined for a VM that is yet to be made. */
  check?(request: {
    readonly differences: readonly Difference[];
    readonly desired: Spec;
    readonly stored: Spec | undefined;
    readonly facts: F | undefined;
  }): Problem[];
}

type OtherPlatform<Own extends PlatformName> = `${Exclude<PlatformName, Own>}.${string}`;

/** The fields of a part that a platform holds. Power is the core's to read and set. */
export type Held<P extends Part, Own extends PlatformName> = Omit<
  Settings<DeclarationOf<P>, 'setting' | 'sticky'>,
  'power' | OtherPlatform<Own>
>;

export type GivenAtCreation<P extends Part, Own extends PlatformName> = Omit<
  Settings<DeclarationOf<P>, 'creation'>,
  OtherPlatform<Own>
>;

export type FamilyOn<Own extends PlatformName> = Exclude<Family, OtherPlatform<Own>>;

export function deviceRulesOf(rules: Rules, part: Part): DeviceRules | undefined {
  const found = part === 'vm' ? undefined : rules.devices[part];
  return found && 'fields' in found ? found : undefined;
}

const POWER: SettingRule = { impact: 'live', same: (wanted) => wanted === 'ignore' };

/** Undefined for a field of another platform. */
export function ruleAt(rules: Rules, { part }: Pick<Place, 'part'>, key: string): Rule | undefined {
  if (part !== 'vm') return deviceRulesOf(rules, part)?.fields[key];
  return key === 'power' ? POWER : rules.vm[key];
}

const heldTables = new WeakMap<Rules, Map<Part, ReadonlyMap<string, SettingRule>>>();

/** The rules of the fields that the platform holds, in the order of their declaration. */
export function settingRulesAt(rules: Rules, place: Pick<Place, 'part'>): ReadonlyMap<string, SettingRule> {
  const known = heldTables.get(rules)?.get(place.part);
  if (known) return known;
  const table = new Map<string, SettingRule>();
  for (const key of fieldsAt(place.part).keys()) {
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
