// The frames of HTTP/2, RFC 9113.

export const Type = { data: 0, headers: 1, reset: 3, settings: 4, ping: 6, windowUpdate: 8, continuation: 9 } as const;
export const Flag = { endStream: 0x1, ack: 0x1, endHeaders: 0x4, padded: 0x8, priority: 0x20 } as const;

/** What every peer must accept, and no peer may exceed unless it is allowed to. */
export const MAX_PAYLOAD_BYTES = 16_384;
const HEAD_BYTES = 9;
const PRIORITY_BYTES = 5;
const PREFACE = 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n';

export interface Frame {
  readonly type: number;
  readonly flags: number;
  /** 0 for the connection itself. */
  readonly stream: number;
  readonly payload: Buffer;
}

export function encodeFrames(frames: readonly Frame[]): Buffer {
  const bytes = Buffer.allocUnsafe(frames.reduce((total, { payload }) => total + HEAD_BYTES + payload.length, 0));
  let at = 0;
  for (const { type, flags, stream, payload } of frames) {
    bytes.writeUInt32BE(payload.length * 0x100 + type, at);
    bytes[at + 4] = flags;
    bytes.writeUInt32BE(stream, at + 5);
    bytes.set(payload, at + HEAD_BYTES);
    at += HEAD_BYTES + payload.length;
  }
  return bytes;
}

/** The payload of data or headers, without padding and priority. */
export function contentOf({ type, flags, payload }: Frame): Buffer {
  const isPadded = (flags & Flag.padded) !== 0;
  const start = Number(isPadded) + (type === Type.headers && flags & Flag.priority ? PRIORITY_BYTES : 0);
  return start === 0 ? payload : payload.subarray(start, payload.length - (isPadded ? payload.readUInt8() : 0));
}

/** Cuts what a client sends into frames. Throws if that is not HTTP/2. */
export class FrameReader {
  #rest: Buffer | undefined;
  #hasBegun = false;

  read(chunk: Buffer): Frame[] {
    const bytes = this.#rest ? Buffer.concat([this.#rest, chunk]) : chunk;
    const frames: Frame[] = [];
    let at = 0;
    if (!this.#hasBegun && bytes.length >= PREFACE.length) {
      at = PREFACE.length;
      if (bytes.toString('latin1', 0, at) !== PREFACE) throw new Error('The client does not speak HTTP/2.');
      this.#hasBegun = true;
    }
    while (this.#hasBegun && at + HEAD_BYTES <= bytes.length) {
      const head = bytes.readUInt32BE(at);
      if (head >>> 8 > MAX_PAYLOAD_BYTES) throw new Error('A frame is too large.');
      const end = at + HEAD_BYTES + (head >>> 8);
      if (end > bytes.length) break;
      const stream = bytes.readUInt32BE(at + 5) & 0x7fff_ffff;
      frames.push({
        type: head & 0xff,
        flags: bytes[at + 4] ?? 0,
        stream,
        payload: bytes.subarray(at + HEAD_BYTES, end),
      });
      at = end;
    }
    this.#rest = at < bytes.length ? bytes.subarray(at) : undefined;
    return frames;
  }
}
