// `moved` blocks. The provider may not be configured yet, so a move only rewrites state; the next read does the rest.

import type { Instance, MoveRequest, ObjectValue } from '../../plugin/api.ts';
import { asDeclared } from '../../reconcile/change-of-kind.ts';
import { isObject } from '../../schema/inputs.ts';
import { handoverOf, OWN_TYPES } from './other-providers.ts';
import { handedOverPrivateState, toPrivateState } from './private-state.ts';
import { type GuestResource, recall, STATE_VERSION } from './state.ts';

export async function moveGuest(resource: GuestResource, request: MoveRequest): Promise<Instance> {
  const { sourceType, sourceVersion, sourceState, sourcePrivateState: privateState } = request;
  if (!OWN_TYPES[resource.kind.type].includes(sourceType)) {
    const handover = handoverOf(sourceType, sourceState, resource.kind);
    const state = { id: handover.reference, name: handover.name || handover.reference, volumes: {} };
    return { state, privateState: handedOverPrivateState(handover) };
  }
  if (sourceVersion > STATE_VERSION)
    throw new Error('A newer release of Steady wrote this state. Upgrade the provider.');
  const state = (isObject(sourceState) ? sourceState : {}) as ObjectValue;
  const wasClone = sourceType === 'steady_cloned_vm' && !resource.inherits(state);
  const vm = wasClone ? await recall(resource, { state, privateState }) : undefined;
  return { state, privateState: vm ? { ...toPrivateState(asDeclared(vm)), wasClone } : privateState };
}
