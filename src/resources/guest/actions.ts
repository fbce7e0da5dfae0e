// Things done to a VM on request, which leave nothing in state.

import { policyFields } from '../../guests/policy-fields.ts';
import { reportFailure, reportProblems } from '../../lifecycle/diagnostics.ts';
import { shutDown } from '../../lifecycle/power.ts';
import { lookUpGuest } from '../../lifecycle/preflight.ts';
import type { Session } from '../../lifecycle/session.ts';
import type { Driver, Observed } from '../../platforms/driver.ts';
import type { Task } from '../../platforms/task.ts';
import type { Action, ObjectValue } from '../../plugin/api.ts';
import { flag, name, prose } from '../../schema/codecs.ts';
import { type Children, option, type Settings, withInitials } from '../../schema/field.ts';
import { type Findings, readSettings } from '../../schema/inputs.ts';
import { Refusal } from '../../schema/problem.ts';
import { inputAttributes } from '../schema.ts';

const targetFields = { vm: option(name, 'The VM, by name, id or UUID.', { required: true }) };
const { update: updateTimeout, shutdown: shutdownTimeout } = policyFields.timeouts.children;
const timeout = { ...updateTimeout, doc: 'The time limit for the whole action.' };

interface Occasion {
  readonly driver: Driver;
  readonly vm: Observed;
  readonly task: Task;
  progress(text: string): void;
}

interface Declaration<C extends Children> {
  /** Completes "Could not … VM". */
  readonly verb: string;
  readonly description: string;
  readonly fields: C;
  perform(settings: Partial<Settings<C>>, occasion: Occasion): Promise<void>;
}

function vmAction<C extends Children>(
  session: Session,
  { verb, description, fields, perform }: Declaration<C>,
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
    async invoke(config, call, progress) {
      const target = withInitials(common, read(common, config));
      const subject = `VM "${target.vm}"`;
      try {
        await session.run(call, subject, { ms: target.timeout, setting: 'timeout' }, async (task) => {
          const { driver } = session;
          const vm = await lookUpGuest(driver.vms, target.vm, task);
          if (!vm) throw new Refusal({ path: ['vm'], message: 'There is no such VM. Give its name, id or UUID.' });
          await perform(read(fields, config), { driver, vm, task, progress });
        });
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
      description:
        'Shuts a VM down cleanly and starts it, which puts pending changes into effect. A stopped VM stays off.',
      fields: {
        force_shutdown: policyFields.force_shutdown,
        timeouts: { ...policyFields.timeouts, children: { shutdown: shutdownTimeout } },
      },
      async perform(settings, { driver, vm, task, progress }) {
        if (vm.power === 'off') return progress('The VM is off, and stays off.');
        progress('Shutting down');
        await shutDown(driver.vms, vm, { ...withInitials(policyFields, {}), ...settings }, task);
        const stopped = await driver.vms.observe(vm, task);
        if (!stopped) throw new Error('The VM vanished when it shut down.');
        progress('Starting');
        await driver.vms.start(stopped, task);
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
      async perform(settings, { driver, vm, task, progress }) {
        const { name = `steady-${new Date().toISOString().replace(/\W/g, '')}`, description = '', memory } = settings;
        progress(`Taking the snapshot ${name}`);
        await driver.objects.snapshots.create({ vmId: vm.id, vmUuid: vm.uuid, name, description, memory }, task);
      },
    }),
  };
}
