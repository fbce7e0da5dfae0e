// Look-ups before anything is written.

import type { Difference } from '../../../guests/change.ts';
import { waitsForAddress } from '../../../guests/policy-fields.ts';
import { valuesAt } from '../../../guests/vm/spec.ts';
import { IP_FAMILIES, staticAddress } from '../../../schema/addresses.ts';
import { listInWords, type Path, type Problem } from '../../../schema/problem.ts';
import { formatSize } from '../../../schema/units.ts';
import type { Proposal, Task } from '../../driver.ts';
import type { Cluster, Storage } from '../cluster/cluster.ts';
import { chooseStorage, holdsFiles, NoStorage, storageNamed, volumeSize } from '../cluster/storage.ts';
import { configById, findVm, type VmConfig, vmPath } from '../cluster/vms.ts';
import { Properties } from '../properties.ts';
import { ownerOf, storageOf, volumeAt } from '../volumes/names.ts';
import { path as apiPath } from '../wire/client.ts';
import { rowOf, rowsOf, textOf } from '../wire/values.ts';
import { idInUse, isAllShared } from './create.ts';
import { needsSeedIso } from './fields/first-boot.ts';
import { locateContent, missingContent, nodeForNewVm } from './placement.ts';
import { isGranted, missingPrivileges, type Need, needsOf, rootOnlySettings } from './privileges.ts';
import { seedSlotIn, storageForSeedIso } from './update/seed.ts';

/** A proposal in its surroundings. Each look-up adds to `problems` and `needs`. */
interface Inspection extends Proposal {
  readonly cluster: Cluster;
  readonly signal: AbortSignal;
  /** The VM as it is, or the source of its cloning. */
  readonly origin: VmConfig | undefined;
  /** Where the VM is or will be made, and where it is to run. */
  readonly nodes: readonly [first: string, last: string];
  readonly problems: Problem[];
  readonly needs: Need[];
}

export async function inspect(cluster: Cluster, proposal: Proposal, { signal }: Task): Promise<Problem[]> {
  const { vm, desired, policy, differences } = proposal;
  const { host } = desired.vm;
  const known = [...rootOnlySettings(proposal, cluster.api.user), ...checkWaitFor(proposal)];
  if (vm && differences.length === 0) return known;
  const badHost = host && (await checkHost(cluster, host, signal));
  if (badHost) return [...known, badHost];

  const source = !vm && policy['clone.vm'] ? await findVm(cluster, policy['clone.vm'], signal) : undefined;
  const origin = vm ? await configById(cluster, vm.id, signal) : source;
  const first = origin?.node ?? (await nodeForNewVm(cluster, desired, signal));
  const nodes = [first, host || first] as const;
  const inspection: Inspection = {
    ...proposal,
    cluster,
    signal,
    origin,
    nodes,
    problems: known,
    needs: needsOf(proposal),
  };
  const [permissions] = await Promise.all([
    cluster.permissions.lately(signal),
    checkId(inspection),
    source && checkClone(inspection, source),
    checkSeed(inspection),
    ...differences.map((difference) => checkDifference(inspection, difference)),
  ]);
  return [...inspection.problems, ...missingPrivileges(inspection.needs, permissions, cluster.api.user, !vm)];
}

function quoted(names: readonly string[]): string {
  return listInWords(
    names.map((name) => `"${name}"`),
    'or',
  );
}

function checkWaitFor({ desired, policy }: Proposal): Problem[] {
  const nics = Object.values(desired.nics);
  const hasStatic = nics.some((nic) => IP_FAMILIES.some((family) => staticAddress(nic[`${family}.address`])));
  if (desired.vm.agent || !(policy['wait_for.cloud_init'] || (waitsForAddress(policy) && !hasStatic))) return [];
  return [
    {
      path: ['wait_for'],
      message: 'Proxmox VE learns this only from the guest agent. Set agent = true, or remove wait_for.',
    },
  ];
}

async function checkHost(cluster: Cluster, host: string, signal: AbortSignal): Promise<Problem | undefined> {
  const nodes = await cluster.nodes.lately(signal, (all) => all.some(({ name, online }) => name === host && online));
  const node = nodes.find(({ name }) => name === host);
  if (node?.online) return undefined;
  const online = quoted(nodes.filter((each) => each.online).map(({ name }) => name));
  return {
    path: ['host'],
    message: `${node ? `The node "${host}" is offline` : `There is no node "${host}"`}. Choose ${online}.`,
  };
}

async function checkId({ cluster, vm, desired, problems, signal }: Inspection): Promise<void> {
  const id = desired.vm['proxmox.vm_id'];
  if (vm || id === 0) return;
  cluster.ids.reserve(id);
  if (await cluster.ids.isFree(id, signal)) return;
  // The VM that has the id may be one that this run replaces, so this is no error, and no news if it has our name.
  const holder = await configById(cluster, String(id), signal).catch(() => undefined);
  if (holder?.stored.get('name') !== desired.vm.name) problems.push({ ...idInUse(id), warning: true });
}

