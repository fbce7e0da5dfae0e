// A guest by meaning, in the one shape that configurations, baselines and observations share. Beside its own settings
// it has families of devices, each under its path. Which ones is up to its `Layout`.

import type { Values } from '../schema/field.ts';

export type BySlot<T> = Readonly<Record<string, T>>;

/** The settings that every kind of guest declares. */
export type CommonSettings = {
  readonly name: string;
  readonly host: string;
  readonly power: 'on' | 'off' | 'ignore';
  readonly protect: boolean;
  readonly template: boolean;
};

/** Every setting has a value. Stored formats have the guest's own under `vm`, whatever its kind. */
export interface Spec {
  readonly vm: Values & CommonSettings;
}

/** Only what a configuration says, or what a platform will tell. */
export interface PartialSpec {
  readonly vm: Values & Partial<CommonSettings>;
}

/** The guest itself (part `vm`, with an empty slot), or one of its devices. */
export interface Place {
  readonly part: string;
  readonly slot: string;
}

export const SELF: Place = { part: 'vm', slot: '' };

/** What the core reads of an entry in the family that holds volumes. Only `kind = "volume"` can be owned. */
export type Drive = Values & {
  readonly kind?: 'volume' | 'device' | 'cdrom' | 'seed';
  readonly volume?: string;
  readonly attach?: string;
  readonly size?: number;
  readonly storage?: string;
};

/** What the core reads of an entry in `nics`. */
export type Link = Values & {
  readonly mac: string;
  readonly 'ipv4.address': string;
  readonly 'ipv6.address': string;
};

export function devicesIn<T extends Values = Values>(spec: PartialSpec | undefined, family: string): BySlot<T> {
  return (spec as unknown as BySlot<BySlot<T>> | undefined)?.[family] ?? {};
}

export function nicsIn(spec: Spec): BySlot<Link> {
  return devicesIn(spec, 'nics');
}

export function valuesAt(spec: PartialSpec | undefined, { part, slot }: Place): Values | undefined {
  if (part === SELF.part) return spec?.vm;
  const entries = devicesIn(spec, part);
  return Object.hasOwn(entries, slot) ? entries[slot] : undefined;
}

/** `spec` with all of the guest's own settings replaced. */
export function withSettings(spec: Spec, settings: Values): Spec {
  return { ...spec, vm: settings as Spec['vm'] };
}
