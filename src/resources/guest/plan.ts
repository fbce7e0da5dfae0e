// Answers the CLI's request for a plan.

import { isDeepStrictEqual } from 'node:util';
import { mentionsOfGuest } from '../../guests/cluster-fields.ts';
import { type Configuration, isUncertain, readConfiguration } from '../../guests/configuration.ts';
import type { GuestRef } from '../../guests/observation.ts';
import type { Outputs, PlannedFields } from '../../guests/outputs.ts';
import { withWriteOnly } from '../../guests/secrets.ts';
import { takesVolumes } from '../../lifecycle/detachments.ts';
import { reportProblems, warn } from '../../lifecycle/diagnostics.ts';
import { type Ledger, needOfItself, type Party } from '../../lifecycle/ledger.ts';
import { checkChangedSource } from '../../lifecycle/planned-source.ts';
import { preflight } from '../../lifecycle/preflight.ts';
import { checkSeedInputs } from '../../lifecycle/seed.ts';
import type { Session } from '../../lifecycle/session.ts';
import {
  checkNewDisks,
  claimsOf,
  detachmentsOf,
  doubtsOf,
  lossesOfUpdate,
  lossOfName,
  needsOf,
  noteOutcome,
  protectionOf,
} from '../../lifecycle/stakes.ts';
import { standingProblemsOfGuest } from '../../lifecycle/standing.ts';
import { refusingWhatIsTaken } from '../../lifecycle/taken.ts';
import type { Call, Instance, ObjectValue, PlanRequest, PlanResponse } from '../../plugin/api.ts';
import { adopt } from '../../reconcile/baseline.ts';
import { creationEdits } from '../../reconcile/creation-inputs.ts';
import { isProtected, type KnownGuest, layoutOf } from '../../reconcile/known-guest.ts';
import { type ChangePlan, planGuest, shutsDown, startsUp, writes } from '../../reconcile/plan.ts';
import { plannedOutputs } from '../../reconcile/planned-outputs.ts';
import { memberOf } from '../../reconcile/readiness.ts';
import { wasApplied } from '../../reconcile/record.ts';
import { hasUnknown, type Inputs, inputAt, isObject, isUnknown, UNKNOWN } from '../../schema/inputs.ts';
import { type Path, type Problem, pathText } from '../../schema/problem.ts';
import { asDrift, reportLookUps } from '../look-ups.ts';
import { withPlanNotes } from '../plan-notes.ts';
import {
  announceAdoption,
  announceIgnoredEdits,
  announcePlan,
  announceSeed,
  announceUnprovenGroup,
} from './announce.ts';
import { ALL_UNKNOWN, planCreate } from './plan-create.ts';
import { planDestruction } from './plan-destroy.ts';
import { condemnedIn, contextOf, type GuestResource, outputsIn, recall, subjectOf } from './state.ts';

/** What a replacement's second question needs of the prior state. */
const FOR_SUCCESSOR = [
  'id',
  'uuid',
  'name',
  'current_host',
  'protect',
  'force_destroy',
  'volumes',
  'volume_marks',
  'pending_deletion',
  'clone',
  'disks',
  'ha',
  'firewall',
];

export async function planGuestResource(
  resource: GuestResource,
  request: PlanRequest,
  call: Call,
): Promise<PlanResponse> {
  const { prior, proposed, config } = request;
  const instance = prior && { state: prior, privateState: withPlanNotes(request.privateState) };
  const { ledger, ordering } = resource.session;
  if (prior) ledger.notePlanned(String(prior.uuid));
  if (!proposed || !config) {
    if (!instance) return { planned: null };
    const party = ledger.party(subjectOf(resource, instance.state));
    const announced = await planDestruction(resource, party, condemnedIn(resource, instance), false, call);
    return { planned: null, privateState: withPlanNotes(instance.privateState, { announced }) };
  }
  const values = withWriteOnly(resource.kind.layout, proposed, config);
  if (!instance) {
    const { outputs, privateState } = await planCreate(resource, values, request.privateState, call);
    return { planned: { ...proposed, ...outputs } as ObjectValue, privateState };
  }
  const party = ledger.party(subjectOf(resource, isUnknown(values.name) ? instance.state : values));
  const { outputs, requiresReplace } = await ordering.planning(
    [instance.state.name, instance.state.id, instance.state.uuid],
    () => planUpdate(resource, party, instance, values, call),
  );
  const predecessor = Object.fromEntries(
    FOR_SUCCESSOR.map((name) => [name, instance.state[name] ?? null]),
  ) as ObjectValue;
  return {
    planned: outputs ? ({ ...proposed, ...outputs } as ObjectValue) : proposed,
    requiresReplace,
    privateState: withPlanNotes(instance.privateState, { predecessor, party: party.key }),
  };
}

