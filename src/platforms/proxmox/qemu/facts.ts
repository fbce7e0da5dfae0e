import type { FieldRules } from '../../shared/field-rules.ts';
import type { VmConfig } from '../cluster/vms.ts';
import type { Properties } from '../properties.ts';
import { isBorrowed, isStamped } from '../volumes/marks.ts';
import { DISK_KEY, kindOf, UNUSED_KEY, volumeAt } from '../volumes/names.ts';
import { bootOrderOf } from './fields/boot-order.ts';
import { hotplugOf } from './fields/hotplug.ts';

/** What decides, beside the settings themselves, whether Proxmox takes a change live. */
export type ProxmoxFacts = {
  /** The hot-plug features that work on the running guest. */
  readonly hotplug?: readonly string[];
  /** Drives in the running boot order, which Proxmox refuses to unplug. */
  readonly bootDrives?: readonly string[];
  readonly hasNoBalloon?: true;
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

export type VmFieldRules = FieldRules<'vm', 'proxmox', ProxmoxFacts, VmSource, Properties>;

export function factsOf({ id, stored, running }: VmConfig): ProxmoxFacts {
  const disks = stored.keys(DISK_KEY).filter((slot) => kindOf(stored.inner(slot, 'file')) === 'volume');
  const borrowed = disks.filter((slot) => isBorrowed(stored.inner(slot, 'file'), id));
  const unused = running.keys(UNUSED_KEY).map((key) => volumeAt(running, key));
  return {
    hotplug: hotplugOf(running).filter((feature) => feature !== 'usb' || canPlugUsb(running)),
    bootDrives: bootOrderOf(running).filter((slot) => DISK_KEY.test(slot)),
    ...(running.get('balloon') === '0' ? { hasNoBalloon: true } : {}),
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
