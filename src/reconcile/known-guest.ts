import type { Facts, Rules } from '../guests/rules.ts';
import { type BySlot, type Place, pathOf, type Spec } from '../guests/vm/spec.ts';
import type { Inputs } from '../schema/inputs.ts';
import { pathText } from '../schema/problem.ts';

/** All that Steady knows of one VM. A plan follows from this and the configuration alone. */
export interface KnownVm {
  readonly rules: Rules;
  /** Whether settings that the configuration leaves unset are left alone, as for a clone, or count as drift. */
  readonly inherits: boolean;

  /** The inputs that were last applied, in the user's spelling. */
  readonly applied: Inputs;
  /** What the VM has where the configuration is silent. */
  readonly baseline: Spec;
  /** Devices that came with the VM, by `labelOf`. Leaving one out of the configuration keeps it. */
  readonly inherited: readonly string[];
  /** The volumes that the VM owns. */
  readonly volumes: BySlot<string>;
  /** Slots that an update was filling or moving when it was last seen: the volumes found there next are owned. */
  readonly claims: readonly string[];
  /** Live changes that it was making: those found pending next are Steady's to finish. */
  readonly attempted: readonly string[];
  /** Set from an import until the first apply, with the settings that the platform would not tell. */
  readonly imported?: { readonly untold: readonly string[] };

  /** Those of the rules' `laterFields` that no reading of this VM has covered yet. */
  readonly unread?: readonly string[];
  readonly stored: Spec;
  /** Undefined while the VM is off. */
  readonly running: Spec | undefined;
  readonly boot: string;
  readonly facts: Facts;
  /** Changes of Steady's own that wait for a restart. */
  readonly deferred: readonly string[];
  /** Changes that this run of the guest would not take live. */
  readonly refused: readonly string[];
}

/** A device or a setting as messages, outputs and private state name it: `disks.scsi0.size`. */
export function labelOf(place: Place, key = ''): string {
  return pathText(pathOf(place, key));
}
