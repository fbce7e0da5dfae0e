// A VM by meaning, in the one shape that configurations, baselines and observations share.

import { type Children, type Field, fieldsOf, type Settings, type Values } from '../../schema/field.ts';
import type { Path } from '../../schema/problem.ts';
import { compareSlots } from '../../schema/slots.ts';
import { vmFields } from './fields.ts';

/** The maps among a VM's inputs, by their path. Native keys are entries like devices, with one setting, `value`. */
export const families = {
  disks: vmFields.disks,
  nics: vmFields.nics,
  serials: vmFields.serials,
  pci: vmFields.pci,
  usb: vmFields.usb,
  'proxmox.config': vmFields.proxmox.children.config,
  'vsphere.extra_config': vmFields.vsphere.children.extra_config,
};

export type Family = keyof typeof families;
export const FAMILIES = Object.keys(families) as readonly Family[];

/** The VM's own settings, or one family of devices. */
export type Part = 'vm' | Family;
export type DeclarationOf<P extends Part> = P extends Family ? (typeof families)[P]['children'] : typeof vmFields;
export type SettingsOf<P extends Part> = Settings<DeclarationOf<P>>;

export type VmSettings = SettingsOf<'vm'>;
export type Disk = SettingsOf<'disks'>;
export type Nic = SettingsOf<'nics'>;

export type BySlot<T> = Readonly<Record<string, T>>;

/** Every setting has a value. */
export type Spec = { readonly vm: VmSettings } & { readonly [F in Family]: BySlot<SettingsOf<F>> };

/** Only what a configuration says, or what a platform will tell. */
export type PartialSpec = { readonly vm: Partial<VmSettings> } & {
  readonly [F in Family]?: BySlot<Partial<SettingsOf<F>>>;
};

/** The VM itself (with an empty slot), or one of its devices. */
export interface Place {
  readonly part: Part;
  readonly slot: string;
}

export const VM: Place = { part: 'vm', slot: '' };

export function declarationOf(part: Part): Children {
  return part === 'vm' ? vmFields : families[part].children;
}

export function fieldsAt(part: Part): ReadonlyMap<string, Field> {
  return fieldsOf(declarationOf(part));
}

export function valuesAt(spec: PartialSpec | undefined, { part, slot }: Place): Values | undefined {
  if (part === 'vm') return spec?.vm;
  const entries = spec?.[part];
  return entries && Object.hasOwn(entries, slot) ? entries[slot] : undefined;
}

/** The VM, then every device that any of the specs has, in slot order. */
export function placesIn(...specs: readonly (PartialSpec | undefined)[]): Place[] {
  const places = [VM];
  for (const part of FAMILIES) {
    let slots: Set<string> | undefined;
    for (const spec of specs) for (const slot in spec?.[part]) slots = (slots ?? new Set<string>()).add(slot);
    if (slots) for (const slot of [...slots].sort(compareSlots)) places.push({ part, slot });
  }
  return places;
}

/** A spec with what `valuesOf` gives for each place; undefined leaves a device out. The caller vouches for `S`. */
export function buildSpec<S extends PartialSpec = Spec>(
  places: readonly Place[],
  valuesOf: (place: Place) => Values | undefined,
): S {
  const spec: Record<string, Record<string, unknown>> = { vm: {} };
  for (const family of FAMILIES) spec[family] = {};
  for (const place of places) {
    const values = valuesOf(place);
    if (values) spec[place.part] = place.part === 'vm' ? values : { ...spec[place.part], [place.slot]: values };
  }
  return spec as unknown as S;
}

/** Where a device, or one setting, stands in the configuration. */
export function pathOf({ part, slot }: Place, key = ''): Path {
  if (part === 'vm') return key.split('.');
  return [...part.split('.'), slot, ...(key === '' || families[part].bare ? [] : key.split('.'))];
}

export function isNativeKey({ part }: Place): boolean {
  return part !== 'vm' && families[part].bare;
}