/** Notes the problem if there is no such storage, and the privilege to allocate on it if there is. */
async function checkStorage(
  inspection: Inspection,
  node: string,
  named: string,
  path: Path,
): Promise<Storage | undefined> {
  try {
    const storage = await chooseStorage(inspection.cluster, node, 'images', named, inspection.signal);
    inspection.needs.push({ attribute: path, on: `/storage/${storage.name}`, privileges: ['Datastore.AllocateSpace'] });
    return storage;
  } catch (error) {
    if (!(error instanceof NoStorage)) throw error;
    inspection.problems.push({ path, message: error.message });
    return undefined;
  }
}

async function checkClone(inspection: Inspection, source: VmConfig): Promise<void> {
  const { cluster, policy, nodes, problems, needs, signal } = inspection;
  const { 'clone.linked': isLinked, 'clone.snapshot': snapshot, 'clone.storage': storage } = policy;
  const refuse = (key: string, message: string): number => problems.push({ path: ['clone', key], message });
  needs.push({ attribute: ['clone', 'vm'], on: `/vms/${source.id}`, privileges: ['VM.Clone'] });
  if (snapshot && !(await snapshotsOf(inspection, source)).includes(snapshot)) {
    const message = `VM ${source.id} has no snapshot "${snapshot}". Give the name of one that it has.`;
    problems.push({ path: ['clone', 'snapshot'], message, missing: { kind: 'snapshot', name: snapshot } });
  }
  if (!isLinked) {
    if (storage || cluster.defaultStorage) await checkStorage(inspection, nodes[1], storage, ['clone', 'storage']);
    return;
  }
  if (storage) refuse('storage', "A linked clone stays on its template's storage. Remove storage, or linked.");
  if (!source.stored.flag('template') && !snapshot) {
    const message = `VM ${source.id} is no template, and only templates have linked clones. Convert it, or remove linked.`;
    problems.push({ path: ['clone', 'linked'], message, missing: { kind: 'vm', name: policy['clone.vm'] } });
  }
  if (nodes[0] !== nodes[1] && !(await isAllShared(cluster, source, signal))) {
    refuse(
      'linked',
      `The template is on storage local to ${nodes[0]}, which a linked clone cannot leave. Remove linked, or host.`,
    );
  }
}

async function snapshotsOf({ cluster, signal }: Inspection, vm: VmConfig): Promise<string[]> {
  const snapshots = rowsOf(await cluster.api.get(vmPath(vm, '/snapshot'), {}, signal));
  return snapshots.map(({ name }) => textOf(name)).filter((name) => name !== 'current');
}

async function checkSeed(inspection: Inspection): Promise<void> {
  const { cluster, desired, differences, nodes, signal } = inspection;
  const slot = seedSlotIn(desired);
  const cause = differences.find(({ path }) => /^(cloud_init|ignition)$/.test(path[0] ?? ''));
  if (!slot || !cause || !needsSeedIso(desired)) return;
  try {
    const storage = await storageForSeedIso(cluster, nodes[1], desired.disks[slot]?.storage ?? '', signal);
    // The second is what deleting an ISO takes.
    for (const privilege of ['Datastore.AllocateTemplate', 'Datastore.Allocate']) {
      inspection.needs.push({ attribute: cause.path, on: `/storage/${storage.name}`, privileges: [privilege] });
    }
  } catch (error) {
    if (!(error instanceof NoStorage)) throw error;
    inspection.problems.push({ path: cause.path, message: `This travels in an ISO. ${error.message}` });
  }
}

async function checkDifference(inspection: Inspection, difference: Difference): Promise<void> {
  const { part, action } = difference;
  const key = action === 'set' ? difference.key : '';
  if (part === 'disks') return checkDisk(inspection, difference, key);
  if (part === 'nics' && (action === 'add' || key === 'network')) return checkNetwork(inspection, difference.slot);
  if ((part === 'pci' || part === 'usb') && (action === 'add' || key === 'mapping'))
    return checkMapping(inspection, difference);
  if (part === 'vm' && key === 'host' && inspection.vm) return checkMigration(inspection);
}

