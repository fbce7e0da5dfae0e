// Between what Steady knows of a VM and the state that the CLI keeps.

import type { Observation } from '../../guests/observation.ts';
import type { Interface, LastChange, Outputs } from '../../guests/outputs.ts';
import type { Rules } from '../../guests/rules.ts';
import type { BySlot } from '../../guests/vm/spec.ts';
import type { Session } from '../../lifecycle/session.ts';
import { loadPlatform } from '../../platforms/registry.ts';
import type { Instance, ObjectValue } from '../../plugin/api.ts';
import { pendingOn } from '../../reconcile/equivalence.ts';
import { firstAddress } from '../../reconcile/interfaces.ts';
import type { KnownVm } from '../../reconcile/known-guest.ts';
import { inputsInState } from '../../reconcile/record.ts';
import { type Inputs, isObject, isUnknown } from '../../schema/inputs.ts';
import { checkPrivateState, fromPrivateState, toPrivateState } from './private-state.ts';

export const STATE_VERSION = 1;

/** One of the two VM resources, in one provider. */
export interface VmKind {
  readonly session: Session;
  readonly inherits: boolean;
}

/** How messages name the VM. */
export function subjectOf({ name }: Inputs): string {
  return typeof name === 'string' ? `VM "${name}"` : 'a VM whose name is not known yet';
}

export function outputsIn(state: ObjectValue): Outputs {
  const outputs = state as unknown as Outputs;
  return {
    ...outputs,
    volumes: outputs.volumes ?? {},
    interfaces: outputs.interfaces ?? {},
    pending_restart: outputs.pending_restart ?? [],
  };
}

export async function rulesOf({ platform }: Session): Promise<Rules> {
  if (!platform) throw new Error('The provider has no platform yet. Apply what its settings depend on first.');
  return (await loadPlatform(platform)).rules;
}

/** Undefined if private state holds no reading of the VM. */
export async function recall(
  { session, inherits }: VmKind,
  { state, privateState }: Instance,
): Promise<KnownVm | undefined> {
  const saved = checkPrivateState(privateState, session.platform);
  if (!saved || 'unseen' in saved) return undefined;
  return fromPrivateState(saved, (await loadPlatform(saved.platform)).rules, inherits, outputsIn(state).volumes);
}

export function outputsOf(
  vm: KnownVm,
  seen: Observation,
  interfaces: BySlot<Interface>,
  lastChange: LastChange | null,
): Outputs {
  return {
    id: seen.id,
    uuid: seen.uuid,
    current_host: seen.host,
    power_state: seen.power,
    volumes: vm.imported ? {} : vm.volumes,
    interfaces,
    ipv4_address: firstAddress(interfaces, 'ipv4') as string | null,
    ipv6_address: firstAddress(interfaces, 'ipv6') as string | null,
    pending_restart: pendingOn(vm).sort(),
    last_change: lastChange,
  };
}

/** State that says how the VM is now. */
export function instanceOf(vm: KnownVm, outputs: Outputs): Instance {
  return { state: { ...inputsInState(vm), ...outputs } as unknown as ObjectValue, privateState: toPrivateState(vm) };
}

/** A successful apply returns the plan's known values as they were. The next refresh brings any news. */
export function fillUnknown(planned: unknown, actual: unknown): unknown {
  if (isUnknown(planned)) return actual ?? null;
  if (!isObject(planned)) return planned;
  const from = isObject(actual) ? actual : {};
  return Object.fromEntries(Object.entries(planned).map(([name, value]) => [name, fillUnknown(value, from[name])]));
}
