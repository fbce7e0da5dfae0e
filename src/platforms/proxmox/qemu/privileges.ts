// What a proposal needs of the API's user. Pure. Where rights cannot be told for sure, Proxmox is left to refuse.

import type { Difference } from '../../../guests/change.ts';
import { waitsForAddress } from '../../../guests/policy-fields.ts';
import { valuesAt } from '../../../guests/spec.ts';
import type { Path, Problem } from '../../../schema/problem.ts';
import type { VmProposal } from '../../vm-driver.ts';
import { isGranted } from '../cluster/permissions.ts';
import type { Row } from '../wire/values.ts';
import type { Access, FamilyRules, Privileges } from './facts.ts';
import { families } from './fields/native.ts';
import { vmRules } from './fields/vm.ts';

export interface Need {
  readonly attribute: Path;
  /** The path in Proxmox's access list. */
  readonly on: string;
  /** Any one of these serves. */
  readonly privileges: readonly string[];
}

function familyOf({ part }: Difference): FamilyRules | undefined {
  return (families as Readonly<Record<string, FamilyRules>>)[part];
}

function privilegesFor(difference: Difference, { desired, guest }: VmProposal): Privileges {
  const family = familyOf(difference);
  if (family || difference.action !== 'set') return family?.needs(difference, desired) ?? [];
  if (difference.key === 'power') return ['VM.PowerMgmt'];
  // A new VM is made on its host.
  if (difference.key === 'host' && !guest) return [];
  return (vmRules as Readonly<Record<string, Access>>)[difference.key]?.needs ?? [];
}

/** What is needed on the VM itself, and on the cluster as a whole. */
export function needsOf(proposal: VmProposal): Need[] {
  const { guest: vm, differences, desired, policy } = proposal;
  const on = `/vms/${vm?.id ?? (desired.vm['proxmox.vm_id'] || '*')}`;
  const needs = differences.flatMap((difference): Need[] => {
    const attribute = difference.path;
    const own = privilegesFor(difference, proposal).map((any) => ({ attribute, on, privileges: [any].flat() }));
    const mapping = difference.action === 'remove' ? undefined : valuesAt(desired, difference)?.mapping;
    if (mapping)
      return [...own, { attribute, on: `/mapping/${difference.part}/${mapping}`, privileges: ['Mapping.Use'] }];
    if (attribute.join('.') === 'proxmox.startup') return [...own, { attribute, on: '/', privileges: ['Sys.Modify'] }];
    if (attribute.join('.') !== 'proxmox.pool' || !desired.vm['proxmox.pool']) return own;
    const pool = `/pool/${desired.vm['proxmox.pool']}`;
    return [['Pool.Audit'], ...(vm ? [['Pool.Allocate']] : [])].map((privileges) => ({
      attribute,
      on: pool,
      privileges,
    }));
  });
  const need = (attribute: string, ...privileges: string[]): number =>
    needs.push({ attribute: [attribute], on, privileges });
  if (!vm) need('name', 'VM.Allocate');
  if (!vm && desired.vm.power !== 'off') need('power', 'VM.PowerMgmt');
  // VM.Monitor is what Proxmox VE 8 has instead of the agent's own privileges.
  const everything = ['VM.GuestAgent.Unrestricted', 'VM.Monitor'];
  if (desired.vm.agent && waitsForAddress(policy)) need('wait_for', 'VM.GuestAgent.Audit', ...everything);
  if (policy['wait_for.cloud_init']) need('wait_for', 'VM.GuestAgent.FileRead', ...everything);
  return needs;
}

export function missingPrivileges(needs: readonly Need[], permissions: Row, user: string, isNew: boolean): Problem[] {
  // A new VM also gets the rights of its pool, which may not be known yet.
  const pools = isNew ? Object.keys(permissions).filter((at) => at.startsWith('/pool/')) : [];
  const problems = new Map<string, Problem>();
  for (const { attribute, on, privileges } of needs) {
    const places = on.startsWith('/vms/') ? [on, ...pools] : [on];
    if (places.some((at) => privileges.some((privilege) => isGranted(permissions, at, privilege)))) continue;
    const where = on.replace('/*', '');
    const name = privileges.includes('VM.Monitor') ? `${privileges[0]} (VM.Monitor on Proxmox VE 8)` : privileges[0];
    const message = `${user} lacks the privilege ${name} on ${where}. Grant it; a token with privilege separation needs it as well as its user.`;
    if (!problems.has(message)) problems.set(message, { path: attribute, message });
  }
  return [...problems.values()];
}

export function rootOnlySettings({ differences, desired }: VmProposal, user: string): Problem[] {
  if (user === 'root@pam') return [];
  return differences.flatMap((difference) => {
    const { part, slot, path } = difference;
    if (!familyOf(difference)?.isRootOnly(slot, desired)) return [];
    const instead =
      part === 'pci' || part === 'usb'
        ? 'Make a resource mapping for the device and give it in mapping, or log'
        : 'Log';
    const message = `Proxmox VE lets only root set this, and no token is root, not even root's own. ${instead} in with username = "root@pam" and its password.`;
    return [{ path, message }];
  });
}
