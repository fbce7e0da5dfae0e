// Bounds on input, far above real use, so that a mistake is refused at once and by name.

import { KiB, MiB } from './units.ts';

export const LONGEST_LINE = 64 * KiB;
export const LONGEST_PROSE = MiB;
export const LONGEST_DOCUMENT = 8 * MiB;
export const MOST_ELEMENTS = 1000;
/** In each map of a VM's devices or native keys. */
export const MOST_DEVICES = 1000;
/** In each map of a network's leases or host names. */
export const MOST_RECORDS = 5000;
