import { once } from 'node:events';
import { type IncomingMessage, get as plainGet } from 'node:http';
import { get as secureGet } from 'node:https';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import unbzip2 from '@openpgp/unbzip2-stream';
import { Decompress } from 'fzstd';
import { ApiError, describe, fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { type Checksum, checksumProblem, keepFile, verifyChecksum } from './files.ts';
import { Receiver } from './receive.ts';
import type { Location } from './storages.ts';

export interface Download {
  url: string;
  verifyCertificates: boolean;
  checksum?: Checksum;
  compression?: string;
}

type Chunks = AsyncIterable<Uint8Array>;

const MAX_REDIRECTS = 20;
const IDLE_MS = 60_000;

export const DECOMPRESSORS = new Map<string, (input: Chunks) => Chunks>([
  // A failure reaches the reader through the last stream, so the callback has nothing to do.
  ['gz', (input) => pipeline(input, createGunzip(), () => {})],
  ['bz2', (input) => unbzip2(Readable.toWeb(Readable.from(input)))],
  ['zst', unzstd],
]);

async function* unzstd(input: Chunks): Chunks {
  const output: Uint8Array[] = [];
  const decoder = new Decompress((chunk) => output.push(chunk));
  for await (const chunk of input) {
    decoder.push(chunk);
    yield* output.splice(0);
  }
  decoder.push(new Uint8Array(), true);
  yield* output;
}

/** Proxmox runs wget, and reports only its exit code: 4 for the network, 5 for TLS, 8 for the server's error. */
function wgetFailed(code: number): never {
  fail(`download failed: exit code ${code}`);
}

/** The answer at the end of any redirects. */
async function request(job: Job, { url, verifyCertificates }: Download, method: string): Promise<IncomingMessage> {
  let target = new URL(url);
  for (let hop = 0; ; hop++) {
    const options = {
      method,
      signal: job.signal,
      agent: false,
      timeout: IDLE_MS,
      rejectUnauthorized: verifyCertificates,
    };
    const sent = (target.protocol === 'https:' ? secureGet : plainGet)(target, options);
    sent.on('timeout', () => sent.destroy(new Error('Read error (Connection timed out)')));
    // After the headers, a failure surfaces in the response.
    sent.on('error', () => {});
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    if (response.statusCode === 200 || !response.headers.location || hop === MAX_REDIRECTS) return response;
    response.destroy();
    target = new URL(response.headers.location, target);
  }
}

async function open(job: Job, download: Download): Promise<IncomingMessage> {
  const response = await request(job, download, 'GET');
  if (response.statusCode === 200) return response;
  response.destroy();
  job.log(`ERROR ${response.statusCode}: ${response.statusMessage}.`);
  return wgetFailed(8);
}

export async function urlMetadata(job: Job, download: Download): Promise<Record<string, unknown>> {
  const refuse = (status: string): never => fail(`invalid server response: '${status}'`);
  const response = await request(job, download, 'HEAD').catch((error) => refuse(`500 ${describe(error)}`));
  const { statusCode, statusMessage, headers } = response.destroy();
  if (statusCode !== 200) refuse(`${statusCode} ${statusMessage}`);
  const named = /filename="?([^";]+)/.exec(headers['content-disposition'] ?? '')?.[1];
  return {
    filename: named ?? (new URL(download.url).pathname.split('/').at(-1) || undefined),
    mimetype: headers['content-type']?.split(';')[0],
    size: Number(headers['content-length']) || undefined,
  };
}

async function* fetchChunks(job: Job, download: Download, receiver: Receiver): Chunks {
  try {
    for await (const chunk of await open(job, download)) {
      receiver.write(chunk);
      yield chunk;
    }
  } catch (error) {
    job.signal.throwIfAborted();
    if (error instanceof ApiError) throw error;
    job.log(describe(error));
    wgetFailed(/certificate/i.test(describe(error)) ? 5 : 4);
  }
}

/** The checksum is that of the file as served. An existing file is never replaced. */
export async function downloadFile(job: Job, target: Location, download: Download): Promise<void> {
  const { url, checksum, compression } = download;
  if (compression && target.name.content !== 'iso') fail(`decompression not supported for ${target.name.content}`);
  const decompress = compression
    ? (DECOMPRESSORS.get(compression) ?? fail('no decompression method found'))
    : undefined;
  const present = target.store.get(target.name);
  if (present) {
    if (!checksum) fail(`refusing to override existing file '${target.path}'`);
    const problem = checksumProblem(present.data.checksums, checksum);
    if (problem) fail(`${problem}, aborting`);
    job.log('OK, got correct file already, no need to download');
    return;
  }
  job.log(`downloading ${url} to ${target.path}`);
  await job.work();
  const served = new Receiver(checksum?.algorithm);
  const unpacked = decompress && new Receiver(checksum?.algorithm);
  const chunks = fetchChunks(job, download, served);
  try {
    for await (const chunk of decompress?.(chunks) ?? chunks) unpacked?.write(chunk);
  } catch (error) {
    if (error instanceof ApiError) throw error;
    fail(`decompression failed - ${describe(error)}`);
  }
  const file = served.finish();
  verifyChecksum(job, file, checksum);
  try {
    keepFile(job, target, unpacked?.finish() ?? file, `${target.path}.tmp_dwnl`);
  } catch (error) {
    fail(`failed to verify file: ${describe(error)}`);
  }
  job.log(`download of '${url}' to '${target.path}' finished`);
}
