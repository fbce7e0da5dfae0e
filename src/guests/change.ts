import type { Meaning } from '../schema/field.ts';
import type { Path } from '../schema/problem.ts';
import type { Place } from './vm/spec.ts';

/**
 * What a change asks of a guest.
 * - `none`: nothing. The VM is off, or the guest has it already; only the stored definition changes.
 * - `live`: the running guest takes it.
 * - `restart`: it can be stored now, and takes effect at the next start.
 * - `offline`: it cannot even be stored while the VM runs.
 */
export type Impact = 'none' | 'live' | 'restart' | 'offline';

/** One difference between the stored definition and the desired one. */
export type Difference = Place & { readonly path: Path } & (
    | { readonly action: 'set'; readonly key: string; readonly from: Meaning; readonly to: Meaning }
    | { readonly action: 'add' }
    /** With `deletes`, the VM owns the volume and it goes too. Otherwise it is only detached. */
    | { readonly action: 'remove'; readonly deletes: boolean }
  );

export type Change = Difference & { readonly impact: Impact };
