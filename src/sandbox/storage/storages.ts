import { fail } from '../errors.ts';
import { VOLUME_ID } from '../schema/formats.ts';
import type { Settings } from '../settings.ts';
import type { StorageOptions } from '../types.ts';
import { isFileBased, parseVolumeName, pathOf, type VolumeName } from './names.ts';

export interface Storage extends StorageOptions {
  /** A property string of KiB/s, by operation. */
  bwlimit?: string;
  /** As the API was given them. */
  settings?: Settings;
  disabled?: boolean;
  /** Its server does not answer. */
  away?: boolean;
}

/** What is on a volume. No bytes are kept, only what the simulation needs to know of them. */
export interface Data {
  id: string;
  bootable: boolean;
  /** Bytes that a copy has to move. */
  used: number;
  /** By algorithm. */
  checksums?: Record<string, string>;
  /** The files of a NoCloud seed. */
  seed?: Record<string, string>;
  /** The beginning of a container template. */
  archive?: Buffer;
  hasFileSystem?: boolean;
  /** What was unpacked into a container's root. */
  system?: { hasSystemd: boolean; login: { password?: string; keys?: string } };
}

export interface Volume extends VolumeName {
  /** As a guest sees it. */
  size: number;
  /** Of an uploaded or downloaded file. */
  fileSize?: number;
  /** On LVM, when it was made. Of a file, its last change. */
  ctime: number;
  /** Changed through `Store.write`, which counts the space. */
  readonly data: Data;
  /** The key of the base volume, for a linked clone on file storage. */
  base?: string;
  snapshots?: Map<string, { size: number; data: Data }>;
}

/** Disks go by their owner, and other files by their content type, so that no look-up walks the whole store. */
type Group = number | string;

function groupOf({ owner, content }: VolumeName): Group {
  return owner ?? content;
}

/** One storage as one node sees it. Nodes share the store of a shared storage. */
export class Store {
  storage: Storage;
  /** Unset on shared storage. */
  readonly node: string | undefined;
  readonly #groups = new Map<Group, Map<string, Volume>>();
  /** How many linked clones each base volume has, by its key. */
  readonly #clones = new Map<string, number>();
  /** The `ctime` of each volume that was removed, by its key. */
  readonly #former = new Map<string, number>();
  #used = 0;

  constructor(storage: Storage, node: string | undefined) {
    this.storage = storage;
    this.node = node;
  }

  get used(): number {
    return this.#used;
  }

  /** Fails as Proxmox does before it touches a storage's content. */
  activate(): void {
    const { id, disabled, away } = this.storage;
    if (disabled) fail(`storage '${id}' is disabled`);
    if (away) fail(`storage '${id}' is not online`);
  }

  /** The time for a volume that is made or changed now. Work here is faster than real, so it never repeats for a name. */
  timeFor(name: VolumeName, now: number): number {
    return Math.max(now, (this.get(name)?.ctime ?? this.#former.get(name.key) ?? 0) + 1);
  }

  /** Notes a write to the volume. */
  touch(volume: Volume, now: number): void {
    if (isFileBased(this.storage)) volume.ctime = this.timeFor(volume, now);
  }

  get(name: VolumeName): Volume | undefined {
    return this.#groups.get(groupOf(name))?.get(name.key);
  }

  add(volume: Volume): void {
    const group = this.#groups.get(groupOf(volume)) ?? new Map<string, Volume>();
    this.#count(group.get(volume.key), -1);
    this.#count(volume, 1);
    this.#groups.set(groupOf(volume), group.set(volume.key, volume));
  }

  remove(name: VolumeName): void {
    const group = this.#groups.get(groupOf(name));
    this.#count(group?.get(name.key), -1);
    this.#former.set(name.key, this.timeFor(name, 0) - 1);
    group?.delete(name.key);
    if (group?.size === 0) this.#groups.delete(groupOf(name));
  }

  write(volume: Volume, data: Data): void {
    // A volume can be deleted while it is being copied to.
    if (this.get(volume) === volume) this.#used += data.used - volume.data.used;
    Object.assign(volume, { data });
  }

  ownedBy(vmid: number): Volume[] {
    return [...(this.#groups.get(vmid)?.values() ?? [])];
  }

  /** Those of one content type other than `images`. */
  files(content: string): Volume[] {
    return [...(this.#groups.get(content)?.values() ?? [])];
  }

  all(): Volume[] {
    return [...this.#groups.values()].flatMap((group) => [...group.values()]);
  }

  volid(volume: Volume): string {
    return `${this.storage.id}:${volume.base ? `${volume.base}/` : ''}${volume.key}`;
  }

  hasClonesOf(name: VolumeName): boolean {
    return name.isBase === true && (this.#clones.get(name.key) ?? 0) > 0;
  }

  #count(volume: Volume | undefined, sign: 1 | -1): void {
    if (!volume) return;
    this.#used += sign * volume.data.used;
    if (volume.base) this.#clones.set(volume.base, (this.#clones.get(volume.base) ?? 0) + sign);
  }
}

/** Where a volume id points. The volume need not exist. */
export interface Location {
  volid: string;
  store: Store;
  name: VolumeName;
  path: string;
  volume: Volume | undefined;
}

export function storageOf(volid: string): string | undefined {
  return VOLUME_ID.exec(volid)?.[1];
}

export class Storages {
  readonly definitions = new Map<string, Storage>();
  readonly #stores = new Map<string, Store>();

  /** One that was defined before still has its volumes. */
  define(options: Storage): void {
    if (this.definitions.has(options.id)) fail(`create storage failed: storage ID '${options.id}' already defined`);
    this.definitions.set(options.id, { ...options, shared: options.shared ?? options.type === 'nfs' });
  }

  definition(id: string): Storage {
    return this.definitions.get(id) ?? fail(`storage '${id}' does not exist`);
  }

  onNode(node: string): Store[] {
    const present = [...this.definitions.values()].filter((storage) => storage.nodes?.includes(node) ?? true);
    return present.map((storage) => this.store(storage.id, node));
  }

  store(id: string, node: string): Store {
    const storage = this.definition(id);
    if (storage.nodes && !storage.nodes.includes(node)) fail(`storage '${id}' is not available on node '${node}'`);
    const key = storage.shared ? id : `${id}/${node}`;
    const store = this.#stores.get(key) ?? new Store(storage, storage.shared ? undefined : node);
    store.storage = storage;
    this.#stores.set(key, store);
    return store;
  }

  stores(): Store[] {
    return [...this.#stores.values()];
  }

  locate(volid: string, node: string): Location {
    const [, id = '', volname = ''] = VOLUME_ID.exec(volid) ?? fail(`unable to parse volume ID '${volid}'`);
    const store = this.store(id, node);
    const name = parseVolumeName(store.storage, volname);
    return { volid, store, name, path: pathOf(store.storage, name), volume: store.get(name) };
  }
}

export function existing({ volid, store, name, volume }: Location): Volume {
  store.activate();
  if (volume) return volume;
  return fail(
    store.storage.type.startsWith('lvm')
      ? `no such logical volume pve/${name.key}`
      : `volume '${volid}' does not exist`,
  );
}
