// OpenSSH's public keys, as `authorized_keys` takes them.

import { listOf, prose } from './codecs.ts';
import { BadValue, type Codec } from './field.ts';

const keyTexts = listOf(prose);

/** One key per element, however many each string held. */
export const sshKeys: Codec<readonly string[]> = {
  ...keyTexts,
  parse(written) {
    const lines = keyTexts.parse(written).flatMap((text) => text.split('\n').map((each) => each.trim()));
    const keys = lines.filter((each) => each !== '' && !each.startsWith('#'));
    if (keys.some((key) => key.includes('PRIVATE KEY'))) {
      throw new BadValue('This holds a private key. Give the public one, from the file ending in ".pub".');
    }
    if (keys.some((key) => !/(^|\s)(ssh|ecdsa|sk)-\S+\s+\S/.test(key))) {
      throw new BadValue('This holds a line that is no public key. Give the content of a ".pub" file: file("id.pub").');
    }
    return [...new Set(keys)];
  },
};

/** How many fields a key of each type has, its type included. A certificate's are not all of one form. */
const FIELD_COUNTS: readonly (readonly [RegExp, number])[] = [
  [/^ssh-ed25519$/, 2],
  [/^(ssh-rsa|ecdsa-sha2-nistp\d+|sk-ssh-ed25519@openssh\.com)$/, 3],
  [/^sk-ecdsa-sha2-nistp256@openssh\.com$/, 4],
  [/^ssh-dss$/, 5],
];

/** Each field has its length in front. Undefined if the last is cut short. */
function fieldsIn(blob: Buffer): Buffer[] | undefined {
  if (blob.length === 0) return [];
  const end = blob.length >= 4 ? 4 + blob.readUInt32BE(0) : Number.POSITIVE_INFINITY;
  const rest = end > 4 && end <= blob.length ? fieldsIn(blob.subarray(end)) : undefined;
  return rest && [blob.subarray(4, end), ...rest];
}

function flawOfKey(key: string): string | undefined {
  if ((key.match(/(ssh|ecdsa|sk)-[\w@.-]+\s+AAAA/g) ?? []).length > 1)
    return 'is two keys on one line. Make each an element of the list, or put a line break between them';
  const withoutOptions = key.replace(/"(\\.|[^"\\])*"/g, '""');
  const [, type = '', text = ''] = /(?:^|\s)((?:ssh|ecdsa|sk)-\S+)\s+(\S+)/.exec(withoutOptions) ?? [];
  const blob = Buffer.from(text, 'base64');
  const count = FIELD_COUNTS.find(([pattern]) => pattern.test(type))?.[1];
  const isWhole =
    blob.toString('base64') === text &&
    blob.toString('latin1', 4, 4 + type.length) === type &&
    (count === undefined || fieldsIn(blob)?.length === count);
  return isWhole ? undefined : 'is cut short or damaged. Give the whole line from its ".pub" file: file("id.pub")';
}

export function flawOfKeys(keys: readonly string[]): string | undefined {
  return keys.map(flawOfKey).flatMap((flaw, index) => (flaw ? `Key ${index + 1} ${flaw}.` : []))[0];
}