async function planUpdate(
  resource: GuestResource,
  party: Party,
  instance: Instance,
  values: Inputs,
  call: Call,
): Promise<{ outputs?: Inputs; requiresReplace?: Path[] }> {
  const { session, kind } = resource;
  const { state } = instance;
  const known = await recall(resource, instance);
  if (!known)
    throw new Error(`${subjectOf(resource, state)} has not been read yet. Plan again without -refresh=false.`);
  const { subject } = party;
  const configuration = readConfiguration(kind, values, known.applied);
  if (reportProblems(call, configuration.problems, subject)) return {};

  const edits = creationEdits(known, configuration);
  const replacing = edits.filter(({ effect }) => effect === 'replaces').map((edit) => edit.path);
  if (replacing.length > 0) return planReplacement(resource, party, instance, configuration, replacing, call);

  const prior = outputsIn(state);
  const guest = adopt(known, configuration);
  const plan = planGuest(guest, configuration);
  // A protected guest cannot be destroyed anyway.
  const judged = (problems: readonly Problem[]): readonly Problem[] =>
    problems.length > 0 && wasApplied(known, configuration) && !isProtected(guest) ? asDrift(problems) : problems;
  const claims = known.imported ? session.ledger.need(party, claimsOf(guest, kind.layout.drives)) : [];
  const conflicts = [
    ...claims,
    ...enterInLedger(session.ledger, party, prior, guest, configuration, plan),
    ...enterInGroup(session, prior, guest, configuration, plan),
  ];
  const problems = [
    ...plan.problems,
    ...(await checkSeedInputs(configuration, plan)),
    ...checkNewDisks(session.ledger, kind, configuration),
  ];
  reportProblems(call, [...judged(problems), ...conflicts], subject);
  const isRefused = [...problems, ...conflicts].some(({ warning }) => !warning);
  const hasWork =
    plan.differences.length > 0 || writes(plan) || plan.lastChange.restarts !== false || guest.pending.length > 0;
  const inputsDiffer = differsFromState(values, state);
  if (isRefused || !(hasWork || inputsDiffer || known.imported || configuration.unknown.length > 0)) return {};

  if (
    writes(plan) ||
    shutsDown(guest, plan) ||
    startsUp(guest, plan) ||
    takesVolumes(plan) ||
    !isDeepStrictEqual(configuration.inputs.wait_for, guest.applied.wait_for)
  ) {
    await reportLookUps(session, call, subject, async (task) => {
      const [context, proposed] = [await contextOf(resource), { configuration, plan, existing: { ref: prior, guest } }];
      const look = (): Promise<Problem[]> =>
        standingProblemsOfGuest(
          context,
          { configuration, party },
          (isUpcoming) => preflight(context, proposed, task, isUpcoming),
          task,
        );
      return judged(await refusingWhatIsTaken(context, look, false, task));
    });
  }
  if (hasWork || plan.volumes.givenUp.length > 0) {
    const names = [values.name, prior.id, prior.uuid];
    session.ledger.expect('changed', 'guest', names, party);
    noteOutcome(session.ledger, names, kind, { plan, unknown: configuration.unknown }, 'existing');
    await reportLookUps(session, call, subject, async (task) =>
      judged(await session.ordering.objectionsTo(names, party, task)),
    );
  }
  if (known.imported) announceAdoption(call, subject, guest, plan);
  announceIgnoredEdits(call, subject, kind, edits);
  announceSeed(call, subject, guest, configuration, plan);
  if (plan.lastChange.restarts !== false)
    announceUnprovenGroup(call, subject, { ...guest, stored: plan.desired }, configuration);
  announcePlan(call, subject, guest, plan);

  const outputs = plannedOutputs({ guest, configuration, plan, prior });
  if (inputsDiffer || known.imported) return { outputs };
  // The CLI applies only what differs from state, and no input shows this work, such as a secret that is due.
  const marked: PlannedFields<Outputs> =
    plan.differences.length > 0 || plan.seed ? { ...outputs, pending_restart: UNKNOWN } : outputs;
  const isCertain = writes(plan) || plan.lastChange.restarts === true || guest.pending.length > 0;
  return { outputs: isCertain ? marked : whetherOrNotUpdated(marked, prior) };
}

