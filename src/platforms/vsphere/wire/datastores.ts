// Files and virtual disks on datastores.

import type { Readable } from 'node:stream';
import type { HttpsClient } from '../../shared/https.ts';
import { type Data, itemsAt, numberAt, type Ref, refAt, textAt, type Value } from './data.ts';
import { Fault, ignoring, isFault } from './fault.ts';
import type { Inventory } from './inventory.ts';
import type { Properties } from './properties.ts';
import type { Session } from './session.ts';
import type { Tasks } from './tasks.ts';

/** The parts of `[datastore] directory/file`. */
export interface DatastorePath {
  readonly datastore: string;
  readonly directory: string;
  readonly file: string;
}

export function parsePath(path: string): DatastorePath | undefined {
  const [, datastore, rest = ''] = /^\[([^\]]+)\] ?\/?(.*)$/s.exec(path) ?? [];
  const cut = rest.lastIndexOf('/');
  return datastore ? { datastore, directory: rest.slice(0, Math.max(cut, 0)), file: rest.slice(cut + 1) } : undefined;
}

export function formatPath({ datastore, directory, file }: DatastorePath): string {
  return `[${datastore}] ${[directory, file].filter(Boolean).join('/')}`.trimEnd();
}

export type Provisioning = 'thin' | 'thick' | 'eager_zeroed';

const DISK_TYPES = { thin: 'thin', thick: 'preallocated', eager_zeroed: 'eagerZeroedThick' };
/** These keep each top-level directory under a UUID, with its name as an alias. */
const OBJECT_STORES = ['vsan', 'vvol'];

export interface Upload {
  readonly length: number;
  open(): Readable;
}

export class Datastores {
  readonly #aliases = new Map<string, string>();

  constructor(
    private readonly https: HttpsClient,
    private readonly session: Session,
    private readonly properties: Properties,
    private readonly tasks: Tasks,
    private readonly inventory: Inventory,
  ) {}

  /** A file's size, or a disk's capacity (0 if untold). Undefined only where the datastore says that there is no such file. */
  async sizeOf(path: DatastorePath, signal: AbortSignal): Promise<number | undefined> {
    const details = { diskType: false, capacityKb: true, hardwareVersion: false };
    const query = path.file.endsWith('.vmdk') ? { $type: 'VmDiskFileQuery', details } : undefined;
    const files = await this.#search(path, query, signal);
    const file = files.find((each) => textAt(each, 'path') === path.file);
    return file && (query ? (numberAt(file, 'capacityKb') ?? 0) * 1024 : (numberAt(file, 'fileSize') ?? 0));
  }

  /** The names in a directory. */
  async list(datastore: string, directory: string, signal: AbortSignal): Promise<string[]> {
    const files = await this.#search({ datastore, directory, file: '*' }, undefined, signal);
    return files.flatMap((each) => textAt(each, 'path') ?? []);
  }

