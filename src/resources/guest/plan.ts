// Answers the CLI's request for a plan.

import { isDeepStrictEqual } from 'node:util';
import { isUncertain, readConfiguration } from '../../guests/configuration.ts';
import { type Outputs, outputFields, type PlannedFields } from '../../guests/outputs.ts';
import { withWriteOnly } from '../../guests/secrets.ts';
import { PROTECTED } from '../../lifecycle/destroy.ts';
import { reportFailure, reportProblems, warn } from '../../lifecycle/diagnostics.ts';
import { findSource, lookUp } from '../../lifecycle/preflight.ts';
import { READ_LIMIT, runTask } from '../../lifecycle/task.ts';
import type { Task } from '../../platforms/driver.ts';
import type { Call, ObjectValue, Plan as Planned, PlanRequest } from '../../plugin/api.ts';
import { adopt, blankVm, cloneToBe } from '../../reconcile/baseline.ts';
import { creationEdits } from '../../reconcile/creation-inputs.ts';
import type { KnownVm } from '../../reconcile/known-guest.ts';
import { planVm } from '../../reconcile/plan.ts';
import { plannedOutputs } from '../../reconcile/planned-outputs.ts';
import { unsupportedInputs } from '../../reconcile/refusals.ts';
import { hasUnknown, type Inputs, inputAt, isObject, isUnknown, UNKNOWN } from '../../schema/inputs.ts';
import { type Path, type Problem, pathText } from '../../schema/problem.ts';
import { announceAdoption, announceIgnoredEdits, announcePlan } from './announce.ts';
import { outputsIn, recall, rulesOf, subjectOf, type VmKind } from './state.ts';

const ALL_UNKNOWN = Object.fromEntries(Object.keys(outputFields).map((name) => [name, UNKNOWN]));

export async function planVmResource(kind: VmKind, request: PlanRequest, call: Call): Promise<Planned> {
  const { prior, proposed, config, privateState } = request;
  if (!proposed || !config) {
    if (prior?.protect) reportProblems(call, [PROTECTED], subjectOf(prior));
    return { planned: null, privateState };
  }
  const values = withWriteOnly(proposed, config);
  if (!prior) return { planned: { ...proposed, ...(await planCreate(kind, values, call)) } as ObjectValue };

  const known = await recall(kind, { state: prior, privateState });
  if (!known) throw new Error(`${subjectOf(prior)} has not been read yet. Plan again without -refresh=false.`);
  const { outputs, requiresReplace } = await planUpdate(kind, known, prior, values, call);
  return { planned: { ...proposed, ...outputs } as ObjectValue, requiresReplace, privateState };
}

/** Reports what the platform says against the plan, unless this run is about to put it right. */
async function reportLookUps(
  kind: VmKind,
  subject: string,
  call: Call,
  look: (task: Task) => Promise<Problem[]>,
): Promise<void> {
  if (!kind.session.connection) return;
  try {
    const problems = await runTask(call, subject, READ_LIMIT, look);
    const standing = problems.filter(({ missing }) => !missing || !kind.session.expects(missing.kind, missing.name));
    reportProblems(call, standing, subject);
  } catch (error) {
    reportFailure(call, `plan ${subject}`, error);
  }
}

async function planCreate(kind: VmKind, values: Inputs, call: Call): Promise<Inputs> {
  const { session, inherits } = kind;
  const [subject, configuration] = [subjectOf(values), readConfiguration(values)];
  const missingSource = { path: ['clone'], message: 'A new clone needs a source. Add clone = { vm = "TEMPLATE" }.' };
  const problems = inherits && inputAt(values, ['clone']) === null ? [missingSource] : configuration.problems;
  if (reportProblems(call, problems, subject) || !session.platform) return ALL_UNKNOWN;

  const rules = await rulesOf(session);
  const blank = blankVm(rules, inherits);
  const plan = planVm(blank, configuration, true);
  // What a clone lacks, it may inherit.
  const refused = reportProblems(
    call,
    inherits ? unsupportedInputs(blank, configuration, plan) : plan.problems,
    subject,
  );
  const isUpcoming = (name: string): boolean => session.expects('vm', name);
  const sourceName = configuration.policy['clone.vm'];
  if (!refused && !(inherits && (isUncertain(configuration, ['clone']) || isUpcoming(sourceName)))) {
    await reportLookUps(kind, subject, call, async (task) => {
      if (!inherits) return lookUp(session.driver, undefined, configuration, plan, task, isUpcoming);
      const source = await findSource(session.driver, sourceName, ['clone', 'vm'], task);
      if ('message' in source) return [source];
      const forecast = planVm(cloneToBe(rules, source), configuration, true);
      if (forecast.problems.some((problem) => !problem.warning)) return [...forecast.problems];
      return [
        ...forecast.problems,
        ...(await lookUp(session.driver, undefined, configuration, forecast, task, isUpcoming)),
      ];
    });
  }
  session.expect('vm', values.name, String(configuration.declared.vm['proxmox.vm_id']));
  return plannedOutputs({ vm: blank, configuration, plan, prior: undefined });
}

