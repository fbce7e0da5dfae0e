// The plan for a resource that is no guest.

import { isDeepStrictEqual } from 'node:util';
import { protectedProblem } from '../../lifecycle/destruction.ts';
import { reportProblems, warn } from '../../lifecycle/diagnostics.ts';
import { asPrerequisite } from '../../lifecycle/forecast.ts';
import { needOfItself, type Party } from '../../lifecycle/ledger.ts';
import { standingProblems } from '../../lifecycle/standing.ts';
import { READ_LIMIT } from '../../lifecycle/task.ts';
import type { Task } from '../../platforms/task.ts';
import {
  type Call,
  type Instance,
  type ObjectValue,
  type PlanRequest,
  type PlanResponse,
  UNKNOWN,
} from '../../plugin/api.ts';
import { fieldsOf } from '../../schema/field.ts';
import type { Inputs } from '../../schema/inputs.ts';
import { inputAt } from '../../schema/inputs.ts';
import { overlaps, type Problem } from '../../schema/problem.ts';
import { mapValues, type Tree } from '../../schema/tree.ts';
import { asDrift, reportLookUps } from '../look-ups.ts';
import { planNotesIn, predecessorOf, withPlanNotes } from '../plan-notes.ts';
import type { Depth, Edit, Farewell, Fields } from './object-type.ts';
import { memoryIn, type ObjectOperations } from './operations.ts';

export async function planObject<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  request: PlanRequest,
  call: Call,
): Promise<PlanResponse> {
  const { session, type } = operations;
  const { prior, config } = request;
  const privateState = withPlanNotes(request.privateState);
  if (prior) session.ledger.notePlanned(operations.keyOf(prior));
  if (!config) {
    const farewell =
      prior &&
      (await planDeletion(
        operations,
        session.ledger.party(operations.subjectOf(prior)),
        { state: prior, privateState },
        undefined,
        call,
      ));
    return { planned: null, privateState: withPlanNotes(privateState, { ejects: farewell?.ejects }) };
  }
  const inputs = {
    ...mapValues(type.fields, (_, name) => config[name] ?? null),
    ...operations.writeOnlyIn(null),
  } as ObjectValue;
  const outputs = mapValues(type.outputs, (_, name) => (prior ? (prior[name] ?? null) : UNKNOWN));
  const { settings, problems, unknown } = operations.read(config);
  const lacks = prior || problems.length + unknown.length > 0 ? [] : (type.checkNew?.(settings, session) ?? []);
  const subject = operations.subjectOf(config);
  if (reportProblems(call, [...problems, ...lacks, ...operations.platformProblems()], subject))
    return { planned: { ...inputs, ...outputs }, privateState };
  if (!prior)
    return {
      planned: { ...inputs, ...outputs },
      privateState: await planNew(operations, config, request.privateState, call),
    };

  const instance = { state: prior, privateState };
  const edit = editOf(operations, instance, config, call);
  const verdict = await type.review(edit);
  const isReplaced = (verdict.replace?.length ?? 0) > 0;
  const party = session.ledger.party(subject);
  const needs = [needOfItself(operations.keyOf(prior)), ...(type.needs?.(settings, prior, config, session) ?? [])];
  const conflicts = isReplaced ? [] : session.ledger.need(party, needs);
  reportProblems(call, [...(verdict.problems ?? []), ...conflicts], subject);
  const planned = { ...inputs, ...outputs, ...verdict.outputs };
  if (isReplaced) {
    // The second question checks it all again, but only this one can warn.
    expectNew(operations, party, config, prior);
    await planDeletion(operations, party, instance, settings, call);
  } else if (!isDeepStrictEqual(planned, { ...prior })) {
    session.ledger.expect('changed', type.satisfies, [config.name, prior.id], party);
    if (edit.memory.imported && !(verdict.writes ?? Object.keys(inputs).some(edit.changes)) && !verdict.outputs) {
      warn(call, `Only the state of ${subject} changes`, 'It was imported. Applying records its configuration.');
    }
  }
  return {
    planned,
    requiresReplace: verdict.replace?.map((name) => [name]),
    privateState: withPlanNotes(privateState, { predecessor: prior, party: party.key }),
  };
}

