// The disk and CD changes of one reconfiguration.

import { randomBytes } from 'node:crypto';
import type { Change } from '../../../../guests/change.ts';
import type { Disk, Spec } from '../../../../guests/vm/spec.ts';
import { writeFields } from '../../../shared/field-rules.ts';
import { usesFile } from '../../volumes/files.ts';
import type { Client } from '../../wire/client.ts';
import { type Data, numberAt } from '../../wire/data.ts';
import { formatPath, type Provisioning } from '../../wire/datastores.ts';
import { inSameDirectory, isRawDevice, SCSI_CONTROLLERS, volumeOf } from '../devices.ts';
import { CLEANUP_MS } from '../edit.ts';
import { capacityOf, diskBytes, diskFields, setCapacity, setIso } from '../fields/disks.ts';
import { type Machine, readMachine } from '../machine.ts';
import { isBorrowed } from '../observe.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import { type Content, datastoreNamed } from '../resolve.ts';

/** A slot's content, ready to be plugged in. A `copy` has been made by now, and `path` is the copy's. */
export type Prepared = Content & { readonly datastore: string };

export function provisioningFlags(provisioning: Provisioning): Data {
  return { thinProvisioned: provisioning === 'thin', eagerlyScrub: provisioning === 'eager_zeroed' || undefined };
}

function provisioningOf({ vm }: Spec): Provisioning {
  return vm['vsphere.disk_provisioning'] || 'thin';
}

/** A pointer file in the VM's own directory, which is no part of the LUN's data and which no other VM shares. */
export function isOwnMapping(machine: Machine, disk: Data): boolean {
  return isRawDevice(disk) && inSameDirectory(volumeOf(disk), formatPath(machine.home)) && !isBorrowed(machine, disk);
}

/** Copies in the VM's directory that a killed apply never attached. vSphere would not delete them with the VM. */
export async function looseCopiesOf(client: Client, machine: Machine, signal: AbortSignal): Promise<string[]> {
  const { datastore, directory } = machine.home;
  return (await client.datastores.list(datastore, directory, signal))
    .filter((file) => /-[a-z]+\d+-[0-9a-f]{8}\.vmdk$/.test(file))
    .map((file) => formatPath({ datastore, directory, file }))
    .filter((path) => !machine.devices.some((device) => usesFile(device, [path])));
}

/** Makes the copies that new disks start from, and deletes those that never came to be attached. */
export class DiskMaker {
  readonly #copies: string[] = [];

  constructor(
    private readonly client: Client,
    private readonly machine: Machine,
  ) {}

  async prepare(slot: string, content: Content, desired: Spec, signal: AbortSignal): Promise<Prepared> {
    const { client, machine } = this;
    const named = content.kind === 'lun' ? '' : desired.disks[slot]?.storage || client.settings.storage;
    const datastore = named
      ? (await datastoreNamed(client, ['disks', slot, 'storage'], named, signal)).name
      : machine.home.datastore;
    if (content.kind !== 'copy') return { ...content, datastore };

    const base = machine.home.file.replace(/\.vm(t?)x$/, '');
    const isHome = datastore === machine.home.datastore;
    const directory = isHome
      ? machine.home.directory
      : await client.datastores.ensureDirectory(datastore, base, signal);
    // The name is never one that exists, so whatever bears it after a failure is ours to delete.
    const path = formatPath({ datastore, directory, file: `${base}-${slot}-${randomBytes(4).toString('hex')}.vmdk` });
    this.#copies.push(path);
    await client.datastores.copyDisk(content.path, path, provisioningOf(desired), signal);
    return { ...content, datastore, path };
  }

  /** Returns the copies that could not be dealt with. */
  async cleanUp(): Promise<string[]> {
    if (this.#copies.length === 0) return [];
    const signal = AbortSignal.timeout(CLEANUP_MS);
    try {
      const devices = (await readMachine(this.client, this.machine.ref, signal))?.devices ?? [];
      const loose = this.#copies.filter((path) => !devices.some((device) => usesFile(device, [path])));
      for (const path of loose) await this.client.datastores.delete(path, signal);
      return [];
    } catch {
      return this.#copies;
    }
  }
}

export function removeDisk(edit: Reconfiguration, slot: string, deletes: boolean): void {
  const disk = edit.machine.slots.disks.get(slot);
  if (disk) edit.remove(disk, deletes || isOwnMapping(edit.machine, disk) ? 'destroy' : undefined);
}

export function editDisk(
  edit: Reconfiguration,
  slot: string,
  changes: readonly Change[],
  desired: Spec,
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
  desired: Spec,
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

function backingOf(content: Prepared, desired: Spec): Data {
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
