// Whether an edit takes away anything that the provider itself may do.

import type { Session } from '../../lifecycle/session.ts';
import type { Remote } from '../../platforms/remote.ts';
import { flagOf, listOf, type Row, rowsOf, textOf } from '../../platforms/shared/rows.ts';
import type { Problem } from '../../schema/problem.ts';
import { listInWords } from '../../schema/problem.ts';

export interface Grant {
  readonly path: string;
  readonly role: string;
  readonly type: string;
  readonly subject: string;
  readonly propagate: boolean;
}

/** All that decides what the provider may do. */
export interface Access {
  readonly user: string;
  /** Empty where it logs in as the user. */
  readonly token: string;
  readonly isSeparated: boolean;
  readonly groups: readonly string[];
  readonly grants: readonly Grant[];
  readonly roles: Readonly<Record<string, readonly string[]>>;
  /** Why it can no longer log in. */
  readonly lockedOut?: string | undefined;
}

export function grantOf({ path, roleid, type, ugid, propagate }: Row): Grant {
  return {
    path: textOf(path),
    role: textOf(roleid),
    type: textOf(type),
    subject: textOf(ugid),
    propagate: flagOf(propagate),
  };
}

export async function readAccess(remote: Remote): Promise<Access> {
  const [user = '', tokenName] = remote.identity.split('!');
  const [acl, roles, users] = await Promise.all([
    remote.list('/access/acl'),
    remote.list('/access/roles'),
    remote.list('/access/users', { full: true }),
  ]);
  const own = users.find(({ userid }) => userid === user);
  return {
    user,
    token: tokenName ? remote.identity : '',
    groups: listOf(own?.groups),
    grants: acl.map(grantOf),
    isSeparated: rowsOf(own?.tokens ?? []).some(({ tokenid, privsep }) => tokenid === tokenName && flagOf(privsep)),
    roles: Object.fromEntries(roles.map(({ roleid, privs }) => [roleid, listOf(privs)])),
  };
}

/** The deepest path with a grant replaces those above it, and there a user's own grants replace its groups'. */
function held({ grants, roles, groups }: Access, type: string, subject: string, path: string): string[] {
  if (subject === 'root@pam') return Object.values(roles).flat();
  const isOwn = (grant: Grant): boolean => grant.type === type && grant.subject === subject;
  const applying = grants
    .filter((grant) => isOwn(grant) || (type === 'user' && grant.type === 'group' && groups.includes(grant.subject)))
    .filter((grant) => grant.path === path || (grant.propagate && path.startsWith(grant.path.replace(/\/?$/, '/'))));
  const deepest = applying.filter((grant) => applying.every((other) => other.path.length <= grant.path.length));
  const counting = deepest.some(isOwn) ? deepest.filter(isOwn) : deepest;
  return counting.some(({ role }) => role === 'NoAccess') ? [] : counting.flatMap(({ role }) => roles[role] ?? []);
}

function privilegesAt(access: Access, path: string): string[] {
  const ofUser = held(access, 'user', access.user, path);
  return access.isSeparated
    ? held(access, 'token', access.token, path).filter((each) => ofUser.includes(each))
    : ofUser;
}

export function lostAccess(before: Access, after: Access): string | undefined {
  const own = before.token || before.user;
  const fix = 'Make this change with other credentials. To stop managing it and keep it, use a removed block.';
  if (after.lockedOut && !before.lockedOut) return `The provider logs in as ${own}, and ${after.lockedOut}. ${fix}`;
  const paths = [...new Set(['/', ...[...before.grants, ...after.grants].map(({ path }) => path)])].sort();
  for (const path of paths.flatMap((each) => [each, each.replace(/\/?$/, '/…')])) {
    const kept = privilegesAt(after, path);
    const lost = [...new Set(privilegesAt(before, path))].filter((each) => !kept.includes(each)).sort();
    const some = lost.length > 3 ? [...lost.slice(0, 3), `${lost.length - 3} more`] : lost;
    if (lost.length > 0)
      return `The provider logs in as ${own}, which would lose ${listInWords(some)} on ${path}. ${fix}`;
  }
  return undefined;
}

type AccessEdit = (access: Access) => Access;

const planned = new WeakMap<Session, Map<string, AccessEdit>>();

/** Counts the run's other edits too, since each of two grants may be harmless to remove by itself. */
export async function checkOwnAccess(
  session: Session,
  remote: Remote,
  key: string,
  edit: AccessEdit,
): Promise<Problem[]> {
  const present = await readAccess(remote);
  const edits = planned.get(session) ?? new Map<string, AccessEdit>();
  const before = [...edits].reduce((access, [other, each]) => (other === key ? access : each(access)), present);
  // What the run is only about to grant is not had yet, and the order of its writes is open.
  const message = lostAccess(present, edit(present)) ?? lostAccess(before, edit(before));
  if (!message) planned.set(session, edits.set(key, edit));
  return message ? [{ path: [], message }] : [];
}
