import type { Remote } from '../../platforms/remote.ts';
import { listInWords } from '../../schema/problem.ts';
import type { Grant } from './own-access.ts';
import { grantOf } from './own-access.ts';

/** Proxmox deletes the grants to a user, group or token, and those of a role, along with it. */
export async function describeGrants(remote: Remote, goes: (grant: Grant) => boolean): Promise<string | undefined> {
  const grants = (await remote.list('/access/acl'))
    .map(grantOf)
    .filter(goes)
    .map(({ role, subject, path }) => `${role} for ${subject} on ${path}`);
  return grants.length > 0 ? `These ACL entries go with it: ${listInWords(grants)}.` : undefined;
}
