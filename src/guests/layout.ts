// The parts of one kind of guest, and the way between its places, paths and fields.

import { type Children, type Field, fieldsOf, type Keyed, type Values } from '../schema/field.ts';
import { type Path, pathText } from '../schema/problem.ts';
import { compareSlots } from '../schema/slots.ts';
import { type BySlot, type Drive, devicesIn, type PartialSpec, type Place, SELF, type Spec } from './spec.ts';

export class Layout<Family extends string = string> {
  readonly familyNames: readonly Family[];
  /** The guest's own fields that have a write-only twin, each with the twin's path. */
  readonly secrets: ReadonlyMap<string, Path>;

  /**
   * `families` are the maps among the fields, by their path. Native keys are entries like devices, with one setting,
   * `value`. `drives` is the family that holds volumes.
   */
  constructor(
    readonly fields: Children,
    readonly families: Readonly<Record<string, Keyed>> & Readonly<Record<Family, Keyed>>,
    readonly drives: Family,
  ) {
    this.familyNames = Object.keys(families) as Family[];
    const secrets = [...fieldsOf(fields)].filter(([, field]) => field.secret);
    this.secrets = new Map(secrets.map(([key]) => [key, `${key}_wo`.split('.')]));
  }

  declarationOf(part: string): Children {
    return this.families[part]?.children ?? this.fields;
  }

  fieldsAt(part: string): ReadonlyMap<string, Field> {
    return fieldsOf(this.declarationOf(part));
  }

  drivesIn(spec: PartialSpec | undefined): BySlot<Drive> {
    return devicesIn(spec, this.drives);
  }

  /** The guest, then every device that any of the specs has, in slot order. */
  placesIn(...specs: readonly (PartialSpec | undefined)[]): Place[] {
    const places = [SELF];
    for (const part of this.familyNames) {
      let slots: Set<string> | undefined;
      for (const spec of specs)
        for (const slot in devicesIn(spec, part)) slots = (slots ?? new Set<string>()).add(slot);
      if (slots) for (const slot of [...slots].sort(compareSlots)) places.push({ part, slot });
    }
    return places;
  }

  /** The slots of all those devices. */
  slotsIn(...specs: readonly PartialSpec[]): string[] {
    return this.placesIn(...specs).flatMap((place) => (place === SELF || this.isNativeKey(place) ? [] : place.slot));
  }

  /** A spec with what `valuesOf` gives for each place; undefined leaves a device out. The caller vouches for `S`. */
  buildSpec<S extends PartialSpec = Spec>(places: readonly Place[], valuesOf: (place: Place) => Values | undefined): S {
    const spec: Record<string, Record<string, unknown>> = { vm: {} };
    for (const family of this.familyNames) spec[family] = {};
    for (const place of places) {
      const values = valuesOf(place);
      if (values) spec[place.part] = place.part === SELF.part ? values : { ...spec[place.part], [place.slot]: values };
    }
    return spec as unknown as S;
  }

  /** Where a device, or one setting, stands in the configuration. */
  pathOf(place: Place, key = ''): Path {
    if (place.part === SELF.part) return key.split('.');
    return [...place.part.split('.'), place.slot, ...(key === '' || this.isNativeKey(place) ? [] : key.split('.'))];
  }

  /** A device or a setting as messages, outputs and private state name it: `disks.scsi0.size`. */
  labelOf(place: Place, key = ''): string {
    return pathText(this.pathOf(place, key));
  }

  /** Where a secret's write-only twin stands. */
  twinPath(key: string): Path {
    return this.secrets.get(key) ?? key.split('.');
  }

  isNativeKey({ part }: Place): boolean {
    return this.families[part]?.bare ?? false;
  }
}
