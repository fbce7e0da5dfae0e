const SECTOR = 2048;
const FIRST_DESCRIPTOR = 16 * SECTOR;
const ROOT_RECORD = 156;
const DEEPEST = 2;
const PRIMARY = 1;
const JOLIET = 2;

/** The files of an ISO 9660 image with the label of a seed, by path, as a guest would find them. */
export function readSeed(image: Buffer): Record<string, string> | undefined {
  const descriptors = new Map<number | undefined, Buffer>();
  for (let at = FIRST_DESCRIPTOR; image.toString('latin1', at + 1, at + 6) === 'CD001'; at += SECTOR) {
    if (at + SECTOR <= image.length) descriptors.set(image[at], image.subarray(at, at + SECTOR));
  }
  const primary = descriptors.get(PRIMARY);
  if (!primary || !/^(cidata|CIDATA|config-2|ignition|combustion)[ \0]*$/.test(primary.toString('latin1', 40, 72)))
    return undefined;
  const joliet = descriptors.get(JOLIET);
  return Object.fromEntries(filesIn(image, (joliet ?? primary).subarray(ROOT_RECORD), joliet !== undefined, ''));
}

function filesIn(image: Buffer, directory: Buffer, joliet: boolean, prefix: string): [string, string][] {
  const root = extent(image, directory);
  const files: [string, string][] = [];
  for (let at = 0; at < root.length; ) {
    const record = root.subarray(at, at + (root[at] ?? 0));
    if (record.length < 34) {
      at += SECTOR - (at % SECTOR);
      continue;
    }
    at += record.length;
    const isDirectory = (record.readUInt8(25) & 2) !== 0;
    const path = prefix + nameOf(record, joliet);
    const isBelow = record.readUInt8(32) > 1 && prefix.split('/').length <= DEEPEST;
    if (!isDirectory) files.push([path, extent(image, record).toString()]);
    else if (isBelow) files.push(...filesIn(image, record, joliet, `${path}/`));
  }
  return files;
}

function extent(image: Buffer, record: Buffer): Buffer {
  const start = record.readUInt32LE(2) * SECTOR;
  return image.subarray(start, start + record.readUInt32LE(10));
}

function nameOf(record: Buffer, joliet: boolean): string {
  const name = record.subarray(33, 33 + record.readUInt8(32));
  if (joliet) return new TextDecoder('utf-16be').decode(name).replace(/\.?;1$/, '');
  const rockRidge = record.indexOf('NM', 33 + name.length);
  if (rockRidge >= 0) return record.toString('utf8', rockRidge + 5, rockRidge + (record[rockRidge + 2] ?? 0));
  return name
    .toString('latin1')
    .replace(/\.?;1$/, '')
    .toLowerCase();
}
