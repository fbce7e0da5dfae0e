import { promisify } from 'node:util';
import { deflate, inflateSync } from 'node:zlib';
import { roundUp } from '../schema/units.ts';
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

const CHECKS_NEWLINES = 1;
const COMPRESSED = 1 << 16;
const HAS_MARKERS = 1 << 17;
const DIRECTORY_AT_END = 0xffff_ffff_ffff_ffffn;
const PER_TABLE = 512;
const MARKER = { end: 0, table: 1, directory: 2, footer: 3 } as const;

export interface VmdkHeader {
  readonly size: number;
  readonly streamOptimized: boolean;
}

/** Refuses a disk that is not whole in this one file. */
export function readVmdkHeader(head: Buffer): VmdkHeader {
  if (head.length < SECTOR) throw new Error('The VMDK image is cut short.');
  const [start, length] = [bytesAt(head, 28), bytesAt(head, 36)];
  if (head.length < Math.min(start + length, GRAIN)) throw cutShort('VMDK', 'it ends inside its descriptor');
  const descriptor = head.toString('latin1', start, start + length);
  const type = /^[ \t]*createType\s*=\s*"(\w+)"/m.exec(descriptor)?.[1];
  const size = bytesAt(head, 12);
  const fix = 'Rewrite it with `qemu-img convert -O vmdk -o subformat=streamOptimized`.';
  if (/parentFileNameHint/.test(descriptor) || /^[ \t]*parentCID\s*=\s*(?!\s|f{8})/im.test(descriptor)) {
    throw new Error(`The VMDK image depends on a parent disk. ${fix}`);
  }
  if (size === 0 || (type !== 'streamOptimized' && type !== 'monolithicSparse')) {
    throw new Error(`The VMDK image keeps data in other files. ${fix}`);
  }
  return { size, streamOptimized: type === 'streamOptimized' && (head.readUInt32LE(8) & COMPRESSED) !== 0 };
}

export function vmdkDisk(file: ImageFile): VirtualDisk {
  const first = file.readExactly(0, SECTOR);
  const atEnd = first.readBigUInt64LE(56) === DIRECTORY_AT_END;
  const header = atEnd ? file.readExactly(Math.max(0, file.length - 2 * SECTOR), SECTOR) : first;
  const { size, blockSize } = geometryOf(header);
  const table = rememberLast((index) => {
    const sector = file.readExactly(bytesAt(header, 56) + index * 4, 4).readUInt32LE();
    return sector === 0 ? undefined : file.readExactly(sector * SECTOR, PER_TABLE * 4);
  });
  const block = (index: number): Buffer | undefined => {
    const sector = table(Math.floor(index / PER_TABLE))?.readUInt32LE((index % PER_TABLE) * 4) ?? 0;
    if (sector <= 1) return undefined; // 1 marks a grain of zeros
    const offset = sector * SECTOR;
    if (!(header.readUInt32LE(8) & COMPRESSED)) {
      return file.readExactly(offset, Math.min(blockSize, size - index * blockSize));
    }
    const length = Math.min(file.readExactly(offset + 8, 4).readUInt32LE(), 2 * blockSize);
    const packed = file.readExactly(offset + 12, length);
    return unpacked('VMDK', () => inflateSync(packed, { maxOutputLength: blockSize }));
  };
  return { size, blockSize, block };
}

function geometryOf(header: Buffer): { size: number; blockSize: number } {
  const [size, blockSize, perTable] = [bytesAt(header, 12), bytesAt(header, 20), header.readUInt32LE(44)];
  const plausible = Number.isInteger(Math.log2(blockSize)) && blockSize <= 2 ** 24 && perTable === PER_TABLE;
  if (header.toString('latin1', 0, 4) !== 'KDMV' || !plausible) {
    throw new Error('The VMDK image is damaged or cut short.');
  }
  return { size, blockSize };
}

/** Throws if the footer is missing, or if the tables or the grains they name lie beyond the file's end. */
export async function checkVmdk(image: Seekable): Promise<void> {
  const header = await image.read(0, SECTOR);
  if (header.readBigUInt64LE(56) === DIRECTORY_AT_END) return checkFooter(image);
  const { size, blockSize } = geometryOf(header);
  const directory = await readPart(image, bytesAt(header, 56), Math.ceil(size / blockSize / PER_TABLE) * 4, 'VMDK');
  let last = { offset: 0, index: 0 };
  for (let tableIndex = 0; tableIndex < directory.length / 4; tableIndex++) {
    const position = directory.readUInt32LE(tableIndex * 4) * SECTOR;
    if (position === 0) continue;
    const table = await readPart(image, position, PER_TABLE * 4, 'VMDK');
    for (let entry = 0; entry < PER_TABLE; entry++) {
      const offset = table.readUInt32LE(entry * 4) * SECTOR;
      if (offset > last.offset) last = { offset, index: tableIndex * PER_TABLE + entry };
    }
  }
  if (last.offset <= SECTOR) return;
  const length =
    header.readUInt32LE(8) & COMPRESSED
      ? 12 + (await readPart(image, last.offset, 12, 'VMDK')).readUInt32LE(8)
      : Math.min(blockSize, size - last.index * blockSize);
  mustReach(image, last.offset + length, 'VMDK');
}

