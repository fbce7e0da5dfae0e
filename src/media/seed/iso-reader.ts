// The files of a small ISO 9660 image, under their Joliet or Rock Ridge names.

import { FIRST_DESCRIPTOR, SECTOR } from './iso.ts';

const ROOT_RECORD = 156;
const SHORTEST_RECORD = 34;
const [PRIMARY, JOLIET] = [1, 2];
/** Bounds the work that a damaged image can cause. */
const MOST_ENTRIES = 256;

function extent(image: Buffer, record: Buffer): Buffer {
  const start = record.readUInt32LE(2) * SECTOR;
  return image.subarray(start, start + record.readUInt32LE(10));
}

function* recordsIn(directory: Buffer): Generator<Buffer> {
  for (let at = 0; at < directory.length; ) {
    const record = directory.subarray(at, at + (directory[at] ?? 0));
    // No record crosses into the next sector.
    at += record.length < SHORTEST_RECORD ? SECTOR - (at % SECTOR) : record.length;
    if (record.length >= SHORTEST_RECORD && !(record[32] === 1 && Number(record[33]) < 2)) yield record;
  }
}

function nameOf(record: Buffer, isJoliet: boolean): string {
  const name = record.subarray(33, 33 + record.readUInt8(32));
  const rockRidge = isJoliet ? -1 : record.indexOf('NM', 33 + name.length);
  if (rockRidge >= 0) return record.toString('utf8', rockRidge + 5, rockRidge + (record[rockRidge + 2] ?? 0));
  const text = isJoliet
    ? Buffer.from(name.subarray(0, name.length & ~1))
        .swap16()
        .toString('utf16le')
    : name.toString('latin1').toLowerCase();
  return text.replace(/\.?;1$/, '');
}

/** Undefined unless it is an ISO with such a label. */
export function readIso(image: Buffer, labels: RegExp): { label: string; files: Record<string, Buffer> } | undefined {
  const descriptors = new Map<number | undefined, Buffer>();
  for (
    let at = FIRST_DESCRIPTOR * SECTOR;
    at + SECTOR <= image.length && image.toString('latin1', at + 1, at + 6) === 'CD001';
    at += SECTOR
  )
    descriptors.set(image[at], image.subarray(at, at + SECTOR));
  const [primary, joliet] = [descriptors.get(PRIMARY), descriptors.get(JOLIET)];
  const label = primary?.toString('latin1', 40, 72).replace(/[ \0]+$/, '') ?? '';
  if (!primary || !labels.test(label)) return undefined;

  const files = new Map<string, Buffer>();
  const directories = new Map([['', extent(image, (joliet ?? primary).subarray(ROOT_RECORD))]]);
  for (const [prefix, directory] of directories) {
    for (const record of recordsIn(directory)) {
      if (files.size + directories.size > MOST_ENTRIES)
        throw new Error('The seed CD has too many files for Steady to read.');
      const path = prefix + nameOf(record, joliet !== undefined);
      if (record.readUInt8(25) & 2) directories.set(`${path}/`, extent(image, record));
      else files.set(path, extent(image, record));
    }
  }
  return { label, files: Object.fromEntries(files) };
}
