import type { Difference } from '../../../guests/change.ts';
import type { Held, VmDeviceRules } from '../../../guests/vm/rules.ts';
import type { VmSpec } from '../../../guests/vm/spec.ts';
import type { FieldRules } from '../../shared/field-rules.ts';
import type { VmConfig } from '../cluster/vms.ts';
import type { GuestSource } from '../guest/fields.ts';
import type { Access, Privileges } from '../guest/privileges.ts';
import type { VolumeFacts } from '../guest/succession.ts';
import { volumeFactsOf } from '../guest/succession.ts';
import type { Properties } from '../properties.ts';
import { DISK_KEY, storageOf, volumeAt } from '../volumes/names.ts';
import { bootOrderOf } from './fields/boot-order.ts';
import { hotplugOf } from './fields/hotplug.ts';

/** What decides, beside the settings themselves, whether Proxmox takes a change live. */
export type ProxmoxFacts = VolumeFacts & {
  /** The hot-plug features that work on the running guest. */
  readonly hotplug?: readonly string[];
  /** Drives in the running boot order, which Proxmox refuses to unplug. */
  readonly bootDrives?: readonly string[];
  readonly hasNoBalloon?: true;
  readonly tpmStorage?: string;
  readonly lacksEfiDisk?: true;
};

export const CLOUD_INIT_PRIVILEGES: Privileges = [['VM.Config.Cloudinit', 'VM.Config.Network']];

export type VmFieldRules = FieldRules<'vm', 'proxmox', ProxmoxFacts, GuestSource, Properties> & {
  readonly [K in keyof Held<'vm', 'proxmox'>]: Access;
};

export interface FamilyRules extends VmDeviceRules<ProxmoxFacts> {
  /** As in `Access`, without their numbers. */
  readonly keys: readonly string[];
  needs(difference: Difference, desired: VmSpec): Privileges;
  /** Whether only root may configure the device in this slot as desired. */
  isRootOnly(slot: string, desired: VmSpec): boolean;
}

export function factsOf(vm: VmConfig): ProxmoxFacts {
  const { stored, running } = vm;
  return {
    hotplug: hotplugOf(running).filter((feature) => feature !== 'usb' || canPlugUsb(running)),
    bootDrives: bootOrderOf(running).filter((slot) => DISK_KEY.test(slot)),
    ...(running.get('balloon') === '0' ? { hasNoBalloon: true } : {}),
    ...(running.has('tpmstate0') ? { tpmStorage: storageOf(volumeAt(running, 'tpmstate0')) } : {}),
    ...(stored.get('bios') === 'ovmf' && !stored.has('efidisk0') ? { lacksEfiDisk: true } : {}),
    ...volumeFactsOf(vm),
  };
}

export function canPlug(facts: ProxmoxFacts, feature: string): boolean {
  return facts.hotplug?.includes(feature) ?? false;
}

function canPlugUsb(config: Properties): boolean {
  const type = config.text('ostype');
  const pinned = /-(\d+)\.(\d+)/.exec(config.inner('machine', 'type').text('type'));
  const isRecent = !pinned || Number(pinned[1]) * 100 + Number(pinned[2]) >= 701;
  return isRecent && ['l26', 'win8', 'win10', 'win11'].includes(type);
}
