// How a volume is told from a stranger's of the same name. libvirt gives a file neither an id nor a time of creation.

import { randomBytes } from 'node:crypto';
import type { Mark } from '../../../guests/volumes.ts';
import type { Client } from '../wire/client.ts';
import { ErrorCode, hasCode } from '../wire/errors.ts';
import { asGuestDisk, diskFormat, type PoolVolume, whenIdle } from './pools.ts';

/** The type of Steady's qcow2 header extension. QEMU keeps one that it does not know, and a guest never sees it. */
const TOKEN_EXTENSION = Buffer.from('StdY').readUInt32BE();
const TOKEN_BYTES = 16;
/** More than the header of a new image, with all its extensions and the name of its base. */
const HEAD_BYTES = 4096;
const Offset = { version: 4, baseName: 8, baseNameLength: 16, clusterBits: 20, headerLength: 100 } as const;

/** Undefined unless this begins a qcow2 of version 3. */
function extensionsStart(head: Buffer): number | undefined {
  const isQcow2 = head.length === HEAD_BYTES && head.toString('latin1', 0, 4) === 'QFI\xfb';
  return isQcow2 && head.readUInt32BE(Offset.version) === 3 ? head.readUInt32BE(Offset.headerLength) : undefined;
}

export function tokenIn(head: Buffer): string | undefined {
  let at = extensionsStart(head) ?? HEAD_BYTES;
  while (at + 8 <= HEAD_BYTES && head.readUInt32BE(at) !== 0) {
    if (head.readUInt32BE(at) === TOKEN_EXTENSION) return head.toString('hex', at + 8, at + 8 + TOKEN_BYTES);
    at += 8 + Math.ceil(head.readUInt32BE(at + 4) / 8) * 8;
  }
  return undefined;
}

/** Undefined unless the header certainly has room. */
export function withToken(head: Buffer, token: Buffer): Buffer | undefined {
  const start = extensionsStart(head);
  if (start === undefined) return undefined;
  const extension = Buffer.concat([Buffer.alloc(8), token]);
  extension.writeUInt32BE(TOKEN_EXTENSION);
  extension.writeUInt32BE(token.length, 4);
  const room = HEAD_BYTES - extension.length;
  const baseName = Number(head.readBigUInt64BE(Offset.baseName));
  const fits = Math.max(start, baseName + head.readUInt32BE(Offset.baseNameLength)) <= room;
  if (!fits || 2 ** head.readUInt32BE(Offset.clusterBits) < HEAD_BYTES || head.subarray(room).some(Boolean))
    return undefined;
  const stamped = Buffer.concat([head.subarray(0, start), extension, head.subarray(start, room)]);
  if (baseName > 0) stamped.writeBigUInt64BE(BigInt(baseName + extension.length), Offset.baseName);
  return stamped;
}

/** Access rules may allow managing volumes but not their content. */
function unlessDenied<T>(call: () => Promise<T>): Promise<T | undefined> {
  return whenIdle(call).catch((error) => (hasCode(error, ErrorCode.accessDenied) ? undefined : Promise.reject(error)));
}

/** Only for a volume that has just been made, which nothing has open. */
export async function stamp(client: Client, { ref, format }: PoolVolume): Promise<void> {
  const head = format === 'qcow2' ? await unlessDenied(() => client.readHead(ref, HEAD_BYTES)) : undefined;
  const stamped = head && withToken(head, randomBytes(TOKEN_BYTES));
  if (stamped) await unlessDenied(() => client.writeHead(ref, stamped));
}

/** What a description tells that neither a guest nor everyday administration changes. */
export function describedTraits(volume: PoolVolume): Mark {
  // A logical volume's key is its UUID.
  if (volume.type === 'block') return /^[\w-]+$/.test(volume.ref.key) ? { key: volume.ref.key } : {};
  const format = diskFormat(asGuestDisk(volume));
  return format === 'qcow2' && volume.compat ? { format, compat: volume.compat } : { format };
}

/** A qcow2 with a token needs no other witness. Any other file has only its mode. */
export async function markOf(client: Client, volume: PoolVolume): Promise<Mark> {
  const traits = describedTraits(volume);
  if (volume.type !== 'file') return traits;
  const mode = volume.hasOwnMode ? 'own' : 'other';
  if (traits.format !== 'qcow2') return { ...traits, mode };
  const head = await unlessDenied(() => client.readHead(volume.ref, Math.min(HEAD_BYTES, volume.length)));
  if (!head) return { ...traits, mode };
  const token = tokenIn(head);
  // The pool's idea of the version lags behind an upload.
  if (!token) return { format: 'qcow2', token: 'none', mode };
  return { ...traits, token };
}
