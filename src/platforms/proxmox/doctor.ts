// What `steady doctor` checks on Proxmox VE.

import { listInWords } from '../../schema/problem.ts';
import type { Checkup } from '../driver.ts';
import { examineAccess, type PrivilegeSet, privilegeCheckups } from '../shared/checkups.ts';
import { type Row, rowOf, textOf } from '../shared/rows.ts';
import type { Task } from '../task.ts';
import type { Cluster, Node } from './cluster/cluster.ts';
import { isGranted } from './cluster/permissions.ts';
import type { Content } from './cluster/storage.ts';
import { storagesFor } from './cluster/storage.ts';
import { hasStatus } from './wire/errors.ts';
import type { Connection } from './wire/settings.ts';

const CONFIG_PRIVILEGES = ['CDROM', 'Cloudinit', 'CPU', 'Disk', 'HWType', 'Memory', 'Network', 'Options'];

/** Where a privilege counts, by its first word. */
const SCOPES: Readonly<Record<string, RegExp>> = {
  VM: /^\/(vms|pool)\b/,
  Datastore: /^\/(storage|pool)\b/,
  SDN: /^\/sdn\b/,
  Mapping: /^\/mapping\b/,
  Pool: /^\/pool\b/,
  Sys: /^\/nodes\b/,
};

/** `Sys.Modify` and `Sys.Console`, which only `proxmox.startup` and VMs under HA need, are too powerful to suggest. */
function privilegeSets(hasAgentPrivileges: boolean): PrivilegeSet[] {
  const onVms = ['Audit', 'Allocate', 'PowerMgmt', ...CONFIG_PRIVILEGES.map((name) => `Config.${name}`)];
  const agent = hasAgentPrivileges ? ['VM.GuestAgent.Audit', 'VM.GuestAgent.FileRead'] : ['VM.Monitor'];
  return [
    { privileges: [...onVms.map((name) => `VM.${name}`), 'Datastore.Audit', 'Datastore.AllocateSpace', 'SDN.Use'] },
    { purpose: 'Clones and copy_of', privileges: ['VM.Clone'] },
    { purpose: 'Addresses and wait_for', privileges: agent },
    { purpose: 'Changing host', privileges: ['VM.Migrate'] },
    { purpose: 'Snapshots', privileges: ['VM.Snapshot'] },
    { purpose: 'Images, seeds and standalone disks', privileges: ['Datastore.AllocateTemplate', 'Datastore.Allocate'] },
    { purpose: 'PCI and USB mappings', privileges: ['Mapping.Use'] },
    { purpose: 'Pools', privileges: ['Pool.Audit', 'Pool.Allocate'] },
  ];
}

/** A user may rightly be confined to a pool or a storage, so a privilege counts wherever it can serve. */
function isGrantedSomewhere(permissions: Row, privilege: string): boolean {
  const scope = SCOPES[privilege.split('.')[0] ?? ''];
  const places = ['/vms/0', '/storage/any', '/sdn/any', '/mapping/any', '/pool/any', ...Object.keys(permissions)];
  return places.some((place) => scope?.test(place) && isGranted(permissions, place, privilege));
}

function shellWord(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

function grantCommands(identity: string, privileges: readonly string[], role: string): string {
  const [user = identity, token] = identity.split('!');
  return [
    `pveum role add ${role} --privs "${privileges.join(' ')}"`,
    `pveum acl modify / --users ${shellWord(user)} --roles ${role}`,
    ...(token ? [`pveum acl modify / --tokens ${shellWord(identity)} --roles ${role}`] : []),
    `# If the role exists already, use: pveum role modify ${role} --append 1 --privs "…"`,
  ].join('\n');
}

async function containerCheckup(cluster: Cluster, nodes: readonly Node[], signal: AbortSignal): Promise<Checkup> {
  const namesFor = async (content: Content): Promise<string> => {
    const lists = nodes.filter(({ online }) => online).map(({ name }) => storagesFor(cluster, name, content, signal));
    return listInWords([...new Set((await Promise.all(lists)).flat().map(({ name }) => name))]);
  };
  const [volumes, templates] = await Promise.all([namesFor('rootdir'), namesFor('vztmpl')]);
  if (volumes && templates)
    return {
      topic: 'Storage',
      status: 'ok',
      detail: `Containers can go on ${volumes}, and their templates on ${templates}.`,
    };
  const fix = `Enable the content type "${volumes ? 'Container template' : 'Container'}" on a storage, and grant Datastore.Audit on it.`;
  return { topic: 'Storage', status: 'warning', detail: 'No storage takes containers and their templates.', fix };
}

export async function* doctor(cluster: Cluster, connection: Connection, { signal }: Task): AsyncIterable<Checkup> {
  const { api } = cluster;
  let version = '';
  const logIn = async (): Promise<void> => {
    version = textOf(rowOf(await api.get('/version', {}, signal)).version);
  };
  const isRefused = (error: unknown): boolean => hasStatus(error, 401, 403);
  if (!(yield* examineAccess({ ...connection, user: api.user, logIn, isRefused }))) return;

  const detail = `Proxmox VE ${version}.`;
  yield (await cluster.isAtLeast(8, 0, signal))
    ? { topic: 'Version', status: 'ok', detail }
    : { topic: 'Version', status: 'failed', detail, fix: 'Upgrade to Proxmox VE 8 or later.' };

  const nodes = await cluster.nodes.fresh(signal);
  const offline = nodes.filter((node) => !node.online).map((node) => node.name);
  yield offline.length === 0
    ? { topic: 'Hosts', status: 'ok', detail: `Online: ${listInWords(nodes.map((node) => node.name))}.` }
    : { topic: 'Hosts', status: 'warning', detail: `Offline: ${listInWords(offline)}. VMs there cannot be read.` };

  yield await containerCheckup(cluster, nodes, signal);

  const permissions = await cluster.permissions.fresh(signal);
  const missing = privilegeSets(await cluster.isAtLeast(9, 0, signal)).map((set) => ({
    ...set,
    privileges: set.privileges.filter((privilege) => !isGrantedSomewhere(permissions, privilege)),
  }));
  yield* privilegeCheckups(missing, (privileges, isOptional) =>
    grantCommands(api.user, privileges, isOptional ? 'SteadyExtras' : 'Steady'),
  );
}
