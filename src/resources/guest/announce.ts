// The plan in words. Each summary names the VM, since the CLI folds warnings with equal summaries into one.

import { warn } from '../../lifecycle/diagnostics.ts';
import type { Call } from '../../plugin/api.ts';
import type { CreationEdit } from '../../reconcile/creation-inputs.ts';
import { isDisruptive } from '../../reconcile/impact.ts';
import type { KnownVm } from '../../reconcile/known-guest.ts';
import { labelsOf, type Plan } from '../../reconcile/plan.ts';
import { isUnknown } from '../../schema/inputs.ts';
import { listInWords, pathText } from '../../schema/problem.ts';

export function announcePlan(call: Call, subject: string, vm: KnownVm, plan: Plan): void {
  const { restarts, reasons, deletes_disks: deletes } = plan.lastChange;
  const forbid = 'To forbid restarts set restart = "deny"; to store changes for the next boot, restart = "defer".';
  if (restarts === true) {
    const known = isUnknown(reasons) ? [...labelsOf(plan.changes.filter(isDisruptive)), ...vm.deferred] : reasons;
    warn(call, `${subject} will restart`, `It needs a restart for ${listInWords(known)}. ${forbid}`);
  } else if (restarts !== false) {
    warn(call, `${subject} may restart`, `That depends on values that are known only after apply. ${forbid}`);
  }
  if (plan.deferred.length > 0) {
    const detail = `The change to ${listInWords(plan.deferred)} is stored, and takes effect at the VM's next start.`;
    warn(call, `${subject} defers changes to its next start`, detail);
  }
  if (vm.running && plan.endsRunning === false)
    warn(call, `${subject} will shut down`, 'It runs now, and is to be off.');

  const deleted = plan.changes.filter((change) => change.action === 'remove' && change.deletes);
  if (deleted.length > 0) {
    const volumes = listInWords(deleted.map(({ slot }) => `${slot} (${vm.volumes[slot]})`));
    const slots = listInWords(deleted.map(({ slot }) => slot));
    warn(
      call,
      `${subject} will lose data: ${slots} will be deleted`,
      `This deletes the disk ${volumes}, with all that is on it.`,
    );
  } else if (isUnknown(deletes)) {
    warn(call, `${subject} may have disks deleted`, 'That depends on values that are known only after apply.');
  }
}

export function announceAdoption(call: Call, subject: string, vm: KnownVm, plan: Plan): void {
  const owned = Object.keys(vm.volumes);
  const ownership =
    owned.length > 0 ? `From now on it owns ${listInWords(owned)}; other disks` : 'It owns no disk; its disks';
  const detail = `${ownership} are never deleted with it. What the configuration leaves out stays as it was found.`;
  const summary = plan.differences.length === 0 ? 'is adopted by a state-only update' : 'is adopted and changed';
  const changes =
    plan.differences.length === 0
      ? 'Nothing changes on the VM.'
      : `This changes ${listInWords(labelsOf(plan.differences))}.`;
  warn(call, `${subject} ${summary}`, `${changes} ${detail}`);
}

export function announceIgnoredEdits(call: Call, subject: string, edits: readonly CreationEdit[]): void {
  for (const { path } of edits.filter((edit) => !edit.appliesInPlace)) {
    const detail =
      'It counts only at creation, so this edit changes nothing. For a new VM, use replace_on or -replace.';
    warn(call, `${subject} keeps what it has: ${pathText(path)} was edited`, detail, path);
  }
}
