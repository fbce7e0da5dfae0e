// Values of `proxmox.config`, which are written in Proxmox's own syntax. Pure.

import { equal } from '../../../schema/field.ts';

/** HCL turns `true` into "true", which Proxmox refuses. */
export function spelt(value: string): string {
  return value.replace(/^true$/, '1').replace(/^false$/, '0');
}

/** Not `Properties`, which keeps one value for each name: `affinity` is a list such as `0,2,4`. */
function partsOf(value: string): string[] {
  return value
    .split(',')
    .filter((part) => part.trim() !== '')
    .sort();
}

export function isSameNativeValue(wanted: string, found: string): boolean {
  return Number(spelt(wanted)) === Number(found) || equal(partsOf(wanted), partsOf(found));
}

export function checkSpacing(value: string): string | undefined {
  if (value.trim() === '') return 'This is empty. Give a value, or leave the key out.';
  return value.trim() === value ? undefined : 'Proxmox VE drops spaces around a value. Remove them.';
}

/** A later release may have more keys. */
export const NEWEST_KNOWN_RELEASE = [9, 2] as const;

export type Check = (value: string) => string | undefined;

export const anything: Check = () => undefined;

export const flag: Check = (value) => (/^[01]$/.test(value) ? undefined : 'Write 0 or 1.');

export function oneOf(choices: string): Check {
  return (value) => (choices.split(' ').includes(value) ? undefined : `Write one of: ${choices}.`);
}

export function number(pattern: RegExp, least: number, most = Number.POSITIVE_INFINITY): Check {
  const range = `from ${least}${Number.isFinite(most) ? ` to ${most}` : ' up'}`;
  return (value) =>
    pattern.test(value) && Number(value) >= least && Number(value) <= most ? undefined : `Write a number ${range}.`;
}

export const [WHOLE, DECIMAL] = [/^\d+$/, /^\d+(\.\d+)?$/];
