// Look-ups before anything is written.

import type { Difference } from '../../../guests/change.ts';
import { awaitsReport } from '../../../guests/policy-fields.ts';
import { valuesAt } from '../../../guests/spec.ts';
import { SEED_INPUTS } from '../../../guests/vm/seed.ts';
import { listInWords, neverShrinks, type Path, type Problem } from '../../../schema/problem.ts';
import { formatSize } from '../../../schema/units.ts';
import type { Task } from '../../task.ts';
import type { VmProposal } from '../../vm-driver.ts';
import type { Cluster, Storage } from '../cluster/cluster.ts';
import { isGranted } from '../cluster/permissions.ts';
import { chooseStorage, holdsFiles, NoStorage, storageNamed, volumeSize } from '../cluster/storage.ts';
import { configById, findVm, snapshotNames, type VmConfig } from '../cluster/vms.ts';
import { isBorrowed } from '../volumes/marks.ts';
import { baseOf, DISK_KEY, fileNameOf, kindOf, storageOf, volumeAt, volumesIn } from '../volumes/names.ts';
import { rowsOf, textOf } from '../wire/values.ts';
import { idInUse, isAllShared } from './create.ts';
import { needsSeedIso } from './fields/first-boot.ts';
import { checkHaShutdown } from './ha.ts';
import { locateContent, missingContent, nodeForNewVm } from './placement.ts';
import { missingPrivileges, type Need, needsOf, rootOnlySettings } from './privileges.ts';
import { seedSlotIn, storageForSeedIso } from './update/seed.ts';

/** A proposal in its surroundings. Each look-up adds to `problems` and `needs`. */
interface Context extends VmProposal {
  readonly cluster: Cluster;
  readonly signal: AbortSignal;
  /** The VM as it is, or the source of its cloning. */
  readonly origin: VmConfig | undefined;
  /** Where the VM is or will be made, and where it is to run. */
  readonly nodes: readonly [first: string, last: string];
  readonly problems: Problem[];
  readonly needs: Need[];
}

export async function preflight(cluster: Cluster, proposal: VmProposal, { signal }: Task): Promise<Problem[]> {
  const { guest: vm, desired, policy, differences } = proposal;
  const { host } = desired.vm;
  const known = [...rootOnlySettings(proposal, cluster.api.user), ...checkWaitFor(proposal)];
  if (vm && proposal.shutsDown && !policy.force_shutdown)
    known.push(...(await checkHaShutdown(cluster, vm.id, signal)));
  if (vm && differences.length === 0 && !proposal.reseeds) return known;
  const badHost = host && (await checkHost(cluster, host, signal));
  if (badHost) return [...known, badHost];

  const source = !vm && policy.source ? await findVm(cluster, policy.source, signal) : undefined;
  const origin = vm ? await configById(cluster, vm.id, signal) : source;
  const first = origin?.node ?? (await nodeForNewVm(cluster, desired, signal));
  const nodes = [first, host || first] as const;
  const context: Context = {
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
    checkId(context),
    source && checkClone(context, source),
    checkSeed(context),
    ...differences.map((difference) => checkDifference(context, difference)),
  ]);
  return [...context.problems, ...missingPrivileges(context.needs, permissions, cluster.api.user, !vm)];
}

function quoted(names: readonly string[]): string {
  return listInWords(
    names.map((name) => `"${name}"`),
    'or',
  );
}

