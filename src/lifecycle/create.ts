import { type Configuration, readConfiguration } from '../guests/configuration.ts';
import type { VmRef } from '../guests/observation.ts';
import type { Rules } from '../guests/rules.ts';
import { withWriteOnly } from '../guests/secrets.ts';
import type { Task } from '../platforms/driver.ts';
import type { Call, Instance, ObjectValue } from '../plugin/api.ts';
import { log } from '../plugin/log.ts';
import { blankVm, cloneToBe, newVm } from '../reconcile/baseline.ts';
import { isDisruptive } from '../reconcile/impact.ts';
import { planVm } from '../reconcile/plan.ts';
import { unseenPrivateState } from '../resources/guest/private-state.ts';
import { fillUnknown, rulesOf, subjectOf, type VmKind } from '../resources/guest/state.ts';
import { Refusal } from '../schema/problem.ts';
import { messageOf, reportFailure } from './diagnostics.ts';
import { findSource, lookUp } from './preflight.ts';
import { Progress, refuseIfAny, revealed } from './progress.ts';
import { runCleanup, runTask } from './task.ts';
import { awaitGuest } from './wait.ts';

const TAINTED =
  'The VM exists and is in state, marked as tainted, so the next apply replaces it. ' +
  'To keep it and only finish the work, run "untaint" on it first.';

export async function createVm(
  kind: VmKind,
  planned: ObjectValue,
  config: ObjectValue,
  call: Call,
): Promise<Instance | null> {
  const { driver } = kind.session;
  const rules = await rulesOf(kind.session);
  const subject = subjectOf(planned);
  const configuration = readConfiguration(withWriteOnly(planned, config));
  const { policy } = configuration;
  let made: VmRef | undefined;
  let progress: Progress | undefined;

  const firstLook = async (vm: VmRef, task: Task): Promise<Progress> => {
    const seen = await driver.observe(vm, task);
    if (!seen) throw new Error('The VM was deleted as soon as it was made.');
    return new Progress(driver, configuration, newVm(rules, kind.inherits, seen), seen);
  };

  try {
    const instance = await runTask(
      call,
      subject,
      { ms: policy['timeouts.create'], setting: 'timeouts.create' },
      async (task) => {
        await make(kind, rules, configuration, (vm) => (made = vm), task);
        if (!made) throw new Error('The platform reported success, but named no VM.');
        progress = await firstLook(made, task);
        let plan = planVm(progress.vm, configuration, true);
        // An instant clone is born running.
        if (progress.vm.running && (!plan.endsRunning || plan.changes.some(isDisruptive))) {
          await driver.powerOff(progress.seen, task);
          await progress.look(task);
          plan = planVm(progress.vm, configuration, true);
        }
        // `remove` was checked against the source, and a driver need not copy what it names.
        refuseIfAny(plan.problems.filter(({ path }) => path[0] !== 'remove'));
        await progress.write(plan, true, task);
        if (!plan.endsRunning) return progress.succeeded(planned, undefined, {});
        if (!progress.vm.running) await driver.start(progress.seen, task);
        await progress.look(task);
        return progress.succeeded(planned, await awaitGuest(driver, progress.vm, progress.seen, policy, task), {});
      },
    );
    await progress?.finish(call, subject);
    return instance;
  } catch (error) {
    reportFailure(call, `create ${subject}`, error, made ? TAINTED : '');
  }

  const vm = made;
  if (!vm) return null;
  await runCleanup(call, subject, async (task) => {
    if (progress) await progress.look(task);
    else progress = await firstLook(vm, task);
    await driver.finish?.(progress.seen, task);
  }).catch((error) => log.warn(`Could not read ${subject} after its create failed: ${messageOf(error)}`));
  if (!progress)
    return { state: fillUnknown(planned, vm) as ObjectValue, privateState: unseenPrivateState(rules.platform) };
  // Inputs that count only at creation were used, even if nothing else was written.
  if (Object.keys(progress.vm.applied).length === 0) progress.vm = { ...progress.vm, applied: configuration.inputs };
  return progress.failed({}, null);
}

/** Checks all that can be checked, then has the driver make a bare VM or a plain copy. */
async function make(
  { session: { driver }, inherits }: VmKind,
  rules: Rules,
  configuration: Configuration,
  created: (vm: VmRef) => void,
  task: Task,
): Promise<void> {
  const { policy } = configuration;
  const source = inherits ? await findSource(driver, policy['clone.vm'], ['clone', 'vm'], task) : undefined;
  if (source && 'message' in source) throw new Refusal(source);
  const forecast = planVm(source ? cloneToBe(rules, source) : blankVm(rules, false), configuration, true);
  refuseIfAny([...configuration.problems, ...forecast.problems]);
  refuseIfAny(await lookUp(driver, undefined, configuration, forecast, task));

  const creation = { desired: revealed(forecast.desired, configuration), policy, created };
  await (source ? driver.clone(source, creation, task) : driver.create(creation, task));
}
