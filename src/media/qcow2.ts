import { inflateRawSync } from 'node:zlib';
import { roundUp } from '../schema/units.ts';
import { zstdDecoder } from './decompress.ts';
import type { ImageFile, ScratchFile } from './files.ts';
import {
  cutShort,
  GRAIN,
  type Grain,
  mustReach,
  padTo,
  readPart,
  rememberLast,
  SECTOR,
  type Seekable,
  unpacked,
  type VirtualDisk,
} from './virtual-disk.ts';

const CORRUPT = 2n;
const EXTERNAL_DATA = 4n;
const ZSTD = 8n;
const EXTENDED_L2 = 16n;
const OFFSET_MASK = 0x00ff_ffff_ffff_fe00n;
const READS_AS_ZERO = 1n;
const COMPRESSED = 1n << 62n;
const SOLE_OWNER = 1n << 63n;
/** QEMU opens no image with a larger top table. */
const LARGEST_TABLE = 32 * 2 ** 20;
const SUBCLUSTERS = 32;

export interface Qcow2Header {
  readonly size: number;
  readonly clusterBits: number;
  readonly l1Entries: number;
  readonly l1Offset: number;
  readonly features: bigint;
}

/** Refuses an image that names another file, since the host would open that file for the guest. */
export function readQcow2Header(head: Buffer): Qcow2Header {
  const refuse = (problem: string): Error => new Error(`The qcow2 image ${problem}.`);
  if (head.length < 104) throw refuse('is cut short');
  const version = head.readUInt32BE(4);
  const clusterBits = head.readUInt32BE(20);
  if (version !== 2 && version !== 3) throw refuse(`has version ${version}, not 2 or 3`);
  const features = version === 3 ? head.readBigUInt64BE(72) : 0n;
  const flatten = 'Flatten it with `qemu-img convert -O qcow2`';
  if (head.readBigUInt64BE(8) !== 0n) throw refuse(`depends on a backing file. ${flatten}`);
  if (features & EXTERNAL_DATA) throw refuse(`keeps its data in an external file. ${flatten}`);
  if (head.readUInt32BE(32) !== 0) throw refuse('is encrypted');
  if (features & CORRUPT || clusterBits < 9 || clusterBits > 21) throw refuse('is damaged');
  return {
    size: Number(head.readBigUInt64BE(24)),
    clusterBits,
    l1Entries: head.readUInt32BE(36),
    l1Offset: Number(head.readBigUInt64BE(40)),
    features,
  };
}

export async function qcow2Disk(file: ImageFile): Promise<VirtualDisk> {
  const header = readQcow2Header(file.read(0, SECTOR));
  const { size, clusterBits, l1Entries, l1Offset, features } = header;
  if (features & EXTENDED_L2) {
    throw new Error('A qcow2 image with subclusters cannot be converted. Rewrite it with `qemu-img convert -O qcow2`.');
  }
  const blockSize = 2 ** clusterBits;
  const perTable = blockSize / 8;
  const inflate = await inflater(header);
  const table = rememberLast((index) => {
    const offset = index < l1Entries ? file.readExactly(l1Offset + index * 8, 8).readBigUInt64BE() & OFFSET_MASK : 0n;
    return offset === 0n ? undefined : file.readExactly(Number(offset), blockSize);
  });

  const block = (index: number): Buffer | undefined => {
    const entry = table(Math.floor(index / perTable))?.readBigUInt64BE((index % perTable) * 8) ?? 0n;
    if (entry & COMPRESSED) return unpacked('qcow2', () => inflate(file.read(...packedRange(entry, clusterBits))));
    const offset = Number(entry & OFFSET_MASK);
    if (offset === 0 || entry & READS_AS_ZERO) return undefined;
    return file.readExactly(offset, Math.min(blockSize, size - index * blockSize));
  };
  return { size, blockSize, block };
}

/** Follows the tables, and throws if they or the clusters they name lie beyond the file's end. */
export async function checkQcow2(image: Seekable): Promise<void> {
  const head = await image.read(0, SECTOR);
  const header = readQcow2Header(head);
  const cluster = 2 ** header.clusterBits;
  /** The tables that a top table names, each with its place there. */
  const tablesIn = async (position: number, length: number): Promise<Map<number, number>> => {
    if (length > LARGEST_TABLE) throw new Error('The qcow2 image is damaged.');
    const top = await readPart(image, position, length, 'qcow2');
    const tables = new Map<number, number>();
    for (let at = 0; at < length; at += 8) {
      const offset = Number(top.readBigUInt64BE(at) & OFFSET_MASK);
      if (offset === 0) continue;
      if (offset % cluster !== 0) throw new Error('The qcow2 image is damaged.');
      mustReach(image, offset + cluster, 'qcow2');
      tables.set(offset, at / 8);
    }
    return tables;
  };
  const [refcounts, refcountClusters] = [Number(head.readBigUInt64BE(48)), head.readUInt32BE(56)];
  const [snapshots, snapshotTable] = [head.readUInt32BE(60), Number(head.readBigUInt64BE(64))];
  if (snapshots > 0) mustReach(image, snapshotTable + snapshots * 40, 'qcow2');
  await tablesIn(refcounts, refcountClusters * cluster);
  for (const [offset, index] of await tablesIn(header.l1Offset, header.l1Entries * 8)) {
    await checkClusters(image, header, await image.read(offset, cluster), index);
  }
}

