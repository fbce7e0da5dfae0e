// Whether an image could be made, asked before anything is given up for it.

import { parseChecksum } from './checksum.ts';
import { DownloadError, parseUrl, withRetries } from './download.ts';
import { unpack } from './prepare.ts';
import { probeDownload, probeFile } from './probe.ts';
import type { Watch } from './progress.ts';
import { type ImageSource, Unreachable } from './source.ts';

export async function check(request: ImageSource, depth: 'probe' | 'whole', watch: Watch): Promise<void> {
  try {
    if (depth === 'whole') await (await unpack(request, watch)).file.close();
    else await probe(request, watch);
  } catch (error) {
    throw isUnreachable(error) ? new Unreachable(error.message) : error;
  }
}

async function probe({ source, checksum }: ImageSource, watch: Watch): Promise<void> {
  if (checksum) parseChecksum(checksum);
  if ('file' in source) return probeFile(source.file);
  const url = parseUrl(source.url);
  // A plan should not wait three times for a host that only the nodes can reach.
  await withRetries(() => probeDownload(url, Boolean(checksum), watch), watch, isUnreachable);
}

function isUnreachable(error: unknown): error is DownloadError {
  return error instanceof DownloadError && error.failure === 'unreachable';
}
