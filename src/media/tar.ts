// The entries of a tar archive. The library reads the headers, and knows nothing of sparse entries.

import { Readable } from 'node:stream';
import { extract, type Header as PlainHeader } from 'tar-stream';
import { roundUp } from '../schema/units.ts';
import type { Entry } from './archive-entry.ts';
import type { ImageFile } from './files.ts';

const BLOCK = 512;
const HOLE = Buffer.alloc(2 ** 20);

type Header = Omit<PlainHeader, 'pax'> & {
  readonly byteOffset?: number;
  readonly pax?: Readonly<Record<string, string>> | null;
};

interface Layout {
  /** Where the stored data begins in the archive. */
  readonly start: number;
  readonly size: number;
  /** The offset and the length of each stretch of data, in turn. */
  readonly map: readonly number[];
}

/** Throws if the archive is cut short. */
export async function entriesOf(file: ImageFile): Promise<Entry[]> {
  const entries: Entry[] = [];
  try {
    for (let from: number | undefined = 0; from !== undefined; ) from = await list(file, from, entries);
  } catch (cause) {
    throw new Error(`The archive is cut short or damaged: ${(cause as Error).message}.`, { cause });
  }
  return entries;
}

/** Returns where to go on after a GNU sparse entry, whose longer header would derail the library. */
async function list(file: ImageFile, from: number, entries: Entry[]): Promise<number | undefined> {
  const input = Readable.from(file.chunks(from), { objectMode: false });
  const parser = extract();
  input.on('error', (error) => parser.destroy(error)).pipe(parser);
  try {
    for await (const entry of parser) {
      const header = entry.header as Header;
      const start = from + (header.byteOffset ?? 0);
      const name = header.pax?.['GNU.sparse.name'] ?? header.name;
      if (file.read(start - BLOCK, BLOCK).toString('latin1', 156, 157) === 'S') {
        const layout = gnuLayout(file, start);
        entries.push({ name, content: () => expanded(file, layout) });
        return layout.start + roundUp(header.size ?? 0, BLOCK);
      }
      const content = (): AsyncIterable<Uint8Array> => expanded(file, paxLayout(file, start, header));
      entries.push({ name, content: header.type === 'file' ? content : undefined });
      entry.resume();
    }
  } finally {
    input.destroy();
  }
  return undefined;
}

/** Octal, or binary after a marker bit. */
function numberAt(block: Buffer, at: number): number {
  if (block.readInt8(at) < 0) return Number(block.readBigUInt64BE(at + 4));
  return Number.parseInt(block.toString('latin1', at, at + 12), 8);
}

/** The header has room for four stretches, and each further block for 21. A flag after them says that more follow. */
function gnuLayout(file: ImageFile, afterHeader: number): Layout {
  const header = file.readExactly(afterHeader - BLOCK, BLOCK);
  const map: number[] = [];
  let start = afterHeader;
  for (let part = header.subarray(386, 483); ; start += BLOCK) {
    for (let at = 0; at < part.length - 1 && part[at] !== 0; at += 12) map.push(numberAt(part, at));
    if (part.at(-1) === 0) return { start, size: numberAt(header, 483), map };
    part = file.readExactly(start, 505);
  }
}

function paxLayout(file: ImageFile, start: number, { name, pax, size = 0 }: Header): Layout {
  const sparse = (key: string): string | undefined => pax?.[`GNU.sparse.${key}`];
  if (sparse('map')) return { start, size: Number(sparse('size')), map: String(sparse('map')).split(',').map(Number) };
  if (sparse('size')) throw new Error(`${name} is in tar's sparse format 0.0. Unpack it and give the disk itself.`);
  if (!sparse('major')) return { start, size, map: [0, size] };
  // Version 1 begins the data with the count of stretches and the map, a number to a line.
  let lines = [''];
  let end = start;
  for (; lines.length === 1 || lines.length - 1 <= 2 * Number(lines[0]); end += BLOCK)
    lines.push(...`${lines.pop()}${file.readExactly(end, BLOCK).toString('latin1')}`.split('\n'));
  lines = lines.slice(1, 1 + 2 * Number(lines[0]));
  return { start: end, size: Number(sparse('realsize')), map: lines.map(Number) };
}

async function* expanded(file: ImageFile, { start, size, map }: Layout): AsyncGenerator<Uint8Array> {
  let [stored, written] = [start, 0];
  for (let index = 0; index <= map.length; index += 2) {
    const [offset = size, length = 0] = map.slice(index, index + 2);
    if (!(offset >= written && length >= 0)) throw new Error('The archive has a damaged map of its sparse file.');
    for (; written < offset; written += HOLE.length) yield HOLE.subarray(0, offset - written);
    yield* file.chunks(stored, stored + length);
    stored += length;
    written = offset + length;
  }
}
