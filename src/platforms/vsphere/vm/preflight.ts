// Checks that need the server. Nothing here writes.

import { type Path, type Problem, Refusal } from '../../../schema/problem.ts';
import { formatSize } from '../../../schema/units.ts';
import type { Proposal } from '../../driver.ts';
import type { Use } from '../volumes/files.ts';
import type { Client } from '../wire/client.ts';
import { type Entity, sameEntity } from '../wire/inventory.ts';
import { versionAtLeast } from '../wire/session.ts';
import { Shared } from '../wire/waiting.ts';
import { lacksBase, presentBase, settled } from './clone-base.ts';
import { siteFor } from './create.ts';
import { hardwareVersionOf } from './fields/boot.ts';
import { memoryCeiling } from './fields/compute.ts';
import { folderSteps } from './fields/vm.ts';
import { NO_REPORT } from './guest.ts';
import { findMachine, locate, type Machine } from './machine.ts';
import { SEED_REPORTS } from './notes.ts';
import { folderAt } from './placement.ts';
import { checkFree, contentOf, datastoreNamed, lookUp, networkBacking, pciBacking, touches } from './resolve.ts';
import { LINKED_DISK, lowerVersion } from './rules.ts';
import { destinationFor } from './update/migrate.ts';
import { changesAddresses, changesSeed } from './update/notes.ts';

type Check = [path: string, failed: unknown, message: string];

function failing(checks: readonly Check[], warning = false): Problem[] {
  return checks
    .filter(([, failed]) => failed)
    .map(([path, , message]) => ({ path: path.split('.'), message, warning }));
}

async function problemsOf(...checks: Promise<unknown>[]): Promise<Problem[]> {
  const caught = checks.map((check) =>
    check.then(
      () => [],
      (error) => (error instanceof Refusal ? error.problems : Promise.reject(error)),
    ),
  );
  return [...new Set((await Promise.all(caught)).flat())];
}

export async function inspect(client: Client, proposal: Proposal, signal: AbortSignal): Promise<Problem[]> {
  const { vm, desired, differences, policy } = proposal;
  const sets = (key: string): boolean => touches(differences, 'vm', '', key);
  if (!(await client.session.isVcenter(signal))) {
    const problems = needingVcenter(proposal, sets);
    if (problems.length > 0) return problems;
  }
  const machine = vm && (await locate(client, vm, signal));
  const source = !vm && policy['clone.vm'] ? await findMachine(client, policy['clone.vm'], signal) : undefined;
  const named = await problemsOf(...namedThings(client, proposal, sets, signal));

  const host = new Shared(async (): Promise<Entity> => {
    if (!machine) return (await lookUp(['disks'], undefined, '', siteFor(client, proposal, source, signal))).host;
    const found = (await destinationFor(client, machine, differences, desired, signal))?.host ?? machine.host;
    return (
      found ??
      Promise.reject(new Refusal({ path: ['host'], message: "The user may not see the VM's host. Grant read access." }))
    );
  });
  const moves = !machine || sets('host') || sets('vsphere.resource_pool');
  return [
    ...named,
    // Placement rests on those names.
    ...(named.length > 0
      ? []
      : await problemsOf(...(moves ? [host.get()] : []), ...devices(client, proposal, () => host.get(), signal))),
    ...(source ? await cloneProblems(await settled(client, source, signal), proposal) : []),
    ...guestProblems(proposal, machine, sets),
    ...needingNewerVcenter(proposal, (await client.session.login(signal)).version),
    ...(await folderNotice(client, proposal, sets, signal)),
  ];
}

