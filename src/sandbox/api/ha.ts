import type { Cluster, HaResource } from '../cluster.ts';
import { fail, failingAs } from '../errors.ts';
import type { Job } from '../job.ts';
import { configId, configIds, nodeName } from '../schema/formats.ts';
import { each, flag, integer, matching, oneOf, required, type Specs, splitList, upTo } from '../schema/spec.ts';
import type { Settings } from '../settings.ts';
import { checkDigest, digestOf, edited, tidied } from '../settings.ts';
import { addHaResource, removeFromHa, requestHa, sidOf } from '../vm/ha.ts';
import { type Params, type Route, type RouteOptions, route } from './route.ts';

const SETTINGS: Specs = {
  comment: upTo(4096),
  group: configId,
  failback: flag,
  ...each('max_relocate max_restart', integer(0)),
};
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

function definitionsIn(cluster: Cluster): Settings[] {
  return [...cluster.ha].map(([vmid, { state: requested, settings }]) => {
    const id = sidOf(cluster, vmid);
    // Proxmox lists a state only if it was given one.
    return {
      ...settings,
      sid: id,
      type: id.slice(0, 2),
      state:
        requested === 'started' ? (settings.state === 'enabled' ? 'enabled' : settings.state && requested) : requested,
    };
  });
}

function describeResources(cluster: Cluster): Settings[] {
  const all = definitionsIn(cluster);
  const digest = digestOf(all);
  return all.map((resource) => ({ ...resource, digest }));
}

function givenIn(cluster: Cluster, params: Params): Settings {
  const given = params.typed({ ...SETTINGS, state });
  if (String(given.comment).includes('\n')) fail('property contains a line feed');
  if (given.group && cluster.release.major > 8)
    fail("invalid parameter 'group': ha groups have been migrated to rules");
  if (given.group && !cluster.haGroups.has(String(given.group))) fail(`HA group '${given.group}' does not exist`);
  return given;
}

function managerStatus(cluster: Cluster): unknown[] {
  const services = [...cluster.ha].map(([vmid, { state: requested, status }]) => {
    const node = cluster.vms.get(vmid)?.node;
    const entry = { id: `service:${sidOf(cluster, vmid)}`, type: 'service', sid: sidOf(cluster, vmid), node };
    return {
      ...entry,
      state: status,
      // The manager drops a resource that it is to ignore.
      crm_state: status === 'ignored' ? undefined : status,
      request_state: requested,
      status: `${entry.sid} (${node}, ${status})`,
    };
  });
  const quorum = { id: 'quorum', type: 'quorum', node: cluster.entryNode, quorate: Number(cluster.quorate) };
  return [{ ...quorum, status: cluster.quorate ? 'OK' : `No quorum on node '${cluster.entryNode}'!` }, ...services];
}

export const haRoutes: Route[] = [
  route('GET /cluster/ha/resources', reading({ type }), ({ cluster }, params) =>
    describeResources(cluster).filter((each) => each.type === (params.optional('type') ?? each.type)),
  ),
  route(
    'GET /cluster/ha/resources/{sid}',
    reading({ sid }),
    (job, params) =>
      resourceOf(job, params) &&
      describeResources(job.cluster).find((each) => each.sid === sidOf(job.cluster, vmidOf(params))),
  ),
  route('GET /cluster/ha/status/current', reading({}), ({ cluster }) => managerStatus(cluster)),
  route('POST /cluster/ha/resources', writing({ ...SETTINGS, state, type }), ({ cluster }, params) => {
    const vmid = vmidOf(params);
    if (!cluster.vms.has(vmid)) fail(`resource 'vm:${vmid}' does not exist in cluster`);
    const [asked, isContainer] = [params.text('sid'), cluster.vms.get(vmid)?.container];
    if (asked.includes(':') && asked !== sidOf(cluster, vmid))
      fail(`resource '${asked}' - guest with ID ${vmid} is not a ${isContainer ? 'VM' : 'container'}`);
    if (cluster.ha.has(vmid)) fail(`create resource failed: resource ID '${sidOf(cluster, vmid)}' already defined`);
    addHaResource(cluster, vmid, params.optional('state') ?? 'started', tidied(givenIn(cluster, params)));
  }),
  route(
    'PUT /cluster/ha/resources/{sid}',
    writing({ ...SETTINGS, state, delete: upTo(4096, configIds), digest: upTo(64) }),
    (job, params) => {
      const given = givenIn(job.cluster, params);
      failingAs('update resources config failed', () => {
        checkDigest(definitionsIn(job.cluster), params.optional('digest'));
        const resource = resourceOf(job, params);
        resource.settings = edited(resource.settings, given, params.optional('delete'), { ...SETTINGS, state });
      });
      requestHa(
        job.cluster,
        vmidOf(params),
        splitList(params.optional('delete')).includes('state') ? { state: 'started' } : params.among({ state }),
      );
    },
  ),
  route('DELETE /cluster/ha/resources/{sid}', writing({ purge: flag }), ({ cluster }, params) => {
    if (!removeFromHa(cluster, vmidOf(params), params.flag('purge', true)))
      fail(`cannot delete service '${params.text('sid')}', not HA managed!`);
  }),
  route('POST /cluster/ha/resources/{sid}/migrate', writing({ node: required(nodeName) }), (job, params) => {
    resourceOf(job, params);
    const { name } = job.cluster.node(params.text('node'));
    requestHa(job.cluster, vmidOf(params), { migrateTo: name });
    return { sid: `vm:${vmidOf(params)}`, 'requested-node': name };
  }),
];