function checkWaitFor({ desired, policy }: VmProposal): Problem[] {
  if (desired.vm.agent || !(policy['wait_for.cloud_init'] || awaitsReport(desired.nics, policy))) return [];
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

async function checkId({ cluster, guest, desired, problems, signal }: Context): Promise<void> {
  const id = desired.vm['proxmox.vm_id'];
  if (guest || id === 0) return;
  cluster.ids.reserve(id);
  if (!(await cluster.ids.isFree(id, signal))) problems.push(idInUse(id));
}

/** Notes the problem if there is no such storage, and the privilege to allocate on it if there is. */
async function checkStorage(context: Context, node: string, named: string, path: Path): Promise<Storage | undefined> {
  try {
    const storage = await chooseStorage(context.cluster, node, 'images', named, context.signal);
    context.needs.push({ attribute: path, on: `/storage/${storage.name}`, privileges: ['Datastore.AllocateSpace'] });
    return storage;
  } catch (error) {
    if (!(error instanceof NoStorage)) throw error;
    context.problems.push({ path, message: error.message });
    return undefined;
  }
}

async function checkClone(context: Context, source: VmConfig): Promise<void> {
  const { cluster, policy, nodes, problems, needs, signal } = context;
  const { 'clone.linked': isLinked, 'clone.snapshot': snapshot, 'clone.storage': storage } = policy;
  const refuse = (key: string, message: string): number => problems.push({ path: ['clone', key], message });
  needs.push({ attribute: ['clone', 'vm'], on: `/vms/${source.id}`, privileges: ['VM.Clone'] });
  if (snapshot && !(await snapshotNames(cluster.api, source, signal)).includes(snapshot)) {
    const message = `VM ${source.id} has no snapshot "${snapshot}". Give the name of one that it has.`;
    problems.push({ path: ['clone', 'snapshot'], message, missing: { kind: 'snapshot', name: snapshot } });
  }
  if (!isLinked) {
    if (storage || cluster.defaultStorage) await checkStorage(context, nodes[1], storage, ['clone', 'storage']);
    return;
  }
  if (storage) refuse('storage', "A linked clone stays on its template's storage. Remove storage, or linked.");
  if (!source.stored.flag('template') && !snapshot) {
    const message = `VM ${source.id} is no template, and only templates have linked clones. Convert it, or remove linked.`;
    problems.push({ path: ['clone', 'linked'], message, missing: { kind: 'guest', name: policy.source } });
  }
  const writable = volumesIn(source.running).filter(
    ([key, volume]) =>
      DISK_KEY.test(key) &&
      kindOf(source.running.inner(key, 'file')) === 'volume' &&
      fileNameOf(volume).startsWith('vm-'),
  );
  for (const [slot, volume] of source.stored.flag('template') && !snapshot ? writable : []) {
    const message = `The template's disk ${volume} is no base for linked clones. Run "qm template ${source.id} --disk ${slot}" if its storage has such clones, or remove linked.`;
    problems.push({ path: ['clone', 'linked'], message, missing: { kind: 'guest', name: policy.source } });
  }
  if (nodes[0] !== nodes[1] && !(await isAllShared(cluster, source, signal))) {
    refuse(
      'linked',
      `The template is on storage local to ${nodes[0]}, which a linked clone cannot leave. Remove linked, or host.`,
    );
  }
}

async function checkSeed(context: Context): Promise<void> {
  const { cluster, desired, differences, nodes, signal } = context;
  const slot = seedSlotIn(desired);
  const cause = differences.find(({ path }) => SEED_INPUTS.includes(path[0] ?? '')) ?? { path: ['cloud_init'] };
  if (!slot || !context.reseeds || !needsSeedIso(desired)) return;
  try {
    const storage = await storageForSeedIso(cluster, nodes[1], desired.disks[slot]?.storage ?? '', signal);
    // The second is what deleting an ISO takes.
    for (const privilege of ['Datastore.AllocateTemplate', 'Datastore.Allocate']) {
      context.needs.push({ attribute: cause.path, on: `/storage/${storage.name}`, privileges: [privilege] });
    }
  } catch (error) {
    if (!(error instanceof NoStorage)) throw error;
    context.problems.push({ path: cause.path, message: `This travels in an ISO. ${error.message}` });
  }
}

async function checkDifference(context: Context, difference: Difference): Promise<void> {
  const { part, action } = difference;
  const key = action === 'set' ? difference.key : '';
  if (part === 'disks') return checkDisk(context, difference, key);
  if (part === 'nics' && (action === 'add' || key === 'network')) return checkNetwork(context, difference.slot);
  if ((part === 'pci' || part === 'usb') && (action === 'add' || key === 'mapping'))
    return checkMapping(context, difference);
  if (part === 'vm' && key === 'host' && context.guest) return checkMigration(context);
}

async function checkDisk(context: Context, difference: Difference, key: string): Promise<void> {
  const { cluster, desired, policy, nodes, problems, signal } = context;
  const { slot, action } = difference;
  const disk = desired.disks[slot];
  if (!disk || action === 'remove') return;

  if (action === 'add' || key === 'iso') {
    const isCopy = disk.image || disk['copy_of.vm'];
    let [node, content] = [nodes[1], await locateContent(cluster, nodes[1], disk, signal)];
    if (content === undefined && isCopy)
      [node, content] = [nodes[0], await locateContent(cluster, nodes[0], disk, signal)];
    if (content === undefined) {
      // The core reports a source that does not exist at all.
      const source = disk['copy_of.vm'] ? await findVm(cluster, disk['copy_of.vm'], signal) : undefined;
      if (!disk['copy_of.vm'] || source?.stored.has(disk['copy_of.slot']))
        problems.push(missingContent(slot, disk, nodes[1]));
    } else if (disk.image && content.includes(':iso/')) {
      problems.push({
        path: ['disks', slot, 'image'],
        message: 'Proxmox VE holds this as an ISO. Give it in iso, or upload it with steady_image.',
      });
    } else if (disk.image && disk.size > 0 && !content.includes('.ova/')) {
      const least = await volumeSize(cluster, node, content, signal);
      if (least > disk.size) problems.push(neverShrinks(['disks', slot, 'size'], 'The image', formatSize(least)));
    }
  }
  const allocates =
    disk.kind === 'volume' && !disk.attach && (action === 'add' || ['storage', 'format', 'size'].includes(key));
  if (!allocates || (!context.guest && key === 'size')) return;
  const storage = await checkStorage(
    context,
    nodes[1],
    disk.storage || (context.guest ? '' : policy['clone.storage']),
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

async function checkNetwork(
  { cluster, desired, nodes, problems, needs, signal }: Context,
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

async function checkMapping({ cluster, desired, problems, signal }: Context, difference: Difference): Promise<void> {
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
async function checkMigration(context: Context): Promise<void> {
  const { cluster, desired, differences, origin, nodes, problems, signal } = context;
  for (const [slot, disk] of Object.entries(desired.disks)) {
    const volume = origin ? volumeAt(origin.stored, slot) : '';
    const changes = differences.some(({ path }) => [`disks.${slot}`, `disks.${slot}.iso`].includes(path.join('.')));
    const storage =
      storageOf(volume) && !changes ? await storageNamed(cluster, nodes[0], storageOf(volume), signal) : undefined;
    if (!storage || storage.shared) continue;
    const isLinked = baseOf(volume) !== undefined;
    // One that bears the VM's id would go along, but under a name that its owner does not know.
    const isOthers =
      disk.kind === 'volume' && origin && (disk.attach || isBorrowed(origin.stored.inner(slot, 'file'), origin.id));
    if (disk.kind === 'cdrom' || isLinked || isOthers) {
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