  /** The directory as a VM's disks will name it. */
  async realDirectory(datastore: string, name: string, signal: AbortSignal): Promise<string | undefined> {
    if (!(await this.#isObjectStore(datastore, signal))) return name;
    const all = await this.#search({ datastore, directory: '', file: '*' }, undefined, signal);
    return textAt(
      all.find((each) => each.friendlyName === name || each.path === name),
      'path',
    );
  }

  /** The reverse of `realDirectory`. Only a UUID costs a search, and only once. */
  async directoryName({ datastore, directory }: DatastorePath, signal: AbortSignal): Promise<string> {
    if (!/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(directory)) return directory;
    if (!this.#aliases.has(directory) && (await this.#isObjectStore(datastore, signal))) {
      for (const each of await this.#search({ datastore, directory: '', file: '*' }, undefined, signal)) {
        const path = textAt(each, 'path') ?? '';
        this.#aliases.set(path, textAt(each, 'friendlyName') ?? path);
      }
    }
    return this.#aliases.get(directory) ?? directory;
  }

  /** Makes a directory unless it exists, and returns its real name. */
  async ensureDirectory(datastore: string, name: string, signal: AbortSignal): Promise<string> {
    const exists = ignoring('FileAlreadyExists');
    if (!(await this.#isObjectStore(datastore, signal))) {
      const path = formatPath({ datastore, directory: name, file: '' });
      const request = { name: path, datacenter: await this.#datacenter(signal), createParentDirectories: true };
      await this.session
        .call('MakeDirectory', await this.session.manager('fileManager'), request, { signal })
        .catch(exists);
      return name;
    }
    const present = await this.realDirectory(datastore, name, signal);
    if (present) return present;
    const request = { datastore: (await this.inventory.find('datastore', datastore, signal)).ref, displayName: name };
    const namespaces = await this.session.manager('datastoreNamespaceManager');
    await this.session.call('CreateDirectory', namespaces, request, { signal }).catch(exists);
    return (await this.realDirectory(datastore, name, signal)) ?? name;
  }

  /** Overwrites, so `path` should be a name of our own making. */
  async upload(path: DatastorePath, source: Upload, signal: AbortSignal): Promise<void> {
    const { datacenter } = await this.inventory.tree(signal);
    const file = `${path.directory}/${path.file}`.split('/').map(encodeURIComponent).join('/');
    const query = `dcPath=${encodeURIComponent(datacenter.path.slice(1))}&dsName=${encodeURIComponent(path.datastore)}`;
    const action = `the upload of ${formatPath(path)}`;
    await this.session.within(async (_call, { cookie }) => {
      const reply = await this.https.request({
        method: 'PUT',
        path: `/folder/${file}?${query}`,
        headers: { cookie, 'content-type': 'application/octet-stream' },
        body: { chunks: source.open(), length: source.length },
        signal,
      });
      if (reply.status === 401)
        throw new Fault(action, { $type: 'NotAuthenticated' }, 'Grant the user Datastore.FileManagement.');
      if (reply.status >= 300) throw new Error(`vSphere refused ${action} (HTTP ${reply.status} ${reply.reason}).`);
    }, signal);
  }

  /** Never overwrites. */
  async move(from: string, to: string, signal: AbortSignal): Promise<void> {
    const datacenter = await this.#datacenter(signal);
    const source = { sourceName: from, sourceDatacenter: datacenter };
    if (from.endsWith('.vmdk')) {
      await this.#onDisks(
        'MoveVirtualDisk_Task',
        { ...source, destName: to, destDatacenter: datacenter, force: false },
        signal,
      );
    } else {
      const request = { ...source, destinationName: to, destinationDatacenter: datacenter, force: false };
      await this.tasks.run('MoveDatastoreFile_Task', await this.session.manager('fileManager'), request, { signal });
    }
  }

  /** Deleting what is not there succeeds. */
  async delete(path: string, signal: AbortSignal): Promise<void> {
    const [manager, method] = path.endsWith('.vmdk')
      ? ['virtualDiskManager', 'DeleteVirtualDisk_Task']
      : ['fileManager', 'DeleteDatastoreFile_Task'];
    const request = { name: path, datacenter: await this.#datacenter(signal) };
    await this.tasks
      .run(method, await this.session.manager(manager), request, { signal })
      .catch(ignoring('FileNotFound'));
  }

  async createDisk(path: string, bytes: number, signal: AbortSignal): Promise<void> {
    const spec = { $type: 'FileBackedVirtualDiskSpec', ...diskSpec('thin'), capacityKb: bytes / 1024 };
    await this.#onDisks(
      'CreateVirtualDisk_Task',
      { name: path, datacenter: await this.#datacenter(signal), spec },
      signal,
    );
  }

  /** For a disk that no running VM holds. */
  async growDisk(path: string, bytes: number, signal: AbortSignal): Promise<void> {
    const request = { name: path, datacenter: await this.#datacenter(signal), newCapacityKb: bytes / 1024 };
    await this.#onDisks('ExtendVirtualDisk_Task', request, signal);
  }

  /** An independent copy, of the whole chain where `from` has parents. Never overwrites. */
  async copyDisk(from: string, to: string, provisioning: Provisioning, signal: AbortSignal): Promise<void> {
    const datacenter = await this.#datacenter(signal);
    const ends = { sourceName: from, sourceDatacenter: datacenter, destName: to, destDatacenter: datacenter };
    try {
      await this.#onDisks('CopyVirtualDisk_Task', { ...ends, destSpec: diskSpec(provisioning), force: false }, signal);
    } catch (error) {
      // Some vCenter versions copy only in the format that they choose.
      if (!isFault(error, 'NotImplemented', 'NotSupported')) throw error;
      await this.#onDisks('CopyVirtualDisk_Task', { ...ends, force: false }, signal);
    }
  }

  async #onDisks(method: string, request: Data, signal: AbortSignal): Promise<Value> {
    return this.tasks.run(method, await this.session.manager('virtualDiskManager'), request, { signal });
  }

  async #datacenter(signal: AbortSignal): Promise<Ref> {
    return (await this.inventory.tree(signal)).datacenter.ref;
  }

  async #describe(datastore: string, signal: AbortSignal): Promise<Data> {
    const { ref } = await this.inventory.find('datastore', datastore, signal);
    return this.properties.require(ref, ['browser', 'summary'], signal);
  }

  async #isObjectStore(datastore: string, signal: AbortSignal): Promise<boolean> {
    return OBJECT_STORES.includes(
      textAt(await this.#describe(datastore, signal), 'summary', 'type')?.toLowerCase() ?? '',
    );
  }

  async #search(path: DatastorePath, query: Data | undefined, signal: AbortSignal): Promise<Data[]> {
    const datastore = await this.#describe(path.datastore, signal);
    const browser = refAt(datastore, 'browser');
    if (!browser || textAt(datastore, 'summary', 'accessible') === 'false') {
      throw new Error(`The datastore ${path.datastore} is not accessible.`);
    }
    const details = { fileType: true, fileSize: true, modification: false, fileOwner: false };
    // A name with wildcards in it would not match itself.
    const matchPattern = /[*?[\\]/.test(path.file) ? '*' : path.file;
    const request = { datastorePath: formatPath({ ...path, file: '' }), searchSpec: { query, details, matchPattern } };
    const result = await this.tasks
      .run('SearchDatastore_Task', browser, request, { signal })
      .catch(ignoring('FileNotFound'));
    return itemsAt(result, 'file');
  }
}

function diskSpec(provisioning: Provisioning): Data {
  return { diskType: DISK_TYPES[provisioning], adapterType: 'lsiLogic' };
}
