import { GiB } from '../../schema/units.ts';
import type { GuestKind } from '../kind.ts';
import { checkContainer, findContradictions } from './checks.ts';
import { ROOT_SLOT } from './fields.ts';
import { allContainerPolicyFields } from './policy-fields.ts';
import type { ContainerSpec, PartialContainerSpec } from './spec.ts';
import { containerLayout } from './spec.ts';

const ROOT_SIZE = 4 * GiB;

export const containerKind: GuestKind<ContainerSpec, PartialContainerSpec> = {
  type: 'container',
  noun: 'container',
  layout: containerLayout,
  policyFields: allContainerPolicyFields,
  otherNames: {
    nics: {
      bridge: 'network',
      vlan_id: 'vlan',
      tag: 'vlan',
      mac_address: 'mac',
      hwaddr: 'mac',
      ip: 'ipv4',
      gw: 'ipv4',
    },
    mounts: { datastore_id: 'storage', mp: 'path', ro: 'read_only' },
    clone: { full: 'linked', datastore_id: 'storage' },
  },
  sourceKey: 'clone.container',
  imageSlot: ROOT_SLOT,
  mountsVolumes: true,
  seedInputs: [],
  driveInputs: { content: [], device: 'host_path' },
  answers: () => true,
  bootSlots: () => [ROOT_SLOT],
  stateIn: () => [],
  driveHas: (kind, key) => !(kind === 'device' ? ['size', 'storage', 'backup'] : ['host_path', 'shared']).includes(key),
  contradictions: findContradictions,
  implied({ declared, policy }, { stored }) {
    const present = stored.mounts[ROOT_SLOT];
    // Only root can give a container a root that is no volume, and it is then left as it is.
    if (present?.kind === 'device') return declared;
    const size = present || policy.source ? {} : { size: ROOT_SIZE };
    const root = { kind: 'volume', ...size, ...declared.mounts?.[ROOT_SLOT] } as const;
    return { ...declared, mounts: { ...declared.mounts, [ROOT_SLOT]: root } };
  },
  settle: (_declared, desired) => desired,
  check: checkContainer,
  references: ({ vm: { image } }) =>
    image ? [{ path: ['image'], kind: 'volume', name: image, atCreation: true }] : [],
};
