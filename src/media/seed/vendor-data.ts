// Vendor-data carries what Steady adds to a seed, so that user-data stays as it was written. Several parts make a MIME message.

import { isMime, unpacked } from './documents.ts';

const BOUNDARY = '--steady-part';
const HEADER = 'Content-Type: multipart/mixed; boundary="steady-part"\nMIME-Version: 1.0\n\n';
const ENCODED = /^Content-Type: \S+\nContent-Transfer-Encoding: base64\n\n/;

/** Where two parts set the same key, the later one counts. */
export function joinParts(parts: readonly (string | Uint8Array)[]): string | Uint8Array | undefined {
  if (parts.length < 2) return parts[0];
  // cloud-init tells the kind of a `text/plain` part by its first line, but finds no message in one.
  const bodies = parts
    .map(unpacked)
    .map((text) =>
      isMime(text)
        ? text
        : `Content-Type: text/plain\nContent-Transfer-Encoding: base64\n\n${Buffer.from(text).toString('base64')}`,
    );
  return `${HEADER}${bodies.map((body) => `${BOUNDARY}\n${body}\n`).join('')}${BOUNDARY}--\n`;
}

export function splitParts(content: string | Uint8Array | undefined): (string | Uint8Array)[] {
  if (content === undefined) return [];
  const text = Buffer.from(content).toString();
  if (!text.startsWith(HEADER)) return [content];
  const bodies = text.split(new RegExp(`\\n${BOUNDARY}(?:--)?\\n`)).slice(1, -1);
  return bodies.map((body) => (ENCODED.test(body) ? Buffer.from(body.replace(ENCODED, ''), 'base64') : body));
}
