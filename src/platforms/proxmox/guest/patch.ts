// The keys of one write to a guest's configuration. Pure.

import type { Difference } from '../../../guests/change.ts';
import { Properties } from '../properties.ts';

/** The keys of one request. */
export interface Patch {
  readonly set?: Readonly<Record<string, string>>;
  readonly remove?: readonly string[];
  readonly revert?: readonly string[];
}

export function keysOf({ set = {}, remove = [], revert = [] }: Patch): string[] {
  return [...Object.keys(set), ...remove, ...revert];
}

export function patchBetween(from: Properties, to: Properties): Patch {
  return {
    set: Object.fromEntries(to.entries().filter(([key, value]) => from.get(key) !== value)),
    remove: from.entries().flatMap(([key]) => (to.has(key) ? [] : key)),
  };
}

export function copyOf(config: Properties, running: Properties): Properties {
  return new Properties(config.entries(), running);
}

export function sets(changes: readonly Difference[], ...keys: string[]): boolean {
  return changes.some((change) => change.action === 'set' && change.part === 'vm' && keys.includes(change.key));
}
