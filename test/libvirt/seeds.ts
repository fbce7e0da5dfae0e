import { readFile, writeFile } from 'node:fs/promises';
import { readSeed } from '../../src/sandbox/storage/seed-iso.ts';
import { cidata, type Seeds } from '../support/seeds.ts';
import { IMAGES, storedXml, virsh } from './virsh.ts';

export const seeds: Seeds = {
  async of(name) {
    const files = [...(await storedXml(name)).matchAll(/<source file='([^']*\.iso)'/g)];
    return (await Promise.all(files.map(async ([, path]) => readSeed(await readFile(path))))).filter(Boolean);
  },
  async giveForeign(name, files) {
    const path = `${IMAGES}/${name}-init.iso`;
    await writeFile(path, cidata(files));
    await virsh('attach-disk', name, path, 'sdz', '--type', 'cdrom', '--targetbus', 'sata', '--config');
  },
};
