// Things done to a VM on request, which leave nothing in state.

import { policyFields } from '../../guests/policy-fields.ts';
import { reportFailure, reportProblems } from '../../lifecycle/diagnostics.ts';
import { shutDown } from '../../lifecycle/power.ts';
import { describeBlock } from '../../lifecycle/restart-groups.ts';
import type { GuestContext, Session } from '../../lifecycle/session.ts';
import { inTurn } from '../../lifecycle/turns.ts';
import { awaitGuest } from '../../lifecycle/wait.ts';
import type { Observed } from '../../platforms/driver.ts';
import type { Task } from '../../platforms/task.ts';
import type { Action, ObjectValue } from '../../plugin/api.ts';
import { newGuest } from '../../reconcile/baseline.ts';
import { flag, name, prose } from '../../schema/codecs.ts';
import { type Children, option, type Settings, withInitials } from '../../schema/field.ts';
import { type Findings, readSettings } from '../../schema/inputs.ts';
import { type Problem, Refusal, refuseIfAny } from '../../schema/problem.ts';
import { inputAttributes } from '../schema.ts';

const targetFields = { vm: option(name, 'The VM or container, by name, id or UUID.', { required: true }) };
const { update: updateTimeout, shutdown: shutdownTimeout } = policyFields.timeouts.children;
const timeout = { ...updateTimeout, doc: 'The time limit for the whole action.' };

interface Occasion {
  readonly context: GuestContext;
  readonly vm: Observed;
  readonly task: Task;
  progress(text: string): void;
}

interface Declaration<C extends Children> {
  /** Completes "Could not … VM". */
  readonly verb: string;
  readonly description: string;
  readonly fields: C;
  /** It takes the VM down, and so heeds the VM's `restart` and `restart_group` where the run has heard of them. */
  readonly restarts?: true;
  perform(settings: Partial<Settings<C>>, occasion: Occasion): Promise<void>;
}

function refusalsOf({ restartGroups }: Session, vm: string): Problem[] {
  const message = 'The VM has restart = "deny". Set it to "defer", which allows restarts by this action alone.';
  return restartGroups.find(vm)?.restart === 'deny' ? [{ path: ['vm'], message }] : [];
}

/** An apply hears only of the VMs that it changes, so the plan is the only place where the rest can be checked. */
function foreseeRestart({ restartGroups }: Session, vm: string): Problem[] {
  const member = restartGroups.find(vm);
  const say = (message: string, warning = false): Problem[] => [{ path: ['vm'], message, warning }];
  if (!member)
    return say('This plan has not read that VM, so the action cannot heed its restart or restart_group.', true);
  for (const peer of restartGroups.peersOf(member, [])) {
    const why = restartGroups.foundDown.get(peer.ref?.uuid ?? '');
    if (why) return say(describeBlock(member, peer, why));
  }
  const message = `The action takes its turn in restart group "${member.group}" only if the same apply updates the VM. Otherwise, restart one member at a time.`;
  return member.group ? say(message, true) : [];
}

function vmAction<C extends Children>(
  session: Session,
  { verb, description, fields, restarts, perform }: Declaration<C>,
): Action {
  const common = { ...targetFields, timeout };
  const read = <D extends Children>(
    declared: D,
    config: ObjectValue,
    findings: Findings = { problems: [], unknown: [] },
  ): Partial<Settings<D>> => readSettings(declared, config, findings);
  return {
    schema: { description, attributes: inputAttributes({ ...common, ...fields }) },
    validate(config, call) {
      const findings: Findings = { problems: [], unknown: [] };
      read({ ...common, ...fields }, config, findings);
      reportProblems(call, findings.problems);
    },
    plan(config, call) {
      const { vm } = read(common, config);
      if (restarts && vm)
        reportProblems(call, [...refusalsOf(session, vm), ...foreseeRestart(session, vm)], `VM "${vm}"`);
    },
    async invoke(config, call, progress) {
      const target = withInitials(common, read(common, config));
      const subject = `VM "${target.vm}"`;
      const limit = { ms: target.timeout, setting: 'timeout' };
      const run = (): Promise<void> =>
        session.run(call, subject, limit, async (task) => {
          const found = await session.findGuest(target.vm, task);
          const vm = await found?.context.driver.observe(found.ref, task);
          if (!found || !vm)
            throw new Refusal({
              path: ['vm'],
              message: 'There is no such VM or container. Give its name, id or UUID.',
            });
          await perform(read(fields, config), { context: found.context, vm, task, progress });
        });
      try {
        if (restarts) refuseIfAny(refusalsOf(session, target.vm));
        const member = restarts && session.restartGroups.find(target.vm);
        await (member?.group
          ? inTurn(await session.contextFor(member.type ?? 'vm'), { member, peers: [] }, { call, subject, limit }, run)
          : run());
      } catch (error) {
        reportFailure(call, `${verb} ${subject}`, error);
      }
    },
  };
}

export function vmActions(session: Session): Record<string, Action> {
  return {
    steady_restart: vmAction(session, {
      verb: 'restart',
      restarts: true,
      description:
        'Shuts a guest down cleanly and starts it, which puts pending changes into effect. A stopped one stays off.',
      fields: {
        force_shutdown: policyFields.force_shutdown,
        timeouts: { ...policyFields.timeouts, children: { shutdown: shutdownTimeout } },
      },
      async perform(settings, { context: { driver, rules }, vm, task, progress }) {
        if (vm.power === 'off') return progress('It is off, and stays off.');
        progress('Shutting down');
        await shutDown(driver, vm, { ...withInitials(policyFields, {}), ...settings }, task);
        const stopped = await driver.observe(vm, task);
        if (!stopped) throw new Error('It vanished when it shut down.');
        progress('Starting');
        await driver.start(stopped, task);
        const member = session.restartGroups.find(vm.uuid);
        const started = member?.group ? await driver.observe(vm, task) : undefined;
        if (member && started) await awaitGuest(driver, newGuest(rules, false, started), started, member.waitFor, task);
      },
    }),
    steady_snapshot: vmAction(session, {
      verb: 'snapshot',
      description: 'Takes a snapshot that no resource manages, such as one before an update.',
      fields: {
        name: option(
          name,
          "The snapshot's name. Unset: `steady-` and the time in UTC, so that each run makes a new one.",
        ),
        description: option(prose, 'Notes.'),
        memory: option(flag, "Include the running guest's memory. Unset: whatever suits the platform."),
      },
      async perform(settings, { vm, task, progress }) {
        const { name = `steady-${new Date().toISOString().replace(/\W/g, '')}`, description = '', memory } = settings;
        progress(`Taking the snapshot ${name}`);
        await session.driver.objects.snapshots.create(
          { vmId: vm.id, vmUuid: vm.uuid, name, description, memory },
          task,
        );
      },
    }),
  };
}