/** The footer is written last, before an end marker. Padding may follow. */
async function checkFooter(image: Seekable): Promise<void> {
  const start = Math.max(SECTOR, roundUp(image.length, SECTOR) - 2 * GRAIN);
  const tail = await image.read(start, image.length - start);
  for (let at = 0; at + 3 * SECTOR <= tail.length; at += SECTOR) {
    const isMarked = tail.readUInt32LE(at + 12) === MARKER.footer;
    if (isMarked && tail.toString('latin1', at + SECTOR, at + SECTOR + 4) === 'KDMV') return;
  }
  throw cutShort('VMDK', 'its footer is missing');
}

/** The one form of disk that vSphere imports. Its capacity is rounded up to whole mebibytes, as ESXi's are. */
export async function writeStreamOptimized(
  size: number,
  grains: AsyncIterable<Grain>,
  out: ScratchFile,
): Promise<void> {
  const sectors = roundUp(size, 2 ** 20) / SECTOR;
  const append = async (data: Buffer): Promise<number> => {
    const sector = out.length / SECTOR;
    await out.write(padTo(data, SECTOR));
    return sector;
  };
  const appendMarked = async (type: number, data: Buffer): Promise<number> => {
    const marker = Buffer.alloc(SECTOR);
    marker.writeUInt32LE(Math.ceil(data.length / SECTOR), 0);
    marker.writeUInt32LE(type, 12);
    await append(marker);
    return append(data);
  };

  await append(padTo(Buffer.concat([sparseHeader(sectors, DIRECTORY_AT_END), descriptorFor(sectors)]), GRAIN));
  const directory = Buffer.alloc(Math.ceil((sectors * SECTOR) / GRAIN / PER_TABLE) * 4);
  let table: { index: number; entries: Buffer } | undefined;
  const flush = async (): Promise<void> => {
    if (table) directory.writeUInt32LE(await appendMarked(MARKER.table, table.entries), table.index * 4);
  };
  for await (const { index, data } of grains) {
    const tableIndex = Math.floor(index / PER_TABLE);
    if (table?.index !== tableIndex) {
      await flush();
      table = { index: tableIndex, entries: Buffer.alloc(PER_TABLE * 4) };
    }
    const packed = await promisify(deflate)(data, { level: 1 });
    const marker = Buffer.alloc(12);
    marker.writeBigUInt64LE(BigInt((index * GRAIN) / SECTOR));
    marker.writeUInt32LE(packed.length, 8);
    table.entries.writeUInt32LE(await append(Buffer.concat([marker, packed])), (index % PER_TABLE) * 4);
  }
  await flush();
  const directorySector = await appendMarked(MARKER.directory, directory);
  await appendMarked(MARKER.footer, sparseHeader(sectors, BigInt(directorySector)));
  await appendMarked(MARKER.end, Buffer.alloc(0));
  await out.finish();
}

function sparseHeader(sectors: number, directorySector: bigint): Buffer {
  const header = Buffer.alloc(SECTOR);
  header.write('KDMV');
  header.writeUInt32LE(3, 4);
  header.writeUInt32LE(CHECKS_NEWLINES | COMPRESSED | HAS_MARKERS, 8);
  header.writeBigUInt64LE(BigInt(sectors), 12);
  header.writeUInt32LE(GRAIN / SECTOR, 20);
  header.writeUInt32LE(1, 28); // the descriptor's sector
  header.writeUInt32LE(1, 36); // and its length
  header.writeUInt32LE(PER_TABLE, 44);
  header.writeBigUInt64LE(directorySector, 56);
  header.writeUInt32LE(GRAIN / SECTOR, 64); // sectors before the first grain
  header.write('\n \r\n', 73);
  header.writeUInt16LE(1, 77); // deflate
  return header;
}

function descriptorFor(sectors: number): Buffer {
  return Buffer.from(`# Disk DescriptorFile
version=1
CID=fffffffe
parentCID=ffffffff
createType="streamOptimized"

RDONLY ${sectors} SPARSE "disk.vmdk"

ddb.adapterType = "lsilogic"
ddb.geometry.cylinders = "${Math.min(65535, Math.ceil(sectors / (255 * 63)))}"
ddb.geometry.heads = "255"
ddb.geometry.sectors = "63"
ddb.virtualHWVersion = "4"
`);
}

function bytesAt(header: Buffer, field: number): number {
  return Number(header.readBigUInt64LE(field)) * SECTOR;
}
