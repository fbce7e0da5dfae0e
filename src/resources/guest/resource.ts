import { readConfiguration } from '../../guests/configuration.ts';
import { outputFields } from '../../guests/outputs.ts';
import { allPolicyFields, policyFields } from '../../guests/policy-fields.ts';
import { vmFields } from '../../guests/vm/fields.ts';
import { createVm } from '../../lifecycle/create.ts';
import { destroyVm } from '../../lifecycle/destroy.ts';
import { reportProblems } from '../../lifecycle/diagnostics.ts';
import type { Session } from '../../lifecycle/session.ts';
import { updateVm } from '../../lifecycle/update.ts';
import type { Resource } from '../../plugin/api.ts';
import { inputAttributes, outputAttributes } from '../schema.ts';
import { moveVm } from './move.ts';
import { planVmResource } from './plan.ts';
import { vmIdentity, vmListing } from './query.ts';
import { importVm, refreshVm } from './refresh.ts';
import { STATE_VERSION } from './state.ts';

const DECLARED = 'A virtual machine whose configuration is the whole truth: anything else is drift.';
const CLONED = 'A clone of a template or VM, which inherits whatever its configuration does not mention.';

export function vmResource(session: Session, { inherits }: { readonly inherits: boolean }): Resource {
  const kind = { session, inherits };
  const inputs = { ...vmFields, ...(inherits ? allPolicyFields : policyFields) };
  return {
    version: STATE_VERSION,
    schema: {
      description: inherits ? CLONED : DECLARED,
      attributes: { ...inputAttributes(inputs), ...outputAttributes(outputFields) },
    },
    validate: (config, call) => void reportProblems(call, readConfiguration(config).problems),
    read: (instance, call) => refreshVm(kind, instance, call),
    import: (id, call) => importVm(kind, id, call),
    move: (request) => moveVm(kind, request),
    identity: vmIdentity(kind),
    listing: vmListing(kind),
    plan: (request, call) => planVmResource(kind, request, call),
    async apply({ prior, planned, config, privateState }, call) {
      if (!planned || !config) return prior && destroyVm(kind, { state: prior, privateState }, call);
      if (!prior) return createVm(kind, planned, config, call);
      return updateVm(kind, { state: prior, privateState }, planned, config, call);
    },
  };
}
