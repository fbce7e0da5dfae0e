import type { Pool } from '../access/access.ts';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { poolId, storageId, vmId } from '../schema/formats.ts';
import { each, flag, listOf, oneOf, required, type Specs, splitList, text } from '../schema/spec.ts';
import { indexEntry } from '../vm/status.ts';
import { storageResources } from './cluster.ts';
import { type Params, type Route, type RouteOptions, route } from './route.ts';

const type = oneOf('qemu lxc storage');
const CHANGES: Specs = {
  ...each('allow-move delete', flag),
  comment: text,
  vms: listOf(vmId),
  storage: listOf(storageId),
};

function allocating(params: Specs): RouteOptions {
  return { params: { ...params, poolid: required(poolId) }, need: ['/pool/{poolid}', 'Pool.Allocate'] };
}

function poolOf({ cluster }: Job, id: string, prefix = ''): Pool {
  return cluster.access.pools.get(id) ?? fail(`${prefix}pool '${id}' does not exist`);
}

function describePool(job: Job, params: Params): unknown {
  const { cluster } = job;
  const poolid = params.text('poolid');
  job.caller.need(`/pool/${poolid}`, 'Pool.Audit');
  const { comment, vms, storages } = poolOf(job, poolid);
  const figuresOf = cluster.figures.reader();
  const members: Record<string, unknown>[] = [
    ...[...vms].flatMap((vmid) => cluster.vms.get(vmid) ?? []).map((vm) => indexEntry(cluster, vm, figuresOf(vm))),
    ...storageResources(job).filter(({ storage, node }) => node === job.node && storages.has(String(storage))),
  ];
  return {
    poolid,
    comment,
    members: members.filter((member) => member.type === (params.optional('type') ?? member.type)),
  };
}

function updatePool(job: Job, params: Params): void {
  const { access } = job.cluster;
  const id = params.text('poolid');
  const refuse = (why: string): never => fail(`update pools failed: ${why}`);
  const pool = poolOf(job, id, 'update pools failed: ');
  const leaving = params.flag('delete');
  const vmids = splitList(params.optional('vms')).map(Number);
  const storageIds = splitList(params.optional('storage'));
  for (const vmid of vmids) {
    job.caller.need(`/vms/${vmid}`, 'Permissions.Modify', 'VM.Allocate');
    const current = access.poolOf(vmid);
    if (leaving && current !== id) refuse(`VM ${vmid} is not a pool member`);
    if (leaving) continue;
    if (current === id) refuse(`VM ${vmid} is already a pool member`);
    if (current && !params.flag('allow-move'))
      refuse(`VM ${vmid} belongs already to pool '${current}' and 'allow-move' is not set`);
    if (current) job.caller.need(`/pool/${current}`, 'Pool.Allocate');
  }
  for (const storage of storageIds) {
    job.caller.need(`/storage/${storage}`, 'Permissions.Modify', 'Datastore.Allocate');
    if (!leaving && pool.storages.has(storage)) refuse(`Storage '${storage}' is already a pool member`);
  }
  for (const vmid of vmids) {
    for (const other of access.pools.values()) other.vms.delete(vmid);
    if (!leaving) pool.vms.add(vmid);
  }
  for (const storage of storageIds) pool.storages[leaving ? 'delete' : 'add'](storage);
  pool.comment = (params.optional('comment') ?? pool.comment)?.trim() || undefined;
}

function deletePool(job: Job, params: Params): void {
  const id = params.text('poolid');
  const { access, vms, storages } = job.cluster;
  const pool = poolOf(job, id, 'delete pool failed: ');
  const [member] = [
    ...[...access.pools.keys()].filter((each) => each.startsWith(`${id}/`)).map((each) => `pool '${each}'`),
    ...[...pool.vms].filter((vmid) => vms.has(vmid)).map((vmid) => `VM ${vmid}`),
    ...[...pool.storages].filter((each) => storages.definitions.has(each)).map((each) => `storage '${each}'`),
  ];
  if (member) fail(`delete pool failed: pool '${id}' is not empty (contains ${member})`);
  access.pools.delete(id);
  access.forget(`/pool/${id}`);
}

export const poolRoutes: Route[] = [
  route('GET /pools', { params: { poolid: poolId, type: { ...type, requires: 'poolid' } } }, (job, params) => {
    if (params.optional('poolid')) return [describePool(job, params)];
    const visible = [...job.cluster.access.pools].filter(([id]) => job.caller.has(`/pool/${id}`, 'Pool.Audit'));
    return visible.map(([poolid, { comment }]) => ({ poolid, comment }));
  }),
  route('GET /pools/{poolid}', { params: { type } }, describePool),
  route('POST /pools', allocating({ comment: text }), ({ cluster: { access } }, params) => {
    const id = params.text('poolid');
    if (access.pools.has(id)) fail(`create pool failed: pool '${id}' already exists`);
    const parent = id.replace(/\/[^/]+$/, '');
    if (parent !== id && !access.pools.has(parent))
      fail(`create pool failed: parent '${parent}' of pool '${id}' does not exist`);
    if (!/^[a-z]/i.test(id.split('/').at(-1) ?? '')) fail('create pool failed: pool name must start with a letter');
    access.pools.set(id, {
      comment: params.optional('comment')?.trim() || undefined,
      vms: new Set(),
      storages: new Set(),
    });
  }),
  route('PUT /pools', allocating(CHANGES), updatePool),
  route('PUT /pools/{poolid}', allocating(CHANGES), updatePool),
  route('DELETE /pools', allocating({}), deletePool),
  route('DELETE /pools/{poolid}', allocating({}), deletePool),
];
