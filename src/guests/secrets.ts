// State must not learn a write-only secret, or one that somebody else set. Stand-ins take their place in comparisons.
// They begin with a control character, which no input may hold.

import type { Meaning } from '../schema/field.ts';
import { type Inputs, inputAt, withInput } from '../schema/inputs.ts';
import type { Path } from '../schema/problem.ts';
import { fieldsAt } from './vm/spec.ts';

export const SECRET_KEYS: readonly string[] = [...fieldsAt('vm')].flatMap(([key, field]) => (field.secret ? key : []));

/** What saved inputs hold in place of a write-only value. */
export const SEALED = true;

const SET_OUTSIDE = '\0outside';

/** Stands for whichever write-only value went with this `secrets_version`. */
export function writeOnlyStandIn(version: string): string {
  return `\0write-only ${version}`;
}

export function isStandIn(value: Meaning | undefined): boolean {
  return typeof value === 'string' && value.startsWith('\0');
}

const TWIN_PATHS: ReadonlyMap<string, Path> = new Map(SECRET_KEYS.map((key) => [key, `${key}_wo`.split('.')]));

export function twinPath(key: string): Path {
  return TWIN_PATHS.get(key) ?? `${key}_wo`.split('.');
}

/** What may be remembered of a secret that the platform told, given the value that Steady last knew. */
export function conceal(told: Meaning, last: Meaning): Meaning {
  if (told === '' || told === last) return told;
  return isStandIn(last) ? last : SET_OUTSIDE;
}

/** Planned values never hold write-only secrets; only the configuration does. */
export function withWriteOnly(planned: Inputs, config: Inputs): Inputs {
  const differing = [...TWIN_PATHS.values()].filter((path) => inputAt(config, path) !== inputAt(planned, path));
  return differing.reduce((inputs, path) => withInput(inputs, path, inputAt(config, path)), planned);
}
