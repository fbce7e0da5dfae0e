// What `steady doctor` checks on vSphere.

import type { Checkup } from '../driver.ts';
import { examineAccess, type PrivilegeSet, privilegeCheckups } from '../shared/checkups.ts';
import type { Task } from '../task.ts';
import type { Client } from './wire/client.ts';
import { refAt, textAt } from './wire/data.ts';
import { isObjectStore } from './wire/datastores.ts';
import { isFault } from './wire/fault.ts';
import type { Tree } from './wire/inventory.ts';
import { grantedOn } from './wire/privileges.ts';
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
      ...under('Datastore', 'AllocateSpace Browse FileManagement'),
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
  { purpose: 'Images and disks', privileges: ['Datastore.DeleteFile', 'VApp.Import'] },
];

const ON_VSAN: PrivilegeSet = { purpose: 'Images and disks on vSAN or vVols', privileges: ['Datastore.Config'] };
/** Tags lie outside the inventory, so a role on a datacenter does not reach them. */
const FOR_TAGS: PrivilegeSet = {
  purpose: 'Tags, as a global permission',
  privileges: under('InventoryService.Tagging', 'AttachTag ObjectAttachable CreateTag CreateCategory'),
};

/** A user may rightly be confined to one folder, pool, datastore or network, so a privilege counts on any of them. */
function grantedSomewhere(client: Client, tree: Tree, signal: AbortSignal): Promise<Set<string | undefined>> {
  const kinds = ['folder', 'resource pool', 'datastore', 'network'] as const;
  const entities = [tree.datacenter, ...kinds.flatMap((kind) => tree.all(kind))].map(({ ref }) => ref);
  return grantedOn(
    client,
    entities,
    [...PRIVILEGE_SETS, ON_VSAN].flatMap((set) => set.privileges),
    signal,
  );
}

export async function* doctor(client: Client, { signal }: Task): AsyncIterable<Checkup> {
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
  const root = (await session.isVcenter(signal)) ? refAt(content, 'rootFolder') : undefined;
  for (const id of root ? await grantedOn(client, [root], FOR_TAGS.privileges, signal) : []) granted.add(id);
  const sets = [
    ...PRIVILEGE_SETS,
    ...(tree.all('datastore').some(isObjectStore) ? [ON_VSAN] : []),
    ...(root ? [FOR_TAGS] : []),
  ];
  const missing = sets.map((set) => ({
    ...set,
    privileges: set.privileges.filter((id) => !granted.has(id)),
  }));
  yield* privilegeCheckups(
    missing,
    () => `Add them to a role under Administration > Roles, and give ${user} that role on ${tree.datacenter.name}.`,
  );
}
