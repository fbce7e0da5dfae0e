import type { Part } from '../../../../guests/vm/spec.ts';
import type { Meaning } from '../../../../schema/field.ts';
import type { FieldRule, FieldRules } from '../../../shared/field-rules.ts';
import type { XmlElement } from '../../../shared/xml.ts';
import type { Definition } from '../domain/definition.ts';

/** What the rules need to know of a domain, beyond its settings. Each is left out where it is zero or false. */
export type DomainFacts = {
  /** Of the running guest. */
  readonly freePciPlaces?: number;
  readonly freeMemorySlots?: number;
  readonly hasScsi?: boolean;
  readonly hasUsb?: boolean;
  readonly hasBalloon?: boolean;
  readonly plugsCdroms?: boolean;
  /** Slots of NICs that are not on a bridge, and so cannot move to another. */
  readonly unbridged?: readonly string[];
  /** Of the stored definition. */
  readonly hasSeveralNumaCells?: boolean;
  /** Each a volume and one of the files under it, with a line break between. */
  readonly overlays?: readonly string[];
};

export interface VmSource {
  readonly domain: Definition;
  readonly host: string;
  readonly autostart: boolean;
}

export interface DeviceSource {
  readonly domain: Definition;
  readonly slot: string;
  readonly device: XmlElement;
}

/** The volume behind a disk, as far as the host tells. */
export interface Backing {
  readonly kind: 'volume' | 'cdrom' | 'seed' | 'device';
  readonly path: string;
  readonly storage: string | undefined;
  readonly size: number | undefined;
}

export interface NicDraft extends DeviceSource {
  /** The names that turned out to be the host's bridges, not libvirt's networks. */
  readonly bridges: ReadonlySet<string>;
}

export type Table<P extends Part, Source, Draft = Source> = FieldRules<P, 'libvirt', DomainFacts, Source, Draft>;
export type VmTable = Table<'vm', VmSource, Definition>;
export type VmRule<T extends Meaning> = FieldRule<T, DomainFacts, VmSource, Definition>;