function needingVcenter({ vm, desired, differences, policy }: Proposal, sets: (key: string) => boolean): Problem[] {
  const moved = vm && differences.find((each) => each.action === 'set' && each.key === 'storage');
  const needs = (path: string, failed: unknown, fix = 'Remove this'): Check => [
    path,
    failed,
    `This needs vCenter, and the provider connects to an ESXi host. ${fix}, or connect to vCenter.`,
  ];
  return failing([
    needs('clone', !vm && policy['clone.vm'], 'Use steady_vm with copy_of'),
    needs('template', sets('template') && desired.vm.template, 'Use power = "off"'),
    needs('tpm', sets('tpm') && desired.vm.tpm),
    needs('vsphere.folder', sets('vsphere.folder') && folderSteps(desired.vm['vsphere.folder']).length > 0),
    needs('vsphere.customize', !vm && desired.vm['vsphere.customize.os'], 'Use cloud_init'),
    needs(moved ? moved.path.join('.') : '', moved, 'Undo the move'),
  ]);
}

/** An older server would refuse the request only once the VM is made. */
function needingNewerVcenter({ vm, desired }: Proposal, apiVersion: string): Problem[] {
  return failing([
    [
      'vsphere.customize.domain_ou',
      !vm && desired.vm['vsphere.customize.domain_ou'] && !versionAtLeast(apiVersion, '8.0.2'),
      "This needs vCenter 8.0 U2 or later. Remove it, and create the computer's account in that unit beforehand.",
    ],
  ]);
}

function namedThings(
  client: Client,
  { vm, desired, differences, policy }: Proposal,
  sets: (key: string) => boolean,
  signal: AbortSignal,
): Promise<unknown>[] {
  const entity = async (path: Path, kind: 'host' | 'resource pool', name: string): Promise<void> => {
    if (!name || !sets(path.join('.'))) return;
    const found = await lookUp(path, undefined, name, client.inventory.find(kind, name, signal));
    const label = (await client.inventory.tree(signal)).label(kind, found);
    // "Resources" finds a root pool, but would never compare equal to what is read back.
    if (!sameEntity(name, label))
      throw new Refusal({ path, message: `This leaves out the cluster. Write ${JSON.stringify(label)}.` });
  };
  const checks: Promise<unknown>[] = [
    entity(['host'], 'host', desired.vm.host),
    entity(['vsphere', 'resource_pool'], 'resource pool', desired.vm['vsphere.resource_pool']),
  ];
  if (!vm && policy['clone.storage'])
    checks.push(datastoreNamed(client, ['clone', 'storage'], policy['clone.storage'], signal));
  for (const [slot, { network }] of Object.entries(desired.nics)) {
    if (network && touches(differences, 'nics', slot, 'network'))
      checks.push(networkBacking(client, slot, network, signal));
  }
  for (const [slot, { storage }] of Object.entries(desired.disks)) {
    if (storage && touches(differences, 'disks', slot, 'storage'))
      checks.push(datastoreNamed(client, ['disks', slot, 'storage'], storage, signal));
  }
  const checkTag = async (tag: string): Promise<void> => {
    if (!(await client.session.isVcenter(signal)) || (await client.tagging.hasCategoryFor(tag, signal))) return;
    const message = `vCenter has no category for ${JSON.stringify(tag)}, which reads as "category:name". Create the category, or leave out the colon.`;
    throw new Refusal({ path: ['tags'], message });
  };
  return [...checks, ...(sets('tags') ? desired.vm.tags.map(checkTag) : [])];
}

function devices(
  client: Client,
  { vm, desired, differences }: Proposal,
  host: () => Promise<Entity>,
  signal: AbortSignal,
): Promise<unknown>[] {
  const disks = Object.entries(desired.disks).map(async ([slot, disk]) => {
    // The core looks up the source of a copy, which this run may yet make or power off.
    if (disk.kind === 'seed' || disk['copy_of.vm'] || !touches(differences, 'disks', slot, 'iso')) return;
    const content = await contentOf(client, slot, disk, host, signal);
    // A VM that this run replaces still holds its disks, under the same name.
    const isOwn = (use: Use): boolean => (vm ? use.vm.id === vm.id : use.name === desired.vm.name);
    if (content.kind === 'attach') await checkFree(client, slot, content.path, isOwn, signal);
  });
  const pci = Object.entries(desired.pci).map(async ([slot, { address, mapping }]) => {
    if ((address || mapping) && touches(differences, 'pci', slot, 'address', 'mapping'))
      await pciBacking(client, slot, desired, await host(), signal);
  });
  return [...disks, ...pci];
}

