import { type Configuration, readConfiguration } from '../guests/configuration.ts';
import { withWriteOnly } from '../guests/secrets.ts';
import { type Driver, EditConflict, type Task } from '../platforms/driver.ts';
import type { Call, Instance, ObjectValue } from '../plugin/api.ts';
import { adopt } from '../reconcile/baseline.ts';
import { absorb } from '../reconcile/merge-observation.ts';
import { labelsOf, type Plan, planVm } from '../reconcile/plan.ts';
import { outputsIn, recall, subjectOf, type VmKind } from '../resources/guest/state.ts';
import { hasUnknown } from '../schema/inputs.ts';
import { listInWords } from '../schema/problem.ts';
import { messageOf, reportFailure, warn } from './diagnostics.ts';
import { lookUp } from './preflight.ts';
import { Progress, refuseIfAny } from './progress.ts';
import { runCleanup, runTask } from './task.ts';
import { awaitGuest, shutDown } from './wait.ts';

const ATTEMPTS_AFTER_OUTSIDE_EDITS = 3;

/** What the user agreed to. An apply may do less, never more. */
interface Agreement {
  readonly plan: Plan;
  readonly wasRunning: boolean;
  readonly labels: readonly string[];
}

export async function updateVm(
  kind: VmKind,
  instance: Instance,
  planned: ObjectValue,
  config: ObjectValue,
  call: Call,
): Promise<Instance> {
  const { driver, restartGroups } = kind.session;
  const [subject, prior] = [subjectOf(planned), outputsIn(instance.state)];
  const configuration = readConfiguration(withWriteOnly(planned, config));
  const { policy } = configuration;
  const known = await recall(kind, instance);
  if (!known) throw new Error(`${subject} has not been read yet. Plan again without -refresh=false.`);
  const vm = adopt(known, configuration);
  const plan = planVm(vm, configuration);
  const labels = [...labelsOf(plan.changes), ...(known.imported?.untold ?? [])];
  const agreement = { plan, wasRunning: vm.running !== undefined, labels };
  let progress: Progress | undefined;
  let owesStart = false;

  const update = (): Promise<Instance> =>
    runTask(call, subject, { ms: policy['timeouts.update'], setting: 'timeouts.update' }, async (task) => {
      const seen = await driver.observe(prior, task);
      if (!seen) throw new Error('The VM was deleted after the plan was made. Plan again.');
      const work = new Progress(driver, configuration, absorb(vm, seen), seen);
      const fresh = planAsAgreed(work, configuration, agreement);
      if (fresh.changes.length > 0) refuseIfAny(await lookUp(driver, prior, configuration, fresh, task));
      progress = work;

      if (work.vm.running && (fresh.lastChange.restarts === true || !fresh.endsRunning)) {
        owesStart = fresh.endsRunning === true;
        await shutDown(driver, work.seen, policy, task);
        await work.look(task);
      }
      await writeDespiteOutsideEdits(work, configuration, agreement, task);
      const starts = fresh.endsRunning === true && !work.vm.running;
      owesStart = false;
      if (starts) await start(driver, work, task);

      const asksGuest =
        work.vm.running && (starts || hasUnknown(planned.interfaces) || waitsAnew(vm.applied, configuration));
      const guest = asksGuest ? await awaitGuest(driver, work.vm, work.seen, policy, task) : undefined;
      return work.succeeded(planned, guest, prior.interfaces);
    });

  try {
    const group = plan.lastChange.restarts === true ? policy.restart_group : '';
    const updated = await (group ? restartGroups.takeTurn(group, String(planned.name), update) : update());
    // An unfinished VM may have been imported.
    await progress?.finish(call, subject);
    return updated;
  } catch (error) {
    reportFailure(call, `update ${subject}`, error);
  }

  const work = progress;
  if (!work) return instance;
  await runCleanup(call, subject, async (task) => {
    await work.look(task);
    // A failed change is no reason to leave down a VM that was only meant to restart.
    if (owesStart && !work.vm.running) await start(driver, work, task);
  }).catch((error) => warn(call, `${subject} could not be checked after the failure`, messageOf(error)));
  return work.failed(prior.interfaces, prior.last_change);
}

function waitsAnew(applied: Configuration['inputs'], { inputs }: Configuration): boolean {
  return JSON.stringify(applied.wait_for) !== JSON.stringify(inputs.wait_for);
}

async function start(driver: Driver, work: Progress, task: Task): Promise<void> {
  await driver.start(work.seen, task);
  await work.look(task);
}

function planAsAgreed({ vm }: Progress, configuration: Configuration, agreed: Agreement): Plan {
  const fresh = planVm(vm, configuration);
  refuseIfAny(fresh.problems);
  const deleted = (plan: Plan): string[] =>
    labelsOf(plan.changes.filter((change) => 'deletes' in change && change.deletes));
  const extras = [
    ...labelsOf(fresh.changes)
      .filter((label) => !agreed.labels.includes(label))
      .map((label) => `a change to ${label}`),
    ...deleted(fresh)
      .filter((label) => !deleted(agreed.plan).includes(label))
      .map((label) => `deleting ${label}`),
    ...(fresh.lastChange.restarts === true && agreed.plan.lastChange.restarts !== true ? ['a restart'] : []),
    ...(vm.running && !fresh.endsRunning && !agreed.wasRunning ? ['a shutdown'] : []),
  ];
  if (extras.length === 0) return fresh;
  throw new Error(
    `The VM has changed since the plan was made, and now needs ${listInWords(extras)}, which the plan did not announce. Plan again.`,
  );
}

async function writeDespiteOutsideEdits(
  work: Progress,
  configuration: Configuration,
  agreement: Agreement,
  task: Task,
): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    const plan = planAsAgreed(work, configuration, agreement);
    if (plan.lastChange.restarts === true)
      throw new Error('The VM was started or changed during the apply. Plan again.');
    try {
      return await work.write(plan, false, task);
    } catch (error) {
      if (!(error instanceof EditConflict) || attempt === ATTEMPTS_AFTER_OUTSIDE_EDITS) throw error;
      await work.look(task);
    }
  }
}
