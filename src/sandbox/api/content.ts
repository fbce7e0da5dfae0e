import { randomBytes } from 'node:crypto';
import { ApiError, fail, forbid, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import * as formats from '../schema/formats.ts';
import { flag, integer, matching, oneOf, required, type Specs, text, upTo } from '../schema/spec.ts';
import { downloadFile, urlMetadata } from '../storage/download.ts';
import { type Checksum, destination, keepFile, verifyChecksum } from '../storage/files.ts';
import { isFileBased } from '../storage/names.ts';
import { Receiver } from '../storage/receive.ts';
import { KIB, parseSize } from '../storage/sizes.ts';
import { type Location, type Store, storageOf, type Volume } from '../storage/storages.ts';
import { allocate, free, locate, needVolumeAccess } from '../storage/volumes.ts';
import { awaitBriefly, forkTask, startTask } from '../tasks.ts';
import { type Params, type Route, route } from './route.ts';
import { onStorage, SEEING, STORAGE, storeOf } from './storage.ts';

const FILE_PARAMS: Specs = {
  content: required(oneOf('iso vztmpl import')),
  filename: required(upTo(255)),
  checksum: { ...text, requires: 'checksum-algorithm' },
  'checksum-algorithm': { ...oneOf('md5 sha1 sha224 sha256 sha384 sha512'), requires: 'checksum' },
};

const TEMPLATE_FORMATS: Record<string, string> = { gz: 'tgz', xz: 'txz', zst: 'tzst', bz2: 'tbz2' };

/** A guest's volume counts as `rootdir` while a container has its id. */
function contentOf({ cluster }: Job, { content, owner = 0 }: Volume): string {
  return cluster.vms.get(owner)?.container ? 'rootdir' : content;
}

function describeVolume(job: Job, store: Store, volume: Volume): Record<string, unknown> {
  const content = contentOf(job, volume);
  const { key, ctime, format, size, owner, base } = volume;
  const entry = { volid: store.volid(volume), content, ctime, format, size };
  const packing = content === 'vztmpl' ? (TEMPLATE_FORMATS[key.replace(/.*\./, '')] ?? 'tar') : format;
  if (!owner) return { ...entry, format: content === 'iso' ? 'iso' : packing, size: volume.fileSize };
  const file = isFileBased(store.storage) ? { used: volume.data.used, parent: base ? `../${base}` : null } : {};
  return { ...entry, vmid: owner, ...file };
}

function mayUse(job: Job, volid: string): boolean {
  try {
    needVolumeAccess(job, volid);
    return true;
  } catch (error) {
    if (error instanceof ApiError) return false;
    throw error;
  }
}

/** Filtering by VM drops ISOs, but not images to import. */
function listContent(job: Job, params: Params): unknown[] {
  const store = storeOf(job, params);
  store.activate();
  const vmid = params.number('vmid');
  const content = params.optional('content');
  const candidates = (): Volume[] => {
    if (vmid) return [...store.ownedBy(vmid), ...store.files('import')];
    return content === undefined || content === 'images' || content === 'rootdir' ? store.all() : store.files(content);
  };
  return candidates()
    .filter((volume) => (!content || contentOf(job, volume) === content) && mayUse(job, store.volid(volume)))
    .map((volume) => describeVolume(job, store, volume));
}

function volumeOf(job: Job, params: Params): Location {
  const storage = params.text('storage');
  const volume = params.text('volume');
  const named = storageOf(volume);
  if (named && named !== storage) rejectParams({ volume: `storage ID mismatch (${named} != ${storage})` });
  return locate(job, named ? volume : `${storage}:${volume}`);
}

function volumeAttributes(job: Job, params: Params): unknown {
  const location = volumeOf(job, params);
  const { volid, path, store } = location;
  needVolumeAccess(job, volid);
  store.activate();
  const fileBased = isFileBased(store.storage);
  const missing = fileBased
    ? `volume_size_info on '${volid}' failed - no format`
    : `can't get size of '${path}':   Failed to find logical volume "pve/${location.name.key}"`;
  const { format, size, data } = location.volume ?? fail(missing);
  if (size === 0) fail(`volume '${volid}' has size zero`);
  return { path, format, size, used: fileBased ? data.used : 0 };
}

async function allocateVolume(job: Job, params: Params): Promise<string> {
  const store = storeOf(job, params);
  const file = params.text('filename');
  const size = params.text('size');
  const extension = /\.(raw|qcow2|vmdk)$/.exec(file)?.[1];
  const format = params.optional('format') ?? extension;
  if (extension && format !== extension)
    rejectParams({ format: `different storage formats (${format} != ${extension})` });
  const bytes = parseSize(size) * (/\d$/.test(size) ? KIB : 1);
  return store.volid(await allocate(job, store, { vmid: params.vmid, file, format, bytes }));
}

function deleteVolume(job: Job, params: Params): Promise<string | null> {
  const { volid, name, store } = volumeOf(job, params);
  const task = forkTask(job, 'imgdel', (name.owner ? `${name.owner}@` : '') + store.storage.id, async (worker) => {
    await worker.work();
    await free(worker, volid);
    worker.log(`Removed volume '${volid}'`);
  });
  return awaitBriefly(job, task, params.number('delay'));
}

function checksumOf(params: Params): Checksum | undefined {
  const value = params.optional('checksum');
  return value ? { value, algorithm: params.text('checksum-algorithm') } : undefined;
}

/** The node that received the file runs the task, and copies the file to the node in the path. */
function upload(job: Job, params: Params): string {
  const [id, content] = [params.text('storage'), params.text('content')];
  const node = job.cluster.node(params.text('node') === 'localhost' ? job.node : params.text('node'));
  const unsupported = `storage '${id}' does not support '${content}' content`;
  const target = destination({ ...job, node: node.name }, id, content, params.text('filename'), unsupported);
  const file = params.file ?? fail('missing temporary file name');
  if (!node.online) fail(`activate storage failed: ssh: connect to host ${node.address} port 22: No route to host`);
  const temporaryPath = `/var/tmp/pveupload-${randomBytes(16).toString('hex')}`;
  return startTask(job, 'imgcopy', '', async (worker) => {
    worker.log(`starting file import from: ${temporaryPath}`);
    verifyChecksum(worker, file, checksumOf(params));
    worker.log(`target node: ${node.name}`);
    worker.log(`target file: ${target.path}`);
    await worker.work();
    keepFile(worker, target, file, temporaryPath);
    worker.log('finished file import successfully');
  });
}

function needNetwork({ caller, node }: Job): void {
  const mayModify = caller.has('/', 'Sys.Audit') && caller.has('/', 'Sys.Modify');
  if (!mayModify && !caller.has(`/nodes/${node}`, 'Sys.AccessNetwork')) forbid();
}

function queryUrl(job: Job, params: Params): Promise<unknown> {
  needNetwork(job);
  return urlMetadata(job, { url: params.text('url'), verifyCertificates: params.flag('verify-certificates', true) });
}

function downloadUrl(job: Job, params: Params): string {
  needNetwork(job);
  const [id, content] = [params.text('storage'), params.text('content')];
  const unsupported = `storage '${id}' is not configured for content-type '${content}'`;
  const target = destination(job, id, content, params.text('filename'), unsupported);
  const download = {
    url: params.text('url'),
    verifyCertificates: params.flag('verify-certificates', true),
    checksum: checksumOf(params),
    compression: params.optional('compression'),
  };
  return startTask(job, 'download', target.name.key.slice(content.length + 1), (worker) =>
    downloadFile(worker, target, download),
  );
}

/** No registry is asked: every reference gives an application's image. */
function pullImage(job: Job, params: Params): string {
  job.caller.need(`/nodes/${job.node}`, 'Sys.AccessNetwork');
  const [id, reference] = [params.text('storage'), params.text('reference')];
  const unsupported = `storage '${id}' is not configured for content-type 'vztmpl'`;
  const target = destination(job, id, 'vztmpl', `${params.optional('filename') ?? reference}.tar`, unsupported);
  const name = target.name.key.slice('vztmpl/'.length);
  if (target.volume) fail(`refusing to override existing file '${name}'`);
  return startTask(job, 'ociregistrypull', name, async (worker) => {
    await worker.work();
    const receiver = new Receiver();
    receiver.write(Buffer.from(`${'oci-layout'.padEnd(257, '\0')}ustar${reference}`));
    keepFile(worker, target, receiver.finish(), target.path);
  });
}

const URL_PARAMS: Specs = { url: required(matching(/https?:\/\/.*/)), 'verify-certificates': flag };

export const contentRoutes: Route[] = [
  route('GET /nodes/{node}/query-url-metadata', { params: URL_PARAMS }, queryUrl),
  route(
    `GET ${STORAGE}/content`,
    onStorage({ content: formats.contentType, vmid: formats.vmId }, ...SEEING),
    listContent,
  ),
  route(
    `POST ${STORAGE}/content`,
    onStorage(
      {
        vmid: required(formats.vmId),
        filename: required(text),
        size: required(matching(/\d+[MG]?/)),
        format: oneOf('raw qcow2 subvol vmdk'),
      },
      'Datastore.AllocateSpace',
    ),
    allocateVolume,
  ),
  route(`GET ${STORAGE}/content/{volume}`, {}, volumeAttributes),
  route(`DELETE ${STORAGE}/content/{volume}`, onStorage({ delay: integer(1, 30) }, 'Datastore.Allocate'), deleteVolume),
  route(`POST ${STORAGE}/upload`, { ...onStorage(FILE_PARAMS, 'Datastore.AllocateTemplate'), unproxied: true }, upload),
  route(
    `POST ${STORAGE}/oci-registry-pull`,
    onStorage(
      { reference: required(matching(/\S+:\w[\w.-]{0,127}/)), filename: upTo(255) },
      'Datastore.AllocateTemplate',
    ),
    pullImage,
  ),
  route(
    `POST ${STORAGE}/download-url`,
    onStorage({ ...FILE_PARAMS, ...URL_PARAMS, compression: text }, 'Datastore.AllocateTemplate'),
    downloadUrl,
  ),
];
