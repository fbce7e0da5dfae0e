import type { Cluster, HaResource } from '../cluster.ts';
import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { configIds, nodeName } from '../schema/formats.ts';
import { each, flag, integer, matching, oneOf, required, type Specs, splitList, upTo } from '../schema/spec.ts';
import { addHaResource, requestHa } from '../vm/ha.ts';
import { type Params, type Route, type RouteOptions, route } from './route.ts';

const SETTINGS: Specs = { comment: upTo(4096), failback: flag, ...each('max_relocate max_restart', integer(0)) };
const state = oneOf('started stopped enabled disabled ignored');
const type = oneOf('ct vm');
const sid = required(matching(/((vm|ct):)?\d+/));

const reading = (params: Specs): RouteOptions => ({ params, need: ['/', 'Sys.Audit'] });
const writing = (params: Specs): RouteOptions => ({ params: { ...params, sid }, need: ['/', 'Sys.Console'] });

function vmidOf(params: Params): number {
  return Number(params.text('sid').replace(/^\w+:/, ''));
}

function resourceOf({ cluster }: Job, params: Params): HaResource {
  return cluster.ha.get(vmidOf(params)) ?? fail(`no such resource 'vm:${vmidOf(params)}'`);
}

function describeResource([vmid, resource]: [number, HaResource]): Record<string, unknown> {
  return { sid: `vm:${vmid}`, type: 'vm', state: resource.state, ...resource.settings };
}

function managerStatus(cluster: Cluster): unknown[] {
  const services = [...cluster.ha].map(([vmid, { state: requested, status }]) => {
    const node = cluster.vms.get(vmid)?.node;
    const entry = { id: `service:vm:${vmid}`, type: 'service', sid: `vm:${vmid}`, node };
    return {
      ...entry,
      state: status,
      // The manager drops a resource that it is to ignore.
      crm_state: status === 'ignored' ? undefined : status,
      request_state: requested,
      status: `vm:${vmid} (${node}, ${status})`,
    };
  });
  const quorum = { id: 'quorum', type: 'quorum', node: cluster.entryNode, quorate: Number(cluster.quorate) };
  return [{ ...quorum, status: cluster.quorate ? 'OK' : `No quorum on node '${cluster.entryNode}'!` }, ...services];
}

export const haRoutes: Route[] = [
  route('GET /cluster/ha/resources', reading({ type }), ({ cluster }, params) =>
    params.optional('type') === 'ct' ? [] : [...cluster.ha].map(describeResource),
  ),
  route('GET /cluster/ha/resources/{sid}', reading({ sid }), (job, params) =>
    describeResource([vmidOf(params), resourceOf(job, params)]),
  ),
  route('GET /cluster/ha/status/current', reading({}), ({ cluster }) => managerStatus(cluster)),
  route('POST /cluster/ha/resources', writing({ ...SETTINGS, state, type }), ({ cluster }, params) => {
    const vmid = vmidOf(params);
    if (!cluster.vms.has(vmid)) fail(`resource 'vm:${vmid}' does not exist in cluster`);
    if (cluster.ha.has(vmid)) fail(`create resource failed: resource ID 'vm:${vmid}' already defined`);
    addHaResource(cluster, vmid, params.optional('state') ?? 'started', params.typed(SETTINGS));
  }),
  route(
    'PUT /cluster/ha/resources/{sid}',
    writing({ ...SETTINGS, state, delete: upTo(4096, configIds) }),
    (job, params) => {
      const { settings } = resourceOf(job, params);
      Object.assign(settings, params.typed(SETTINGS));
      for (const name of splitList(params.optional('delete'))) delete settings[name];
      requestHa(job.cluster, vmidOf(params), params.among({ state }));
    },
  ),
  route('DELETE /cluster/ha/resources/{sid}', writing({ purge: flag }), ({ cluster }, params) => {
    if (!cluster.ha.delete(vmidOf(params))) fail(`cannot delete service 'vm:${vmidOf(params)}', not HA managed!`);
  }),
  route('POST /cluster/ha/resources/{sid}/migrate', writing({ node: required(nodeName) }), (job, params) => {
    resourceOf(job, params);
    const { name } = job.cluster.node(params.text('node'));
    requestHa(job.cluster, vmidOf(params), { migrateTo: name });
    return { sid: `vm:${vmidOf(params)}`, 'requested-node': name };
  }),
];
