import { textOf } from '../../platforms/shared/rows.ts';
import { flag, line, matching, remark, setOf } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { listInWords } from '../../schema/problem.ts';
import { timeouts } from '../objects/common-fields.ts';
import { expiry, moment } from './columns.ts';
import { describeGrants } from './grants.ts';
import { accessName, description, passwordOutput, secretsVersion, type Table } from './table.ts';

export const userName = matching(/^(?=.{3,64}$)[^\s:/!,;]+@[a-z][\w.-]+$/i, 'a name with its realm, such as "ann@pve"');

const fields = {
  name: sticky(userName, 'The name with its realm, such as `ann@pve`.', { required: true }),
  description,
  password: setting(
    line,
    'For the realm `pve`. Removing it keeps the password. Only a provider that logs in with a password can change one.',
    {
      secret: true,
      flaw: (password) =>
        password && (password.length < 8 || password.length > 64) ? 'A password has 8 to 64 characters.' : undefined,
    },
  ),
  secrets_version: secretsVersion,
  groups: setting(setOf(accessName), 'The groups that it is in.'),
  email: setting(
    matching(/^[\w+~-]+(\.[\w+~-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*$/i, 'an address such as "ann@example.com"'),
    'Its address.',
  ),
  first_name: setting(remark(1024), 'Its first name.'),
  last_name: setting(remark(1024), 'Its last name.'),
  enabled: setting(flag, 'Whether it and its tokens can log in.', { initial: true }),
  expires: setting(moment, 'When it stops working, such as `"2030-01-31"` or `"2030-01-31T12:00:00Z"`. Unset: never.'),
  timeouts,
};

/** Why the provider could no longer log in with something of these settings. */
export function whyUnusable({ expires }: { expires: string }, isGone: boolean, noun: string): string | undefined {
  if (isGone) return `this deletes that ${noun}`;
  return expires && Date.parse(expires) < Date.now() ? `this lets that ${noun} expire` : undefined;
}

export const userTable: Table<typeof fields> = {
  noun: 'user',
  description: 'A user on Proxmox VE. Its rights come from `steady_proxmox_acl`.',
  fields,
  outputs: { id: { type: 'string', doc: 'Its name, known once it exists.' }, ...passwordOutput },
  identity: ['name'],
  columns: {
    name: 'userid',
    description: 'comment',
    password: 'password',
    groups: 'groups',
    email: 'email',
    first_name: 'firstname',
    last_name: 'lastname',
    enabled: { key: 'enable', absent: true },
    expires: expiry('expire'),
  },
  endpoints: () => ({ create: '/access/users', item: '/access/users/{userid}' }),
  clears: 'empty',
  privileges: () => ['/access/groups', 'User.Modify'],
  mentions: ({ groups }) => groups.map((name) => ({ kind: 'group', name, path: ['groups'] })),

  check: ({ name, password }) =>
    password && !name.endsWith('@pve')
      ? [
          {
            path: ['password'],
            message: 'Proxmox VE keeps passwords only for the realm "pve". Set this one where its realm does.',
          },
        ]
      : [],

  async lookUp({ remote, settings }, changed) {
    const realm = settings.name.split('@').at(-1);
    const realms = (await remote.list('/access/domains')).map((each) => textOf(each.realm));
    if (!realms.includes(realm ?? ''))
      return [{ path: ['name'], message: `There is no realm "${realm}". Choose ${listInWords(realms, 'or')}.` }];
    const message =
      'Proxmox VE lets no API token change a password. Give the provider username and password for this apply.';
    return changed?.has('password') && remote.identity.includes('!') ? [{ path: ['password'], message }] : [];
  },

  async write({ remote, settings }, { present, changed, send }) {
    if (present && changed.has('password')) await remote.changePassword(settings.name, settings.password);
    await send(present ? ['password'] : []);
  },

  async farewell({ remote, settings: { name } }) {
    const tokens = (await remote.list(`/access/users/${encodeURIComponent(name)}/token`)).map(
      ({ tokenid }) => `"${textOf(tokenid)}"`,
    );
    const grants = await describeGrants(remote, ({ subject }) => subject.split('!')[0] === name);
    return [tokens.length > 0 && `Its tokens go with it: ${listInWords(tokens)}.`, grants].filter(Boolean).join(' ');
  },

  access(access, settings, { isGone, changed }) {
    if (settings.name !== access.user) return access;
    const password = changed.has('password') && !access.token ? 'this changes its password' : undefined;
    return {
      ...access,
      groups: settings.groups,
      lockedOut: whyUnusable(settings, isGone, 'user') ?? (settings.enabled ? password : 'this disables that user'),
    };
  },
};
