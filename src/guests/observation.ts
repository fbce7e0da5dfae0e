import type { Facts } from './rules.ts';
import type { PartialSpec } from './vm/spec.ts';

/** A VM's identity. A VM with this `id` but another `uuid` is a stranger. */
export interface VmRef {
  readonly id: string;
  readonly uuid: string;
}

/** A paused guest still has its process, so it counts as running. */
export type PowerState = 'on' | 'off' | 'paused';

/** What a platform tells of a VM. A setting left undefined is one that it will not tell; the last known value stands. */
export interface Observation<F extends Facts = Facts> extends VmRef {
  readonly host: string;
  readonly power: PowerState;
  /** The definition for the next start. Each disk has its `kind`, and `volume` if it is one. Each NIC has its `mac`. */
  readonly stored: PartialSpec;
  /**
   * What the guest runs with; ignored while it is off. It lists every device that the guest has. Each difference
   * from `stored` counts as pending, so leave out settings that the runtime view only spells differently.
   */
  readonly running: PartialSpec;
  /** Differs after every start, such as a process id. Empty where the platform does not say. */
  readonly boot: string;
  /** Slots of volumes that the platform marks as shared or another's. A VM never comes to own these. */
  readonly borrowed: readonly string[];
  readonly facts: F;
}

/** The guest's addresses, without prefix lengths, by MAC in lower case. Unusable ones are dropped later. */
export type GuestAddresses = ReadonlyMap<string, readonly string[]>;
