import type { PlatformName } from '../schema/provider-fields.ts';
import type { Environment, Platform } from './driver.ts';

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
