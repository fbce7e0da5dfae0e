import { BadValue } from '../schema/field.ts';

export type Algorithm = 'md5' | 'sha1' | 'sha256' | 'sha512';

export interface Checksum {
  readonly algorithm: Algorithm;
  /** Lower-case hexadecimal. */
  readonly digest: string;
}

const ALGORITHM_BY_DIGITS: Readonly<Record<number, Algorithm>> = { 32: 'md5', 40: 'sha1', 64: 'sha256', 128: 'sha512' };

/** Takes a digest in any case, with or without a prefix such as `sha256:`, or a whole line of `sha256sum` or BSD's `sha256`. */
export function parseChecksum(text: string): Checksum {
  const line = text.trim().toLowerCase();
  const match =
    /^\\?([a-z0-9-]+) ?\([^\r\n]*\) ?= *([0-9a-f]+)$/.exec(line) ??
    /^\\?(?:([a-z0-9-]+):\s*)?([0-9a-f]+)(?:[ \t]+[^\r\n]+)?$/.exec(line);
  const digest = match?.[2] ?? '';
  const algorithm = ALGORITHM_BY_DIGITS[digest.length];
  if (!algorithm) {
    throw new BadValue(
      'A checksum is 32, 40, 64 or 128 hexadecimal digits (md5, sha1, sha256 or sha512), such as "sha256:9f86…0a08".',
    );
  }
  const named = match?.[1]?.replace(/2?-/, '') ?? algorithm;
  if (named !== algorithm) {
    throw new BadValue(`The checksum is marked ${named}, but its ${digest.length} digits make it ${algorithm}.`);
  }
  return { algorithm, digest };
}
