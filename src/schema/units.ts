import { BadValue, type Codec } from './field.ts';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;
export const TiB = 1024 * GiB;

const SIZE_UNITS = [
  ['T', TiB],
  ['G', GiB],
  ['M', MiB],
  ['K', KiB],
] as const;

/** Bytes. A fraction of a byte rounds up. */
export function parseSize(text: string): number {
  const match = /^(\d+(?:\.\d*)?|\.\d+) ?(?:([KMGT])(?:i?B)?)?$/i.exec(text.trim());
  if (!match) {
    throw new BadValue(
      `${JSON.stringify(text)} is not a size. Write a number and a unit, such as "512MiB" or "20GiB".`,
    );
  }
  const [, digits, letter] = match;
  const unit = SIZE_UNITS.find(([each]) => each === letter?.toUpperCase());
  if (!unit) throw new BadValue(`${digits} has no unit. Write "${digits}MiB" or "${digits}GiB".`);
  const bytes = Math.ceil(Number(digits) * unit[1]);
  if (!Number.isSafeInteger(bytes)) throw new BadValue(`${JSON.stringify(text)} is too large. Stay below 8192TiB.`);
  return bytes;
}

/** The largest unit that is exact. */
export function formatSize(bytes: number): string {
  const [letter, unit] = SIZE_UNITS.find(([, each]) => bytes >= each && bytes % each === 0) ?? ['K', KiB];
  return `${bytes / unit}${letter}iB`;
}

export function roundUp(bytes: number, step: number): number {
  return Math.ceil(bytes / step) * step;
}

export function sizeFrom(least: number): Codec<number> {
  return {
    type: 'string',
    none: 0,
    format: formatSize,
    parse(written) {
      const bytes = parseSize(String(written));
      if (bytes < least) throw new BadValue(`"${written}" is too small. Write at least "${formatSize(least)}".`);
      return bytes;
    },
  };
}

export const size: Codec<number> = sizeFrom(0);

const TIME_UNITS: Readonly<Record<string, number>> = { h: 3_600_000, m: 60_000, s: 1000 };
// Longer than this overflows a timer.
const LONGEST_MS = 500 * 3_600_000;

export function formatDuration(ms: number): string {
  const [letter, unit] = Object.entries(TIME_UNITS).find(([, each]) => ms % each === 0) ?? ['s', 1000];
  return `${ms / unit}${letter}`;
}

/** Milliseconds. */
export const duration: Codec<number> = {
  type: 'string',
  none: 0,
  format: formatDuration,
  parse(written) {
    const text = String(written).trim();
    const parts = /^(\d+(\.\d+)?[hms]){1,3}$/.test(text) ? [...text.matchAll(/([\d.]+)([hms])/g)] : [];
    const ms = Math.ceil(
      parts.reduce((sum, [, digits, unit]) => sum + Number(digits) * (TIME_UNITS[unit ?? ''] ?? 0), 0),
    );
    if (ms > 0 && ms <= LONGEST_MS) return ms;
    throw new BadValue(
      `${JSON.stringify(text)} is not a time of up to 500h. Write one such as "90s", "10m" or "1h30m".`,
    );
  },
};