async function planUpdate(
  kind: VmKind,
  known: KnownVm,
  state: ObjectValue,
  values: Inputs,
  call: Call,
): Promise<{ outputs?: Inputs; requiresReplace?: Path[] }> {
  const { session } = kind;
  const subject = subjectOf(isUnknown(values.name) ? state : values);
  const configuration = readConfiguration(values, known.applied);
  if (reportProblems(call, configuration.problems, subject)) return {};

  const edits = creationEdits(known, configuration);
  const replacing = edits.filter((edit) => edit.replaces).map((edit) => edit.path);
  if (replacing.length > 0) return planReplacement(state, replacing, call);

  const prior = outputsIn(state);
  const vm = adopt(known, configuration);
  const plan = planVm(vm, configuration);
  const refused = reportProblems(call, plan.problems, subject);
  const hasWork = plan.differences.length > 0 || plan.lastChange.restarts !== false;
  const inputsDiffer = differsFromState(values, state);
  if (refused || !(hasWork || inputsDiffer || known.imported || configuration.unknown.length > 0)) return {};

  if (plan.changes.length > 0 || !isDeepStrictEqual(configuration.inputs.wait_for, vm.applied.wait_for)) {
    const isUpcoming = (name: string): boolean => session.expects('vm', name);
    await reportLookUps(kind, subject, call, (task) =>
      lookUp(session.driver, prior, configuration, plan, task, isUpcoming),
    );
  }
  if (hasWork) session.expect('vm', values.name, prior.id, prior.uuid);
  if (known.imported) announceAdoption(call, subject, vm, plan);
  announceIgnoredEdits(call, subject, edits);
  announcePlan(call, subject, vm, plan);

  const outputs = plannedOutputs({ vm, configuration, plan, prior });
  if (inputsDiffer || known.imported) return { outputs };
  // The CLI applies only what differs from state, and no input shows this work, such as a secret that is due.
  const marked: PlannedFields<Outputs> =
    plan.differences.length > 0 ? { ...outputs, pending_restart: UNKNOWN } : outputs;
  const isCertain = plan.changes.length > 0 || plan.lastChange.restarts === true;
  return { outputs: isCertain ? marked : whetherOrNotUpdated(marked, prior) };
}

function planReplacement(state: ObjectValue, paths: Path[], call: Call): { outputs: Inputs; requiresReplace: Path[] } {
  const subject = subjectOf(state);
  if (state.protect) reportProblems(call, [PROTECTED], subject);
  const detail = `replace_on asks for a new VM, since ${paths.map(pathText).join(', ')} changed. The disks that it owns are deleted.`;
  warn(call, `${subject} will be replaced`, detail);
  // The CLI heeds only paths whose value changes, which a write-only secret's never does.
  return { outputs: ALL_UNKNOWN, requiresReplace: [...paths, ['id']] };
}

/** Whether some known input is not what state has. */
function differsFromState(now: unknown, before: unknown): boolean {
  if (!isObject(now) || !isObject(before)) return !hasUnknown(now) && !isDeepStrictEqual(now ?? null, before ?? null);
  const names = Object.keys({ ...now, ...before }).filter((name) => !name.endsWith('_wo'));
  return names.some((name) => differsFromState(now[name], before[name]));
}

/** The update vanishes if the unknown inputs turn out as they were, and `last_change` then stays as it is. */
function whetherOrNotUpdated(outputs: PlannedFields<Outputs>, prior: Outputs): Inputs {
  const fields = Object.entries(outputs.last_change ?? {}).map(([name, value]) => [
    name,
    isDeepStrictEqual(value, inputAt(prior.last_change, [name])) ? value : UNKNOWN,
  ]);
  return { ...outputs, last_change: prior.last_change ? Object.fromEntries(fields) : UNKNOWN };
}
