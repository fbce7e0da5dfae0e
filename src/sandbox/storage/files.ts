import { randomUUID } from 'node:crypto';
import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { isFileBased } from './names.ts';
import { type ReceivedFile, sniff } from './receive.ts';
import { readSeed } from './seed-iso.ts';
import type { Location } from './storages.ts';
import { locate } from './volumes.ts';

export interface Checksum {
  algorithm: string;
  value: string;
}

/** Where an uploaded or downloaded file will go, under its sanitised name. */
export function destination(job: Job, id: string, content: string, filename: string, unsupported: string): Location {
  const store = job.cluster.storages.store(id, job.node);
  const { storage } = store;
  store.activate();
  if (!isFileBased(storage)) fail(`can't upload to storage type '${storage.type}'`);
  if (!storage.content.includes(content)) fail(unsupported);
  const name = filename.replace(/^.*[/\\]/, '').replace(/[^\w.-]/g, '_');
  if (content === 'import') {
    const allowed = job.cluster.release.uploadsDiskImages ? /.\.(ova|qcow2|raw|vmdk)$/ : /.\.ova$/;
    if (!allowed.test(name)) rejectParams({ filename: 'invalid filename or wrong extension' });
  } else if (!(content === 'iso' ? /.\.(iso|img)$/i : /.\.tar(\.(gz|xz|zst|bz2))?$/i).test(name)) {
    rejectParams({ filename: 'wrong file extension' });
  }
  return locate(job, `${id}:${content}/${name}`);
}

export function checksumProblem(checksums: Record<string, string> | undefined, wanted: Checksum): string | undefined {
  const got = checksums?.[wanted.algorithm] ?? 'unknown';
  return got === wanted.value.toLowerCase() ? undefined : `checksum mismatch: got '${got}' != expect '${wanted.value}'`;
}

export function verifyChecksum(job: Job, file: ReceivedFile, wanted: Checksum | undefined): void {
  if (!wanted) return;
  job.log('calculating checksum...');
  const problem = checksumProblem(file.checksums, wanted);
  if (problem) fail(problem);
}

/** Replaces any file of the same name. A disk image must be what its extension says, except that anything is raw. */
export function keepFile(job: Job, { store, name }: Location, file: ReceivedFile, temporaryPath: string): void {
  const image = sniff(file);
  const structured = name.format === 'qcow2' || name.format === 'vmdk';
  if (structured && image.format !== name.format) {
    fail(`qemu-img: Could not open '${temporaryPath}': Image is not in ${name.format} format`);
  }
  if ((structured || name.content === 'iso') && image.hasBackingFile)
    fail(`backing file not allowed for untrusted image '${temporaryPath}'!`);
  store.add({
    ...name,
    size: structured || name.content === 'vztmpl' ? image.size : file.size,
    fileSize: file.size,
    ctime: store.timeFor(name, job.cluster.time.epoch()),
    data: {
      id: randomUUID(),
      // A qcow2 file taken for raw gives a disk that holds the container, not the system inside it.
      bootable: name.content === 'import' && image.format === name.format,
      used: file.size,
      checksums: file.checksums,
      archive: name.content === 'vztmpl' ? file.head : undefined,
      seed: name.content === 'iso' ? readSeed(file.head) : undefined,
    },
  });
}
