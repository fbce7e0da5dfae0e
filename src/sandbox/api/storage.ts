import type { Job } from '../job.ts';
import * as formats from '../schema/formats.ts';
import { each, flag, listOf, type Specs, splitList } from '../schema/spec.ts';
import { isFileBased } from '../storage/names.ts';
import { GIB } from '../storage/sizes.ts';
import type { Store } from '../storage/storages.ts';
import { type Params, type Route, type RouteOptions, route } from './route.ts';

const CAPACITY = 100 * 1024 * GIB;
export const SEEING = ['Datastore.Audit', 'Datastore.AllocateSpace'];
export const STORAGE = '/nodes/{node}/storage/{storage}';

export const onStorage = (params: Specs, ...privileges: string[]): RouteOptions => ({
  params,
  need: ['/storage/{storage}', ...privileges],
});

export function canSeeStorage({ caller }: Job, id: string): boolean {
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
];
