import type { Part } from '../../../../guests/vm/spec.ts';
import type { Meaning } from '../../../../schema/field.ts';
import type { FieldRule, FieldRules } from '../../../shared/field-rules.ts';
import type { Data } from '../../wire/data.ts';
import type { VsphereFacts } from '../facts.ts';
import type { Machine } from '../machine.ts';
import type { Draft, Reconfiguration } from '../reconfiguration.ts';

/** `tags` are vCenter's; ESXi has none. */
export type TaggedMachine = Machine & { readonly tags: readonly string[] | undefined };

export interface Plugged {
  readonly machine: Machine;
  readonly slot: string;
  readonly device: Data;
}

export type VmTable = FieldRules<'vm', 'vsphere', VsphereFacts, TaggedMachine, Reconfiguration>;
export type VmRule<T extends Meaning> = FieldRule<T, VsphereFacts, TaggedMachine, Reconfiguration>;
export type DeviceTable<P extends Part> = FieldRules<P, 'vsphere', VsphereFacts, Plugged, Draft>;
export type DeviceRule<T extends Meaning> = FieldRule<T, VsphereFacts, Plugged, Draft>;
