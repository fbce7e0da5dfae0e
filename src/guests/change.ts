import type { Meaning } from '../schema/field.ts';
import type { Path } from '../schema/problem.ts';
import type { Place } from './spec.ts';

/**
 * What a change asks of a guest.
 * - `none`: nothing. The guest is off, or the guest has it already; only the stored definition changes.
 * - `live`: the running guest takes it.
 * - `restart`: it can be stored now, and takes effect at the next start.
 * - `offline`: it cannot even be stored while the guest runs.
 */
export type Impact = 'none' | 'live' | 'restart' | 'offline';

/** One difference between the stored definition and the desired one. */
export type Difference = Place & {
  readonly path: Path;
} /** `erases` names the firmware state that goes with the change. */ & (
    | {
        readonly action: 'set';
        readonly key: string;
        readonly from: Meaning;
        readonly to: Meaning;
        readonly erases?: string;
      }
    | { readonly action: 'add' }
    /** With `deletes`, the core deletes the volume once it is detached. */
    | { readonly action: 'remove'; readonly deletes: boolean }
  );

export type Change = Difference & { readonly impact: Impact };
