import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { CONTAINER_OPTIONS } from '../schema/container-options.ts';
import { specFor, splitList } from '../schema/spec.ts';
import { storageOf } from '../storage/storages.ts';
import { locate } from '../storage/volumes.ts';
import { hasBridge } from '../vm/bridges.ts';
import { MAX_CPU_UNITS } from '../vm/settings.ts';
import type { Config, Vm } from '../vm/state.ts';
import { checkUnlocked, checkUnprotected, loadContainer, save, withVmLock } from '../vm/vm.ts';
import { isMountKey, nicsOf, parseKey, parseMount, shownContainerValue } from './config.ts';
import { applyContainerChanges, dropIdleChanges } from './pending.ts';
import { needContainerKeys } from './permissions.ts';
import { checkContainerDigest } from './volumes.ts';

export interface ContainerUpdate {
  settings: Config;
  deleted: string[];
  reverted: string[];
  digest: string | undefined;
}

/** What create and update do to a value before they store it. */
export function normaliseKey(job: Job, key: string, value: string): string {
  if (key !== 'description' && /\n/.test(value)) fail(`detected invalid newline inside property '${key}'`);
  if (key === 'nameserver' || key === 'searchdomain') return splitList(value).join(' ');
  if (key === 'tags') return [...new Set(splitList(value.toLowerCase()))].sort().join(';');
  if (key === 'cpuunits') return String(Math.min(Number(value), MAX_CPU_UNITS));
  if (key === 'hookscript' && !locate(job, value).volume) fail(`hookscript: script '${value}' does not exist`);
  const { mtu, bridge = '' } = key.startsWith('net') ? parseKey(key, value) : {};
  const most = job.cluster.bridges.get(bridge)?.mtu ?? 1500;
  return Number(mtu) > most ? fail(`${key}: MTU size '${mtu}' is bigger than bridge MTU '${most}'`) : value;
}

function checkRequest(job: Job, container: Vm, { settings, deleted, reverted, digest }: ContainerUpdate): void {
  checkUnlocked(container);
  checkContainerDigest(container, digest);
  const removed = Object.fromEntries([...deleted, ...reverted].map((key) => [key, undefined]));
  needContainerKeys(job, { vmid: container.id }, container.config, { ...removed, ...settings });
  for (const key of reverted) if (!specFor(CONTAINER_OPTIONS, key)) rejectParams({ revert: `unknown option '${key}'` });
  for (const key of deleted) {
    if (!specFor(CONTAINER_OPTIONS, key)) rejectParams({ delete: `unknown option '${key}'` });
    if (key in settings) rejectParams({ delete: `you can't use '-${key}' and -delete ${key}' at the same time` });
  }
}

function stage(job: Job, draft: Vm, { settings, deleted, reverted }: ContainerUpdate): void {
  for (const key of reverted) {
    delete draft.pending[key];
    draft.deletes.delete(key);
  }
  // A pending value of the key stays.
  for (const key of deleted.filter((each) => each in draft.config || each in draft.pending)) {
    if (/^(memory|rootfs|ostype)$/.test(key)) fail(`unable to delete required option '${key}'`);
    if (key === 'unprivileged') fail(`unable to delete read-only option: '${key}'`);
    if (/^(mp|unused)\d/.test(key)) checkUnprotected(draft, `can't remove CT ${draft.id} drive '${key}'`);
    draft.deletes.set(key, false);
  }
  for (const [key, value] of Object.entries(settings).sort()) {
    if (key === 'unprivileged') fail(`unable to modify read-only option: '${key}'`);
    if (isMountKey(key)) {
      checkUnprotected(draft, `can't update CT ${draft.id} drive '${key}'`);
      const id = storageOf(parseMount(key, value).volume);
      if (id && !job.cluster.storages.definition(id).content.includes('rootdir'))
        fail(`storage '${id}' does not allow content type 'rootdir' (Container)`);
    }
    draft.pending[key] = normaliseKey(job, key, value);
    draft.deletes.delete(key);
  }
  dropIdleChanges(draft);
}

export function updateContainer(job: Job, vmid: number, update: ContainerUpdate): Promise<void> {
  const touched = [...Object.keys(update.settings), ...update.deleted];
  if (touched.length + update.reverted.length === 0) fail('no options specified');
  return withVmLock(job, vmid, async () => {
    const container = loadContainer(job, vmid);
    checkRequest(job, container, update);
    const { config, pending, deletes } = container;
    const draft = { ...container, config: { ...config }, pending: { ...pending }, deletes: new Map(deletes) };
    stage(job, draft, update);
    const failures = await applyContainerChanges(job, draft, (key) => touched.includes(key));
    if (Object.keys(failures).length > 0) rejectParams(failures);
    Object.assign(container, { config: draft.config, pending: draft.pending, deletes: draft.deletes });
    save(job.cluster, container);
    // Only now does Proxmox write LXC's own configuration, and that can fail too.
    if (!container.config.arch) fail("missing 'arch' - internal error");
    for (const [, { bridge = '' }] of nicsOf(container.config))
      if (!hasBridge(job.cluster, bridge)) fail(`bridge '${bridge}' does not exist`);
  });
}

export function listContainerPending({ config, pending, deletes, digest }: Vm): Record<string, unknown>[] {
  const shown = (key: string, value: string | undefined): unknown => value && shownContainerValue(key, value);
  const entries = Object.keys({ ...config, ...pending }).map((key) => ({
    key,
    value: shown(key, config[key]),
    pending: shown(key, pending[key]),
    delete: deletes.has(key) ? 1 : undefined,
  }));
  return [...entries, { key: 'digest', value: digest }];
}
