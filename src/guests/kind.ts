// What sets one kind of guest apart. The reconciler and the life cycle take one of these, and name no field of its own.

import type { Children, Meaning } from '../schema/field.ts';
import type { Inputs } from '../schema/inputs.ts';
import type { Path, Problem } from '../schema/problem.ts';
import type { Difference } from './change.ts';
import type { Layout } from './layout.ts';
import type { Policy } from './policy-fields.ts';
import type { PartialSpec, Place, Spec } from './spec.ts';

/** One configuration, by meaning. */
export interface Intent<P extends PartialSpec = PartialSpec> {
  readonly declared: P;
  readonly policy: Policy;
}

/** Something outside the guest that its configuration names. */
export interface Reference {
  readonly path: Path;
  readonly kind: 'volume' | 'storage' | 'guest';
  readonly name: string;
  /** For a guest: the slot that is copied from it. */
  readonly slot?: string;
  /** Counts only while the drive in `path`, or else the guest, is being made. */
  readonly atCreation?: boolean;
}

export interface SeedEdit<S extends Spec = Spec> {
  readonly stored: S;
  readonly desired: S;
  /** The platform makes the seed from settings of its own. */
  readonly isByPlatform: boolean;
  /** False for a seed that the guest came with and that the configuration says nothing of. */
  readonly followsName: boolean;
}

/** What a first-boot seed means. */
export interface SeedKind<S extends Spec = Spec> {
  /** Whether this setting reaches the guest through the seed alone. */
  holds(place: Place, key: string): boolean;
  isAlteredBy(difference: Difference, edit: SeedEdit<S>): boolean;
  /** Whether it puts the same seed somewhere else, beside a change of its drive. */
  isMovedBy(difference: Difference): boolean;
  /** Whether it alters the seed's network configuration. */
  readdresses(difference: Difference, edit: SeedEdit<S>): boolean;
  /** Whether a guest that has booted before acts on a new seed. */
  runsAgain(spec: S): boolean;
  /** `desired`, with what only spells the same seed differently left as it is stored. */
  withStoredSpelling(edit: Omit<SeedEdit<S>, 'followsName'>): S;
}

/** For each nested input, our name by another provider's. */
export type OtherNames = Readonly<Record<string, Readonly<Record<string, string>>>>;

export const GUEST_TYPES = ['vm', 'container'] as const;
export type GuestType = (typeof GUEST_TYPES)[number];

export interface GuestKind<S extends Spec = Spec, P extends PartialSpec = PartialSpec> {
  readonly type: GuestType;
  /** How messages name one. */
  readonly noun: string;
  readonly layout: Layout;
  /** All of its options, those of a clone included. */
  readonly policyFields: Children;
  readonly otherNames?: OtherNames;
  /** The option that names a clone's source. `Policy` has its value as `source`. */
  readonly sourceKey: string;
  /** Where the guest has an `image` of its own: the slot that is made from it. */
  readonly imageSlot?: string;
  /** What it attaches needs a file system. */
  readonly mountsVolumes?: true;
  /** Its own inputs that make up the first-boot seed. */
  readonly seedInputs: readonly string[];
  readonly seed?: SeedKind<S>;
  /** What a drive calls the inputs that give its `content` at creation, or make it a `device`, `cdrom` or `seed`. */
  readonly driveInputs: {
    readonly content: readonly string[];
    readonly device: string;
    readonly cdrom?: string;
    readonly seed?: string;
  };

  /** Whether the guest can be asked for its addresses, and so confirm a static one. */
  answers(stored: S): boolean;
  /** The slots of its volumes, the one that it boots from first. */
  bootSlots(spec: P): string[];
  /** The firmware state that it has beside its drives, as slots of `deletes_disks`. */
  stateIn(stored: P): string[];
  /** Whether a drive of this `kind` has the setting. */
  driveHas(kind: Meaning, key: string): boolean;
  /** Inputs that cannot go together, on any platform and whatever the guest has. */
  contradictions(written: Inputs, intent: Intent<P>): Problem[];
  /** `declared`, with what the configuration says without saying so. */
  implied(
    configuration: Intent<P> & { readonly inputs: Inputs },
    guest: { readonly baseline: S; readonly stored: S },
    seedSlot: (taken: readonly string[]) => string | undefined,
  ): P;
  /** `desired`, with the undeclared settings that follow others brought into line. */
  settle(declared: P, desired: S): S;
  /** Conflicts between its settings, on any platform. */
  check(request: { readonly declared: P; readonly desired: S; readonly differences: readonly Difference[] }): Problem[];
  /** Beside `attach`, `storage` and a clone's source, which the core knows. */
  references(declared: P): Reference[];
}