function expectNew<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  party: Party,
  config: ObjectValue,
  predecessor: ObjectValue | undefined,
): void {
  const { session, type } = operations;
  const aliases = type.aliases?.(operations.read(config).settings, predecessor) ?? [];
  session.ledger.expect('made', type.satisfies, [config.name, ...aliases], party);
}

/** Returns the private state for the create, and for the deletion of what it replaces. */
async function planNew<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  config: ObjectValue,
  privateState: unknown,
  call: Call,
): Promise<unknown> {
  const { session, type } = operations;
  const { ledger } = session;
  const { settings, unknown } = operations.read(config);
  const label = operations.labelOf(config);
  const { former, mayReplace, tainted = [] } = await predecessorOf(session, label, privateState, call.signal);
  const party = ledger.party(operations.subjectOf(config), planNotesIn(privateState).party);
  expectNew(operations, party, config, former?.state);
  if (former) ledger.withdraw(party);
  const isKnown = unknown.every(([name]) => ['storage', 'host', 'timeouts'].includes(name ?? ''));
  if (type.contentOf) {
    const name = typeof config.name === 'string' ? config.name : '';
    session.images.upcoming.push({ name, content: isKnown ? type.contentOf(settings) : undefined });
  }
  if (type.noun === 'disk') ledger.makesDisks = true;
  if (config.file_system) ledger.formatsDisks = true;
  reportProblems(call, ledger.need(party, type.needs?.(settings, undefined, config, session) ?? []), party.subject);
  type.watch?.(settings, party, session, config);

  /** What stands only if the predecessor does. */
  let clashes: Problem[] = [];
  const check = (depth: Depth, task: Task): Promise<Problem[]> => {
    const look = async (): Promise<Problem[]> => {
      const found = (await type.preflight?.(settings, depth, { session, task, memory: {} }, config)) ?? [];
      const certain = found.filter(({ path }) => !unknown.some((each) => overlaps(each, path)));
      clashes = certain.filter(({ takenBy }) => takenBy && takenBy === former?.state.id);
      return certain;
    };
    return standingProblems(session, look, task, { predecessor: { id: former?.state.id } });
  };
  let whole: Promise<Problem[]> | undefined;
  const obstacles = async (task: Task): Promise<Problem[]> =>
    (await check('whole', task)).flatMap((problem) => (problem.warning ? [] : asPrerequisite(party.subject, problem)));
  if (type.satisfies === 'volume') ledger.prerequisites.push((task) => (whole ??= obstacles(task)));
  const limit = { ms: Number(inputAt(settings, ['timeouts', 'create'])), setting: 'timeouts.create' };
  // The source of a plain create is not checked: the same apply may be about to make its file.
  const lookUp = async (task: Task): Promise<Problem[]> => {
    const problems = await check(mayReplace ? 'probe' : 'place', task);
    return ledger.hasVanished(label.label) ? asDrift(problems) : problems;
  };
  if (type.preflight) await reportLookUps(session, call, party.subject, lookUp, limit);
  if (!former) {
    for (const each of type.isData ? tainted : []) await warnOfTainted(operations, each, call);
    return withPlanNotes(undefined, { party: party.key });
  }

  const farewell = await planDeletion(operations, party, former, settings, call);
  if (farewell?.isKept) reportProblems(call, clashes, party.subject);
  if (config.protect === true && !former.state.protect)
    reportProblems(call, [protectedProblem(type.noun)], party.subject);
  // A tainted one is only known by its label, which another may share.
  return withPlanNotes(former.privateState, {
    ejects: farewell?.ejects,
    predecessor: { id: former.state.id },
    party: party.key,
  });
}

