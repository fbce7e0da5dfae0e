// State must not learn a write-only secret, or one that somebody else set. Stand-ins take their place in comparisons.
// They begin with a control character, which no input may hold.

import type { Meaning } from '../schema/field.ts';
import { type Inputs, inputAt, withInput } from '../schema/inputs.ts';
import type { Layout } from './layout.ts';

/** What saved inputs hold in place of a write-only value. */
export const SEALED = true;

export const SET_OUTSIDE = '\0outside';

/** Stands for whichever write-only value went with this `secrets_version`. */
export function writeOnlyStandIn(version: string): string {
  return `\0write-only ${version}`;
}

export function isStandIn(value: Meaning | undefined): boolean {
  return typeof value === 'string' && value.startsWith('\0');
}

/** What may be remembered of a secret that the platform gave back, given the value that Steady last knew. */
export function conceal(observed: Meaning, last: Meaning): Meaning {
  if (observed === '' || observed === last) return observed;
  return isStandIn(last) ? last : SET_OUTSIDE;
}

/** Planned values never hold write-only secrets; only the configuration does. */
export function withWriteOnly(layout: Layout, planned: Inputs, config: Inputs): Inputs {
  const differing = [...layout.secrets.values()].filter((path) => inputAt(config, path) !== inputAt(planned, path));
  return differing.reduce((inputs, path) => withInput(inputs, path, inputAt(config, path)), planned);
}
