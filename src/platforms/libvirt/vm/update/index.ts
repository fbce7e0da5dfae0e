// The definition is stored first, since libvirt checks it whole. Then the guest is changed, and whatever it refuses is
// taken out of the definition again. Volumes are deleted last, and only if nothing refers to them.

import type { Change } from '../../../../guests/change.ts';
import { pathText, Refusal } from '../../../../schema/problem.ts';
import { EditConflict, LiveChangeRefused, type Task, type Update } from '../../../driver.ts';
import { domainRef, type Host } from '../../host.ts';
import { deleteFiles } from '../../volumes/files.ts';
import { NewVolumes, warnOfUnused } from '../../volumes/new-volumes.ts';
import { forgetHolding, refuseIfInUse } from '../../volumes/usage.ts';
import { ErrorCode, hasCode, LibvirtError } from '../../wire/errors.ts';
import type { Definition } from '../domain/definition.ts';
import { noteRespelling } from '../domain/fragment.ts';
import { hasSecureBoot } from '../fields/boot.ts';
import { copyVariables, isVariablesFile, setVariablesPath, statedVariablesPath, variablesPath } from '../nvram.ts';
import { type Domain, filesInUse, readDomain, readLive, readStored, type Vm } from '../observe.ts';
import { cancelAbandonedMoves, changeVolume } from './disks.ts';
import { draftDefinition, type Edit, rewritesFragment, type Supplies, sets } from './draft.ts';
import { GuestRefusal, LiveUpdate } from './live.ts';
import { gatherSupplies, withMacs } from './prerequisites.ts';
import { ownFiles } from './seed.ts';

const VALIDATE = 1;
/** A saved guest resumes with the hardware that it had, so only these can change under it. */
const SAFE_WHILE_SAVED = ['description', 'tags', 'protect', 'start_on_boot'];

interface Refused {
  readonly changes: readonly Change[];
  readonly reason: string;
}

export async function update(host: Host, vm: Vm, { changes, desired }: Update, task: Task): Promise<void> {
  const edit = { changes, desired: withMacs(desired) };
  await refuseIfEdited(host, vm.native);
  await cancelAbandonedMoves(host, vm);
  await refuseIfSaved(host, vm, changes);
  const doomed = changes.flatMap(
    (change) => (change.action === 'remove' && change.deletes && vm.stored.disks?.[change.slot]?.volume) || [],
  );
  await refuseIfInUse(host, doomed, vm.uuid, 'deleting');

  const volumes = new NewVolumes(host, { name: desired.vm.name, uuid: vm.uuid }, task);
  let refused: Refused[] = [];
  try {
    const supplies = await gatherSupplies(host, vm, edit, volumes);
    await refuseIfEdited(host, vm.native);
    const domain = await changeOutsideDefinition(host, vm, edit, task);
    refused = await redefine(host, domain, edit, supplies, task);
  } finally {
    forgetHolding(host, vm.uuid);
    await tidy(host, vm, volumes, doomed, task);
  }
  if (refused.length === 0) return;
  const reasons = refused.map(({ changes: [first], reason }) => `${pathText(first?.path ?? [])}: ${reason}`);
  const paths = refused.flatMap((each) => each.changes.map((change) => change.path));
  throw new LiveChangeRefused(paths, `The running guest did not take every change.\n${reasons.join('\n')}`);
}

/** libvirt has no conditional write. Reading again just before narrows the gap to milliseconds. */
async function refuseIfEdited(host: Host, { stored, live }: Domain): Promise<void> {
  const now = await readDomain(host, stored.uuid);
  const isSameRun = now.live?.root.attributes.id === live?.root.attributes.id;
  if (now.stored.xml !== stored.xml || !isSameRun)
    throw new EditConflict('The VM was edited, started or stopped during the apply.');
}

async function refuseIfSaved({ client }: Host, vm: Vm, changes: readonly Change[]): Promise<void> {
  if (vm.power !== 'off' || changes.every(({ path }) => SAFE_WHILE_SAVED.includes(pathText(path)))) return;
  if (!(await client.call('domainHasManagedSaveImage', { domain: domainRef(vm.uuid) }))) return;
  throw new Error(
    'The guest is saved to disk, and would resume with its old hardware. Start it, or discard the saved state with ' +
      '"virsh managedsave-remove", and apply again.',
  );
}

