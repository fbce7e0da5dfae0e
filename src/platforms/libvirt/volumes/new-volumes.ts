// The volumes that one operation makes for one VM, so that a failure can take them away again.

import { posix } from 'node:path';
import { listInWords } from '../../../schema/problem.ts';
import type { Task } from '../../driver.ts';
import { withGrace } from '../../shared/grace.ts';
import type { Host } from '../host.ts';
import type { DiskSource } from '../vm/domain/sources.ts';
import { ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import { deleteFiles } from './files.ts';
import {
  choosePool,
  createVolume,
  deleteVolume,
  diskFormat,
  ifStillActive,
  listActivePools,
  type NewVolume,
  type Pool,
  type Volume,
} from './pools.ts';

const MAX_NAME_ATTEMPTS = 20;

export interface Owner {
  readonly name: string;
  readonly uuid: string;
}

/** Every file that Steady makes for a VM has this in its name. */
export function ownerMark(uuid: string): string {
  return uuid.slice(0, 8);
}

function fileNameFor(vmName: string): string {
  return vmName
    .replace(/[^\w.+-]+/g, '_')
    .replace(/^[.-]/, '_')
    .slice(0, 64);
}

/** The volumes that Steady has made for VMs of this name, each with its owner's mark. */
export async function volumesMadeFor({ client }: Host, vmName: string): Promise<{ path: string; mark: string }[]> {
  const prefix = `${fileNameFor(vmName)}-`;
  const pools = await listActivePools(client);
  const lists = await Promise.all(pools.map((pool) => ifStillActive(client.call('poolListAllVolumes', { pool }))));
  return lists
    .flatMap((list) => list ?? [])
    .flatMap(({ name, key }) => {
      const mark = name.startsWith(prefix) && /^([0-9a-f]{8})-/.exec(name.slice(prefix.length))?.[1];
      return mark ? { path: key, mark } : [];
    });
}

/** For when the host cannot be asked which of these the VM has. */
export function warnOfUnused(paths: readonly string[], error: unknown, task: Task): void {
  task.warn(`Delete whichever of ${listInWords(paths)} the VM turns out not to use. ${(error as Error).message}`);
}

export function sourceOf(volume: Volume): DiskSource {
  return { location: volume.path, isBlock: volume.type === 'block', format: diskFormat(volume) };
}

/** Why Steady cannot make disks in a pool, if it cannot. */
export function poolProblem(pool: Pool): string | undefined {
  if (pool.holdsFiles || pool.type === 'logical' || pool.type === 'zfs') return undefined;
  return `Steady makes no volumes in "${pool.ref.name}", a pool of type ${pool.type}. Use a directory, NFS, LVM or ZFS pool.`;
}

export class NewVolumes {
  private readonly paths: string[] = [];

  constructor(
    private readonly host: Host,
    private readonly owner: Owner,
    private readonly task: Task,
  ) {}

  get made(): readonly string[] {
    return this.paths;
  }

  /** The named pool, else the provider's default, else `fallback`, else the only one. */
  async pool(name: string | undefined, fallback?: string): Promise<Pool> {
    const pool = await choosePool(this.host.client, name || this.host.defaultStorage || fallback || undefined);
    const problem = poolProblem(pool);
    if (problem) throw new Error(problem);
    return pool;
  }

  /** Names the volume after its VM and `purpose`, and never overwrites another. */
  async create(pool: Pool, purpose: string, extension: string, wanted: Omit<NewVolume, 'name'>): Promise<Volume> {
    const { client } = this.host;
    const stem = `${fileNameFor(this.owner.name)}-${ownerMark(this.owner.uuid)}-${purpose}`;
    for (let attempt = 1; ; attempt++) {
      this.task.signal.throwIfAborted();
      const name = `${stem}${attempt > 1 ? `-${attempt}` : ''}${pool.holdsFiles ? extension : ''}`;
      if (await ifFound(client.call('volumeLookupByName', { pool: pool.ref, name }))) continue;
      try {
        const volume = await withGrace(this.task.signal, (signal) =>
          createVolume(client, pool, { ...wanted, name }, { signal }),
        );
        this.paths.push(volume.path);
        // libvirt probes the content, but a guest must never decide how its raw disk is read.
        return { ...volume, format: wanted.format };
      } catch (error) {
        const isTaken =
          hasCode(error, ErrorCode.volumeExists, ErrorCode.operationInvalid) && error.message.includes('exists');
        if (isTaken && attempt < MAX_NAME_ATTEMPTS) continue;
        if (!(error instanceof LibvirtError)) await this.abandon(pool, name);
        throw error;
      }
    }
  }

  async upload(pool: Pool, purpose: string, extension: string, content: Buffer): Promise<Volume> {
    const volume = await this.create(pool, purpose, extension, {
      capacity: pool.holdsFiles ? 0 : content.length,
      format: 'raw',
    });
    await this.host.client.upload(volume.ref, [content], { signal: this.task.signal });
    return volume;
  }

  /** Deletes what was made, except what `isKept`. A failure only warns, so that it hides no earlier error. */
  async discard(isKept: (path: string) => boolean = () => false): Promise<void> {
    const unwanted = this.paths.splice(0).filter((path) => !isKept(path));
    await deleteFiles(this.host, unwanted).catch((error: Error) => this.task.warn(error.message));
  }

  /** The daemon goes on with a copy that we have stopped waiting for. */
  private async abandon(pool: Pool, name: string): Promise<void> {
    const path = posix.join(pool.path ?? '', name);
    await deleteVolume(this.host.client, { pool: pool.ref.name, name, key: path }).catch(() =>
      this.task.warn(`The unfinished volume ${path} may be left on the host. Delete it with "virsh vol-delete".`),
    );
  }
}
