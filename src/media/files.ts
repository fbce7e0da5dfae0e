import { randomUUID } from 'node:crypto';
import { readSync } from 'node:fs';
import { type FileHandle, open, stat, unlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { isZero } from './zeros.ts';

const CHUNK = 64 * 1024;

export class ImageFile {
  constructor(
    protected readonly handle: FileHandle,
    public length: number,
  ) {}

  static async open(path: string): Promise<ImageFile> {
    const handle = await open(path, 'r');
    return new ImageFile(handle, (await handle.stat()).size);
  }

  /** Shorter than asked at the end of the file. Synchronous, as two of the decoders pull their input that way. */
  read(position: number, length: number): Buffer {
    const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(length, this.length - position)));
    if (buffer.length === 0) return buffer;
    return buffer.subarray(0, readSync(this.handle.fd, buffer, 0, buffer.length, position));
  }

  readExactly(position: number, length: number): Buffer {
    const data = this.read(position, length);
    if (data.length < length) throw new Error('The image is cut short: it refers to data beyond its end.');
    return data;
  }

  *chunksSync(start = 0, end = this.length): Generator<Buffer> {
    for (let position = start; position < end; position += CHUNK) {
      yield this.readExactly(position, Math.min(CHUNK, end - position));
    }
  }

  async *chunks(start = 0, end = this.length): AsyncGenerator<Buffer> {
    for (const chunk of this.chunksSync(start, end)) {
      yield chunk;
      await setImmediate();
    }
  }

  close(): Promise<void> {
    return this.handle.close();
  }
}

/** A temporary file without a name, so that the system frees it even if this process is killed. */
export class ScratchFile extends ImageFile {
  static async create(): Promise<ScratchFile> {
    const path = join(tmpdir(), `steady-${randomUUID()}`);
    const handle = await open(path, 'wx+', 0o600);
    await unlink(path);
    return new ScratchFile(handle, 0);
  }

  /** Zeros take no space. Each range may be written once. */
  async write(data: Uint8Array, position = this.length): Promise<void> {
    this.length = Math.max(this.length, position + data.length);
    if (isZero(data)) return setImmediate();
    try {
      for (let done = 0; done < data.length; ) {
        done += (await this.handle.write(data, done, data.length - done, position + done)).bytesWritten;
      }
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENOSPC') throw error;
      throw new Error(`${tmpdir()} has no room for the image. Point TMPDIR at a larger file system.`, { cause: error });
    }
  }

  /** Makes the file readable to its full length, which may end in zeros that were never written. */
  async finish(length = this.length): Promise<void> {
    this.length = length;
    await this.handle.truncate(length);
  }
}

export async function openFile(path: string): Promise<ImageFile> {
  try {
    if (!(await stat(path)).isFile()) throw new Error('it is not a regular file');
    return await ImageFile.open(path);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    throw new Error(`Cannot read ${path}: ${code === 'ENOENT' ? 'there is no such file' : message}.`, { cause });
  }
}

export async function filled(fill: (out: ScratchFile) => Promise<void>): Promise<ImageFile> {
  const out = await ScratchFile.create();
  try {
    await fill(out);
    return out;
  } catch (error) {
    await out.close();
    throw error;
  }
}
