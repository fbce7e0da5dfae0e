// An ISO 9660 image of a few files, with Joliet and Rock Ridge names. Equal input gives equal bytes.

import { posix } from 'node:path';

export const SECTOR = 2048;
export const FIRST_DESCRIPTOR = 16;
const FIRST_DIRECTORY = 23;
/** Readers that look ahead give up on an image that ends right after its directories. */
const PADDING_SECTORS = 16;
const EPOCH = Buffer.from([70, 1, 1, 0, 0, 0, 0]);

/** One view of the directories, each of which takes a sector. */
interface Tree {
  readonly joliet: boolean;
  readonly pathTable: number;
  readonly root: number;
  /** Their paths, parents first. The root is `.`. */
  readonly folders: readonly string[];
}

interface Entry {
  readonly path: string;
  readonly data: Uint8Array;
  readonly sector: number;
}

export function buildIso(label: string, files: Readonly<Record<string, string | Uint8Array>>): Buffer {
  const above = (path: string): string[] => (path === '.' ? [] : [...above(posix.dirname(path)), posix.dirname(path)]);
  const folders = [...new Set(Object.keys(files).sort().flatMap(above))];
  const trees: Tree[] = [
    { joliet: false, pathTable: 19, root: FIRST_DIRECTORY, folders },
    { joliet: true, pathTable: 21, root: FIRST_DIRECTORY + folders.length, folders },
  ];
  let next = FIRST_DIRECTORY + trees.length * folders.length;
  const entries = Object.entries(files).map(([path, content]): Entry => {
    const entry = { path, data: Buffer.from(content), sector: next };
    next += Math.ceil(entry.data.length / SECTOR);
    return entry;
  });
  const sectors = next + PADDING_SECTORS;
  const image = Buffer.alloc(sectors * SECTOR);
  const put = (sector: number, data: Uint8Array): void => image.set(data, sector * SECTOR);

  trees.forEach((tree, index) => {
    put(FIRST_DESCRIPTOR + index, volumeDescriptor(tree, label, sectors));
    put(tree.pathTable, pathTable(tree, 'LE'));
    put(tree.pathTable + 1, pathTable(tree, 'BE'));
    for (const folder of folders) put(sectorOf(tree, folder), directory(tree, folder, entries));
  });
  put(FIRST_DESCRIPTOR + trees.length, Buffer.from('\xffCD001\x01', 'latin1'));
  for (const entry of entries) put(entry.sector, entry.data);
  return image;
}

function sectorOf({ root, folders }: Tree, folder: string): number {
  return root + folders.indexOf(folder);
}

function storedName(tree: Tree, path: string, isDirectory: boolean): Buffer {
  const name = posix.basename(path);
  return encode(
    tree,
    tree.joliet ? name : `${name.toUpperCase().replace(/[^A-Z0-9]/g, '_')}${isDirectory ? '' : '.;1'}`,
  );
}

function pathTable(tree: Tree, order: 'LE' | 'BE'): Buffer {
  const rows = tree.folders.map((folder) => {
    const name = folder === '.' ? Buffer.of(0) : storedName(tree, folder, true);
    const head = Buffer.alloc(8);
    head[0] = name.length;
    head[`writeUInt32${order}`](sectorOf(tree, folder), 2);
    head[`writeUInt16${order}`](tree.folders.indexOf(posix.dirname(folder)) + 1, 6);
    return Buffer.concat([head, name, Buffer.alloc(name.length % 2)]);
  });
  return Buffer.concat(rows);
}

