import type { Params } from '../../platforms/remote.ts';
import { flag, line, matching, textOf as textCodec } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import type { Mention } from '../../schema/problem.ts';
import type { Tree } from '../../schema/tree.ts';
import { timeouts } from '../objects/common-fields.ts';
import type { Grant } from './own-access.ts';
import { grantOf } from './own-access.ts';
import { accessName, type Job, type Table } from './table.ts';
import { userName } from './user.ts';

const PATH =
  /^\/(access(\/(groups|realm)(\/[\w.-]+)?)?|(nodes|storage)(\/[\w.-]+)?|pool(\/[\w.-]+){0,3}|sdn(\/[\w.-]+){0,4}|vms(\/[1-9]\d{2,})?|mapping(\/[\w.-]+){0,2})?$/;
const SUBJECTS = ['user', 'group', 'token'] as const;

const aclPath = textCodec((text) => `/${line.parse(text).split('/').filter(Boolean).join('/')}`);

const fields = {
  path: sticky(aclPath, 'What it is granted on, such as `/`, `/pool/prod` or `/vms/100`.', {
    required: true,
    flaw: (path) =>
      path && !PATH.test(path)
        ? 'Proxmox VE has no such path. Write one such as "/", "/pool/NAME", "/storage/NAME" or "/vms/ID".'
        : undefined,
  }),
  role: sticky(accessName, 'The role.', { required: true }),
  user: sticky(userName, 'A user. Give this, `group` or `token`.'),
  group: sticky(accessName, 'A group.'),
  token: sticky(
    matching(/^[^\s:/!,;]+@[\w.-]+![\w.-]+$/, 'the id of a token, such as "ann@pve!ci"'),
    'A token, by its `id`.',
  ),
  propagate: setting(flag, 'Whether it counts below the path too.', { initial: true }),
  timeouts,
};

function grantIn(settings: Tree<typeof fields>): Grant {
  const type = SUBJECTS.find((each) => settings[each]) ?? 'user';
  return { path: settings.path, role: settings.role, type, subject: settings[type], propagate: settings.propagate };
}

function idOf({ path, subject, role }: Grant): string {
  return `${path}?${subject}?${role}`;
}

function grant({ remote, settings }: Job<typeof fields>, params: Params): Promise<unknown> {
  const { path, role, type, subject } = grantIn(settings);
  return remote.write('PUT', '/access/acl', { path, roles: role, [`${type}s`]: subject, ...params });
}

export const aclTable: Table<typeof fields> = {
  noun: 'ACL entry',
  description:
    'One role on one path, for one user, group or token on Proxmox VE. It replaces what that subject would inherit there.',
  fields,
  outputs: {
    id: { type: 'string', doc: 'Its id is the path, the subject and the role, as in `/pool/prod?ann@pve?PVEAuditor`.' },
  },
  identity: ['path', 'role', ...SUBJECTS],
  columns: {
    path: 'path',
    role: 'roles',
    user: 'users',
    group: 'groups',
    token: 'tokens',
    propagate: { key: 'propagate', absent: true },
  },
  endpoints: () => ({ create: '/access/acl', item: '/access/acl' }),
  clears: 'empty',
  // Whoever may allocate below a path can grant on it too, so Proxmox is left to judge.
  privileges: ({ path }) => [path],
  idOf: (settings) => idOf(grantIn(settings)),

  identify(id) {
    const [path, subject = '', role] = id.split('?');
    return role
      ? { path, role, [subject.includes('!') ? 'token' : subject.includes('@') ? 'user' : 'group']: subject }
      : undefined;
  },

  check(settings) {
    if (settings.user === 'root@pam')
      return [
        {
          path: ['user'],
          message: 'root@pam may do everything, and Proxmox VE stores no grant for it. Remove this resource.',
        },
      ];
    return SUBJECTS.filter((each) => settings[each]).length === 1
      ? []
      : [{ path: ['user'], message: 'Give exactly one of user, group and token.' }];
  },

  mentions(settings) {
    const [, kind, name = ''] = /^\/(pool|storage)\/(.+)$/.exec(settings.path) ?? [];
    const named = (['role', ...SUBJECTS] as const).map(
      (each): Mention => ({ kind: each, name: settings[each], path: [each] }),
    );
    return kind ? [...named, { kind: kind === 'pool' ? 'pool' : 'storage', name, path: ['path'] }] : named;
  },

  read: async ({ remote, settings }) =>
    (await remote.list('/access/acl')).find((row) => idOf(grantOf(row)) === idOf(grantIn(settings))),
  write: async (job, { changed }) =>
    void (changed.has('propagate') && (await grant(job, { propagate: job.settings.propagate }))),
  remove: (job) => grant(job, { delete: true }),

  access(access, settings, { isGone }) {
    const own = grantIn(settings);
    return {
      ...access,
      grants: [...access.grants.filter((each) => idOf(each) !== idOf(own)), ...(isGone ? [] : [own])],
    };
  },
};
