// Answers the CLI's request to apply: has the life cycle do the work, and turns its outcome into state.

import { readConfiguration } from '../../guests/configuration.ts';
import type { Interface, Outputs } from '../../guests/outputs.ts';
import { withWriteOnly } from '../../guests/secrets.ts';
import type { BySlot } from '../../guests/spec.ts';
import { createGuest } from '../../lifecycle/create.ts';
import { destroyGuest } from '../../lifecycle/destroy.ts';
import type { Outcome } from '../../lifecycle/progress.ts';
import { updateGuest } from '../../lifecycle/update.ts';
import type { ApplyRequest, Call, Instance, ObjectValue } from '../../plugin/api.ts';
import { interfacesOf } from '../../reconcile/interfaces.ts';
import type { IpFamily } from '../../schema/addresses.ts';
import { fillUnknown, hasUnknown, inputAt, isUnknown } from '../../schema/inputs.ts';
import { mapValues } from '../../schema/tree.ts';
import { withPlanNotes } from '../plan-notes.ts';
import { checkPrivateState, toPrivateState, unseenPrivateState } from './private-state.ts';
import {
  condemnedIn,
  contextOf,
  type GuestResource,
  instanceOf,
  outputsIn,
  outputsOf,
  recall,
  subjectOf,
  withGroup,
} from './state.ts';

export async function applyGuest(resource: GuestResource, request: ApplyRequest, call: Call): Promise<Instance | null> {
  const { prior, planned, config, privateState } = request;
  const instance = prior && { state: prior, privateState: withPlanNotes(privateState) };
  if (!planned || !config)
    return prior && (await destroy(resource, { state: prior, privateState }, call)) ? null : instance;

  const [context, subject] = [await contextOf(resource), subjectOf(resource, planned)];
  const configuration = readConfiguration(resource.kind, withWriteOnly(resource.kind.layout, planned, config));
  if (!instance) {
    const { made, ...outcome } = await createGuest(context, resource.inherits(planned), configuration, call, subject);
    const unseen = made && {
      state: fillUnknown(planned, made) as ObjectValue,
      privateState: unseenPrivateState(context.rules.platform),
    };
    return instanceAfter(resource, outcome, planned, undefined) ?? unseen ?? null;
  }
  const known = await recall(resource, instance);
  if (!known) throw new Error(`${subject} has not been read yet. Plan again without -refresh=false.`);
  const ref = outputsIn(instance.state);
  const outcome = await updateGuest(
    context,
    { ref, known, configuration, wantsAddresses: hasUnknown(planned.interfaces) },
    call,
    subject,
  );
  return instanceAfter(resource, outcome, planned, ref) ?? instance;
}

async function destroy(resource: GuestResource, instance: Instance, call: Call): Promise<boolean> {
  const subject = subjectOf(resource, instance.state);
  const saved = checkPrivateState(instance.privateState, resource.session.platform);
  if (saved && 'handover' in saved)
    throw new Error(`${subject} has not been read yet. Plan again without -refresh=false.`);
  const { policy } = readConfiguration(resource.kind, instance.state);
  return destroyGuest(await contextOf(resource), condemnedIn(resource, instance), policy, call, subject);
}

/** After a success, the plan with its unknown values filled in. After a failure, the guest as it was last seen. */
function instanceAfter(
  { session }: GuestResource,
  { hasFailed, progress, addresses }: Outcome,
  planned: ObjectValue,
  prior: Outputs | undefined,
): Instance | undefined {
  if (!progress) return undefined;
  const { observed } = progress;
  const guest = withGroup(session, progress.guest, observed, addresses);
  const last = prior?.interfaces ?? {};
  if (hasFailed)
    return instanceOf(
      guest,
      outputsOf(guest, observed, interfacesOf(guest, undefined, last), prior?.last_change ?? null),
    );
  // Where the plan left addresses open, the old ones no longer stand.
  const standing = mapValues(last, (nic, slot) => {
    const kept = (family: IpFamily): readonly string[] =>
      isUnknown(inputAt(planned, ['interfaces', slot, family])) ? [] : nic[family];
    return { ...nic, ipv4: kept('ipv4'), ipv6: kept('ipv6') };
  });
  const interfaces = fillUnknown(planned.interfaces, interfacesOf(guest, addresses, standing)) as BySlot<Interface>;
  return {
    state: fillUnknown(planned, outputsOf(guest, observed, interfaces, null)) as ObjectValue,
    privateState: toPrivateState(guest),
  };
}
