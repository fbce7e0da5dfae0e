// What Steady keeps on a VM where vSphere has no field for it. Never a secret.
//
// It is a guestinfo key, since those alone can change while a VM runs. The guest can write it too, so it is read
// with suspicion, and nothing that guards data (ownership, `protect`) depends on it.

import type { Meaning, Values } from '../../../schema/field.ts';

export const NOTES_KEY = 'guestinfo.steady';

/** Settings by their path, such as `agent` or `nics.net0.ipv4.address`, and the marks below. Empty ones are left out. */
export type Notes = Values;

/** The slot that the configuration sees the seed in. Unless it is on a CD too, no drive is there. */
export const SEED_SLOT = 'seed.slot';
/** Steady wrote the guestinfo keys of the seed. */
export const SEED_IS_OURS = 'seed.written';
/** The seed has the guest report how cloud-init ended. */
export const SEED_REPORTS = 'seed.reports';
export const SEED_HAS_COMBUSTION = 'seed.combustion';
export const FORMER_CORES = 'vsphere.former_cores';

function isMeaning(value: unknown): value is Meaning {
  const isText = (item: unknown): boolean => typeof item === 'string' && !item.includes('\0');
  return value === true || isText(value) || (Array.isArray(value) && value.every(isText));
}

export function parseNotes(text: string | undefined): Notes | undefined {
  try {
    const parsed: unknown = JSON.parse(Buffer.from(text ?? '', 'base64').toString());
    if (typeof parsed !== 'object' || parsed === null) return undefined;
    return Object.fromEntries(Object.entries(parsed).filter(([, value]) => isMeaning(value)));
  } catch {
    return undefined;
  }
}

export function formatNotes(notes: Notes): string {
  const kept = Object.entries(notes).filter(([, value]) => (typeof value === 'object' ? value.length > 0 : value));
  return Buffer.from(JSON.stringify(Object.fromEntries(kept))).toString('base64');
}

/** Undefined on a VM that Steady has never written to. */
export function notedText(notes: Notes | undefined, key: string): string | undefined {
  const value = notes?.[key];
  return notes && (typeof value === 'string' ? value : '');
}

export function notedList(notes: Notes | undefined, key: string): readonly string[] | undefined {
  const value = notes?.[key];
  return notes && (typeof value === 'object' ? value : []);
}