/** Returns the definitions as those changes left them. */
async function changeOutsideDefinition(host: Host, vm: Vm, { changes, desired }: Edit, task: Task): Promise<Domain> {
  let isStale = false;
  for (const [slot, disk] of Object.entries(desired.disks)) {
    const own = changes.filter((change) => change.part === 'disks' && change.slot === slot);
    if (disk.kind === 'volume' && (await changeVolume(host, vm, slot, own, disk, task))) isStale = true;
  }
  if (sets(changes, 'vm', 'name')) {
    await rename(host, await readStored(host, vm.uuid), desired.vm.name);
    isStale = true;
  }
  if (sets(changes, 'vm', 'start_on_boot')) {
    await host.client.call('domainSetAutostart', { domain: domainRef(vm.uuid), autostart: desired.vm.start_on_boot });
  }
  return isStale ? readDomain(host, vm.uuid) : vm.native;
}

async function rename(host: Host, stored: Definition, name: string): Promise<void> {
  const namedAfterVm = statedVariablesPath(stored) ? undefined : await variablesPath(host, stored);
  if (namedAfterVm) {
    const own = await copyVariables(host, namedAfterVm, stored.uuid, hasSecureBoot(stored));
    setVariablesPath(stored, own);
    await host.client.call('domainDefineXml', { xml: stored.serialize() });
    if (own !== namedAfterVm) await deleteFiles(host, [namedAfterVm]);
  }
  await host.client.call('domainRename', { domain: domainRef(stored.uuid), name });
}

async function redefine(host: Host, domain: Domain, edit: Edit, supplies: Supplies, task: Task): Promise<Refused[]> {
  let stored = await store(host, domain, edit, supplies);
  if (!domain.live) return [];

  const guest = new LiveUpdate(host, stored, edit, supplies, task.signal);
  const refused: Refused[] = [];
  for (const { changes, run } of guest.steps()) {
    await run().catch((error) => {
      if (!(error instanceof LibvirtError || error instanceof GuestRefusal)) throw error;
      refused.push({ changes, reason: error.message });
    });
  }
  // A guest that has stopped meanwhile will start with all of it.
  if (!(await readLive(host, stored))) return [];
  if (refused.length > 0) {
    const taken = edit.changes.filter((change) => !refused.some(({ changes }) => changes.includes(change)));
    stored = await store(host, domain, { ...edit, changes: taken }, supplies);
  }
  if (supplies.seed) {
    await guest.changeMedium(supplies.seed.slot, supplies.seed.medium).catch((error: Error) => {
      task.warn(`The guest keeps its old seed until the VM is next started: ${error.message}`);
    });
  }
  await guest.copyNotes(stored);
  return refused;
}

/** Returns the definition as libvirt completed it. */
async function store(host: Host, domain: Domain, edit: Edit, supplies: Supplies): Promise<Definition> {
  const xml = draftDefinition(domain, edit, supplies).serialize(domain.live);
  // Unless it is asked to validate, libvirt drops a misspelt element without a word.
  const hasNewFragment = rewritesFragment(edit) && edit.desired.vm['libvirt.xml'] !== '';
  await host.client.call('domainDefineXml', { xml, flags: hasNewFragment ? VALIDATE : 0 }).catch((error) => {
    if (!hasCode(error, ErrorCode.invalidSchema)) throw error;
    throw new Refusal({
      path: ['libvirt', 'xml'],
      message: `With this fragment the definition is not valid. ${error.message}`,
    });
  });
  const stored = await readStored(host, domain.stored.uuid);
  if (hasNewFragment && noteRespelling(stored))
    await host.client.call('domainDefineXml', { xml: stored.serialize(domain.live) });
  return stored;
}

/** Goes by what the host has now, so it is right wherever the update stopped. */
async function tidy(host: Host, vm: Vm, volumes: NewVolumes, doomed: readonly string[], task: Task): Promise<void> {
  const formerFiles = ownFiles(vm.native.stored).filter((path) => !isVariablesFile(path));
  const files = [...volumes.made, ...doomed, ...formerFiles];
  if (files.length === 0) return;
  let inUse: string[];
  try {
    inUse = await filesInUse(host, await readDomain(host, vm.uuid));
  } catch (error) {
    if (hasCode(error, ErrorCode.noDomain)) return volumes.discard();
    warnOfUnused(files, error, task);
    return;
  }
  await volumes.discard((path) => inUse.includes(path));
  await deleteFiles(
    host,
    [...doomed, ...formerFiles].filter((path) => !inUse.includes(path)),
  );
}
