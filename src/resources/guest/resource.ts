import { readConfiguration } from '../../guests/configuration.ts';
import { outputFields } from '../../guests/outputs.ts';
import { reportProblems } from '../../lifecycle/diagnostics.ts';
import type { Resource } from '../../plugin/api.ts';
import type { Children } from '../../schema/field.ts';
import { partyOf } from '../plan-notes.ts';
import { inputAttributes, lazyBlock, outputAttributes } from '../schema.ts';
import { moveGuest } from './move.ts';
import { checkOtherNames, withOtherNames } from './other-names.ts';
import { planGuestResource } from './plan.ts';
import { guestIdentity, guestListing } from './query.ts';
import { importGuest, refreshGuest } from './refresh.ts';
import { type GuestResource, STATE_VERSION } from './state.ts';

/** `policyFields` are the options that this resource takes. */
export function guestResource(resource: GuestResource, description: string, policyFields: Children): Resource {
  const { kind } = resource;
  return {
    version: STATE_VERSION,
    schema: lazyBlock(description, () => ({
      ...withOtherNames(kind, inputAttributes({ ...kind.layout.fields, ...policyFields })),
      ...outputAttributes(outputFields),
    })),
    validate: (config, call) =>
      void reportProblems(call, [...checkOtherNames(kind, config), ...readConfiguration(kind, config).problems]),
    read: (instance, call) => refreshGuest(resource, instance, call),
    import: (id, call) => importGuest(resource, id, call),
    move: (request) => moveGuest(resource, request),
    identity: guestIdentity(resource),
    listing: guestListing(resource),
    plan: (request, call) => planGuestResource(resource, request, call),
    // A plan loads none of this, and the first apply has its own code added to the cached bytecode.
    apply: (request, call) =>
      resource.session.ordering.apply(partyOf(request), call, async (watched) =>
        (await import('./apply.ts')).applyGuest(resource, request, watched),
      ),
  };
}
