// One VM during an apply. Each step ends with a fresh reading, so that state can say what happened whatever fails.

import type { Change } from '../guests/change.ts';
import type { Configuration } from '../guests/configuration.ts';
import type { GuestAddresses } from '../guests/observation.ts';
import type { Interface, LastChange } from '../guests/outputs.ts';
import { isStandIn } from '../guests/secrets.ts';
import { vmFields } from '../guests/vm/fields.ts';
import { type BySlot, fieldsAt, type Spec } from '../guests/vm/spec.ts';
import { type Driver, EditConflict, LiveChangeRefused, type Observed, type Task } from '../platforms/driver.ts';
import type { Call, Instance, ObjectValue } from '../plugin/api.ts';
import { compare } from '../reconcile/compare.ts';
import { pendingOn } from '../reconcile/equivalence.ts';
import { isPower } from '../reconcile/impact.ts';
import { interfacesOf } from '../reconcile/interfaces.ts';
import type { KnownVm } from '../reconcile/known-guest.ts';
import { absorb } from '../reconcile/merge-observation.ts';
import { labelsOf, type Plan } from '../reconcile/plan.ts';
import { whileApplying } from '../reconcile/record.ts';
import { toPrivateState } from '../resources/guest/private-state.ts';
import { fillUnknown, instanceOf, outputsOf } from '../resources/guest/state.ts';
import { mapFields, type Values } from '../schema/field.ts';
import { inputAt, isUnknown } from '../schema/inputs.ts';
import { listInWords, type Problem, pathText, Refusal } from '../schema/problem.ts';
import { messageOf, warn } from './diagnostics.ts';
import { runCleanup } from './task.ts';

export function refuseIfAny(problems: readonly Problem[]): void {
  const errors = problems.filter((problem) => !problem.warning);
  if (errors.length > 0) throw new Refusal(...errors);
}

/** The spec as a driver needs it: with write-only secrets in place of their stand-ins. */
export function revealed(spec: Spec, { secrets }: Configuration): Spec {
  const values: Values = spec.vm;
  const vm = mapFields(vmFields, (field, key) => (isStandIn(values[key]) ? secrets[key] : values[key]) ?? field.none);
  return { ...spec, vm };
}

export class Progress {
  constructor(
    private readonly driver: Driver,
    private readonly configuration: Configuration,
    public vm: KnownVm,
    public seen: Observed,
  ) {}

  async look(task: Task, assumed?: Spec): Promise<void> {
    const seen = await this.driver.observe(this.seen, task);
    if (!seen) throw new Error('The VM was deleted while Steady was working on it. Plan again.');
    this.seen = seen;
    this.vm = absorb(this.vm, seen, assumed);
  }

  /** Makes the plan's changes, and verifies them. */
  async write(plan: Plan, isNew: boolean, task: Task): Promise<void> {
    const before = this.vm;
    this.vm = whileApplying(before, this.configuration, plan);
    if (plan.changes.length > 0) {
      const desired = revealed(plan.desired, this.configuration);
      const changes = plan.changes.map((change): Change => {
        if (change.action !== 'set' || !isStandIn(change.to)) return change;
        return { ...change, to: (desired.vm as Values)[change.key] ?? '' };
      });
      try {
        await this.driver.update(this.seen, { changes, desired, policy: this.configuration.policy, isNew }, task);
      } catch (error) {
        if (error instanceof EditConflict) this.vm = before;
        if (error instanceof LiveChangeRefused) throw await this.noteRefusal(error, plan, task);
        throw error;
      }
      await this.look(task, plan.desired);
      this.verify(plan, pendingOn(before));
    }
    this.vm = { ...this.vm, applied: this.configuration.inputs, refused: [] };
  }

  private async noteRefusal(error: LiveChangeRefused, plan: Plan, task: Task): Promise<Error> {
    await this.look(task);
    const refused = error.paths.length > 0 ? error.paths.map(pathText) : labelsOf(plan.changes);
    this.vm = { ...this.vm, refused: [...new Set([...this.vm.refused, ...refused])] };
    return new Error(
      `${error.message}\n\nThe VM was not restarted. The next plan offers a restart for ${listInWords(refused)}.`,
    );
  }

  private verify(plan: Plan, pendingBefore: readonly string[]): void {
    // A change can leave its neighbours pending too. Those are Steady's to finish, unlike what others left.
    const pending = pendingOn(this.vm);
    const live = labelsOf(plan.changes.filter((change) => change.impact === 'live'));
    const stuck = pending.filter((label) => live.includes(label));
    const caused = plan.deferred.length > 0 ? pending.filter((label) => !pendingBefore.includes(label)) : [];
    this.vm = { ...this.vm, deferred: [...new Set([...this.vm.deferred, ...caused])] };

    const missed = compare(this.vm, this.configuration).differences.filter((difference) => !isPower(difference));
    refuseIfAny(
      missed.map((difference) => {
        const field = difference.action === 'set' ? fieldsAt(difference.part).get(difference.key) : undefined;
        const has =
          field && !field.secret && 'from' in difference
            ? `: it has ${JSON.stringify(field.format(difference.from))}`
            : '';
        return { path: difference.path, message: `The platform reported success, but did not make this change${has}.` };
      }),
    );
    if (stuck.length === 0) return;
    throw new Error(
      `The platform stored ${listInWords(stuck)}, but the running guest did not take it. ` +
        'The VM was not restarted. The next plan offers the restart, where restart = "allow".',
    );
  }

  /** Runs after the work, whatever its outcome, and is no reason to fail. */
  async finish(call: Call, subject: string): Promise<void> {
    await runCleanup(call, subject, async (task) => this.driver.finish?.(this.seen, task)).catch((error) => {
      const detail = `${messageOf(error)} Its next update takes the mark away. Until then no VM of that name can be made.`;
      warn(call, `${subject} is still marked as unfinished`, detail);
    });
  }

  /** The state after a success: the plan, with its unknown values filled in. */
  succeeded(planned: ObjectValue, guest: GuestAddresses | undefined, last: BySlot<Interface>): Instance {
    // Where the plan left addresses open, the old ones no longer stand.
    const standing = Object.entries(last).map(([slot, nic]) => {
      const kept = (family: 'ipv4' | 'ipv6'): readonly string[] =>
        isUnknown(inputAt(planned, ['interfaces', slot, family])) ? [] : nic[family];
      return [slot, { ...nic, ipv4: kept('ipv4'), ipv6: kept('ipv6') }];
    });
    const interfaces = interfacesOf(this.vm, guest, Object.fromEntries(standing));
    const filled = fillUnknown(planned.interfaces, interfaces) as BySlot<Interface>;
    const state = fillUnknown(planned, outputsOf(this.vm, this.seen, filled, null)) as ObjectValue;
    return { state, privateState: toPrivateState(this.vm) };
  }

  /** The state after a failure: the VM as it was last seen. */
  failed(last: BySlot<Interface>, lastChange: LastChange | null): Instance {
    return instanceOf(this.vm, outputsOf(this.vm, this.seen, interfacesOf(this.vm, undefined, last), lastChange));
  }
}
