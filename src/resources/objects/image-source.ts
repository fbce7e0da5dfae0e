// Where an image comes from: what that says of its content, and how a secret URL is kept out of messages.

import { createHash, randomBytes } from 'node:crypto';
import type { Content } from '../../guests/images.ts';
import { parseChecksum } from '../../media/checksum.ts';
import { OCI_SCHEME } from '../../platforms/objects.ts';
import type { Task } from '../../platforms/task.ts';
import type { Problem } from '../../schema/problem.ts';
import { messageOf, Refusal } from '../../schema/problem.ts';
import type { Tree } from '../../schema/tree.ts';
import type { imageFields } from './image-fields.ts';

export type ImageSettings = Tree<typeof imageFields>;

/** These change with each signing of the same file. */
const CREDENTIAL = /sig|token|key|cred|secret|auth|pass|expires|policy|^x-(amz|goog)-|^s[eprtv]$|^sk/i;
const DIGITS = 32;

function withoutCredentials(text: string): string {
  if (text.startsWith(OCI_SCHEME)) return text;
  const url = new URL(text);
  const query = [...url.searchParams].filter(([name]) => !CREDENTIAL.test(name));
  return `${url.origin}${url.pathname}?${new URLSearchParams(query)}`;
}

/** Nothing of a write-only URL may show, not even as a digest. So only a name and a version can say that it is the same. */
export function contentOf({ url, file, name, checksum, secrets_version: version }: ImageSettings): Content {
  const source = url ? withoutCredentials(url) : file || (name ? `${name} ${version}` : randomBytes(DIGITS));
  const { algorithm, digest } = checksum ? parseChecksum(checksum) : { algorithm: '', digest: '' };
  return {
    source: createHash('sha256').update(source).digest('hex').slice(0, DIGITS),
    ...(algorithm && { [algorithm]: digest.slice(0, DIGITS) }),
  };
}

/** Messages never have a URL's password or query. Of a write-only one, they do not have the path either. */
export async function hidingUrl<T>(
  { url_wo: secret }: ImageSettings,
  task: Task,
  work: (task: Task) => Promise<T>,
): Promise<T> {
  if (!secret) return work(task);
  const hide = (text: string): string => text.replace(/(https?:\/\/[^\s/]+)\/\S*?(?=[:.]?(\s|$))/g, '$1/…');
  try {
    return await work({ ...task, log: (text) => task.log(hide(text)), warn: (text) => task.warn(hide(text)) });
  } catch (error) {
    if (error instanceof Error && !(error instanceof Refusal)) error.message = hide(messageOf(error));
    throw error;
  }
}

export function checkOciSource(url: string, checksum: string): Problem[] {
  if (checksum)
    return [
      { path: ['checksum'], message: 'The node packs an OCI image by itself, so no checksum fits. Remove this.' },
    ];
  const message = `Write an OCI image in url, with its tag and no login, such as "${OCI_SCHEME}registry.example.com/team/app:1.2".`;
  return /^docker:\/\/([\w.-]+(:\d+)?\/)?[a-z\d][a-z\d._/-]*:\w[\w.-]{0,127}$/.test(url)
    ? []
    : [{ path: ['url'], message }];
}
