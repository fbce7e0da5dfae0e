import { randomMac } from '../macs.ts';
import { CONTAINER_OPTIONS } from '../schema/container-options.ts';
import type { Properties } from '../schema/spec.ts';
import { parseProperties, specFor } from '../schema/spec.ts';
import type { Config } from '../vm/state.ts';

export type Mount = Properties & { volume: string };

export function isMountKey(key: string): boolean {
  return /^(rootfs|mp\d+)$/.test(key);
}

export function parseKey(key: string, value: string | undefined): Properties {
  return parseProperties(CONTAINER_OPTIONS[key], value);
}

export function parseMount(key: string, value: string | undefined): Mount {
  return { volume: '', ...parseKey(key, value) };
}

/** The root first, and then by number. */
export function mountsOf(config: Config): [string, Mount][] {
  const keys = Object.keys(config)
    .filter(isMountKey)
    .sort((a, b) => (Number(a.slice(2)) || 0) - (Number(b.slice(2)) || 0) || (a < b ? 1 : -1));
  return keys.map((key) => [key, parseMount(key, config[key])]);
}

export function nicsOf(config: Config): [string, Properties][] {
  return Object.keys(config)
    .filter((key) => /^net\d+$/.test(key))
    .sort()
    .map((key) => [key, parseKey(key, config[key])]);
}

export function mountType({ volume }: Mount): 'volume' | 'device' | 'bind' {
  if (!volume.startsWith('/')) return 'volume';
  return volume.startsWith('/dev/') ? 'device' : 'bind';
}

/** The GiB that `storage:N` asks for. */
export function newVolumeRequest({ volume }: Mount): { storage: string; gibibytes: number } | undefined {
  const [, storage, amount] = /^([^:\s]+):(\d+(?:\.\d+)?)$/.exec(volume) ?? [];
  return storage ? { storage, gibibytes: Number(amount) } : undefined;
}

/** Proxmox puts the required options first, and sorts the rest. */
function print(first: string[], lead: string, options: Properties): string {
  const rest = Object.keys(options)
    .filter((key) => !first.includes(key))
    .sort();
  const keys = [...first.filter((key) => key in options), ...rest];
  return keys.map((key) => (key === lead ? options[key] : `${key}=${options[key]}`)).join(',');
}

export function printMount(mount: Mount): string {
  return print(['volume', 'mp'], 'volume', mount);
}

export function printNic(nic: Properties): string {
  return print(['name'], '', { hwaddr: randomMac(), type: 'veth', ...nic });
}

export function shownContainerValue(key: string, value: string): string | number {
  const type = key === 'snaptime' ? 'integer' : specFor(CONTAINER_OPTIONS, key)?.type;
  if (key === 'description') return `${value}\n`;
  return type === 'integer' || type === 'boolean' ? Number(value) : value;
}

export function shownContainerConfig(config: Config): Record<string, string | number> {
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [key, shownContainerValue(key, value)]));
}
