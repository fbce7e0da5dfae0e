// The entries of the cluster's configuration files.

import { createHash } from 'node:crypto';
import { fail } from './errors.ts';
import type { Specs } from './schema/spec.ts';
import { splitList, text } from './schema/spec.ts';

export type Settings = Record<string, string | number | string[] | undefined>;

export function digestOf(content: unknown): string {
  const text = JSON.stringify(content, (_, value) => (value instanceof Map ? [...value] : value));
  return createHash('sha1').update(text).digest('hex');
}

export function checkDigest(content: unknown, digest: string | undefined): void {
  if (digest && digest !== digestOf(content))
    fail('detected modified configuration - file changed by other user? Try again.');
}

/** Proxmox trims text, and stores none that is empty. */
export function tidied(settings: Settings): Settings {
  const entries = Object.entries(settings).map(([key, value]) => [
    key,
    typeof value === 'string' ? value.trim() : value,
  ]);
  return Object.fromEntries(entries.filter(([, value]) => value !== '' && value !== undefined));
}

/** `settings` with `changes`, and without the options that `deleted` lists. */
export function edited(settings: Settings, changes: Settings, deleted: string | undefined, options: Specs): Settings {
  for (const name of splitList(deleted)) {
    if (!options[name]) fail(`no such option '${name}'`);
    if (options[name].required) fail(`unable to delete required option '${name}'`);
    if (name in changes) fail(`cannot set and delete property '${name}' at the same time!`);
  }
  return tidied({
    ...settings,
    ...changes,
    ...Object.fromEntries(splitList(deleted).map((name) => [name, undefined])),
  });
}

/** Refuses what one type of entry does not take, or cannot do without. */
export function checkOptions(given: Settings, options: Specs, isNew: boolean): void {
  const stranger = Object.keys(given).find((name) => !options[name]);
  if (stranger) fail(`unexpected property '${stranger}'`);
  const missing = Object.keys(options).find((name) => isNew && options[name]?.required && !(name in given));
  if (missing) fail(`missing value for required option '${missing}'`);
}

/** Those of `specs` that `names` lists. One that ends in `!` is required. */
export function picked(specs: Specs, names: string): Specs {
  return Object.fromEntries(
    splitList(names).map((name) => [
      name.replace('!', ''),
      { ...(specs[name.replace('!', '')] ?? text), required: name.endsWith('!') },
    ]),
  );
}