function enterInGroup(
  { restartGroups }: Session,
  ref: GuestRef,
  guest: KnownGuest,
  configuration: Configuration,
  plan: ChangePlan,
): Problem[] {
  const member = memberOf(guest, ref, configuration);
  restartGroups.note(member);
  if (!member.group) return [];
  const { restarts } = plan.lastChange;
  const staysAsItIs = restarts === false && guest.running !== undefined && plan.endsRunning === true;
  const staysDown = staysAsItIs ? restartGroups.foundDown.get(ref.uuid) : undefined;
  return restartGroups.notePlan({ member, restarts: restarts === true, staysDown, peers: guest.peers });
}

function enterInLedger(
  ledger: Ledger,
  party: Party,
  ref: GuestRef,
  guest: KnownGuest,
  configuration: Configuration,
  plan: ChangePlan,
): Problem[] {
  const name = isUncertain(configuration, ['name']) ? null : plan.desired.vm.name;
  const isRenamed = name !== guest.stored.vm.name;
  if (isRenamed) ledger.renames.set(ref.uuid, name);
  const emptied = plan.changes.flatMap(({ action, part, slot }) =>
    action === 'remove' && part === layoutOf(guest).drives ? slot : [],
  );
  ledger.vacate(ref.id, [...emptied, ...(isRenamed ? ['name'] : [])]);
  const protection = isProtected(guest) || configuration.declared.vm.protect ? [protectionOf(ref)] : [];
  const needs = needsOf(guest, configuration, plan, false);
  if (plan.changes.length > 0)
    ledger.noteReleases(ref.id, mentionsOfGuest(guest.stored), mentionsOfGuest(plan.desired));
  return [
    ...needs.flatMap((need) => checkChangedSource(ledger, guest.rules, configuration, need)),
    ...ledger.need(party, [
      needOfItself(ref.uuid),
      ...(takesVolumes(plan) ? [] : [{ kind: 'base', name: ref.id, path: ['clone'] } as const]),
      ...doubtsOf(ledger, layoutOf(guest), configuration),
      ...needs,
      ...detachmentsOf(guest, configuration, emptied),
      ...protection,
    ]),
    ...ledger.lose(party, [...lossesOfUpdate(guest, ref, plan), ...(isRenamed && name ? [lossOfName(guest)] : [])]),
  ];
}

/** The second question checks it all again, but only this one can warn. */
async function planReplacement(
  resource: GuestResource,
  party: Party,
  instance: Instance,
  configuration: Configuration,
  paths: Path[],
  call: Call,
): Promise<{ outputs: Inputs; requiresReplace: Path[] }> {
  const { noun, layout } = resource.kind;
  const detail = `replace_on asks for a new ${noun}, since ${paths.map(pathText).join(', ')} changed. The disks that it owns are deleted.`;
  const { restart_group: group } = configuration.policy;
  const rolling = `A replacement takes no turn in restart group "${group}", so its members can all go down together. ${resource.kind.type === 'vm' ? 'With rebuild_on in place of replace_on, they go one at a time.' : 'Replace one at a time, with -target.'}`;
  warn(call, `${subjectOf(resource, instance.state)} will be replaced`, detail);
  if (group) warn(call, `${subjectOf(resource, instance.state)} goes down regardless of its restart group`, rolling);
  const spared = Object.values(layout.drivesIn(configuration.declared)).flatMap(({ attach }) => attach ?? []);
  await planDestruction(
    resource,
    party,
    { ...condemnedIn(resource, instance), spared, inputs: configuration.inputs },
    true,
    call,
  );
  // The CLI heeds only paths whose value changes, which a write-only secret's never does.
  return { outputs: ALL_UNKNOWN, requiresReplace: [...paths, ['id']] };
}

/** Whether some known input is not what state has. */
function differsFromState(now: unknown, before: unknown): boolean {
  if (!isObject(now) || !isObject(before)) return !hasUnknown(now) && !isDeepStrictEqual(now ?? null, before ?? null);
  const differs = (name: string): boolean =>
    now[name] !== before[name] && !name.endsWith('_wo') && differsFromState(now[name], before[name]);
  return (
    Object.keys(now).some(differs) || Object.keys(before).some((name) => !Object.hasOwn(now, name) && differs(name))
  );
}

/** The update vanishes if the unknown inputs turn out as they were, and `last_change` then stays as it is. */
function whetherOrNotUpdated(outputs: PlannedFields<Outputs>, prior: Outputs): Inputs {
  const fields = Object.entries(outputs.last_change ?? {}).map(([name, value]) => [
    name,
    isDeepStrictEqual(value, inputAt(prior.last_change, [name])) ? value : UNKNOWN,
  ]);
  return { ...outputs, last_change: prior.last_change ? Object.fromEntries(fields) : UNKNOWN };
}
