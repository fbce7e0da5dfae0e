// What a proposal needs of the API's user. Pure. Where rights cannot be told for sure, Proxmox is left to refuse.

import type { Path, Problem } from '../../../schema/problem.ts';
import { pathText } from '../../../schema/problem.ts';
import type { Proposal } from '../../driver.ts';
import type { Row } from '../../shared/rows.ts';
import { isGranted } from '../cluster/permissions.ts';

export interface Need {
  readonly attribute: Path;
  /** The path in Proxmox's access list. */
  readonly on: string;
  /** Any one of these serves. */
  readonly privileges: readonly string[];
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

/** Privileges on the VM. Of an inner list, any one serves. */
export type Privileges = readonly (string | readonly string[])[];

export interface Access {
  /** The keys of Proxmox's that the setting stands for, and that `proxmox.config` therefore refuses. */
  readonly keys: readonly string[];
  /** What changing it takes. */
  readonly needs: Privileges;
}

export function onlyRootMay(path: Path, instead = 'Log'): Problem {
  const message = `Proxmox VE lets only root set this, and no token is root, not even root's own. ${instead} in with username = "root@pam" and its password.`;
  return { path, message };
}

/** Where the guest's own privileges count. */
export function aclPathOf({ guest, desired }: Proposal): string {
  return `/vms/${guest?.id ?? (desired.vm['proxmox.vm_id'] || '*')}`;
}

/** To make or start the guest, and to put it in its pool. */
export function commonNeeds(proposal: Proposal): Need[] {
  const { guest, desired, differences } = proposal;
  const on = aclPathOf(proposal);
  const pool = differences.some(({ path }) => pathText(path) === 'proxmox.pool') && desired.vm['proxmox.pool'];
  const inPool = pool ? ['Pool.Audit', ...(guest ? ['Pool.Allocate'] : [])] : [];
  return [
    ...inPool.map((privilege) => ({ attribute: ['proxmox', 'pool'], on: `/pool/${pool}`, privileges: [privilege] })),
    ...(guest ? [] : [{ attribute: ['name'], on, privileges: ['VM.Allocate'] }]),
    ...(guest || desired.vm.power === 'off' ? [] : [{ attribute: ['power'], on, privileges: ['VM.PowerMgmt'] }]),
  ];
}
