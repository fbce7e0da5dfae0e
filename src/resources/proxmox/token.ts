import { rowOf, textOf } from '../../platforms/shared/rows.ts';
import type { ObjectValue } from '../../plugin/api.ts';
import { UNKNOWN } from '../../plugin/api.ts';
import { flag, line, matching } from '../../schema/codecs.ts';
import { option, setting, sticky } from '../../schema/field.ts';
import type { Tree } from '../../schema/tree.ts';
import { mapValues } from '../../schema/tree.ts';
import { timeouts } from '../objects/common-fields.ts';
import { expiry, moment } from './columns.ts';
import { describeGrants } from './grants.ts';
import { grantOf } from './own-access.ts';
import { description, type Job, type Table } from './table.ts';
import { userName, whyUnusable } from './user.ts';

const fields = {
  user: sticky(userName, 'Its user.', { required: true }),
  name: sticky(
    matching(/^[a-z][\w.-]+$/i, 'a letter, and then at least one letter, digit or `_.-`'),
    "The token's name.",
    { required: true },
  ),
  description,
  privilege_separation: setting(flag, "Whether it has only those of its user's rights that are granted to it too.", {
    initial: true,
  }),
  expires: setting(moment, 'When it stops working, such as `"2030-01-31"`. Unset: never.'),
  rotation: option(line, 'Change this for a new secret. The old one stops working at once.'),
  timeouts,
};

type Token = Tree<typeof fields>;

const idOf = ({ user, name }: Token): string => `${user}!${name}`;

/** Before release 9.2 a token has to be made anew, which costs it its grants. */
async function renewSecret({ remote, settings }: Job<typeof fields>): Promise<string> {
  const path = `/access/users/${encodeURIComponent(settings.user)}/token/${settings.name}`;
  if (await remote.isAtLeast(9, 2)) return textOf(rowOf(await remote.write('PUT', path, { regenerate: true })).value);
  const grants = (await remote.list('/access/acl')).map(grantOf).filter(({ subject }) => subject === idOf(settings));
  const present = mapValues(rowOf(await remote.get(path)), textOf);
  let secret = '';
  while (!secret) {
    await remote.write('DELETE', path, {}, /no such token/);
    secret = textOf(rowOf(await remote.write('POST', path, present, /already exists/)).value);
  }
  for (const { path: on, role, subject, propagate } of grants)
    await remote.write('PUT', '/access/acl', { path: on, roles: role, tokens: subject, propagate });
  return secret;
}

export const tokenTable: Table<typeof fields> = {
  noun: 'token',
  description:
    'An API token on Proxmox VE. Proxmox tells its secret once, so that is in state, and an imported token has none until it is rotated.',
  fields,
  outputs: {
    id: { type: 'string', doc: 'Its id is the user and the name, as in `ann@pve!ci`.' },
    api_token: {
      type: 'string',
      doc: "The id and the secret, as a provider's `api_token` takes them.",
      sensitive: true,
    },
    secret: { type: 'string', doc: 'The secret alone.', sensitive: true },
  },
  identity: ['user', 'name'],
  columns: {
    user: 'userid',
    name: 'tokenid',
    description: 'comment',
    privilege_separation: { key: 'privsep', absent: true },
    expires: expiry('expire'),
  },
  endpoints: () => ({
    create: '/access/users/{userid}/token/{tokenid}',
    item: '/access/users/{userid}/token/{tokenid}',
  }),
  clears: 'empty',
  privileges: () => ['/access/groups', 'User.Modify'],
  idOf,
  identify: (id) => (id.includes('!') ? { user: id.split('!')[0], name: id.split('!')[1] } : undefined),
  mentions: ({ user }) => [{ kind: 'user', name: user, path: ['user'] }],

  // Asking for the token of a user that is gone is forbidden, which must not count as gone.
  read: async ({ remote, settings: { user, name } }) => {
    const { tokens } = rowOf(await remote.get(`/access/users/${encodeURIComponent(user)}`));
    return Object.hasOwn(rowOf(tokens), name) ? rowOf(rowOf(tokens)[name]) : undefined;
  },

  review: (_, changed) =>
    changed.has('rotation')
      ? {
          outputs: { api_token: UNKNOWN, secret: UNKNOWN },
          problems: [
            {
              path: ['rotation'],
              message: 'It gets a new secret, and the old one stops working at once.',
              warning: true,
            },
          ],
        }
      : {},

  async write(job, { present, changed, send }): Promise<ObjectValue> {
    const reply = rowOf(await send());
    if (present && !changed.has('rotation')) return {};
    // Where the reply to the create was lost, so was the secret.
    const secret = textOf(reply.value) || (await renewSecret(job));
    return { secret, api_token: `${idOf(job.settings)}=${secret}` };
  },

  farewell: ({ remote, settings }) => describeGrants(remote, ({ subject }) => subject === idOf(settings)),

  access(access, settings, { isGone, changed }) {
    if (idOf(settings) !== access.token) return access;
    const lockedOut =
      whyUnusable(settings, isGone, 'token') ?? (changed.has('rotation') ? 'this ends its secret' : undefined);
    return { ...access, isSeparated: settings.privilege_separation, lockedOut };
  },
};
