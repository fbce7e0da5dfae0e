import type { Difference } from '../../../../guests/change.ts';
import type { ContainerDeclaration, ContainerFamily, ContainerSpec } from '../../../../guests/container/spec.ts';
import type { DeviceRules } from '../../../../guests/rules.ts';
import type { Meaning, Settings } from '../../../../schema/field.ts';
import type { FieldRule } from '../../../shared/field-rules.ts';
import type { VolumeFacts } from '../../guest/succession.ts';
import type { Properties } from '../../properties.ts';

export type ContainerFacts = VolumeFacts & {
  /** From Proxmox VE 9 on, a running container takes a new device. */
  readonly plugsDevices?: true;
};

export type ContainerRule<T extends Meaning, Source = Properties, Draft = Source> = FieldRule<
  T,
  ContainerFacts,
  Source,
  Draft,
  ContainerSpec
>;

type Held<P extends 'vm' | ContainerFamily> = Omit<Settings<ContainerDeclaration<P>, 'setting' | 'sticky'>, 'power'>;

/** A rule for every field of one part, so that a missing one fails to compile. */
export type ContainerFieldRules<
  P extends 'vm' | ContainerFamily,
  Source = Properties,
  Draft = Source,
  More = unknown,
> = {
  readonly [K in keyof Held<P>]: ContainerRule<Held<P>[K] & Meaning, Source, Draft> & More;
} & { readonly [K in keyof Settings<ContainerDeclaration<P>, 'creation'>]: 'at creation' };

export interface ContainerFamilyRules extends DeviceRules<ContainerFacts, ContainerSpec> {
  /** Proxmox's keys for it, without their numbers. */
  readonly keys: readonly string[];
  needs(slot: string): string;
  isRootOnly(difference: Difference, desired: ContainerSpec): boolean;
}

/** A flag among the options of a property string. */
export function flagOption(option: string, impact: 'live' | 'restart', fallback = false): ContainerRule<boolean> {
  return {
    read: (options) => options.flag(option, fallback),
    write: (options, isOn) => options.put(option, isOn, fallback),
    impact,
  };
}
