// What `steady doctor` checks on vSphere.

import type { Checkup, Task } from '../driver.ts';
import { examineAccess, type PrivilegeSet, privilegeCheckups } from '../shared/checkups.ts';
import type { Client } from './wire/client.ts';
import { flagAt, itemsAt, textAt } from './wire/data.ts';
import { isFault } from './wire/fault.ts';
import type { Tree } from './wire/inventory.ts';
import { versionAtLeast } from './wire/session.ts';

const OLDEST_SUPPORTED = '7.0';

function under(prefix: string, names: string): string[] {
  return names.split(/\s+/).map((name) => `${prefix}.${name}`);
}

const CONFIG = `AddNewDisk AddExistingDisk RemoveDisk DiskExtend AddRemoveDevice EditDevice CPUCount Memory Settings
  Resource Rename Annotation AdvancedConfig`;

const PRIVILEGE_SETS: readonly PrivilegeSet[] = [
  {
    privileges: [
      ...under('VirtualMachine.Inventory', 'Create Delete'),
      ...under('VirtualMachine.Interact', 'PowerOn PowerOff DeviceConnection'),
      ...under('VirtualMachine.Config', CONFIG),
      ...under('Datastore', 'AllocateSpace Browse'),
      'Resource.AssignVMToPool',
      'Network.Assign',
    ],
  },
  {
    purpose: 'Clones',
    privileges: under('VirtualMachine', 'Inventory.CreateFromExisting Provisioning.Clone Provisioning.DeployTemplate'),
  },
  { purpose: 'Templates', privileges: under('VirtualMachine.Provisioning', 'MarkAsTemplate MarkAsVM') },
  { purpose: 'Snapshots', privileges: under('VirtualMachine.State', 'CreateSnapshot RemoveSnapshot RenameSnapshot') },
  { purpose: 'Changing host', privileges: under('Resource', 'HotMigrate ColdMigrate') },
  { purpose: 'Images and disks', privileges: [...under('Datastore', 'FileManagement DeleteFile'), 'VApp.Import'] },
];

/** A user may rightly be confined to one folder, pool, datastore or network, so a privilege counts on any of them. */
async function grantedSomewhere(client: Client, tree: Tree, signal: AbortSignal): Promise<Set<string | undefined>> {
  const { session, properties } = client;
  const own = await properties.require(await session.manager('sessionManager', signal), ['currentSession'], signal);
  const kinds = ['folder', 'resource pool', 'datastore', 'network'] as const;
  const request = {
    entity: [tree.datacenter, ...kinds.flatMap((kind) => tree.all(kind))].map(({ ref }) => ref),
    sessionId: textAt(own, 'currentSession', 'key'),
    privId: PRIVILEGE_SETS.flatMap((set) => set.privileges),
  };
  const manager = await session.manager('authorizationManager', signal);
  const answers = await session.call('HasPrivilegeOnEntities', manager, request, { signal, repeatable: true });
  const all = itemsAt(answers).flatMap((answer) => itemsAt(answer, 'privAvailability'));
  return new Set(all.filter((each) => flagAt(each, 'isGranted')).map((each) => textAt(each, 'privId')));
}

export async function* examine(client: Client, { signal }: Task): AsyncIterable<Checkup> {
  const { session, settings } = client;
  const { origin: url, trust, user } = settings;
  const isRefused = (error: unknown): boolean => isFault(error, 'InvalidLogin', 'NoPermission');
  if (!(yield* examineAccess({ url, trust, user, logIn: () => session.login(signal), isRefused }))) return;

  const { content, version } = await session.login(signal);
  const detail = `${textAt(content, 'about', 'fullName')}.`;
  yield versionAtLeast(version, OLDEST_SUPPORTED)
    ? { topic: 'Version', status: 'ok', detail }
    : { topic: 'Version', status: 'failed', detail, fix: `Upgrade to vSphere ${OLDEST_SUPPORTED} or later.` };

  const tree = await client.inventory.tree(signal);
  const hosts = tree.all('host').length;
  yield hosts > 0
    ? { topic: 'Hosts', status: 'ok', detail: `${hosts} in the datacenter ${tree.datacenter.name}.` }
    : { topic: 'Hosts', status: 'failed', detail: 'None is visible.', fix: `Give ${user} read access to the hosts.` };

  const granted = await grantedSomewhere(client, tree, signal);
  const missing = PRIVILEGE_SETS.map((set) => ({
    ...set,
    privileges: set.privileges.filter((id) => !granted.has(id)),
  }));
  yield* privilegeCheckups(
    missing,
    () => `Add them to a role under Administration > Roles, and give ${user} that role on ${tree.datacenter.name}.`,
  );
}
