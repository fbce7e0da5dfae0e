// The addresses that state shows, and whether they are the ones that `wait_for` asks for.

import type { GuestAddresses } from '../guests/observation.ts';
import type { Interface, Planned } from '../guests/outputs.ts';
import { isAwaited, type WaitFor } from '../guests/policy-fields.ts';
import { type BySlot, type Link, nicsIn } from '../guests/spec.ts';
import { canonicalIp, familyOf, IP_FAMILIES, type IpFamily, isUsable, staticAddress } from '../schema/addresses.ts';
import { isUnknown, type Maybe, UNKNOWN } from '../schema/inputs.ts';
import { compareSlots } from '../schema/slots.ts';
import type { KnownGuest } from './known-guest.ts';

function reported(addresses: GuestAddresses | undefined, nic: Link, family: IpFamily): string[] {
  const usable = (addresses?.get(nic.mac) ?? []).filter((address) => familyOf(address) === family && isUsable(address));
  return [...new Set(usable.map(canonicalIp))].sort();
}

export function fixedAddresses(nic: Link, family: IpFamily): string[] | undefined {
  const address = staticAddress(nic[`${family}.address`]);
  return address === undefined ? undefined : [address];
}

/** While the guest runs, a NIC for which it reports nothing keeps its `last` addresses: it may only be booting. */
export function interfacesOf(
  guest: KnownGuest,
  addresses: GuestAddresses | undefined,
  last: BySlot<Interface>,
): BySlot<Interface> {
  const describe = (slot: string, nic: Link): Interface => {
    const of = (family: IpFamily): readonly string[] => {
      const before = last[slot]?.mac === nic.mac ? last[slot][family] : [];
      const now = reported(addresses, nic, family);
      // Those that it had stay in front, so that a second address does not displace the first.
      const ordered = [...before.filter((each) => now.includes(each)), ...now.filter((each) => !before.includes(each))];
      return fixedAddresses(nic, family) ?? (guest.running ? (now.length > 0 ? ordered : before) : []);
    };
    return { mac: nic.mac, ipv4: of('ipv4'), ipv6: of('ipv6') };
  };
  return Object.fromEntries(Object.entries(nicsIn(guest.stored)).map(([slot, nic]) => [slot, describe(slot, nic)]));
}

export function firstAddress(interfaces: Planned<BySlot<Interface>>, family: IpFamily): Maybe<string | null> {
  if (isUnknown(interfaces)) return UNKNOWN;
  for (const slot of Object.keys(interfaces).sort(compareSlots)) {
    const entry = interfaces[slot] ?? UNKNOWN;
    const addresses = isUnknown(entry) ? UNKNOWN : entry[family];
    if (isUnknown(addresses)) return UNKNOWN;
    if (addresses[0] !== undefined) return addresses[0];
  }
  return null;
}

/** Without an agent nobody can confirm a static address, so it counts as it stands. */
export function hasAwaitedAddress(guest: KnownGuest, policy: WaitFor, addresses: GuestAddresses | undefined): boolean {
  const isUnconfirmed = !guest.rules.kind.answers(guest.stored);
  return Object.entries(nicsIn(guest.stored)).some(([slot, nic]) =>
    IP_FAMILIES.flatMap(
      (family) => (isUnconfirmed && fixedAddresses(nic, family)) || reported(addresses, nic, family),
    ).some((address) => isAwaited(policy, slot, address)),
  );
}
