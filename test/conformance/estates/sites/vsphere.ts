import { statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Ref } from '../../../../src/platforms/vsphere/wire/data.ts';
import type { Json } from '../../../support/cli-output.ts';
import { admin } from '../../../vsphere/platform.ts';
import { platform } from '../../platform.ts';
import type { Site } from '../site.ts';

/** A snapshot's delta stands for the disk beneath it, in the same directory. */
function chainOf({ file, parents }: Json): string[] {
  const all = [file, ...(parents ?? [])];
  return all.filter((each, at) => !all[at + 1] || dirname(all[at + 1]) !== dirname(each));
}

const directories = new Map<string, string>();

/** Where the simulator keeps a file. */
async function localPath(volume: string) {
  const [, datastore, file] = /^\[(.*?)\] (.*)$/.exec(volume);
  if (!directories.has(datastore)) {
    const { summary } = await admin.read((await admin.entity('datastore', datastore)).ref, 'summary');
    directories.set(datastore, summary.url);
  }
  return join(directories.get(datastore), file);
}

async function markOn(volume: string) {
  const file = statSync(await localPath(volume), { throwIfNoEntry: false });
  if (!file) return undefined;
  return volume.endsWith('.vmdk')
    ? ((await platform.data.markOn(volume)) ?? 'blank')
    : `${file.ino} ${file.birthtimeMs}`;
}

export const site: Site = {
  async guests(prefix) {
    const vms: Json[] = await admin.control('GET', 'vms');
    return vms
      .filter(({ name }) => name.startsWith(prefix))
      .map(({ id, name, power, template, disks, cdroms, snapshots, config }) => ({
        uuid: config.instanceUuid,
        name,
        isRunning: power === 'on',
        isTemplate: template,
        disks: Object.fromEntries(Object.entries(disks).map(([at, disk]) => [at.replace('0:', ''), chainOf(disk)])),
        media: Object.values<string>(cdroms).filter(Boolean),
        snapshots,
        definition: JSON.stringify(config),
        async remove() {
          const ref = new Ref('VirtualMachine', id);
          if (power !== 'off') await admin.task('PowerOffVM_Task', ref);
          await admin.task('Destroy_Task', ref);
        },
      }));
  },
  markOn,
  mark: (volume) => (volume.endsWith('.vmdk') ? platform.data.mark(volume) : markOn(volume)),
};
