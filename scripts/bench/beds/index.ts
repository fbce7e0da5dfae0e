import type { PlatformName } from '../../../src/schema/provider-fields.ts';
import type { Bed } from '../fleet.ts';
import { openLibvirt } from './libvirt.ts';
import { openProxmox } from './proxmox.ts';
import { openVsphere } from './vsphere.ts';

/** `requestsPerVm` is the target for a no-op plan, beyond a constant. */
export const BEDS: Readonly<Record<PlatformName, { open(): Promise<Bed>; readonly requestsPerVm: number }>> = {
  proxmox: { open: openProxmox, requestsPerVm: 2 },
  libvirt: { open: openLibvirt, requestsPerVm: 4 },
  vsphere: { open: openVsphere, requestsPerVm: 0.2 },
};
