import { fail } from '../errors.ts';
import type { StorageOptions } from '../types.ts';

/** What a volume's name says about it. */
export interface VolumeName {
  content: string;
  /** The name without a linked clone's base, by which the storage knows the volume. */
  key: string;
  format: string;
  /** Ownership is by name alone, whoever has the volume attached. */
  owner?: number;
  isBase?: boolean;
}

const DIRECTORIES: Record<string, string> = {
  iso: 'template/iso',
  vztmpl: 'template/cache',
  import: 'import',
  snippets: 'snippets',
};

export function isFileBased(storage: StorageOptions): boolean {
  return ['dir', 'nfs', 'cifs', 'btrfs'].includes(storage.type);
}

export function parseVolumeName(storage: StorageOptions, name: string): VolumeName {
  if (!isFileBased(storage)) {
    const [, kind, owner] =
      /^(vm|base|subvol|basevol)-(\d+)-[\w.-]+$/.exec(name) ?? fail(`unable to parse lvm volume name '${name}'`);
    return {
      content: 'images',
      key: name,
      format: kind?.endsWith('vol') ? 'subvol' : 'raw',
      owner: Number(owner),
      isBase: kind?.startsWith('base'),
    };
  }
  const [, owner, file] = /^(?:\d+\/base-[^/\s]+\/)?(\d+)\/([^/\s]+)$/.exec(name) ?? [];
  if (owner && file) {
    const format = /\.(raw|qcow2|vmdk|subvol)$/.exec(file)?.[1] ?? fail(`unable to parse volume filename '${file}'`);
    return { content: 'images', key: `${owner}/${file}`, format, owner: +owner, isBase: file.startsWith('base') };
  }
  if (/^iso\/[^/]+\.(iso|img)$/i.test(name)) return { content: 'iso', key: name, format: 'raw' };
  if (/^vztmpl\/[^/]+\.tar(\.(gz|xz|zst|bz2))?$/i.test(name)) return { content: 'vztmpl', key: name, format: 'raw' };
  if (/^snippets\/[^/]+$/.test(name)) return { content: 'snippets', key: name, format: 'raw' };
  const format = /^import\/[\w.+= -]+\.(ova|ovf|qcow2|raw|vmdk)$/.exec(name)?.[1];
  return format ? { content: 'import', key: name, format } : fail(`unable to parse directory volume name '${name}'`);
}

export function pathOf(storage: StorageOptions, name: VolumeName): string {
  if (!isFileBased(storage)) return `/dev/pve/${name.key}`;
  const root = storage.path ?? `/mnt/pve/${storage.id}`;
  if (name.content === 'images') return `${root}/images/${name.key}`;
  return `${root}/${DIRECTORIES[name.content]}${name.key.slice(name.key.indexOf('/'))}`;
}
