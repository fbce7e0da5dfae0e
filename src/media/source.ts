// What is asked of an image, and what is learnt about it.

import type { Compression } from './decompress.ts';
import type { ImageFormat } from './identify.ts';
import type { Watch } from './progress.ts';

export interface ImageSource {
  readonly source: { readonly url: string; readonly isSecret?: boolean } | { readonly file: string };
  readonly checksum?: string;
}

export interface ImageOptions extends Watch {
  /** Any other disk is converted to the first disk format listed. */
  readonly accept: readonly ImageFormat[];
  readonly maxBytes?: number;
}

export interface Probe {
  /** Unset where only a download to this machine can unwrap the image, tell what it is, or whether it is whole. */
  readonly format?: ImageFormat;
  readonly compression?: Compression;
}

/** This machine has no way to the URL's host. A host that downloads by itself may have one. */
export class Unreachable extends Error {}
