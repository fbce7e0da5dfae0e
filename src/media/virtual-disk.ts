import { setImmediate } from 'node:timers/promises';
import { roundUp } from '../schema/units.ts';
import type { ImageFile } from './files.ts';
import { isZero } from './zeros.ts';

/** A disk as its guest sees it, whatever the format. */
export interface VirtualDisk {
  readonly size: number;
  /** A power of two. */
  readonly blockSize: number;
  /** Undefined for a block that was never written. The last one may be short. */
  block(index: number): Buffer | undefined;
}

export interface Grain {
  readonly index: number;
  readonly data: Buffer;
}

/** An image's own bytes, on this machine or behind a URL. */
export interface Seekable {
  readonly length: number;
  /** Shorter than asked at the end. */
  read(position: number, length: number): Buffer | Promise<Buffer>;
}

export const SECTOR = 512;
/** The unit in which disks are converted: VMware's grain, and qcow2's usual cluster. */
export const GRAIN = 64 * 1024;

export function rawDisk(file: ImageFile): VirtualDisk {
  return { size: file.length, blockSize: GRAIN, block: (index) => file.read(index * GRAIN, GRAIN) };
}

/** The grains that hold anything but zeros, in order. */
export async function* grainsOf(disk: VirtualDisk, report: (done: number) => void): AsyncGenerator<Grain> {
  const block = rememberLast(disk.block);
  for (let index = 0; index * GRAIN < disk.size; index++) {
    const start = index * GRAIN;
    let data: Buffer | undefined;
    for (let at = start; at < Math.min(start + GRAIN, disk.size); at += disk.blockSize) {
      const source = block(Math.floor(at / disk.blockSize))?.subarray(at % disk.blockSize);
      if (!source) continue;
      data ??= Buffer.alloc(GRAIN);
      source.copy(data, at - start, 0, disk.size - at);
    }
    if (data && !isZero(data)) yield { index, data };
    if (index % 256 === 0) {
      report(start);
      await setImmediate();
    }
  }
}

/** Conversion reads in order, so one remembered table or block is all the cache it needs. */
export function rememberLast<T>(load: (key: number) => T): (key: number) => T {
  let last: { key: number; value: T } | undefined;
  return (key) => {
    if (last?.key !== key) last = { key, value: load(key) };
    return last.value;
  };
}

/** Puts a decoder's complaint about one block into words that name the image. */
export function unpacked(format: string, decode: () => Buffer): Buffer {
  try {
    return decode();
  } catch (cause) {
    throw new Error(`The ${format} image has a damaged block (${(cause as Error).message}).`, { cause });
  }
}

export function padTo(data: Buffer, unit: number): Buffer {
  return Buffer.concat([data], roundUp(data.length, unit));
}

export function cutShort(format: string, detail: string): Error {
  return new Error(`The ${format} image is cut short: ${detail}. Download or copy it again.`);
}

export function mustReach({ length }: Seekable, end: number, format: string): void {
  if (end > length) throw cutShort(format, `it has ${length} bytes, but needs at least ${end}`);
}

export async function readPart(image: Seekable, position: number, length: number, format: string): Promise<Buffer> {
  mustReach(image, position + length, format);
  return image.read(position, length);
}
