// The seed on a CD, for guests that have no tools to read guestinfo with. The ISO lies in the VM's directory.

import { Readable } from 'node:stream';
import { parseSlot } from '../../../../schema/slots.ts';
import type { Making } from '../../../volume-store.ts';
import type { Client } from '../../wire/client.ts';
import type { Data } from '../../wire/data.ts';
import { formatPath } from '../../wire/datastores.ts';
import { keyOf, ofType, positionOf } from '../devices.ts';
import { isoIn, setIso } from '../fields/disks.ts';
import type { Machine } from '../machine.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import { DEFAULT_SEED_SLOT } from './guestinfo.ts';

/** A clone has its source's at first. */
export function isSeedDrive(device: Data): boolean {
  return /\/steady-seed-[^/]+\.iso$/.test(isoIn(device));
}

export function isSeedFileOf({ uuid }: Machine, path: string): boolean {
  return path.includes(`/steady-seed-${uuid}-`);
}

export function seedDriveIn(devices: readonly Data[]): Data | undefined {
  return ofType(devices, 'VirtualCdrom').find(isSeedDrive);
}

export async function uploadSeed(
  { datastores }: Client,
  { home, uuid }: Machine,
  { token, image }: { readonly token: string; readonly image: Buffer },
  making: Making,
  signal: AbortSignal,
): Promise<string> {
  const place = { ...home, file: `steady-seed-${uuid}-${token}.iso` };
  making({ id: formatPath(place) });
  await datastores.upload(place, { length: image.length, open: () => Readable.from([image]) }, signal);
  return formatPath(place);
}

/** The drive that has Steady's seed, or another tool's in the seed's slot, and that this edit does not remove. */
export function driveFor(edit: Reconfiguration, slot: string): Data | undefined {
  const inSlot = edit.machine.slots.disks.get(slot);
  return (
    seedDriveIn(edit.devices) ?? ofType(edit.devices, 'VirtualCdrom').find((each) => keyOf(each) === keyOf(inSlot))
  );
}

/** A running VM takes a new drive on SATA only. */
export function insertSeed(edit: Reconfiguration, slot: string, path: string): void {
  const present = driveFor(edit, slot);
  const place = parseSlot(slot).bus === 'sata' && positionOf(slot) ? slot : DEFAULT_SEED_SLOT;
  const drive = present ? edit.edit(present) : edit.add({ $type: 'VirtualCdrom', ...edit.plugFor(place, '') });
  setIso(drive, path, !edit.machine.isOff);
}
