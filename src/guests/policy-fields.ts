// The options that every kind of guest takes. A kind's own `policyFields` add its source and its choices of inputs.

import { cidr, familyOf, IP_FAMILIES, inCidr, staticAddress } from '../schema/addresses.ts';
import { choice, flag, line, name, setOf } from '../schema/codecs.ts';
import { type Group, group, option, type Settings } from '../schema/field.ts';
import { duration } from '../schema/units.ts';
import type { BySlot, Link } from './spec.ts';

const MINUTE = 60_000;

export const policyFields = {
  wait_for: group('What to wait for after a start. Unset: no waiting.', {
    address: option(choice('', 'ipv4', 'ipv6', 'any'), 'Wait for a usable address of this family.'),
    nic: option(name, 'Count only addresses on this NIC.'),
    cidr: option(cidr, 'Count only addresses in this range.'),
    cloud_init: option(flag, 'Wait until cloud-init has finished, and fail if it failed.'),
  }),
  restart: option(
    choice('allow', 'defer', 'deny'),
    'What to do with a change that cannot be made live: restart once, store it for the next boot, or fail the plan.',
  ),
  restart_group: option(line, 'A guest restarts only while the others of its group are up and pass their `wait_for`.'),
  force_shutdown: option(flag, 'Cut the power if the guest ignores a shutdown.'),
  force_destroy: option(flag, 'Destroy the guest even where that deletes a disk that it does not own.'),
  replace_on: option(setOf(name), 'Inputs whose change replaces the guest.'),
  rebuild_on: option(setOf(name), 'Inputs whose change gives the guest a new disk.'),
  secrets_version: option(line, 'Change this to send the write-only secrets again.'),
  timeouts: group('Time limits, such as `"90s"` or `"10m"`.', {
    create: option(duration, 'For creating, with `wait_for`.', { initial: 20 * MINUTE }),
    update: option(duration, 'For updating, with `wait_for`.', { initial: 20 * MINUTE }),
    delete: option(duration, 'For destroying.', { initial: 10 * MINUTE }),
    shutdown: option(duration, 'For the guest to shut down.', { initial: 3 * MINUTE }),
  }),
};

/** What a clone takes beside its source. */
export const cloneOptions = {
  linked: option(flag, "Share the source's disks copy-on-write, instead of copying them."),
  snapshot: option(name, 'Clone this snapshot of the source.'),
  storage: option(name, "The storage for a full clone's disks. Unset: the provider's default, or the source's."),
};

export const inheritanceFields = {
  remove: option(setOf(name), 'Slots of inherited devices to drop. A dropped disk is deleted.'),
  inherit_devices: option(flag, 'With `false`, keep only the devices that are declared.', { initial: true }),
};

type CloneGroup = { clone: Group<typeof cloneOptions> };

/** How Steady treats a guest, with defaults filled in. `source` is what a clone is made from. */
export type Policy = Settings<typeof policyFields & typeof inheritanceFields & CloneGroup> & {
  readonly source: string;
};

export type WaitFor = Pick<Policy, `wait_for.${keyof typeof policyFields.wait_for.children}`>;

export function waitsForAddress(policy: WaitFor): boolean {
  return Boolean(policy['wait_for.address'] || policy['wait_for.nic'] || policy['wait_for.cidr']);
}

/** Whether this address, on the NIC in `slot`, is one that `wait_for` asks for. */
export function isAwaited(policy: WaitFor, slot: string, address: string): boolean {
  const { 'wait_for.address': family, 'wait_for.nic': nic, 'wait_for.cidr': range } = policy;
  return (
    ['', slot].includes(nic) && ['', 'any', familyOf(address)].includes(family) && (!range || inCidr(address, range))
  );
}

/** Whether `wait_for` asks for an address that none of the static ones is. */
export function awaitsReport(nics: BySlot<Link>, policy: WaitFor): boolean {
  const isStatic = ([slot, nic]: [string, Link]): boolean =>
    IP_FAMILIES.flatMap((family) => staticAddress(nic[`${family}.address`]) ?? []).some((each) =>
      isAwaited(policy, slot, each),
    );
  return waitsForAddress(policy) && !Object.entries(nics).some(isStatic);
}
