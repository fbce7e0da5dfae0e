import type { Job } from '../job.ts';
import * as formats from '../schema/formats.ts';
import {
  decimal,
  each,
  flag,
  listOf,
  oneOf,
  required,
  type Specs,
  shaped,
  splitList,
  text,
  upTo,
} from '../schema/spec.ts';
import { isFileBased } from '../storage/names.ts';
import { GIB } from '../storage/sizes.ts';
import type { Storage, Store } from '../storage/storages.ts';
import { type Params, type Route, type RouteOptions, route } from './route.ts';

const CAPACITY = 100 * 1024 * GIB;
export const SEEING = ['Datastore.Audit', 'Datastore.AllocateSpace'];
export const STORAGE = '/nodes/{node}/storage/{storage}';

const SETTINGS: Specs = {
  content: listOf(formats.contentType),
  nodes: listOf(formats.nodeName),
  disable: flag,
  bwlimit: shaped(each('clone default migration move restore', decimal(0))),
};

export const onStorage = (params: Specs, ...privileges: string[]): RouteOptions => ({
  params,
  need: ['/storage/{storage}', ...privileges],
});

function canSeeStorage({ caller }: Job, id: string): boolean {
  return caller.has(`/storage/${id}`, ...SEEING);
}

export function usageOf({ used }: Store): { total: number; used: number; avail: number } {
  return { total: CAPACITY, used, avail: CAPACITY - used };
}

export function storeOf(job: Job, params: Params): Store {
  return job.cluster.storages.store(params.text('storage'), job.node);
}

function statusOf(store: Store): Record<string, unknown> {
  const { type, content, shared, disabled, away } = store.storage;
  const usage = disabled || away ? { active: 0, total: 0, used: 0, avail: 0 } : { active: 1, ...usageOf(store) };
  return { type, content: content.join(','), shared: Number(shared), enabled: Number(!disabled), ...usage };
}

function listStorages(job: Job, params: Params): unknown[] {
  const wanted = splitList(params.optional('content'));
  const elsewhere = (params.optional('target') ?? job.node) !== job.node;
  return job.cluster.storages
    .onNode(job.node)
    .filter(({ storage: { id } }) => canSeeStorage(job, id) && id === (params.optional('storage') ?? id))
    .filter(({ storage }) => wanted.length === 0 || wanted.some((content) => storage.content.includes(content)))
    .filter(({ storage }) => storage.shared || !elsewhere)
    .filter(({ storage }) => !storage.disabled || !params.flag('enabled'))
    .map((store) => {
      const valid = isFileBased(store.storage) ? { raw: 1, qcow2: 1, vmdk: 1 } : { raw: 1 };
      const format = params.flag('format') ? [valid, 'raw'] : undefined;
      return { storage: store.storage.id, ...statusOf(store), used_fraction: store.used / CAPACITY, format };
    });
}

function describeDefinition(storage: Storage): Record<string, unknown> {
  const { id, type, content, shared, nodes, path, bwlimit, disabled } = storage;
  return {
    storage: id,
    type,
    content: content.join(','),
    shared: shared ? 1 : undefined,
    nodes: nodes?.join(','),
    path,
    bwlimit,
    disable: disabled ? 1 : undefined,
  };
}

function configureStorage(job: Job, params: Params): unknown {
  const storage = job.cluster.storages.definition(params.text('storage'));
  const { content, nodes, bwlimit } = params.among(SETTINGS);
  const deleted = splitList(params.optional('delete'));
  if (content) storage.content = splitList(content);
  if (nodes || deleted.includes('nodes')) storage.nodes = nodes ? splitList(nodes) : undefined;
  if (bwlimit || deleted.includes('bwlimit')) storage.bwlimit = bwlimit;
  storage.disabled = params.flag('disable', storage.disabled && !deleted.includes('disable'));
  return { storage: storage.id, type: storage.type };
}

function defineStorage(job: Job, params: Params): unknown {
  const type = (['dir', 'nfs', 'lvmthin'] as const).find((known) => known === params.text('type')) ?? 'dir';
  const shared = params.flag('shared', type === 'nfs');
  job.cluster.storages.define({
    id: params.text('storage'),
    type,
    content: ['images'],
    path: params.optional('path'),
    shared,
  });
  return configureStorage(job, params);
}

export const storageRoutes: Route[] = [
  route(
    'GET /nodes/{node}/storage',
    {
      params: {
        content: listOf(formats.contentType),
        storage: formats.storageId,
        target: formats.nodeName,
        ...each('enabled format', flag),
      },
    },
    listStorages,
  ),
  route(`GET ${STORAGE}/status`, onStorage({}, ...SEEING), (job, params) => statusOf(storeOf(job, params))),
  route(
    'GET /storage',
    { params: { type: oneOf('btrfs cephfs cifs dir esxi iscsi iscsidirect lvm lvmthin nfs pbs rbd zfs zfspool') } },
    (job, params) =>
      [...job.cluster.storages.definitions.values()]
        .filter(({ id, type }) => canSeeStorage(job, id) && type === (params.optional('type') ?? type))
        .map(describeDefinition),
  ),
  route('GET /storage/{storage}', onStorage({}, 'Datastore.Allocate'), (job, params) =>
    describeDefinition(job.cluster.storages.definition(params.text('storage'))),
  ),
  route(
    'POST /storage',
    {
      params: {
        ...SETTINGS,
        storage: required(formats.storageId),
        type: required(oneOf('dir nfs lvmthin')),
        path: text,
        shared: flag,
      },
      need: ['/storage', 'Datastore.Allocate'],
    },
    defineStorage,
  ),
  route(
    'PUT /storage/{storage}',
    { params: { ...SETTINGS, delete: upTo(4096, formats.configIds) }, need: ['/storage', 'Datastore.Allocate'] },
    configureStorage,
  ),
];
