// Finding VMs across the cluster, and reading their configurations.

import type { VmRef } from '../../../guests/observation.ts';
import { listInWords } from '../../../schema/problem.ts';
import { Properties } from '../properties.ts';
import { type Api, path } from '../wire/client.ts';
import { isUnreachable, NOT_ON_NODE, says } from '../wire/errors.ts';
import { numberOf, rowsOf, textOf } from '../wire/values.ts';
import { backOff, mapFew } from '../wire/waiting.ts';
import type { Cluster, Guest } from './cluster.ts';

const ATTEMPTS_WHILE_MOVING = 5;

export interface VmAddress {
  readonly node: string;
  readonly id: string;
}

export interface VmConfig extends VmAddress {
  readonly uuid: string;
  readonly digest: string;
  /** With pending changes as if they were applied. */
  readonly stored: Properties;
  readonly running: Properties;
}

export function vmPath({ node, id }: VmAddress, rest = ''): string {
  return path`/nodes/${node}/qemu/${id}` + rest;
}

/** One request gives both the stored configuration and the running one. */
export async function readConfig(api: Api, { node, id }: VmAddress, signal: AbortSignal): Promise<VmConfig> {
  const [stored, running] = [new Properties(), new Properties()];
  for (const row of rowsOf(await api.get(vmPath({ node, id }, '/pending'), {}, signal))) {
    const [now, next] = [row.value, row.pending].map((value) => (value == null ? undefined : textOf(value)));
    running.put(textOf(row.key), now);
    if (numberOf(row.delete) === 0) stored.put(textOf(row.key), next ?? now);
  }
  const uuid = running.inner('smbios1', '').text('uuid').toLowerCase();
  return { node, id, uuid, digest: running.text('digest'), stored, running };
}

/**
 * Runs `read` on the node that has the VM, following it if it moves. Undefined only if no VM has the id.
 * `how` says how current the index must be for the first try.
 */
export async function atVm<T>(
  cluster: Cluster,
  id: string,
  signal: AbortSignal,
  read: (guest: Guest) => Promise<T>,
  how: 'sinceLastWrite' | 'recent' | 'fresh' = 'recent',
): Promise<T | undefined> {
  for (let attempt = 0; ; attempt++) {
    const isShared = how !== 'fresh' && attempt === 0;
    const guest = (await cluster.index[isShared ? how : 'fresh'](signal)).get(id);
    if (!guest || guest.isContainer) {
      if (isShared) continue;
      // The index silently leaves out what we may not see.
      if (guest || (await cluster.ids.isFree(id, signal))) return undefined;
      if (attempt < 2) continue;
      throw new Error(
        `A guest with the id ${id} exists, but ${cluster.api.user} may not see it. Grant VM.Audit on /vms/${id}.`,
      );
    }
    try {
      return await read(guest);
    } catch (error) {
      if (attempt === ATTEMPTS_WHILE_MOVING || !(says(error, NOT_ON_NODE) || isUnreachable(error))) throw error;
      if (says(error, NOT_ON_NODE)) await backOff(attempt - 2, signal);
      else if ((await cluster.index.fresh(signal)).get(id)?.node === guest.node) throw error;
    }
  }
}

export function configById(cluster: Cluster, id: string, signal: AbortSignal): Promise<VmConfig | undefined> {
  return atVm(cluster, id, signal, (guest) => readConfig(cluster.api, guest, signal));
}

/** Whether this is the VM that `uuid` identifies, and not a stranger on its id. */
export function isSameVm(config: VmConfig, uuid: string): boolean {
  const lock = config.running.get('lock');
  // A VM that is being restored from a backup has no UUID until that ends.
  if (lock && config.uuid === '' && uuid !== '') {
    throw new Error(`VM ${config.id} is locked (${lock}) and cannot be identified yet. Try again when that has ended.`);
  }
  return config.uuid === uuid.toLowerCase();
}

/** Every VM, with the current name and status wherever its node answers. */
export async function listVms(cluster: Cluster, how: 'recent' | 'fresh', signal: AbortSignal): Promise<Guest[]> {
  const [index, nodes] = await Promise.all([cluster.index[how](signal), cluster.onlineNodes(signal)]);
  const vms = [...index.values()].filter((guest) => !guest.isContainer);
  const asked = nodes.filter((node) => vms.some((vm) => vm.node === node));
  const lists = await Promise.all(
    asked.map((node) =>
      cluster
        .on(node)
        .vms[how](signal)
        .catch((error) => (isUnreachable(error) ? undefined : Promise.reject(error))),
    ),
  );
  return vms.map((vm) => {
    const current = lists[asked.indexOf(vm.node)]?.get(vm.id);
    return current ? { ...current, pool: vm.pool } : { ...vm, status: 'unknown' };
  });
}

/** Reads every VM that `wanted` accepts, which is costly. VMs on a node that is down are named, not read. */
export async function readFleet(
  cluster: Cluster,
  wanted: (guest: Guest) => boolean,
  signal: AbortSignal,
): Promise<{ configs: VmConfig[]; unread: Guest[] }> {
  const [index, online] = await Promise.all([cluster.index.fresh(signal), cluster.onlineNodes(signal)]);
  const vms = [...index.values()].filter((guest) => !guest.isContainer && wanted(guest));
  const reachable = vms.filter((vm) => online.includes(vm.node));
  const configs = await mapFew(reachable, (vm) =>
    readConfig(cluster.api, vm, signal).catch((error) =>
      says(error, NOT_ON_NODE) ? configById(cluster, vm.id, signal) : Promise.reject(error),
    ),
  );
  return {
    configs: configs.filter((each) => each !== undefined),
    unread: vms.filter((vm) => !online.includes(vm.node)),
  };
}

/** By id, UUID or name, in that order. */
export async function findVm(cluster: Cluster, reference: string, signal: AbortSignal): Promise<VmConfig | undefined> {
  // bpg's and Telmate's providers put the node in front of the id.
  const id = /^(?:[\w.-]+\/(?:qemu\/)?)?([1-9]\d{2,8})$/.exec(reference)?.[1];
  const byId = id === undefined ? undefined : await configById(cluster, id, signal);
  if (byId) return byId;
  if (/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(reference)) {
    const { configs } = await readFleet(cluster, () => true, signal);
    const byUuid = only(
      reference,
      configs.filter((config) => config.uuid === reference.toLowerCase()),
    );
    if (byUuid) return byUuid;
  }
  for (const how of ['recent', 'fresh'] as const) {
    const named = only(
      reference,
      (await listVms(cluster, how, signal)).filter((vm) => vm.name === reference),
    );
    const config = named && (await configById(cluster, named.id, signal));
    if (config?.stored.get('name') === reference) return config;
  }
  return undefined;
}

function only<T extends VmAddress>(reference: string, matches: readonly T[]): T | undefined {
  if (matches.length < 2) return matches[0];
  const candidates = matches.map(({ id, node }) => `${id} (on ${node})`).sort();
  throw new Error(`"${reference}" could be VM ${listInWords(candidates, 'or')}. Give one of these ids instead.`);
}

export function refOf({ id, uuid }: VmConfig): VmRef {
  return { id, uuid };
}