async function cloneProblems(source: Machine, { desired: { vm }, differences, policy }: Proposal): Promise<Problem[]> {
  const isInstant = vm['vsphere.instant_clone'];
  const shares = isInstant || policy['clone.linked'];
  const grown = differences.filter((each) => each.action === 'set' && each.key === 'size');
  const version = hardwareVersionOf(source) ?? 0;
  return [
    ...(isInstant ? [] : await problemsOf(Promise.resolve().then(() => presentBase(source, policy)))),
    ...failing(
      [
        [
          'clone.linked',
          !isInstant && source.isTemplate && lacksBase(source, policy),
          `The template ${source.name} gets a snapshot, which linked clones need. Its disks cannot grow while it has one.`,
        ],
      ],
      true,
    ),
    ...(shares ? grown.map(({ path }) => ({ path, message: LINKED_DISK })) : []),
    ...failing([
      [
        'vsphere.instant_clone',
        isInstant && source.isOff,
        `An instant clone needs a source that runs, and ${source.name} is off. Start it, or remove this.`,
      ],
      [
        'clone.snapshot',
        isInstant && policy['clone.snapshot'],
        'An instant clone forks its source as it runs now. Remove this.',
      ],
      [
        'vsphere.hardware_version',
        vm['vsphere.hardware_version'] > 0 && vm['vsphere.hardware_version'] < version,
        lowerVersion(version),
      ],
    ]),
  ];
}

function guestProblems(
  { desired, differences, policy }: Proposal,
  machine: Machine | undefined,
  sets: (key: string) => boolean,
): Problem[] {
  const { vm } = desired;
  const os = vm['vsphere.customize.os'];
  const readdresses = machine && changesAddresses(differences, desired);
  const hasCloudInit = Object.values(desired.disks).some(({ kind }) => kind === 'seed') && !os && !vm.ignition;
  const reports = hasCloudInit && (!machine || changesSeed(differences) || machine.notes?.[SEED_REPORTS]);
  const ceiling = memoryCeiling(vm.memory, vm['vsphere.guest_id'].startsWith('win') ? 'windows' : vm.os);
  return [
    ...failing([
      ['wait_for.cloud_init', policy['wait_for.cloud_init'] && !reports && vm.power !== 'off', NO_REPORT],
      [
        'vsphere.instant_clone',
        !machine && vm['vsphere.instant_clone'] && !policy['clone.vm'],
        'Only steady_cloned_vm takes this. Remove it.',
      ],
      [
        'restart',
        readdresses && os === 'linux' && policy.restart === 'defer' && !machine.isOff && vm.power !== 'off',
        'A customized guest takes new addresses only while it is off, so they cannot be deferred. Set restart = "allow".',
      ],
    ]),
    ...failing(
      [
        [
          'max_memory',
          sets('max_memory') && vm.max_memory > ceiling,
          `Started with ${formatSize(vm.memory)}, this guest can grow only to ${formatSize(ceiling)} without a restart.`,
        ],
        [
          'nics',
          readdresses && os === 'windows',
          'The new addresses are recorded, but do not reach the guest: that would take another Sysprep. Set them in Windows too, or use -replace.',
        ],
        [
          'nics',
          readdresses && os === 'linux',
          'The guest is customized again at its next start, which rewrites its host name and network settings.',
        ],
        [
          'vsphere.customize',
          machine && sets('vsphere.customize.os'),
          'A guest is customized when its VM is made. This edit does not reach it.',
        ],
      ],
      true,
    ),
  ];
}

async function folderNotice(
  client: Client,
  { desired }: Proposal,
  sets: (key: string) => boolean,
  signal: AbortSignal,
): Promise<Problem[]> {
  if (!sets('vsphere.folder')) return [];
  const exists = folderAt(await client.inventory.tree(signal), folderSteps(desired.vm['vsphere.folder']));
  return failing(
    [['vsphere.folder', !exists, 'This folder does not exist yet. It is made, and outlives the VM.']],
    true,
  );
}