async function planDeletion<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  party: Party,
  { state, privateState }: Instance,
  successor: Tree<C> | undefined,
  call: Call,
): Promise<Farewell | undefined> {
  const { session, type } = operations;
  const subject = operations.subjectOf(state);
  const refusals = state.protect
    ? [protectedProblem(type.noun)]
    : session.ledger.lose({ ...party, subject }, [
        { kind: 'itself', names: [operations.keyOf(state)], fix: '' },
        ...(type.losses?.(state, successor) ?? []),
      ]);
  if (reportProblems(call, refusals, subject) || operations.platformProblems().length > 0) return undefined;
  session.ledger.vacate(String(state.id));
  session.ledger.mayBeKept.add(String(state.id));
  if (type.isData)
    warn(call, `The data of ${subject} will be deleted`, `This deletes ${String(state.id)}, with all that it holds.`);
  let farewell: Farewell | undefined;
  await reportLookUps(session, call, subject, async (task) => {
    farewell = await foreseeDeletion(operations, { state, privateState }, successor !== undefined, task);
    return farewell?.problems ?? [];
  });
  if (!farewell?.isKept) session.ledger.mayBeKept.delete(String(state.id));
  return farewell;
}

/** Nothing ties a tainted one to a successor with another label, so what its deletion would meet is only a warning. */
async function warnOfTainted<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  tainted: Instance,
  call: Call,
): Promise<void> {
  const [{ session }, id, subject] = [operations, String(tainted.state.id), operations.subjectOf(tainted.state)];
  if (session.ledger.isVacating(id)) return;
  warn(
    call,
    `The data of ${subject} may be deleted`,
    `If the plan replaces it as tainted, ${id} goes with all that it holds.`,
  );
  await reportLookUps(session, call, subject, async (task) => {
    const farewell = await foreseeDeletion(operations, tainted, true, task);
    return (farewell?.problems ?? []).map((problem) => ({ ...problem, warning: true }));
  });
}

async function foreseeDeletion<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  { state, privateState }: Instance,
  isReplaced: boolean,
  task: Task,
): Promise<Farewell | undefined> {
  const { session, type } = operations;
  if (!type.foresee) return undefined;
  const context = { session, task, memory: memoryIn(privateState) };
  const found = await operations.find(state, context);
  // Whatever has the name of one that is gone is a stranger.
  return found === undefined ? { problems: [], isKept: true } : type.foresee(found, context, isReplaced);
}

function editOf<C extends Fields, Found>(
  operations: ObjectOperations<C, Found>,
  { state, privateState }: Instance,
  written: Inputs,
  call: Call,
): Edit<C> {
  const { settings: after, unknown } = operations.read(written);
  const { session, type } = operations;
  const [before, memory] = [operations.read(state).settings, memoryIn(privateState)];
  const isKnown = (name: string): boolean => !unknown.some(([root]) => root === name);
  const changes = (name: keyof C & string): boolean => {
    const field = type.fields[name];
    // A group whose settings all count at creation only does so too.
    const isCreation =
      field?.node === 'group' && [...fieldsOf(field.children).values()].every(({ role }) => role === 'creation');
    const role = field?.node === 'field' ? field.role : isCreation ? 'creation' : 'setting';
    if (name === 'timeouts' || role === 'option' || (role === 'creation' && memory.imported)) return false;
    if (!isKnown(name)) return true;
    const asksNothingNew: unknown[] = [before[name], ...(role === 'sticky' ? ['', 0, memory.seen?.[name]] : [])];
    return !asksNothingNew.some((value) => isDeepStrictEqual(value, after[name]));
  };
  const lookUp: Edit<C>['lookUp'] = async (look) =>
    session.connection && operations.run(call, state, memory, READ_LIMIT, look);
  const isDrift =
    !memory.imported &&
    Object.keys(type.fields).every(
      (name) => memory.drifted?.includes(name) || (isKnown(name) && isDeepStrictEqual(before[name], after[name])),
    );
  return { before, after, state, written, memory, session, changes, isKnown, isDrift, lookUp };
}
