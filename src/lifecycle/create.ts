// Create: check, make a bare guest or a plain copy, and then bring it to the configuration as an update would.

import type { Configuration } from '../guests/configuration.ts';
import { isUncertain } from '../guests/configuration.ts';
import type { GuestAddresses, GuestRef } from '../guests/observation.ts';
import type { VolumeRef } from '../guests/volumes.ts';
import type { Creation, Observed } from '../platforms/driver.ts';
import type { Task } from '../platforms/task.ts';
import { blankGuest, cloneToBe, newGuest } from '../reconcile/baseline.ts';
import { isDisruptive } from '../reconcile/impact.ts';
import type { KnownGuest, SeedRecord } from '../reconcile/known-guest.ts';
import { optInsOf } from '../reconcile/opt-ins.ts';
import { type ChangePlan, planGuest } from '../reconcile/plan.ts';
import { memberOf } from '../reconcile/readiness.ts';
import { messageOf, type Problem, Refusal, refuseIfAny } from '../schema/problem.ts';
import { discardMade } from './deletion.ts';
import { type Caller, reportFailure } from './diagnostics.ts';
import { withOptIns } from './opt-ins.ts';
import { insistOnPreflight } from './preflight.ts';
import { type Outcome, Progress, revealed } from './progress.ts';
import { findForeignSeed, recordOf } from './seed.ts';
import type { GuestContext } from './session.ts';
import { findSource } from './sources.ts';
import { awaitGuest } from './wait.ts';

interface Forecast {
  /** With the host that was chosen for it, if it declares none. */
  readonly configuration: Configuration;
  readonly plan: ChangePlan;
  readonly source?: Observed;
  readonly foreignSeed?: SeedRecord['foreign'];
}

/** The plan for a guest that is yet to be made, from the creation defaults or from its source. */
export async function forecast(
  context: GuestContext,
  { inherits, isForReal }: { readonly inherits: boolean; readonly isForReal: boolean },
  configuration: Configuration,
  task: Task,
): Promise<Forecast | Problem> {
  const origin = await originOf(context, inherits, configuration, task);
  if ('message' in origin) return origin;
  const { guest, ...rest } = origin;
  const { declared, policy } = configuration;
  const plan = planGuest(guest, configuration, true);
  const isOpen =
    !declared.vm.host && !isUncertain(configuration, ['host']) && plan.problems.every(({ warning }) => warning);
  const host =
    isOpen &&
    (await context.driver.place?.({ desired: plan.desired, policy, source: origin.source, reserves: isForReal }, task));
  if (!host) return { ...rest, configuration, plan };
  const placed = { ...configuration, declared: { ...declared, vm: { ...declared.vm, host } } };
  return { ...rest, configuration: placed, plan: planGuest(guest, placed, true) };
}

/** A driver shares one reading of a source among its clones. */
const plainClones = new WeakMap<Observed, KnownGuest>();

/** What the guest starts as. */
async function originOf(
  context: GuestContext,
  inherits: boolean,
  configuration: Configuration,
  task: Task,
): Promise<(Pick<Forecast, 'source' | 'foreignSeed'> & { readonly guest: KnownGuest }) | Problem> {
  const { rules } = context;
  if (!inherits) return { guest: blankGuest(rules, false) };
  const source =
    (await context.driver.findPackage?.(configuration, task)) ??
    (await findSource(context, configuration.policy.source, rules.kind.sourceKey.split('.'), task));
  if ('message' in source) return source;

  const { layout } = rules.kind;
  const located = await findForeignSeed(context, source, task);
  const plain = plainClones.get(source) ?? cloneToBe(rules, source);
  plainClones.set(source, plain);
  const isDeclaredCd = located && layout.drivesIn(configuration.declared)[located.slot]?.kind === 'cdrom';
  // One that cannot be read is taken over only if the clone needs a seed.
  if (!located || isDeclaredCd || (located.found.withheld && !planGuest(plain, configuration, true).seed))
    return { guest: plain, source };
  const foreignSeed = recordOf(located);
  return { guest: cloneToBe(rules, source, foreignSeed), source, foreignSeed };
}