function volumeDescriptor(tree: Tree, label: string, sectors: number): Buffer {
  const out = Buffer.alloc(SECTOR);
  const text = (value: string, start: number, end: number): void => {
    encode(tree, value.padEnd(end - start)).copy(out, start, 0, end - start);
  };
  out.write(`${tree.joliet ? '\x02' : '\x01'}CD001\x01`, 'latin1');
  text('', 8, 40);
  text(label, 40, 72);
  out.set(bothEndian(sectors, 4), 80);
  if (tree.joliet) out.write('%/E', 88);
  out.set(
    Buffer.concat([
      bothEndian(1, 2),
      bothEndian(1, 2),
      bothEndian(SECTOR, 2),
      bothEndian(pathTable(tree, 'LE').length, 4),
    ]),
    120,
  );
  out.writeUInt32LE(tree.pathTable, 140);
  out.writeUInt32BE(tree.pathTable + 1, 148);
  out.set(record(Buffer.of(0), tree.root, SECTOR, true), 156);
  text('', 190, 813);
  for (let date = 0; date < 4; date++) out.write('0'.repeat(16), 813 + 17 * date);
  out[881] = 1;
  return out;
}

function directory(tree: Tree, folder: string, entries: readonly Entry[]): Buffer {
  const rockRidge = (...fields: Buffer[]): Buffer[] => (tree.joliet ? [] : fields);
  const announce = folder === '.' ? [extension('SP', Buffer.of(0xbe, 0xef, 0))] : [];
  const identify = folder === '.' ? [extension('ER', Buffer.of(10, 0, 0, 1), Buffer.from('RRIP_1991A'))] : [];
  const children = [
    ...tree.folders.slice(1).map((path) => ({ path, sector: sectorOf(tree, path), size: SECTOR, isDirectory: true })),
    ...entries.map(({ path, sector, data }) => ({ path, sector, size: data.length, isDirectory: false })),
  ];
  const records = Buffer.concat([
    record(
      Buffer.of(0),
      sectorOf(tree, folder),
      SECTOR,
      true,
      rockRidge(...announce, permissions(0o40555), ...identify),
    ),
    record(Buffer.of(1), sectorOf(tree, posix.dirname(folder)), SECTOR, true, rockRidge(permissions(0o40555))),
    ...children
      .filter(({ path }) => posix.dirname(path) === folder)
      .sort((a, b) => (a.path < b.path ? -1 : 1))
      .map(({ path, sector, size, isDirectory }) => {
        const fullName = extension('NM', Buffer.of(0), Buffer.from(posix.basename(path)));
        const mode = permissions(isDirectory ? 0o40555 : 0o100444);
        return record(storedName(tree, path, isDirectory), sector, size, isDirectory, rockRidge(mode, fullName));
      }),
  ]);
  if (records.length > SECTOR) throw new Error('A seed image cannot hold this many files.');
  return records;
}

function record(name: Buffer, sector: number, size: number, isDirectory: boolean, extensions: Buffer[] = []): Buffer {
  const even = (data: Buffer): Buffer => Buffer.concat([data, Buffer.alloc(data.length % 2)]);
  const head = Buffer.concat([
    Buffer.alloc(2),
    bothEndian(sector, 4),
    bothEndian(size, 4),
    EPOCH,
    Buffer.of(isDirectory ? 2 : 0, 0, 0),
    bothEndian(1, 2),
    Buffer.of(name.length),
    name,
  ]);
  const out = even(Buffer.concat([even(head), ...extensions]));
  out[0] = out.length;
  return out;
}

function extension(signature: string, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  return Buffer.concat([Buffer.from(signature), Buffer.of(body.length + 4, 1), body]);
}

function permissions(mode: number): Buffer {
  const [links, owner, group] = [1, 0, 0];
  return extension('PX', ...[mode, links, owner, group].map((value) => bothEndian(value, 4)));
}

function encode(tree: Tree, text: string): Buffer {
  return tree.joliet ? Buffer.from(text, 'utf16le').swap16() : Buffer.from(text, 'latin1');
}

function bothEndian(value: number, width: 2 | 4): Buffer {
  const out = Buffer.alloc(2 * width);
  out.writeUIntLE(value, 0, width);
  out.writeUIntBE(value, width, width);
  return out;
}