async function checkDisk(inspection: Inspection, difference: Difference, key: string): Promise<void> {
  const { cluster, desired, policy, nodes, problems, signal } = inspection;
  const { slot, action } = difference;
  if ((action === 'remove' && difference.deletes) || key === 'storage' || key === 'format')
    await checkSnapshots(inspection, difference);
  const disk = desired.disks[slot];
  if (!disk || action === 'remove') return;

  if (action === 'add' || key === 'iso') {
    const isCopy = disk.image || disk['copy_of.vm'];
    let [node, content] = [nodes[1], await locateContent(cluster, nodes[1], disk, signal)];
    if (content === undefined && isCopy)
      [node, content] = [nodes[0], await locateContent(cluster, nodes[0], disk, signal)];
    if (content === undefined) problems.push(missingContent(slot, disk, nodes[1]));
    else if (disk.image && content.includes(':iso/')) {
      problems.push({
        path: ['disks', slot, 'image'],
        message: 'Proxmox VE holds this as an ISO. Give it in iso, or upload it with steady_image.',
      });
    } else if (disk.image && disk.size > 0 && !content.includes('.ova/')) {
      const least = await volumeSize(cluster, node, content, signal);
      const message = `The image is ${formatSize(least)}, and disks never shrink. Write "${formatSize(least)}" or more.`;
      if (least > disk.size) problems.push({ path: ['disks', slot, 'size'], message });
    }
  }
  const allocates =
    disk.kind === 'volume' && !disk.attach && (action === 'add' || ['storage', 'format', 'size'].includes(key));
  if (!allocates || (!inspection.vm && key === 'size')) return;
  const storage = await checkStorage(
    inspection,
    nodes[1],
    disk.storage || (inspection.vm ? '' : policy['clone.storage']),
    ['disks', slot, 'storage'],
  );
  const hasFormats = !storage || holdsFiles(storage) || storage.type === 'lvm';
  if (!hasFormats && (action === 'add' || key === 'format') && !['', 'raw'].includes(disk.format)) {
    problems.push({
      path: ['disks', slot, 'format'],
      message: `The storage "${storage.name}" holds only raw volumes. Remove format.`,
    });
  }
}

/** Proxmox would unplug the disk first, and find only then that it cannot delete it. */
async function checkSnapshots(inspection: Inspection, { slot, path }: Difference): Promise<void> {
  const { cluster, vm, origin, problems, signal } = inspection;
  if (!vm || !origin?.running.has('parent')) return;
  const holding: string[] = [];
  for (const name of await snapshotsOf(inspection, origin)) {
    const config = rowOf(await cluster.api.get(vmPath(origin, apiPath`/snapshot/${name}/config`), {}, signal));
    if (Properties.parse(textOf(config[slot]), 'file').text('file') === volumeAt(origin.stored, slot))
      holding.push(name);
  }
  if (holding.length === 0) return;
  problems.push({
    path,
    message: `Proxmox VE cannot delete or move a disk that is part of a snapshot. Delete ${listInWords(holding)} first.`,
  });
}

async function checkNetwork(
  { cluster, desired, nodes, problems, needs, signal }: Inspection,
  slot: string,
): Promise<void> {
  const { network: name = '', vlan = 0 } = desired.nics[slot] ?? {};
  if (name === '') return;
  const networks = await cluster.on(nodes[1]).networks.lately(signal, (all) => all.some((each) => each.name === name));
  const network = networks.find((each) => each.name === name);
  const attribute = ['nics', slot, 'network'];
  const bridge = `/sdn/zones/localnetwork/${name}`;
  if (!network) {
    const choices =
      networks.length > 0 ? `Choose ${quoted(networks.map((each) => each.name))}, or grant` : 'Make it, or grant';
    const message = `Node ${nodes[1]} has no network "${name}" that ${cluster.api.user} may use. ${choices} SDN.Use on ${bridge}.`;
    problems.push({ path: attribute, message, missing: { kind: 'network', name } });
  } else if (
    !network.isVnet &&
    !(vlan && isGranted(await cluster.permissions.lately(signal), `${bridge}/${vlan}`, 'SDN.Use'))
  ) {
    needs.push({ attribute, on: bridge, privileges: ['SDN.Use'] });
  }
}

async function checkMapping({ cluster, desired, problems, signal }: Inspection, difference: Difference): Promise<void> {
  const { part, slot } = difference;
  const name = valuesAt(desired, difference)?.mapping;
  if (!name) return;
  const names = rowsOf(await cluster.api.get(`/cluster/mapping/${part}`, {}, signal)).map(({ id }) => textOf(id));
  if (names.includes(String(name))) return;
  const fix = names.length > 0 ? `Choose ${quoted(names.sort())}.` : 'Make one under Datacenter, Resource Mappings.';
  problems.push({
    path: [part, slot, 'mapping'],
    message: `There is no mapping "${name}" that ${cluster.api.user} may use. ${fix}`,
  });
}

/** What ties a VM to its node. */
async function checkMigration(inspection: Inspection): Promise<void> {
  const { cluster, desired, differences, origin, nodes, problems, signal } = inspection;
  for (const [slot, disk] of Object.entries(desired.disks)) {
    const volume = origin ? volumeAt(origin.stored, slot) : '';
    const changes = differences.some(({ path }) => [`disks.${slot}`, `disks.${slot}.iso`].includes(path.join('.')));
    const storage =
      storageOf(volume) && !changes ? await storageNamed(cluster, nodes[0], storageOf(volume), signal) : undefined;
    if (!storage || storage.shared) continue;
    const isLinked = /base-\d+-[^/]+\//.test(volume);
    if (disk.kind === 'cdrom' || isLinked || (disk.kind === 'volume' && ownerOf(volume) !== origin?.id)) {
      const fix =
        disk.kind === 'cdrom'
          ? 'Eject it, or use one on shared storage'
          : isLinked
            ? 'Move it to another storage first'
            : 'Detach it first';
      problems.push({
        path: ['host'],
        message: `Proxmox VE cannot migrate ${volume} (${slot}), which is local to ${nodes[0]}. ${fix}.`,
      });
    }
  }
}
