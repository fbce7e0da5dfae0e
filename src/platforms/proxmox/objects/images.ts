// Disk images are `import` content, which VMs copy from; ISOs are `iso` content, which they mount.

import { parseChecksum } from '../../../media/checksum.ts';
import { type ImageFormat, imageFileName, probeUrl, withImage } from '../../../media/image.ts';
import type { ImageRequest, ImageService, Operation, Volume } from '../../objects.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { deleteVolume } from '../cluster/storage.ts';
import { bootOrderOf, setBootOrder } from '../qemu/fields/boot-order.ts';
import { insertMedium } from '../qemu/update/disks.ts';
import { Editor } from '../qemu/update/editor.ts';
import { holdersOf, keysHolding } from '../volumes/holders.ts';
import { volumeAt } from '../volumes/names.ts';
import { path } from '../wire/client.ts';
import { type ApiError, hasStatus, says } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { upload } from '../wire/upload.ts';
import { checkedName, find, locate, makeAnew, place } from './volumes.ts';

const CONTENTS = ['import', 'iso'] as const;

interface Destination {
  readonly node: string;
  readonly storage: string;
  readonly content: 'iso' | 'import';
  readonly name: string;
  readonly volume: string;
}

/** The node could not fetch the URL, though this machine may. */
class NotFetched extends Error {}

export function imageService(cluster: Cluster): ImageService {
  return {
    create: async (request, operation) =>
      (await downloadOnNode(cluster, request, operation)) ?? uploadFromHere(cluster, request, operation),
    find: (reference, { signal }) => find(cluster, reference, CONTENTS, signal),
    async delete(reference, { signal }) {
      const located = await locate(cluster, reference, CONTENTS, signal);
      if (!located) return;
      if (!/:(iso|import)\//.test(located.volume))
        throw new Error(`${located.volume} is a VM's disk, not an image. Use "state rm".`);
      if (located.volume.includes(':iso/')) await ejectEverywhere(cluster, located.node, located.volume, signal);
      await deleteVolume(cluster, located.node, located.volume, signal);
    },
  };
}

async function destinationOf(
  cluster: Cluster,
  request: ImageRequest,
  format: ImageFormat,
  signal: AbortSignal,
): Promise<Destination> {
  const content = format === 'iso' ? 'iso' : 'import';
  if (content === 'import' && !(await cluster.isAtLeast(8, 4, signal))) {
    throw new Error(
      'Proxmox VE takes disk images through its API from version 8.4 on. Upgrade it, or clone a template.',
    );
  }
  const { node, storage } = await place(cluster, request, content, signal);
  const name = imageFileName(checkedName(request.name), format);
  return { node, storage: storage.name, content, name, volume: `${storage.name}:${content}/${name}` };
}

/** Undefined where the node cannot do it: it unpacks no disk images, and may lack the privilege or the network. */
async function downloadOnNode(
  cluster: Cluster,
  request: ImageRequest,
  operation: Operation,
): Promise<Volume | undefined> {
  const { signal, log } = operation;
  // A URL stays in the task's log, so one with credentials is kept from the node.
  if (!('url' in request.source) || /^\w+:\/\/[^/]*@/.test(request.source.url)) return undefined;
  const { url } = request.source;
  const probe = await probeUrl(url, operation);
  // A query may be a signature, so the node gets one only if this machine cannot reach the URL.
  if (probe && new URL(url).search) return undefined;
  const format = probe
    ? probe.format
    : (['iso', 'qcow2'] as const).find((each) => new URL(url).pathname.endsWith(`.${each}`));
  if (!format || format === 'ova' || format === 'vmdk' || probe?.compression) return undefined;

  const destination = await destinationOf(cluster, request, format, signal);
  const { node, storage, content, name } = destination;
  const checksum = request.checksum ? parseChecksum(request.checksum) : undefined;
  const download = async (): Promise<void> => {
    log(`Node ${node} is downloading the image.`);
    await perform(
      cluster.api,
      {
        method: 'POST',
        path: path`/nodes/${node}/storage/${storage}/download-url`,
        params: { url, content, filename: name, checksum: checksum?.digest, 'checksum-algorithm': checksum?.algorithm },
        task: { node, id: name, types: ['download'] },
        cancellable: true,
      },
      signal,
    ).catch((error) => {
      if (says(error, /checksum mismatch|existing file/) || !hasStatus(error, 0, 403)) throw error;
      throw new NotFetched((error as ApiError).message);
    });
  };
  return makeAnew(cluster, destination, signal, download).catch((error) => {
    if (!(error instanceof NotFetched)) throw error;
    log(`The image will be uploaded from here instead. ${error.message.replaceAll(url, 'its URL')}`);
    return undefined;
  });
}

function uploadFromHere(cluster: Cluster, request: ImageRequest, operation: Operation): Promise<Volume> {
  const { signal } = operation;
  return withImage(request, { ...operation, accept: ['raw', 'qcow2', 'iso'] }, async (image) => {
    const destination = await destinationOf(cluster, request, image.format, signal);
    return makeAnew(cluster, destination, signal, () =>
      upload(cluster.api, { ...destination, length: image.length, open: () => image.open() }, signal),
    );
  });
}

async function ejectEverywhere(cluster: Cluster, node: string, volume: string, signal: AbortSignal): Promise<void> {
  for (const holder of await holdersOf(cluster, { node, volume, mustKnow: false }, signal)) {
    const editor = new Editor(cluster, holder, true, signal);
    await editor.reload();
    const bootOrder = bootOrderOf(editor.vm.stored);
    for (const slot of keysHolding(editor.vm, volume)) {
      if (volumeAt(editor.vm.stored, slot) === volume) await insertMedium(editor, slot, '');
    }
    // Proxmox adds a CD drive to the boot order whenever the drive is written.
    await editor.edit((draft) => setBootOrder(draft, bootOrder));
  }
}
