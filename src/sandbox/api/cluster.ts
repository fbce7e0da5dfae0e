import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { configIds, vmId } from '../schema/formats.ts';
import { each, integer, oneOf, parseProperties, shaped, splitList, upTo } from '../schema/spec.ts';
import { indexEntry } from '../vm/status.ts';
import { describeNode } from './nodes.ts';
import { type Params, type Route, route } from './route.ts';
import { usageOf } from './storage.ts';

const idRange = shaped(each('lower upper', integer()));
const OPTIONS = { 'next-id': idRange, description: upTo(65_536) };

function vmResources({ cluster, caller }: Job): unknown[] {
  const figuresOf = cluster.figures.reader();
  const visiblePool = (pool?: string): string | undefined =>
    pool && caller.has(`/pool/${pool}`, 'Pool.Audit') ? pool : undefined;
  return [...cluster.vms.values()]
    .filter((vm) => caller.has(`/vms/${vm.id}`, 'VM.Audit'))
    .map((vm) => ({
      ...indexEntry(cluster, vm, figuresOf(vm)),
      tags: vm.config.tags,
      lock: vm.config.lock,
      pool: visiblePool(cluster.access.poolOf(vm.id)),
      hastate: cluster.ha.get(vm.id)?.status,
    }));
}

export function storageResources(job: Job): Record<string, unknown>[] {
  return [...job.cluster.nodes.values()].flatMap(({ name: node, online }) =>
    job.cluster.storages
      .onNode(node)
      .filter(({ storage }) => !storage.disabled && job.caller.has(`/storage/${storage.id}`, 'Datastore.Audit'))
      .map((store) => {
        const { id, type, content, shared, away } = store.storage;
        const { used: disk, total: maxdisk } = usageOf(store);
        const state = online && !away ? { status: 'available', disk, maxdisk } : { status: 'unknown' };
        const kind = { type: 'storage', plugintype: type, content: content.join(','), shared: Number(shared) };
        return { id: `storage/${node}/${id}`, storage: id, node, ...kind, ...state };
      }),
  );
}

function resources(job: Job, params: Params): unknown[] {
  const nodes = [...job.cluster.nodes.values()];
  const type = params.optional('type');
  const section = (name: string, list: () => unknown[]): unknown[] => ((type ?? name) === name ? list() : []);
  const pools = [...job.cluster.access.pools.keys()].filter((pool) => job.caller.has(`/pool/${pool}`, 'Pool.Audit'));
  const zone = { type: 'network', network: 'localnetwork', 'network-type': 'zone', status: 'ok' };
  return [
    ...section('pool', () => pools.map((pool) => ({ id: `/pool/${pool}`, type: 'pool', pool }))),
    ...section('vm', () => vmResources(job)),
    ...section('node', () => nodes.map((node) => ({ ...describeNode(job, node), 'cgroup-mode': 2 }))),
    ...section('storage', () => storageResources(job)),
    ...section('network', () =>
      nodes.map(({ name }) => ({ ...zone, id: `network/${name}/zone/localnetwork`, node: name })),
    ),
  ];
}

/** Reserves nothing. */
function nextId({ cluster }: Job, params: Params): string {
  const asked = params.number('vmid');
  if (asked && cluster.vms.has(asked)) rejectParams({ vmid: `VM ${asked} already exists` });
  const { lower = 100, upper = 1_000_000 } = parseProperties(idRange, cluster.options['next-id']);
  const id = asked ?? cluster.freeIds.lowest(Number(lower));
  if (!asked && id >= Number(upper)) fail(`unable to get any free VMID in range [${lower}, ${upper}]`);
  return String(id);
}

function status({ cluster }: Job): unknown[] {
  const clustered = cluster.nodes.size > 1;
  const nodes = [...cluster.nodes.values()].map(({ name, id, address, online }) => ({
    id: `node/${name}`,
    type: 'node',
    name,
    nodeid: clustered ? id : 0,
    ip: address,
    level: '',
    local: Number(name === cluster.entryNode),
    online: Number(online),
  }));
  const summary = { id: 'cluster', type: 'cluster', name: 'sandbox', nodes: nodes.length, version: nodes.length };
  return clustered ? [{ ...summary, quorate: Number(cluster.quorate) }, ...nodes] : nodes;
}

export const clusterRoutes: Route[] = [
  route('GET /cluster/resources', { params: { type: oneOf('vm storage node sdn') } }, resources),
  route('GET /cluster/nextid', { params: { vmid: vmId } }, nextId),
  route('GET /cluster/status', { need: ['/', 'Sys.Audit'] }, status),
  route('GET /cluster/options', {}, ({ cluster, caller }) => {
    const range = cluster.options['next-id'];
    const options = { ...cluster.options, 'next-id': range && parseProperties(idRange, range), mac_prefix: 'BC:24:11' };
    return { ...(caller.has('/', 'Sys.Audit') ? options : {}), 'allowed-tags': [] };
  }),
  route(
    'PUT /cluster/options',
    { params: { ...OPTIONS, delete: configIds }, need: ['/', 'Sys.Modify'] },
    ({ cluster }, params) => {
      Object.assign(cluster.options, params.among(OPTIONS));
      for (const name of splitList(params.optional('delete'))) delete cluster.options[name];
    },
  ),
];
