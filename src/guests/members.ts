// What the members of a restart group know of each other.

import type { GuestType } from './kind.ts';
import type { GuestRef } from './observation.ts';
import type { WaitFor } from './policy-fields.ts';

export interface Member {
  /** Undefined for one that is being made. */
  readonly ref?: GuestRef | undefined;
  /** Unset for a VM. */
  readonly type?: GuestType | undefined;
  readonly name: string;
  /** Empty for a guest that is in none. */
  readonly group: string;
  readonly power: 'on' | 'off' | 'ignore';
  readonly restart: 'allow' | 'defer' | 'deny';
  /** What shows that it is ready. */
  readonly waitFor: WaitFor;
}
