// vSphere takes a stream-optimised VMDK only as the disk of a VM that is being imported. So an image is imported with
// a VM of its own, moved out, and that VM is destroyed.

import { randomBytes } from 'node:crypto';
import type { LocalImage } from '../../../media/image.ts';
import { KiB } from '../../../schema/units.ts';
import type { Task } from '../../task.ts';
import type { Making } from '../../volume-store.ts';
import { ofType, SCSI_CONTROLLERS, volumeOf } from '../vm/devices.ts';
import { CLEANUP_MS, editAfresh, runOnVm } from '../vm/edit.ts';
import { reread } from '../vm/machine.ts';
import { anywhereWith } from '../vm/placement.ts';
import { configSpec } from '../vm/reconfiguration.ts';
import type { Client } from '../wire/client.ts';
import { type Data, refAt } from '../wire/data.ts';
import { type DatastorePath, formatPath } from '../wire/datastores.ts';
import { ignoring } from '../wire/fault.ts';
import { Lease } from '../wire/lease.ts';

function carrierSpec(name: string, datastore: string, bytes: number): Data {
  const controller = { $type: SCSI_CONTROLLERS.lsilogic, key: -1, busNumber: 0, sharedBus: 'noSharing' };
  const disk = {
    $type: 'VirtualDisk',
    key: -2,
    backing: {
      $type: 'VirtualDiskFlatVer2BackingInfo',
      fileName: `[${datastore}]`,
      diskMode: 'persistent',
      thinProvisioned: true,
    },
    controllerKey: controller.key,
    unitNumber: 0,
    capacityInKB: Math.ceil(bytes / KiB),
    capacityInBytes: Math.ceil(bytes / KiB) * KiB,
  };
  return configSpec({
    name,
    guestId: 'otherGuest64',
    annotation: 'Holds an image while Steady uploads it. If no upload is running, delete it.',
    files: { vmPathName: `[${datastore}]` },
    numCPUs: 1,
    memoryMB: 32,
    deviceChange: [
      { operation: 'add', device: controller },
      { operation: 'add', fileOperation: 'create', device: disk },
    ],
  });
}

export async function importDisk(
  client: Client,
  image: LocalImage,
  place: DatastorePath,
  making: Making,
  { signal, warn }: Task,
): Promise<void> {
  const datastore = await client.inventory.find('datastore', place.datastore, signal);
  const { host, pool, folder } = await anywhereWith(client, datastore, signal);
  const name = `steady-upload-${randomBytes(4).toString('hex')}`;
  const request = {
    spec: { $type: 'VirtualMachineImportSpec', configSpec: carrierSpec(name, datastore.name, image.virtualSize) },
    folder: folder.ref,
    host: host.ref,
  };
  const granted = refAt(await client.session.call('ImportVApp', pool.ref, request));
  if (!granted) throw new Error('vSphere gave no lease for the upload.');
  const lease = new Lease(client, granted);
  try {
    const vm = await lease.upload(image, signal);
    const [loose] = ofType((await reread(client, vm, signal)).devices, 'VirtualDisk').map(volumeOf);
    if (!loose) throw new Error('vSphere reported success, but imported no disk.');
    making({ id: loose });
    await editAfresh(
      client,
      vm,
      (edit) => {
        for (const disk of ofType(edit.machine.devices, 'VirtualDisk')) edit.remove(disk);
      },
      signal,
    );
    await client.datastores.move(loose, formatPath(place), signal);
  } finally {
    const cleanup = AbortSignal.timeout(CLEANUP_MS);
    const tidy = async (): Promise<void> => {
      await lease.abandon(cleanup);
      if (lease.vm)
        await runOnVm(client, lease.vm, 'Destroy_Task', {}, cleanup).catch(ignoring('ManagedObjectNotFound'));
    };
    await tidy().catch(() => warn(`Could not delete the VM ${name}. Delete it by hand.`));
  }
}
