// The disk and CD changes of one reconfiguration.

import type { Change } from '../../../../guests/change.ts';
import type { Disk, VmSpec } from '../../../../guests/vm/spec.ts';
import { writeFields } from '../../../shared/field-rules.ts';
import { type Data, numberAt } from '../../wire/data.ts';
import type { Provisioning } from '../../wire/datastores.ts';
import { SCSI_CONTROLLERS } from '../devices.ts';
import { capacityOf, diskBytes, diskFields, setCapacity, setIso } from '../fields/disks.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import type { Content } from '../resolve.ts';

/** A slot's content, ready to be plugged in. A `copy` has been made by now, and `path` is the copy's. */
export type Prepared = Content & { readonly datastore: string };

export function provisioningFlags(provisioning: Provisioning): Data {
  return { thinProvisioned: provisioning === 'thin', eagerlyScrub: provisioning === 'eager_zeroed' || undefined };
}

export function provisioningOf({ vm }: VmSpec): Provisioning {
  return vm['vsphere.disk_provisioning'] || 'thin';
}

export function editDisk(
  edit: Reconfiguration,
  slot: string,
  changes: readonly Change[],
  desired: VmSpec,
  content: Prepared | undefined,
): void {
  const disk = edit.machine.slots.disks.get(slot);
  const keys = changes.flatMap((each) =>
    each.part === 'disks' && each.slot === slot && each.action === 'set' ? each.key : [],
  );
  if (!disk || keys.every((key) => key === 'storage')) return;
  const draft = edit.edit(disk);
  if (content?.kind === 'iso') setIso(draft, content.path, !edit.machine.isOff);
  else writeFields(diskFields, draft, { part: 'disks', slot }, { changes, desired });
}

export function addDisk(
  edit: Reconfiguration,
  slot: string,
  changes: readonly Change[],
  desired: VmSpec,
  content: Prepared,
): void {
  const plug = edit.plugFor(slot, SCSI_CONTROLLERS[desired.vm['vsphere.scsi_controller']]);
  if (content.kind === 'iso') {
    setIso(edit.add({ $type: 'VirtualCdrom', ...plug }), content.path, !edit.machine.isOff);
    return;
  }
  const exists = 'path' in content;
  const draft = edit.add(
    { $type: 'VirtualDisk', backing: backingOf(content, desired), ...plug },
    exists ? undefined : 'create',
  );
  writeFields(diskFields, draft, { part: 'disks', slot }, { changes, desired });
  // An existing file is attached at the size that it has, and grown afterwards.
  if (exists) setCapacity(draft, content.size);
  if (content.kind === 'lun') {
    setCapacity(
      draft,
      (numberAt(content.lun, 'capacity', 'block') ?? 0) * (numberAt(content.lun, 'capacity', 'blockSize') ?? 0),
    );
  }
}

function backingOf(content: Prepared, desired: VmSpec): Data {
  // Given only a datastore, the server names the file and puts it in the VM's directory there.
  const fileName = 'path' in content ? content.path : `[${content.datastore}]`;
  if (content.kind === 'lun') {
    return {
      $type: 'VirtualDiskRawDiskMappingVer1BackingInfo',
      fileName,
      lunUuid: content.lun.uuid,
      deviceName: content.lun.deviceName,
      compatibilityMode: 'physicalMode',
      diskMode: 'independent_persistent',
    };
  }
  const flags = content.kind === 'blank' ? provisioningFlags(provisioningOf(desired)) : {};
  return { $type: 'VirtualDiskFlatVer2BackingInfo', fileName, diskMode: 'persistent', ...flags };
}

/** Brings a disk that began as a copy to its declared size. */
export function growCopy(edit: Reconfiguration, slot: string, { size }: Disk): void {
  const disk = edit.machine.slots.disks.get(slot);
  if (disk && size > capacityOf(disk)) setCapacity(edit.edit(disk), diskBytes(size));
}
