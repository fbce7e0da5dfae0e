import type { GuestType } from '../guests/kind.ts';
import type { Rules } from '../guests/rules.ts';
import type { PlatformName } from '../schema/provider-fields.ts';
import type { Driver, Environment, GuestDriver, Platform } from './driver.ts';

// Only the driver in use is loaded, so that the provider starts fast.
const LOADERS: { readonly [Name in PlatformName]: () => Promise<{ platform: Platform<Name> }> } = {
  proxmox: () => import('./proxmox/index.ts'),
  libvirt: () => import('./libvirt/index.ts'),
  vsphere: () => import('./vsphere/index.ts'),
};

/** The variables that say where each platform is. */
const ADDRESS_VARIABLES: Readonly<Record<PlatformName, readonly string[]>> = {
  proxmox: ['PROXMOX_VE_ENDPOINT', 'PM_VE_ENDPOINT', 'PM_API_URL'],
  libvirt: ['LIBVIRT_DEFAULT_URI'],
  vsphere: ['VSPHERE_SERVER'],
};

export async function loadPlatform(name: PlatformName): Promise<Platform> {
  return (await LOADERS[name]()).platform;
}

export function platformsInEnvironment(env: Environment['env']): PlatformName[] {
  const names = Object.keys(ADDRESS_VARIABLES) as PlatformName[];
  return names.filter((name) => ADDRESS_VARIABLES[name].some((variable) => env[variable]));
}

export async function loadRules(name: PlatformName, type: GuestType): Promise<Rules> {
  const platform = await loadPlatform(name);
  const rules = type === 'vm' ? platform.rules : await platform.containerRules?.();
  if (rules) return rules;
  throw new Error(`Only Proxmox VE has containers, and this provider connects to ${name}. Use steady_vm here.`);
}

export async function guestDriverOf(driver: Driver, type: GuestType): Promise<GuestDriver | undefined> {
  return type === 'vm' ? driver.vms : driver.containers?.();
}
