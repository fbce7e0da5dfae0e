// What shows that a member of a restart group is ready.

import type { Configuration } from '../guests/configuration.ts';
import type { Member } from '../guests/members.ts';
import type { GuestAddresses, GuestRef } from '../guests/observation.ts';
import { type Policy, type WaitFor, waitsForAddress } from '../guests/policy-fields.ts';
import { hasAwaitedAddress } from './interfaces.ts';
import { appliedTo, type KnownGuest } from './known-guest.ts';

/** A static address that nobody confirms proves nothing. */
export function hasRealSign(guest: KnownGuest, waitFor: WaitFor): boolean {
  return waitFor['wait_for.cloud_init'] || (waitsForAddress(waitFor) && !hasAwaitedAddress(guest, waitFor, undefined));
}

/** Whatever `wait_for` says, a member whose agent has answered before is ready only once it does so again. */
export function waitForOf(guest: KnownGuest, policy: Policy): WaitFor {
  const { 'wait_for.address': address, 'wait_for.nic': nic, 'wait_for.cidr': cidr } = policy;
  const isImplied =
    policy.restart_group && guest.hasAnswered && guest.rules.kind.answers(guest.stored) && !hasRealSign(guest, policy);
  return {
    'wait_for.address': isImplied ? 'any' : address,
    'wait_for.nic': nic,
    'wait_for.cidr': cidr,
    'wait_for.cloud_init': policy['wait_for.cloud_init'],
  };
}

export function memberOf(
  guest: KnownGuest,
  ref: GuestRef | undefined,
  { declared, policy }: Configuration = appliedTo(guest),
): Member {
  const { name = guest.stored.vm.name, power = 'on', template } = declared.vm;
  return {
    ref: ref && { id: ref.id, uuid: ref.uuid },
    type: guest.rules.kind.type === 'vm' ? undefined : guest.rules.kind.type,
    name,
    group: policy.restart_group,
    power: template ? 'off' : power,
    restart: policy.restart,
    waitFor: waitForOf(guest, policy),
  };
}

export function withAnswer(guest: KnownGuest, addresses: GuestAddresses | undefined): KnownGuest {
  if (!appliedTo(guest).policy.restart_group) return guest.hasAnswered ? { ...guest, hasAnswered: undefined } : guest;
  const any = {
    'wait_for.address': 'any',
    'wait_for.nic': '',
    'wait_for.cidr': '',
    'wait_for.cloud_init': false,
  } as const;
  const hasAnswered = guest.rules.kind.answers(guest.stored) && hasAwaitedAddress(guest, any, addresses);
  return hasAnswered ? { ...guest, hasAnswered } : guest;
}

/** Why the member counts as down, as far as its power and addresses tell. */
export function whyDown(
  guest: KnownGuest,
  { power, waitFor }: Member,
  addresses: GuestAddresses | undefined,
): string | undefined {
  if (power === 'off' || (power === 'ignore' && !guest.running)) return undefined;
  if (!guest.running) return 'is off';
  return waitsForAddress(waitFor) && !hasAwaitedAddress(guest, waitFor, addresses) ? 'reports no address' : undefined;
}
