// A driver's table of fields: for each one how it is read, how it is written and what changing it asks of a guest.
// The types list every declared field, so a driver that forgets one fails to compile.

import type { Difference } from '../../guests/change.ts';
import type { Facts, SettingRule, Unsupported } from '../../guests/rules.ts';
import type { Spec } from '../../guests/spec.ts';
import { type Place, valuesAt } from '../../guests/spec.ts';
import type { FamilyOn, GivenAtCreation, Held, VmDeviceRules, VmRules } from '../../guests/vm/rules.ts';
import type { Part, SettingsOf, VmSpec } from '../../guests/vm/spec.ts';
import type { Meaning, Values } from '../../schema/field.ts';
import type { PlatformName } from '../../schema/provider-fields.ts';

export interface WriteContext<S extends Spec = VmSpec> {
  readonly slot: string;
  readonly desired: S;
}

export interface FieldRule<T extends Meaning, F extends Facts, Source, Draft, S extends Spec = VmSpec>
  extends SettingRule<T, F, S> {
  /** The canonical meaning, with an absent key read as its default. Undefined if the platform will not tell. */
  read(source: Source): T | undefined;
  /** Patches the draft, leaving what Steady does not model. Null where `update` makes a call of its own (a resize). */
  readonly write: ((draft: Draft, value: T, context: WriteContext<S>) => void) | null;
}

/** The rules for the VM's own settings or one family's, read from a `Source` and written to a `Draft`. */
export type FieldRules<P extends Part, Own extends PlatformName, F extends Facts, Source, Draft = Source> = {
  readonly [K in keyof Held<P, Own>]: FieldRule<Held<P, Own>[K] & Meaning, F, Source, Draft> | Unsupported | 'ignored';
} & { readonly [K in keyof GivenAtCreation<P, Own>]: 'at creation' | Unsupported };

type Complete<P extends Part, Own extends PlatformName> = {
  readonly [K in keyof (Held<P, Own> & GivenAtCreation<P, Own>)]: unknown;
};

/** `Rules` with nothing left out. */
export type DriverRules<Own extends PlatformName, F extends Facts> = VmRules<F> & {
  readonly platform: Own;
  readonly vm: Complete<'vm', Own>;
  readonly devices: {
    readonly [P in FamilyOn<Own>]: (VmDeviceRules<F> & { readonly fields: Complete<P, Own> }) | Unsupported;
  };
};

type Readable<Source> = Readonly<Record<string, { read(source: Source): Meaning | undefined } | Unsupported | string>>;

type Writable<Draft, S extends Spec> = Readonly<
  Record<
    string,
    { readonly write: ((draft: Draft, value: never, context: WriteContext<S>) => void) | null } | Unsupported | string
  >
>;

export function readFields<P extends Part, Source>(
  _part: P,
  table: Readable<Source>,
  source: Source,
): Partial<SettingsOf<P>> {
  return readValues(table, source) as Partial<SettingsOf<P>>;
}

export function readValues<Source>(table: Readable<Source>, source: Source): Values {
  const values: Record<string, Meaning | undefined> = {};
  for (const key in table) {
    const rule = table[key];
    if (typeof rule === 'object' && 'read' in rule) values[key] = rule.read(source);
  }
  return values;
}

/** Writes what `changes` holds for one place: the settings that changed, or all of them for an added device. */
export function writeFields<Draft, S extends Spec>(
  table: Writable<Draft, S>,
  draft: Draft,
  place: Place,
  { changes, desired }: { readonly changes: readonly Difference[]; readonly desired: S },
): void {
  const own = changes.filter((change) => change.part === place.part && change.slot === place.slot);
  const values: Values = valuesAt(desired, place) ?? {};
  for (const [key, rule] of Object.entries(table)) {
    const changed = own.some((change) => change.action === 'add' || (change.action === 'set' && change.key === key));
    if (changed && values[key] !== undefined && typeof rule === 'object' && 'write' in rule) {
      rule.write?.(draft, values[key] as never, { slot: place.slot, desired });
    }
  }
}
