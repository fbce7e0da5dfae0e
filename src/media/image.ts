// What drivers use of images. The machinery loads on first use, so that a plan never pays for it.

import { Readable } from 'node:stream';
import type { ImageFormat } from './identify.ts';
import { progress, type Watch } from './progress.ts';
import { type ImageOptions, type ImageSource, type Probe, Unreachable } from './source.ts';

export type { ImageFormat, ImageSource };
export { Unreachable };

export interface LocalImage {
  readonly format: ImageFormat;
  /** The size that a guest sees. */
  readonly virtualSize: number;
  /** The bytes that `open` gives. */
  readonly length: number;
  open(): Readable;
}

/** Calls `use` only with an image that has passed every check. Its temporary files end with the call. */
export async function withImage<T>(
  request: ImageSource,
  options: ImageOptions,
  use: (image: LocalImage) => Promise<T>,
): Promise<T> {
  const { file, format, virtualSize } = await (await import('./prepare.ts')).prepare(request, options);
  const chunks = async function* (): AsyncGenerator<Buffer> {
    const report = progress('Uploading the image', file.length, options);
    let done = 0;
    for await (const chunk of file.chunks()) {
      report(done);
      yield chunk;
      done += chunk.length;
    }
  };
  try {
    const open = (): Readable => Readable.from(chunks(), { objectMode: false });
    return await use({ format, virtualSize, length: file.length, open });
  } finally {
    await file.close();
  }
}

/** Judges a URL for hosts that download by themselves. Undefined where this machine cannot fetch it. */
export async function probeUrl(url: string, watch: Watch): Promise<Probe | undefined> {
  return (await import('./probe.ts')).probeForHost(url, watch);
}

/**
 * Throws if the image could not be made, and stores nothing. A `probe` reads its first bytes and its tables; `whole`
 * also verifies the checksum and unpacks it. Throws `Unreachable` where this machine has no way to the URL's host.
 */
export async function checkImageSource(request: ImageSource, depth: 'probe' | 'whole', watch: Watch): Promise<void> {
  return (await import('./check.ts')).check(request, depth, watch);
}

export function imageFileName(name: string, format: ImageFormat): string {
  return name.endsWith(`.${format}`) ? name : `${name}.${format}`;
}
