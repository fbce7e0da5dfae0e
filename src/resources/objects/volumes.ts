// steady_image and steady_disk.

import { randomBytes } from 'node:crypto';
import { parseChecksum } from '../../media/checksum.ts';
import { diskFields, imageFields, imageOutputs, volumeOutputs } from '../../objects/storage-fields.ts';
import type { Placement, Volume, VolumeReference } from '../../platforms/objects.ts';
import { type ObjectValue, UNKNOWN } from '../../plugin/api.ts';
import { attempt, type Findings } from '../../schema/inputs.ts';
import { listInWords, type Problem } from '../../schema/problem.ts';
import { formatSize } from '../../schema/units.ts';
import type { Kind } from './object-type.ts';

function outputsOf({ id, storage, host, size }: Volume): ObjectValue {
  return { id, current_storage: storage, current_host: host ?? null, capacity: size };
}

function referenceIn({ id, current_host: host }: ObjectValue): VolumeReference {
  return { id: String(id), host: typeof host === 'string' ? host : undefined };
}

function placementOf({ storage, host }: Required<Placement>): Placement {
  return { storage: storage || undefined, host: host || undefined };
}

/** Random, so that neither two configurations nor an object and its replacement can collide. */
function uniqueName(stem: string): string {
  return `${stem}-${randomBytes(4).toString('hex')}`;
}

function stemOf(url: string, file: string): string {
  const path = url ? new URL(url).pathname.replace(/%[0-9a-f]{2}/gi, '-') : file;
  const base = (path.split(/[\\/]/).at(-1) ?? '').replace(/(\.(img|raw|qcow2|iso|vmdk|ova|tar|gz|xz|zst|bz2))+$/i, '');
  return (base.match(/[a-z0-9]+/gi) ?? ['image']).join('-').slice(0, 60);
}

const ONE_SOURCE: Problem = { path: ['url'], message: 'Give exactly one of url and file.' };

const digestOf = (checksum: string): string => checksum && parseChecksum(checksum).digest;

export const image: Kind<typeof imageFields, Volume> = {
  noun: 'image',
  satisfies: 'volume',
  description: 'A disk image or ISO, fetched, verified and unpacked onto a storage.',
  fields: imageFields,
  outputs: imageOutputs,

  check({ url, file, checksum }) {
    const findings: Findings = { problems: [], unknown: [] };
    attempt(['checksum'], findings, () => digestOf(checksum));
    if (url && file) findings.problems.push(ONE_SOURCE);
    if (url && !(/^https?:\/\//i.test(url) && URL.canParse(url))) {
      findings.problems.push({ path: ['url'], message: 'This is no http or https URL. For a local path, use file.' });
    }
    return findings.problems;
  },
  checkNew: ({ url, file }) => (url || file ? [] : [ONE_SOURCE]),

  review({ before, after, changes, isKnown }) {
    const sameDigest = isKnown('checksum') && digestOf(after.checksum) === digestOf(before.checksum);
    const checksumDropped = isKnown('checksum') && !after.checksum;
    const content = sameDigest && after.checksum ? [] : (['url', 'file'] as const);
    const checksum = sameDigest || checksumDropped ? [] : (['checksum'] as const);
    return { replace: [...content, ...checksum, ...(['name', 'storage', 'host'] as const)].filter(changes) };
  },

  describe: (found) => ({ seen: { storage: found.storage }, outputs: { ...outputsOf(found), format: found.format } }),
  find: (state, { driver, operation }) => driver.services.images.find(referenceIn(state), operation),
  create({ url, file, checksum, name, ...place }, { driver, operation }) {
    const request = {
      source: url ? { url: new URL(url).href } : { file },
      checksum: checksum || undefined,
      name: name || uniqueName(stemOf(url, file)),
    };
    return driver.services.images.create({ ...request, ...placementOf(place) }, operation);
  },
  delete: (found, { driver, operation }) => driver.services.images.delete(found, operation),
};

export const disk: Kind<typeof diskFields, Volume> = {
  noun: 'disk',
  satisfies: 'volume',
  description: 'A disk that outlives VMs. A VM takes it with `attach`. No edit replaces it.',
  fields: diskFields,
  outputs: volumeOutputs,

  review({ before, after, changes, isKnown }) {
    // An unknown value is judged when the CLI plans again at apply.
    const fixed = (['name', 'storage', 'host', 'format'] as const).filter(
      (name) => changes(name) && after[name] !== '',
    );
    const problems: Problem[] = fixed.map((name) => ({
      path: [name],
      message: `A disk keeps its ${name} for life. Undo this edit, or make a second disk and copy the data.`,
    }));
    if (isKnown('size') && after.size < before.size) {
      const present = formatSize(before.size);
      problems.push({ path: ['size'], message: `The disk is ${present}, and never shrinks. Write that or more.` });
    }
    return { problems, outputs: changes('size') ? { capacity: UNKNOWN } : undefined };
  },

  describe: (found) => ({
    seen: {
      size: found.size,
      storage: found.storage,
      format: (['raw', 'qcow2', 'vmdk'] as const).find((format) => format === found.format),
    },
    outputs: outputsOf(found),
  }),
  find: (state, { driver, operation }) => driver.services.disks.find(referenceIn(state), operation),
  create({ name, size, format, ...place }, { driver, operation }) {
    const request = { name: name || uniqueName('disk'), size, format: format || undefined };
    return driver.services.disks.create({ ...request, ...placementOf(place) }, operation);
  },
  update: async (found, { size }, { driver, operation }) =>
    size > found.size ? driver.services.disks.grow(found, size, operation) : found,
  async delete(found, { driver, operation }) {
    const holders = await driver.services.disks.holders(found, operation);
    if (holders.length > 0) {
      throw new Error(
        `It is still attached to ${listInWords(holders)}. Detach it in one apply, and delete it in the next.`,
      );
    }
    await driver.services.disks.delete(found, operation);
  },
};
