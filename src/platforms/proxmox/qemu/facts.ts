import type { Difference } from '../../../guests/change.ts';
import type { Held, VmDeviceRules } from '../../../guests/vm/rules.ts';
import type { VmSpec } from '../../../guests/vm/spec.ts';
import type { FieldRules } from '../../shared/field-rules.ts';
import type { VmConfig } from '../cluster/vms.ts';
import type { Properties } from '../properties.ts';
import { isBorrowed, isStamped } from '../volumes/marks.ts';
import { DISK_KEY, kindOf, storageOf, UNUSED_KEY, volumeAt } from '../volumes/names.ts';
import { bootOrderOf } from './fields/boot-order.ts';
import { hotplugOf } from './fields/hotplug.ts';

/** What decides, beside the settings themselves, whether Proxmox takes a change live. */
export type ProxmoxFacts = {
  /** The hot-plug features that work on the running guest. */
  readonly hotplug?: readonly string[];
  /** Drives in the running boot order, which Proxmox refuses to unplug. */
  readonly bootDrives?: readonly string[];
  readonly hasNoBalloon?: true;
  readonly tpmStorage?: string;
  readonly lacksEfiDisk?: true;
  readonly unusedVolumes?: readonly string[];
  /** The slots of the disks that bear Steady's stamp, and of those that are not the VM's. */
  readonly stamped?: readonly string[];
  readonly borrowed?: readonly string[];
};

export interface VmSource {
  readonly id: string;
  readonly node: string;
  readonly pool: string;
  readonly config: Properties;
}

/** Privileges on the VM. Of an inner list, any one serves. */
export type Privileges = readonly (string | readonly string[])[];

export const CLOUD_INIT_PRIVILEGES: Privileges = [['VM.Config.Cloudinit', 'VM.Config.Network']];

export interface Access {
  /** The keys of Proxmox's that the setting stands for, and that `proxmox.config` therefore refuses. */
  readonly keys: readonly string[];
  /** What changing it takes. */
  readonly needs: Privileges;
}

export type VmFieldRules = FieldRules<'vm', 'proxmox', ProxmoxFacts, VmSource, Properties> & {
  readonly [K in keyof Held<'vm', 'proxmox'>]: Access;
};

export interface FamilyRules extends VmDeviceRules<ProxmoxFacts> {
  /** As in `Access`, without their numbers. */
  readonly keys: readonly string[];
  needs(difference: Difference, desired: VmSpec): Privileges;
  /** Whether only root may configure the device in this slot as desired. */
  isRootOnly(slot: string, desired: VmSpec): boolean;
}

export function factsOf({ id, stored, running }: VmConfig): ProxmoxFacts {
  const disks = stored.keys(DISK_KEY).filter((slot) => kindOf(stored.inner(slot, 'file')) === 'volume');
  const borrowed = disks.filter((slot) => isBorrowed(stored.inner(slot, 'file'), id));
  const unused = running.keys(UNUSED_KEY).map((key) => volumeAt(running, key));
  return {
    hotplug: hotplugOf(running).filter((feature) => feature !== 'usb' || canPlugUsb(running)),
    bootDrives: bootOrderOf(running).filter((slot) => DISK_KEY.test(slot)),
    ...(running.get('balloon') === '0' ? { hasNoBalloon: true } : {}),
    ...(running.has('tpmstate0') ? { tpmStorage: storageOf(volumeAt(running, 'tpmstate0')) } : {}),
    ...(stored.get('bios') === 'ovmf' && !stored.has('efidisk0') ? { lacksEfiDisk: true } : {}),
    ...(unused.length > 0 ? { unusedVolumes: unused } : {}),
    stamped: disks.filter((slot) => isStamped(stored.inner(slot, 'file'))),
    ...(borrowed.length > 0 ? { borrowed } : {}),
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
