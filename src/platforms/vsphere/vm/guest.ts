// What the guest says through VMware Tools.

import type { GuestAddresses } from '../../../guests/observation.ts';
import type { Client } from '../wire/client.ts';
import { type Data, itemsAt, listAt, numberAt, textAt } from '../wire/data.ts';
import { guestPaths, type Machine, reread } from './machine.ts';
import { SEED_REPORTS } from './notes.ts';
import { REPORT_KEY } from './seed/guestinfo.ts';

/** A reading this young answers the first question, which saves a refresh its second request. */
const FRESH_MS = 1000;
const asked = new WeakSet<Machine>();

export const NO_REPORT =
  "vSphere learns how cloud-init ended only from a seed that was written while wait_for asked for it, and this VM's was not. Declare or edit cloud_init, or remove this.";

export function awaitsCustomization({ config }: Machine): boolean {
  return Boolean(textAt(config, 'tools', 'pendingCustomization'));
}

export function isBeingCustomized(values: Data): boolean {
  return /_(PENDING|RUNNING)$/.test(textAt(values, 'guest.customizationInfo', 'customizationStatus') ?? '');
}

export async function guestAddresses(
  client: Client,
  machine: Machine,
  signal: AbortSignal,
): Promise<GuestAddresses | undefined> {
  const isFresh = !asked.has(machine) && Date.now() - machine.readAt < FRESH_MS;
  asked.add(machine);
  const values = isFresh
    ? machine.values
    : await client.properties.require(machine.ref, guestPaths(machine.apiVersion), signal);
  if (values['guest.toolsRunningStatus'] !== 'guestToolsRunning' || isBeingCustomized(values)) return undefined;

  const addresses = new Map<string, string[]>();
  // Bridges and VLANs inside the guest can share a NIC's MAC, and have no device of their own.
  const nics = itemsAt(values, 'guest.net').sort(
    (a, b) => (numberAt(b, 'deviceConfigId') ?? 0) - (numberAt(a, 'deviceConfigId') ?? 0),
  );
  for (const nic of nics) {
    const mac = textAt(nic, 'macAddress')?.toLowerCase() ?? '';
    const detailed = itemsAt(nic, 'ipConfig', 'ipAddress').filter(
      ({ state }) => state !== 'duplicate' && state !== 'tentative',
    );
    const own = nic.ipConfig ? detailed.map((each) => each.ipAddress) : listAt(nic, 'ipAddress');
    addresses.set(mac, [...(addresses.get(mac) ?? []), ...own.flatMap((each) => textAt(each) ?? [])]);
  }
  const failure = textAt(values, 'guest.customizationInfo', 'customizationStatus')?.endsWith('_FAILED');
  if (failure && !isFresh) {
    throw new Error(
      `The guest's customization failed. ${textAt(values, 'guest.customizationInfo', 'errorMsg') ?? ''}`.trim(),
    );
  }
  return addresses;
}

export async function cloudInitFinished(client: Client, machine: Machine, signal: AbortSignal): Promise<boolean> {
  const { notes, extraConfig } = await reread(client, machine.ref, signal);
  if (!notes?.[SEED_REPORTS]) throw new Error(`wait_for.cloud_init: ${NO_REPORT}`);
  if (extraConfig.get(REPORT_KEY) === 'error') {
    throw new Error('cloud-init failed. For the reason, run "cloud-init status --long" in the guest.');
  }
  return extraConfig.get(REPORT_KEY) === 'done';
}
