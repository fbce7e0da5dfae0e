// Destroy works from public state alone, since the CLI deletes a tainted VM without its private state.

import { readConfiguration } from '../guests/configuration.ts';
import type { Call, Instance } from '../plugin/api.ts';
import { checkPrivateState } from '../resources/guest/private-state.ts';
import { outputsIn, subjectOf, type VmKind } from '../resources/guest/state.ts';
import { type Problem, Refusal } from '../schema/problem.ts';
import { reportFailure } from './diagnostics.ts';
import { runTask } from './task.ts';
import { shutDown } from './wait.ts';

export const PROTECTED: Problem = {
  path: ['protect'],
  message:
    'The VM is protected, so it is not destroyed. To destroy it, first apply protect = false ' +
    '(after "untaint", if it is tainted). To keep it and only stop managing it, use "state rm".',
};

export async function destroyVm({ session }: VmKind, instance: Instance, call: Call): Promise<Instance | null> {
  const [subject, prior] = [subjectOf(instance.state), outputsIn(instance.state)];
  const { policy } = readConfiguration(instance.state);
  try {
    const saved = checkPrivateState(instance.privateState, session.platform);
    if (saved && 'handover' in saved) throw new Error('It has not been read yet. Plan again without -refresh=false.');
    if (instance.state.protect) throw new Refusal(PROTECTED);
    const { driver } = session;
    await runTask(call, subject, { ms: policy['timeouts.delete'], setting: 'timeouts.delete' }, async (task) => {
      const seen = await driver.observe(prior, task);
      if (!seen) return;
      // A recorded volume that has left the VM since the last refresh may be in use elsewhere by now.
      const stored = Object.entries(seen.stored.disks ?? {});
      const held = stored.flatMap(([slot, disk]) => (seen.borrowed.includes(slot) ? [] : (disk.volume ?? [])));
      const owned = new Set(Object.values(prior.volumes).filter((volume) => held.includes(volume)));
      const disks = [...Object.values(seen.stored.disks ?? {}), ...Object.values(seen.running.disks ?? {})];
      const someSurvive = disks.some(
        ({ kind, volume }) => kind === 'device' || (kind === 'volume' && !owned.has(volume ?? '')),
      );
      const stop = async (): Promise<void> => {
        if (seen.power !== 'off')
          await (someSurvive ? shutDown(driver, seen, policy, task) : driver.powerOff(seen, task));
      };
      await driver.destroy(seen, { owned, force: policy.force_destroy, stop }, task);
    });
    return null;
  } catch (error) {
    reportFailure(call, `destroy ${subject}`, error);
    return instance;
  }
}
