import type { ImageFile } from './files.ts';
import { isZero } from './zeros.ts';

export type Compression = 'gz' | 'xz' | 'zstd' | 'bz2';

const DECODERS: Readonly<Record<Compression, (file: ImageFile) => AsyncIterable<Uint8Array>>> = {
  gz: gunzip,
  xz: unxz,
  zstd: unzstd,
  bz2: bunzip2,
};

export async function* decompress(file: ImageFile, compression: Compression): AsyncGenerator<Uint8Array> {
  try {
    yield* DECODERS[compression](file);
  } catch (cause) {
    const detail = (cause as Error).message;
    throw new Error(`The ${compression} data is damaged, cut short, or uses an unsupported option (${detail}).`, {
      cause,
    });
  }
}

interface Decoder {
  write(input: Uint8Array): Uint8Array;
  finish(): Uint8Array;
  destroy(): void;
  readonly eof: boolean;
  readonly unusedData: Uint8Array;
}

/**
 * Returns where the stream ended. A decoder gives all that its input unpacks to at once, so `slice` is as much as can
 * unpack to a few megabytes.
 */
function* decoded(decoder: Decoder, file: ImageFile, start: number, slice: number): Generator<Uint8Array, number> {
  let position = start;
  try {
    for (const chunk of file.chunksSync(start)) {
      const parts: Uint8Array[] = [];
      for (let at = 0; at < chunk.length && !decoder.eof; at += slice) {
        const input = chunk.subarray(at, at + slice);
        position += input.length;
        const output = decoder.write(input);
        if (output.length < chunk.length) parts.push(output);
        else yield* [Buffer.concat(parts.splice(0)), output];
      }
      yield Buffer.concat(parts);
      if (decoder.eof) return position - decoder.unusedData.length;
    }
    yield decoder.finish();
    return position;
  } finally {
    decoder.destroy();
  }
}

const GZIP_MAGIC = Buffer.from([0x1f, 0x8b]);
/** OpenWrt appends its metadata and a signature. Much more than that is a member with a damaged header. */
const LONGEST_TRAILER = 32 * 1024;

/** `node:zlib` fails on a trailer, and drops the data before it. */
async function* gunzip(file: ImageFile): AsyncGenerator<Uint8Array> {
  const { createDecompressStream } = await import('compress-utils/gzip/decompress');
  let position = 0;
  while (file.read(position, 2).equals(GZIP_MAGIC))
    position = yield* decoded(await createDecompressStream({ singleStream: true }), file, position, 2048);
  for (const padding of file.chunksSync(position + LONGEST_TRAILER))
    if (!isZero(padding)) throw new Error('other data follows it');
}

async function* unxz(file: ImageFile): AsyncGenerator<Uint8Array> {
  const { createDecompressStream } = await import('compress-utils/xz/decompress');
  try {
    yield* decoded(await createDecompressStream(), file, 0, 512);
  } catch (error) {
    // LZMA_MEMLIMIT_ERROR
    throw /lzma_ret 6\b/.test(String(error)) ? new Error('a dictionary of 256 MiB or more') : error;
  }
}

export async function zstdDecoder(): Promise<(input: Iterable<Uint8Array>) => Generator<Uint8Array>> {
  const decoder = new (await import('zstddec/stream')).ZSTDDecoder();
  await decoder.init();
  return function* (input) {
    // On bad data the decoder neither throws nor advances: it yields nothing for ever.
    let idle = 0;
    const counted = function* (): Generator<Uint8Array> {
      for (const chunk of input) {
        idle = 0;
        yield chunk;
      }
    };
    for (const chunk of decoder.decodeStreaming(counted())) {
      if (chunk.length === 0 && ++idle > 10_000) throw new Error('bad frame');
      if (chunk.length > 0) yield chunk;
    }
  };
}

async function* unzstd(file: ImageFile): AsyncGenerator<Uint8Array> {
  yield* (await zstdDecoder())(file.chunksSync());
}

async function* bunzip2(file: ImageFile): AsyncGenerator<Uint8Array> {
  const bzip2 = (await import('@openpgp/unbzip2-stream/lib/bzip2.js')).default;
  const bitIterator = (await import('@openpgp/unbzip2-stream/lib/bit_iterator.js')).default;
  const chunks = file.chunksSync();
  const bits = bitIterator(() => {
    const next = chunks.next();
    if (next.done) throw new Error('unexpected end');
    return next.value;
  });

  // One block can grow to 45 MB of zeros, so pages of zeros share their memory.
  const zeros = new Uint8Array(64 * 1024);
  const pages: Uint8Array[] = [];
  const page = new Uint8Array(zeros.length);
  let used = 0;
  const put = (byte: number): void => {
    page[used++] = byte;
    if (used < page.length) return;
    pages.push(isZero(page) ? zeros : page.slice());
    used = 0;
  };
  const work = new Int32Array(900_000);
  while (bits.bytesRead < file.length) {
    const blockSize = bzip2.header(bits) * 100_000;
    for (let crc: number | null = 0; crc !== null; ) {
      crc = bzip2.decompress(bits, put, work, blockSize, crc);
      yield* pages.splice(0);
    }
  }
  yield page.subarray(0, used);
}
