// The course of an update: which changes, and whether the VM stops, starts or restarts for them.

import type { Change } from '../guests/change.ts';
import { type Configuration, isUncertain } from '../guests/configuration.ts';
import type { LastChange, PlannedFields } from '../guests/outputs.ts';
import { type Maybe, UNKNOWN } from '../schema/inputs.ts';
import { listInWords, type Problem, pathText } from '../schema/problem.ts';
import { type Comparison, compare } from './compare.ts';
import { isDisruptive, withImpacts } from './impact.ts';
import type { KnownVm } from './known-guest.ts';
import { conflicts, unsupportedInputs } from './refusals.ts';
import { certainProblems, isCertain, mayDeleteDisks, mayDisrupt } from './unknown-inputs.ts';

export interface Plan extends Comparison {
  /** Those that unknown inputs cannot undo. */
  readonly changes: readonly Change[];
  readonly endsRunning: Maybe<boolean>;
  readonly lastChange: PlannedFields<LastChange>;
  /** Changes that are stored for the next start, under `restart = "defer"`. */
  readonly deferred: readonly string[];
  readonly problems: readonly Problem[];
}

/** With `isNew`, `vm` is one that is being made, or a forecast of it. */
export function planVm(vm: KnownVm, configuration: Configuration, isNew = false): Plan {
  const comparison = compare(vm, configuration);
  const certain = comparison.differences.filter((difference) => isCertain(vm, configuration, difference));
  const changes = withImpacts(vm, comparison.desired, certain);
  const isOpen = (...names: string[]): boolean => names.some((name) => isUncertain(configuration, [name]));

  const { power, protect } = comparison.desired.vm;
  const wantsRunning = power === 'ignore' ? isNew || vm.running !== undefined : power === 'on';
  const endsRunning = isOpen('power', 'template') ? UNKNOWN : wantsRunning;
  const keepsRunning = vm.running !== undefined && endsRunning;
  const policy = isOpen('restart') ? UNKNOWN : configuration.policy.restart;

  const disruptive = keepsRunning === true ? changes.filter(isDisruptive) : [];
  const denied = disruptive.filter(({ impact }) => policy === 'deny' || (policy === 'defer' && impact === 'offline'));
  const deleted = changes.filter((change) => change.action === 'remove' && change.deletes);
  const mayRestart = keepsRunning !== false && (policy === 'allow' || policy === UNKNOWN);
  const isSettled = keepsRunning === true && policy === 'allow';

  return {
    ...comparison,
    changes,
    endsRunning,
    lastChange: {
      ...(mayRestart ? restartOf(vm, configuration, changes, isSettled) : { restarts: false, reasons: [] }),
      deletes_disks: mayDeleteDisks(vm, configuration) ? UNKNOWN : deleted.map((change) => change.slot),
    },
    deferred: policy === 'defer' ? labelsOf(disruptive) : [],
    problems: [
      ...unsupportedInputs(vm, configuration, comparison),
      ...certainProblems(configuration, conflicts(vm, configuration, comparison, isNew)),
      ...restartDenied(denied, configuration),
      ...(protect && !isNew && !isOpen('protect') ? deleted.map(deletionDenied) : []),
    ],
  };
}

export function labelsOf(changes: readonly Pick<Change, 'path'>[]): string[] {
  return [...new Set(changes.map((change) => pathText(change.path)))];
}

function restartOf(
  vm: KnownVm,
  configuration: Configuration,
  changes: readonly Change[],
  policyIsSettled: boolean,
): Omit<PlannedFields<LastChange>, 'deletes_disks'> {
  // A deferred change that this plan takes back, or takes live, no longer waits.
  const changed = labelsOf(changes);
  const owed = vm.deferred.filter((label) => !changed.includes(label));
  const needed = labelsOf(changes.filter(isDisruptive));
  const reasons = [...needed, ...owed].sort();
  const certainlyOwed = owed.filter((label) => !isUncertain(configuration, label.split('.')));
  const isOpen = mayDisrupt(vm, configuration) || certainlyOwed.length < owed.length;

  if (!isOpen && reasons.length === 0) return { restarts: false, reasons };
  if (!policyIsSettled || needed.length + certainlyOwed.length === 0) return { restarts: UNKNOWN, reasons: UNKNOWN };
  return { restarts: true, reasons: isOpen ? UNKNOWN : reasons };
}

function restartDenied(denied: readonly Change[], { policy }: Configuration): Problem[] {
  const [first] = denied;
  if (!first) return [];
  const why = policy.restart === 'deny' ? 'needs a restart' : 'cannot be stored for later, so it needs a restart';
  const message =
    `Changing ${listInWords(labelsOf(denied))} ${why}, and restart is "${policy.restart}". ` +
    'Set restart = "allow", turn the VM off with power = "off", or undo the change.';
  return [{ path: first.path, message }];
}

function deletionDenied({ slot }: Change): Problem {
  return { path: ['protect'], message: `This would delete the disk ${slot}. Keep the disk, or set protect = false.` };
}