async function checkClusters(image: Seekable, header: Qcow2Header, table: Buffer, tableIndex: number): Promise<void> {
  const cluster = 2 ** header.clusterBits;
  const width = header.features & EXTENDED_L2 ? 16 : 8;
  for (let at = 0; at < cluster; at += width) {
    const entry = table.readBigUInt64BE(at);
    if (entry & COMPRESSED) {
      const [offset, length] = packedRange(entry, header.clusterBits);
      if (offset + length <= image.length) continue;
      // The file may end inside the last sector of its last cluster, so only unpacking that tells.
      mustReach(image, offset + 1, 'qcow2');
      const [inflate, packed] = [await inflater(header), await image.read(offset, length)];
      try {
        inflate(packed);
      } catch {
        throw cutShort('qcow2', 'it ends inside a compressed cluster');
      }
    } else if (entry & OFFSET_MASK && !(entry & READS_AS_ZERO)) {
      const subclusters = width === 16 ? SUBCLUSTERS - Math.clz32(table.readUInt32BE(at + 12)) : SUBCLUSTERS;
      const start = ((tableIndex * cluster + at) / width) * cluster;
      const used = Math.min((cluster / SUBCLUSTERS) * subclusters, header.size - start);
      if (used > 0) mustReach(image, Number(entry & OFFSET_MASK) + used, 'qcow2');
    }
  }
}

function packedRange(entry: bigint, clusterBits: number): [offset: number, length: number] {
  const offsetBits = 62 - (clusterBits - 8);
  const offset = Number(BigInt.asUintN(offsetBits, entry));
  const sectors = Number(BigInt.asUintN(62, entry) >> BigInt(offsetBits)) + 1;
  return [offset, sectors * SECTOR - (offset % SECTOR)];
}

async function inflater({ clusterBits, features }: Qcow2Header): Promise<(packed: Buffer) => Buffer> {
  const cluster = 2 ** clusterBits;
  if (!(features & ZSTD)) return (packed) => inflateRawSync(packed, { maxOutputLength: cluster });
  const unzstd = await zstdDecoder();
  return (packed) => {
    const parts: Uint8Array[] = [];
    let length = 0;
    for (const part of unzstd([packed.subarray(0, zstdFrameLength(packed))])) {
      length += part.length;
      if (length > cluster) throw new Error('it is larger than a cluster');
      parts.push(part);
    }
    return Buffer.concat(parts, cluster);
  };
}

/** A cluster's length is known only to the sector, and the decoder would read on into its neighbour. */
function zstdFrameLength(data: Buffer): number {
  const flags = data.readUInt8(4);
  const singleSegment = (flags >> 5) & 1;
  const sizeBytes = flags >> 6 ? 2 ** (flags >> 6) : singleSegment;
  const dictionaryBytes = (1 << (flags & 3)) >> 1;
  let position = 6 - singleSegment + dictionaryBytes + sizeBytes;
  for (let last = false; !last; ) {
    const header = data.readUIntLE(position, 3);
    const isRun = ((header >> 1) & 3) === 1;
    position += 3 + (isRun ? 1 : header >> 3);
    last = (header & 1) === 1;
  }
  return position + (flags & 4);
}

/** Writes version 3: the header, then data with each table after its clusters, then the top table and refcounts. */
export async function writeQcow2(size: number, grains: AsyncIterable<Grain>, out: ScratchFile): Promise<void> {
  const perTable = GRAIN / 8;
  const append = async (data: Buffer): Promise<bigint> => {
    const offset = Math.max(out.length, GRAIN);
    await out.write(padTo(data, GRAIN), offset);
    return BigInt(offset);
  };
  const l1 = Buffer.alloc(Math.ceil(size / GRAIN / perTable) * 8);
  let l2: { index: number; entries: Buffer } | undefined;
  const flush = async (): Promise<void> => {
    if (l2) l1.writeBigUInt64BE((await append(l2.entries)) | SOLE_OWNER, l2.index * 8);
  };
  for await (const { index, data } of grains) {
    const tableIndex = Math.floor(index / perTable);
    if (l2?.index !== tableIndex) {
      await flush();
      l2 = { index: tableIndex, entries: Buffer.alloc(GRAIN) };
    }
    l2.entries.writeBigUInt64BE((await append(data)) | SOLE_OWNER, (index % perTable) * 8);
  }
  await flush();
  const l1Offset = await append(l1);

  // Every cluster is used once, those that hold the counts included. One table cluster covers 16 TiB.
  const perBlock = GRAIN / 2;
  const others = out.length / GRAIN + 1;
  const blocks = Math.ceil(others / (perBlock - 1));
  const refcountTable = Buffer.alloc(GRAIN);
  for (let block = 0; block < blocks; block++) {
    const counts = Buffer.alloc(2 * Math.min(perBlock, others + blocks - block * perBlock), Buffer.of(0, 1));
    refcountTable.writeBigUInt64BE(await append(counts), block * 8);
  }

  const header = Buffer.alloc(SECTOR);
  header.write('QFI\xfb', 'latin1');
  header.writeUInt32BE(3, 4);
  header.writeUInt32BE(Math.log2(GRAIN), 20);
  header.writeBigUInt64BE(BigInt(roundUp(size, SECTOR)), 24);
  header.writeUInt32BE(l1.length / 8, 36);
  header.writeBigUInt64BE(l1Offset, 40);
  header.writeBigUInt64BE(await append(refcountTable), 48);
  header.writeUInt32BE(1, 56); // clusters in the refcount table
  header.writeUInt32BE(4, 96); // counts of 2^4 bits
  header.writeUInt32BE(104, 100); // length of this header
  await out.write(header, 0);
  await out.finish();
}
