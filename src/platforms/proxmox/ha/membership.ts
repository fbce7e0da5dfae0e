// A guest as a resource of HA, with the hosts that it prefers: a rule since Proxmox VE 9, and a group before.

import type { ClusterSettings } from '../../../guests/cluster-fields.ts';
import type { Values } from '../../../schema/field.ts';
import type { Params } from '../../remote.ts';
import type { Row } from '../../shared/rows.ts';
import { flagOf, listOf, numberOf, textOf } from '../../shared/rows.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { VmAddress } from '../cluster/vms.ts';
import { sidOf } from '../guest/ha.ts';
import { path } from '../wire/client.ts';
import { says } from '../wire/errors.ts';
import type { Write } from '../wire/perform.ts';
import { perform } from '../wire/perform.ts';

const RESOURCES = '/cluster/ha/resources';
export const RULES = '/cluster/ha/rules';
const GROUPS = '/cluster/ha/groups';

type Member = Omit<VmAddress, 'node'>;

/** The name of the guest's own rule or group. */
function ownName(guest: Member): string {
  return `steady-${sidOf(guest).replace(':', '-')}`;
}

/** A cluster keeps its groups for a while after its upgrade to 9. */
export async function hasRules(cluster: Cluster, signal: AbortSignal): Promise<boolean> {
  if (!(await cluster.isAtLeast(9, 0, signal))) return false;
  cluster.keepsHaGroups ??= await cluster.api.get(GROUPS, {}, signal).then(
    () => true,
    (error) => (says(error, /migrated to rules/) ? false : Promise.reject(error)),
  );
  return !cluster.keepsHaGroups;
}

export function hostsIn(row: Row | undefined): string[] {
  return listOf(row?.nodes)
    .map((entry) => (entry.includes(':') ? entry : `${entry}:0`))
    .sort();
}

export function affinityOf(rules: readonly Row[], guest: Member): Row | undefined {
  return rules.find(
    ({ type, disable, resources }) =>
      type === 'node-affinity' && !flagOf(disable) && listOf(resources).includes(sidOf(guest)),
  );
}

async function resourceOf(
  cluster: Cluster,
  guest: Member,
  how: 'sinceLastWrite' | 'fresh',
  signal: AbortSignal,
): Promise<Row | undefined> {
  return (await cluster.listing(RESOURCES)[how](signal)).find(({ sid }) => sid === sidOf(guest));
}

/** One that HA is told to ignore is not in it. */
export async function readHa(cluster: Cluster, guest: Member, { signal, isRefresh }: Task): Promise<Values> {
  const how = isRefresh ? 'sinceLastWrite' : 'fresh';
  const found = await resourceOf(cluster, guest, how, signal);
  const resource = found?.state === 'ignored' ? undefined : found;
  const findHosts = async (): Promise<Row | undefined> =>
    (await hasRules(cluster, signal))
      ? affinityOf(await cluster.listing(RULES)[how](signal), guest)
      : (await cluster.listing(GROUPS)[how](signal)).find(({ group }) => group === resource?.group);
  return {
    'ha.enabled': resource !== undefined,
    'ha.hosts': resource ? hostsIn(await findHosts()) : [],
    'ha.max_restarts': numberOf(resource?.max_restart ?? 1),
    'ha.max_relocations': numberOf(resource?.max_relocate ?? 1),
  };
}

export function sendToHa(
  cluster: Cluster,
  method: Write['method'],
  at: string,
  params: Params,
  task: Task,
): Promise<unknown> {
  return perform(cluster.api, { method, path: at, params, doneIf: /already defined|not HA managed/ }, task);
}

/** A rule or group that others share only loses the guest. */
export function setHosts(cluster: Cluster, guest: Member, hosts: readonly string[], task: Task): Promise<void> {
  const [{ signal }, name, sid, nodes] = [task, ownName(guest), sidOf(guest), hosts.join()];
  const send = (method: Write['method'], at: string, params: Params = {}): Promise<unknown> =>
    sendToHa(cluster, method, at, params, task);
  const byRule = async (): Promise<void> => {
    const rules = await cluster.listing(RULES).fresh(signal);
    const [present, own] = [affinityOf(rules, guest), rules.find(({ rule }) => rule === name)];
    if (hostsIn(present).join() === nodes) return;
    const [type, digest] = ['node-affinity', textOf(rules[0]?.digest)];
    if (present && present !== own) {
      const [at, others] = [
        path`/cluster/ha/rules/${textOf(present.rule)}`,
        listOf(present.resources).filter((each) => each !== sid),
      ];
      await (others.length > 0 ? send('PUT', at, { type, resources: others.join(), digest }) : send('DELETE', at));
    }
    if (own && (!nodes || own !== present)) await send('DELETE', `${RULES}/${name}`);
    if (nodes)
      await (own && own === present
        ? send('PUT', `${RULES}/${name}`, { type, nodes, digest })
        : send('POST', RULES, { rule: name, type, nodes, resources: sid }));
  };
  const byGroup = async (): Promise<void> => {
    const [groups, resource] = await Promise.all([
      cluster.listing(GROUPS).fresh(signal),
      resourceOf(cluster, guest, 'fresh', signal),
    ]);
    const own = groups.find(({ group }) => group === name);
    if (nodes && hostsIn(own).join() !== nodes)
      await (own
        ? send('PUT', `${GROUPS}/${name}`, { nodes, digest: textOf(own.digest) })
        : send('POST', GROUPS, { group: name, nodes }));
    if (resource && textOf(resource.group) !== (nodes && name))
      await send('PUT', `${RESOURCES}/${sid}`, {
        ...(nodes ? { group: name } : { delete: 'group' }),
        digest: textOf(resource.digest),
      });
    if (own && !nodes) await send('DELETE', `${GROUPS}/${name}`);
  };
  return cluster.inTurn('ha', async () => ((await hasRules(cluster, signal)) ? byRule() : byGroup()), signal);
}

/** HA is asked for the power state that the guest has, so that joining neither starts nor stops it. */
export function joinHa(
  cluster: Cluster,
  guest: Member,
  wanted: ClusterSettings,
  isOff: boolean,
  task: Task,
): Promise<void> {
  const sid = sidOf(guest);
  const limits = { max_restart: wanted['ha.max_restarts'], max_relocate: wanted['ha.max_relocations'] };
  return cluster.inTurn(
    'ha',
    async () => {
      const [resource, state] = [await resourceOf(cluster, guest, 'fresh', task.signal), isOff ? 'stopped' : 'started'];
      if (!resource) return void (await sendToHa(cluster, 'POST', RESOURCES, { sid, state, ...limits }, task));
      const changes = [
        ...Object.entries(limits).filter(([key, value]) => numberOf(resource[key] ?? 1) !== value),
        ...(resource.state === 'ignored' ? [['state', state]] : []),
      ];
      if (changes.length > 0)
        await sendToHa(
          cluster,
          'PUT',
          `${RESOURCES}/${sid}`,
          { ...Object.fromEntries(changes), digest: textOf(resource.digest) },
          task,
        );
    },
    task.signal,
  );
}

/** The guest goes on running. */
export async function leaveHa(cluster: Cluster, guest: Member, task: Task): Promise<void> {
  await setHosts(cluster, guest, [], task);
  await cluster.inTurn('ha', () => sendToHa(cluster, 'DELETE', `${RESOURCES}/${sidOf(guest)}`, {}, task), task.signal);
}
