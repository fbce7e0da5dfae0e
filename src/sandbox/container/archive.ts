// What the beginning of a template says of the system in it.

import { Readable } from 'node:stream';
import { constants, gunzipSync } from 'node:zlib';

import { CONTAINER_OPTIONS } from '../schema/container-options.ts';
import { DECOMPRESSORS } from '../storage/download.ts';
import { MIB } from '../storage/sizes.ts';

const ENOUGH_BYTES = 8 * MIB;

export interface System {
  ostype: string;
  hasSystemd: boolean;
  isOci: boolean;
}

async function* unxz(head: Buffer): AsyncGenerator<Uint8Array> {
  const decoder = await (await import('compress-utils/xz/decompress')).createDecompressStream();
  try {
    for (let at = 0; at < head.length; at += 1024) yield decoder.write(head.subarray(at, at + 1024));
  } finally {
    decoder.destroy();
  }
}

/** Only the head is kept, so a decoder's complaint about the end is expected. */
async function unpack(head: Buffer): Promise<Buffer> {
  const magic = head.toString('hex', 0, 2);
  const name = { '28b5': 'zst', '425a': 'bz2', fd37: 'xz' }[magic];
  const chunks: Uint8Array[] = [];
  try {
    if (magic === '1f8b') return gunzipSync(head, { finishFlush: constants.Z_SYNC_FLUSH });
    const input = Readable.from([head]);
    const output = name === 'xz' ? unxz(head) : DECOMPRESSORS.get(name ?? '')?.(input);
    let bytes = 0;
    for await (const chunk of output ?? input) {
      bytes += chunk.length;
      if (chunks.push(Buffer.from(chunk)) && bytes > ENOUGH_BYTES) break;
    }
  } catch {
    // What came out so far decides.
  }
  return Buffer.concat(chunks);
}

/** Undefined if it is no tar archive. */
export async function systemIn(head: Buffer): Promise<System | undefined> {
  const text = (await unpack(head)).toString('latin1');
  if (text.slice(257, 262) !== 'ustar') return undefined;
  const named = /(?:^|[\n\0])ID="?(\w+)/.exec(text)?.[1] ?? '';
  const ostype = CONTAINER_OPTIONS.ostype?.choices?.includes(named) ? named : 'unmanaged';
  return { ostype, hasSystemd: text.includes('lib/systemd/systemd'), isOci: text.includes('oci-layout\0') };
}
