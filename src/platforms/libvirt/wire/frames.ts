/** libvirt's framing: a length, a six-word header, and an XDR payload. */
import { XdrError } from './xdr.ts';

export const FrameType = { call: 0, reply: 1, message: 2, stream: 3, hole: 6 } as const;
export const FrameStatus = { ok: 0, error: 1, more: 2 } as const;

export interface Frame {
  readonly program: number;
  readonly procedure: number;
  readonly type: number;
  readonly serial: number;
  readonly status: number;
  readonly payload: Buffer;
}

const HEADER_BYTES = 28;
const MAX_FRAME_BYTES = 32 * 1024 * 1024 + 4;
const PROGRAM_VERSION = 1;

export function encodeFrame({ program, procedure, type, serial, status, payload }: Frame): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + payload.length);
  const header = [bytes.length, program, PROGRAM_VERSION, procedure, type, serial, status];
  for (const [index, word] of header.entries()) bytes.writeUInt32BE(word, index * 4);
  payload.copy(bytes, HEADER_BYTES);
  return bytes;
}

/** Cuts a byte stream into frames. Chunks are joined only once a whole frame has arrived. */
export class FrameSplitter {
  private chunks: Buffer[] = [];
  private buffered = 0;
  private needed = 4;

  push(chunk: Buffer): Frame[] {
    this.chunks.push(chunk);
    this.buffered += chunk.length;
    if (this.buffered < this.needed) return [];

    const frames: Frame[] = [];
    let bytes = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    for (;;) {
      this.needed = bytes.length < 4 ? 4 : frameLength(bytes);
      if (bytes.length < this.needed) break;
      frames.push(decodeFrame(bytes.subarray(0, this.needed)));
      bytes = bytes.subarray(this.needed);
    }
    this.chunks = bytes.length > 0 ? [bytes] : [];
    this.buffered = bytes.length;
    return frames;
  }
}

function frameLength(bytes: Buffer): number {
  const length = bytes.readUInt32BE();
  if (length < HEADER_BYTES || length > MAX_FRAME_BYTES) {
    throw new XdrError("the answer is not in libvirt's protocol (over SSH, check that logging in prints nothing)");
  }
  return length;
}

function decodeFrame(bytes: Buffer): Frame {
  const word = (index: number): number => bytes.readUInt32BE(index * 4);
  const payload = bytes.subarray(HEADER_BYTES);
  return { program: word(1), procedure: word(3), type: word(4), serial: word(5), status: word(6), payload };
}