/** `made` is set once the guest exists, whatever fails next. */
export async function createGuest(
  context: GuestContext,
  inherits: boolean,
  configuration: Configuration,
  call: Caller,
  subject: string,
): Promise<Outcome & { readonly made?: GuestRef | undefined }> {
  const { session, driver, rules } = context;
  const { policy } = configuration;
  const volumes: VolumeRef[] = [];
  let made: GuestRef | undefined;
  let progress: Progress | undefined;
  let origin: Omit<Forecast, 'plan'> = { configuration };
  const member = memberOf(blankGuest(rules, inherits), undefined, configuration);
  session.restartGroups.note(member);

  const check = async (task: Task): Promise<Forecast> => {
    const foreseen = await forecast(context, { inherits, isForReal: true }, configuration, task);
    if ('message' in foreseen) throw new Refusal(foreseen);
    origin = foreseen;
    refuseIfAny([...configuration.problems, ...foreseen.plan.problems]);
    await insistOnPreflight(context, foreseen, task);
    return foreseen;
  };
  const make = async (task: Task): Promise<Observed | undefined> => {
    const { plan, source } = await session.ordering.whenMade(() => check(task), task.signal);
    const creation: Creation = {
      desired: revealed(plan.desired, configuration, []),
      policy,
      created: (guest) => (made = guest),
      making: (volume) => volumes.push(volume),
    };
    return (await (source ? driver.clone(source, creation, task) : driver.create(creation, task))) ?? undefined;
  };
  const firstLook = async (guest: GuestRef, task: Task, reading?: Observed): Promise<Progress> => {
    session.usage.noteChanged(guest.id);
    const observed = await withOptIns(
      driver,
      reading ?? (await driver.observe(guest, task)),
      optInsOf(configuration.inputs),
      task,
    );
    if (!observed) throw new Error(`The ${rules.kind.noun} was deleted as soon as it was made.`);
    session.restartGroups.note({ ...member, ref: { id: observed.id, uuid: observed.uuid } });
    const known = { ...newGuest(rules, inherits, observed, origin.foreignSeed), images: session.images.seenFrom({}) };
    return new Progress(context, origin.configuration, known, observed, volumes);
  };

  try {
    const addresses = await session.run(
      call,
      subject,
      { ms: policy['timeouts.create'], setting: 'timeouts.create' },
      async (task) => {
        const reading = await make(task);
        if (!made) throw new Error(`The platform reported success, but named no ${rules.kind.noun}.`);
        progress = await firstLook(made, task, reading);
        return configure(context, progress, origin.configuration, origin.source, task);
      },
    );
    await progress?.finish(call, subject);
    return { hasFailed: false, progress, addresses, made };
  } catch (error) {
    const advice =
      `The ${rules.kind.noun} exists and is in state, marked as tainted, so the next apply replaces it. ` +
      'To keep it and only finish the work, run "untaint" on it first.';
    reportFailure(call, `create ${subject}`, error, made ? advice : '');
  }

  await session.cleanUp(call, subject, async (task) => {
    try {
      if (!made) return await discardMade(session, volumes, task);
      progress ??= await firstLook(made, task);
      await progress.recover(task);
      await driver.finish?.(progress.observed, task);
    } catch (error) {
      task.log(`Could not read ${subject} after its create failed: ${messageOf(error)}`);
    }
  });
  // Inputs that count only at creation were used, even if nothing else was written.
  if (progress && Object.keys(progress.guest.applied).length === 0)
    progress.guest = { ...progress.guest, applied: configuration.inputs, isHalfApplied: true };
  return { hasFailed: true, progress, made };
}

async function configure(
  { driver }: GuestContext,
  progress: Progress,
  configuration: Configuration,
  source: Observed | undefined,
  task: Task,
): Promise<GuestAddresses | undefined> {
  let plan = planGuest(progress.guest, configuration, true);
  // An instant clone is born running.
  if (progress.guest.running && (!plan.endsRunning || plan.changes.some(isDisruptive))) {
    await driver.powerOff(progress.observed, task);
    await progress.look(task);
    plan = planGuest(progress.guest, configuration, true);
  }
  // `remove` was checked against the source, and a driver need not copy what it names.
  refuseIfAny(plan.problems.filter(({ path }) => path[0] !== 'remove'));
  await progress.write(plan, true, task, source);
  await progress.discard(task);
  if (!plan.endsRunning) return undefined;
  await (progress.guest.running ? progress.look(task) : progress.start(task));
  return awaitGuest(driver, progress.guest, progress.observed, configuration.policy, task);
}
