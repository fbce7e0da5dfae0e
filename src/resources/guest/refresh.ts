// Reading a VM into state: refresh and import.

import { readConfiguration } from '../../guests/configuration.ts';
import { reportFailure, warn } from '../../lifecycle/diagnostics.ts';
import { READ_LIMIT, runTask } from '../../lifecycle/task.ts';
import { askAddresses } from '../../lifecycle/wait.ts';
import type { Observed } from '../../platforms/driver.ts';
import type { Call, Instance } from '../../plugin/api.ts';
import { importedVm, newVm } from '../../reconcile/baseline.ts';
import { asDeclaredVm } from '../../reconcile/change-of-kind.ts';
import { interfacesOf } from '../../reconcile/interfaces.ts';
import type { KnownVm } from '../../reconcile/known-guest.ts';
import { absorb } from '../../reconcile/merge-observation.ts';
import { listInWords } from '../../schema/problem.ts';
import { findHandedOver } from './other-providers.ts';
import { checkPrivateState } from './private-state.ts';
import { instanceOf, outputsIn, outputsOf, recall, rulesOf, subjectOf, type VmKind } from './state.ts';

export async function refreshVm(kind: VmKind, instance: Instance, call: Call): Promise<Instance | null> {
  const subject = subjectOf(instance.state);
  const known = await recall(kind, instance);
  const driver = kind.session.connection;
  if (!driver) {
    warn(call, 'VMs were not refreshed', "The provider's settings are not known yet, so this plan relies on state.");
    return instance;
  }
  const [prior, saved] = [outputsIn(instance.state), checkPrivateState(instance.privateState, undefined)];
  try {
    return await runTask(call, subject, READ_LIMIT, async (task) => {
      const handover = saved && 'handover' in saved ? saved.handover : undefined;
      const seen = await (handover
        ? findHandedOver(driver, handover, task)
        : driver.observe({ id: prior.id, uuid: prior.uuid }, { ...task, isRefresh: true }));
      if (!seen) return null;
      const read = known ? absorb(known, seen) : await firstReading(kind, handover ? { state: {} } : instance, seen);
      const vm = saved && 'wasClone' in saved ? asDeclaredVm(read) : read;
      warnOfLostVolumes(call, subject, Object.values(prior.volumes), vm);
      const interfaces = interfacesOf(vm, await askAddresses(driver, seen, task), prior.interfaces);
      return instanceOf(vm, outputsOf(vm, seen, interfaces, prior.last_change));
    });
  } catch (error) {
    reportFailure(call, `read ${subject}`, error);
    return instance;
  }
}

/** For a VM whose create failed early, that another provider managed, or whose private state was lost, as by editing the state file. */
async function firstReading(kind: VmKind, { state, privateState }: Instance, seen: Observed): Promise<KnownVm> {
  const rules = await rulesOf(kind.session);
  const { inputs } = readConfiguration(state);
  if (privateState) return { ...newVm(rules, kind.inherits, seen), applied: inputs };
  return importedVm(rules, kind.inherits, seen);
}

function warnOfLostVolumes(call: Call, subject: string, before: readonly string[], vm: KnownVm): void {
  const lost = before.filter((volume) => !Object.values(vm.volumes).includes(volume));
  if (Object.keys(vm.volumes).length >= before.length) return;
  warn(
    call,
    `${subject} lost a disk`,
    `${listInWords(lost)} was detached or replaced outside Steady, which will not delete it. ` +
      'To go on using it, attach it to its slot again before you apply; otherwise a declared slot gets a new disk.',
  );
}

export async function importVm(kind: VmKind, reference: string, call: Call): Promise<Instance> {
  const { driver } = kind.session;
  const seen = await runTask(call, `VM "${reference}"`, READ_LIMIT, async (task) => {
    const found = await driver.find(reference, task);
    return found && driver.observe(found, task);
  });
  if (!seen) throw new Error(`There is no VM "${reference}". Give its name, id or UUID.`);
  return importedInstance(kind, seen);
}

export async function importedInstance(kind: VmKind, seen: Observed): Promise<Instance> {
  const vm = importedVm(await rulesOf(kind.session), kind.inherits, seen);
  return instanceOf(vm, outputsOf(vm, seen, interfacesOf(vm, undefined, {}), null));
}
