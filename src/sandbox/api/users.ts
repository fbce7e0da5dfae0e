// Users, their groups and their tokens.

import { randomUUID } from 'node:crypto';
import type { Access, User } from '../access/access.ts';
import { newUser } from '../access/access.ts';
import { userOf } from '../access/caller.ts';
import { fail, failingAs, forbid, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { configIds, named, userId } from '../schema/formats.ts';
import type { Specs } from '../schema/spec.ts';
import { each, flag, integer, listOf, matching, required, splitList, text, upTo } from '../schema/spec.ts';
import type { Settings } from '../settings.ts';
import { edited, tidied } from '../settings.ts';
import type { Params, Route, RouteOptions } from './route.ts';
import { route } from './route.ts';

const REALMS = { pam: 'Linux PAM standard authentication', pve: 'Proxmox VE authentication server' };
const email = upTo(
  254,
  named(
    /^$|^[\w+~-]+(\.[\w+~-]+)*@[a-z0-9-]+(\.[a-z0-9-]+)*$/i,
    () => 'value does not look like a valid email address',
  ),
);
const PROFILE: Specs = {
  comment: upTo(2048),
  email,
  enable: flag,
  expire: integer(0),
  ...each('firstname lastname', upTo(1024)),
  keys: text,
};
const TOKEN: Specs = { comment: text, expire: integer(0), privsep: flag };
const password = { ...upTo(64), minLength: 8 };
const groupid = required(named(/^[\w.-]+$/, (value) => `group name '${value}' contains invalid characters`));
const groups = listOf(text);

const editingUsers = (params: Specs): RouteOptions => ({ params, need: ['/access/groups', 'User.Modify'] });
const editingGroups = (params: Specs): RouteOptions => ({
  params: { ...params, groupid },
  need: ['/access/groups', 'Group.Allocate'],
});

function userNamed({ users }: Access, id: string): User {
  return users.get(id) ?? fail(`no such user ('${id}')`);
}

function groupNamed({ groups }: Access, id: string): Settings {
  return groups.get(id) ?? fail(`group '${id}' does not exist`);
}

export function tokenOf({ tokens }: Access, id: string): { secret: string; settings: Settings } {
  return tokens.get(id) ?? fail(`no such token '${id.split('!')[1]}' for user '${userOf(id)}'`);
}

function tokensOf({ tokens }: Access, user: string): Settings[] {
  return [...tokens]
    .filter(([id]) => userOf(id) === user)
    .map(([id, { settings }]) => ({ ...settings, tokenid: id.split('!')[1] }));
}

function membersOf({ users }: Access, group: string): string[] {
  return [...users]
    .filter(([, user]) => user.groups.includes(group))
    .map(([id]) => id)
    .sort();
}

function editUser(access: Access, user: User, params: Params): User {
  const given = splitList(params.optional('groups'));
  for (const group of given) if (!access.groups.has(group)) fail(`no such group '${group}'`);
  if (params.optional('groups') !== undefined)
    user.groups = [...new Set([...(params.flag('append') ? user.groups : []), ...given])].sort();
  user.settings = tidied({ ...user.settings, ...params.typed(PROFILE) });
  return user;
}

function listUsers({ cluster: { access }, caller }: Job, params: Params): unknown[] {
  return [...access.users]
    .filter(([id]) => id === caller.user || caller.has('/access/groups', 'User.Modify', 'Sys.Audit'))
    .filter(([, { settings }]) => settings.enable === (params.number('enabled') ?? settings.enable))
    .map(([userid, user]) => {
      const [realm = '', tokens] = [userid.split('@').at(-1), tokensOf(access, userid)];
      const more = params.flag('full') && { groups: user.groups.join(','), tokens: tokens.length > 0 ? tokens : null };
      return { userid, ...user.settings, 'realm-type': realm in REALMS ? realm : undefined, ...more };
    });
}

function changePassword({ cluster: { access }, caller }: Job, params: Params): void {
  if (caller.id !== caller.user) forbid("URI '/access/password' not available with API token, need proper ticket.\n");
  if (params.text('userid') !== caller.id) caller.need('/access/groups', 'User.Modify');
  if (!caller.isRoot && params.text('confirmation-password') !== access.users.get(caller.id)?.password)
    rejectParams({ 'confirmation-password': 'password is required to modify user' });
  userNamed(access, params.text('userid')).password = params.text('password');
}

/** Proxmox reports the tokens of an unknown user as a matter of permission. */
function tokenRoute(
  name: string,
  params: Specs,
  handle: (access: Access, id: string, params: Params) => unknown,
): Route {
  const [method, below = ''] = name.split(' ');
  const named: Specs = below ? { tokenid: matching(/[A-Za-z][\w.-]+/) } : {};
  return route(
    `${method} /access/users/{userid}/token${below}`,
    { params: { ...params, ...named } },
    ({ cluster: { access }, caller }, given) => {
      const user = given.text('userid');
      if (user !== caller.id && !(access.users.has(user) && caller.has('/access/groups', 'User.Modify'))) forbid();
      return handle(access, `${user}!${given.text('tokenid')}`, given);
    },
  );
}

function updateToken(access: Access, id: string, params: Params): unknown {
  const token = tokenOf(access, id);
  const deleted = params.optional('delete');
  if (deleted && deleted !== 'comment')
    failingAs('updating token info failed', () => rejectParams({ delete: `unknown option '${deleted}'` }));
  token.settings = edited(token.settings, params.typed(TOKEN), deleted, TOKEN);
  const answer = tidied({ ...token.settings, ...params.among(TOKEN) });
  if (!params.flag('regenerate')) return answer;
  token.secret = randomUUID();
  return { ...answer, 'full-tokenid': id, value: token.secret };
}

function deleteToken(access: Access, id: string): void {
  tokenOf(access, id);
  access.tokens.delete(id);
  access.forget(id);
}

export const userRoutes: Route[] = [
  route('GET /access/domains', {}, () =>
    Object.entries(REALMS).map(([realm, comment]) => ({ realm, type: realm, comment })),
  ),
  route('GET /access/users', { params: each('enabled full', flag) }, listUsers),
  route(
    'GET /access/users/{userid}',
    { need: ['/access/groups', 'User.Modify', 'Sys.Audit'] },
    ({ cluster: { access } }, params) => {
      const user = userNamed(access, params.text('userid'));
      const tokens = tokensOf(access, params.text('userid')).map(({ tokenid, ...rest }) => [tokenid, rest]);
      return { ...user.settings, groups: user.groups, tokens: tokens.length > 0 ? Object.fromEntries(tokens) : null };
    },
  ),
  route(
    'POST /access/users',
    editingUsers({ ...PROFILE, userid: required(upTo(64)), password, groups }),
    ({ cluster: { access } }, params) => {
      const id = params.text('userid');
      if (userId.format?.(id)) fail(`value '${id}' does not look like a valid user name`);
      failingAs('create user failed', () => {
        if (access.users.has(id)) fail(`user '${id}' already exists`);
        if (id.endsWith('@pam') && params.optional('password'))
          fail(`change password failed: user '${id.split('@')[0]}' does not exist`);
        access.users.set(id, editUser(access, newUser(params.optional('password')), params));
      });
    },
  ),
  route(
    'PUT /access/users/{userid}',
    editingUsers({ ...PROFILE, groups, append: flag }),
    ({ cluster: { access } }, params) => {
      const user = userNamed(access, params.text('userid'));
      failingAs('update user failed', () => editUser(access, user, params));
    },
  ),
  route('DELETE /access/users/{userid}', editingUsers({}), ({ cluster: { access } }, params) => {
    const id = params.text('userid');
    userNamed(access, id);
    for (const { tokenid } of tokensOf(access, id)) deleteToken(access, `${id}!${tokenid}`);
    access.users.delete(id);
    access.forget(id);
  }),
  route(
    'PUT /access/password',
    { params: { userid: required(userId), password: required(password), 'confirmation-password': upTo(64) } },
    changePassword,
  ),
  tokenRoute('GET', {}, (access, id) => tokensOf(access, userOf(id))),
  tokenRoute('GET /{tokenid}', {}, (access, id) => tokenOf(access, id).settings),
  tokenRoute('POST /{tokenid}', TOKEN, (access, id, params) => {
    if (access.tokens.has(id)) rejectParams({ tokenid: 'Token already exists.' });
    const value = access.addToken(id, params.flag('privsep', true), tidied(params.typed(TOKEN))).slice(id.length + 1);
    return { 'full-tokenid': id, value, info: { privsep: 1, ...params.among(TOKEN) } };
  }),
  tokenRoute('PUT /{tokenid}', { ...TOKEN, delete: configIds, regenerate: flag }, updateToken),
  tokenRoute('DELETE /{tokenid}', {}, deleteToken),
  route('GET /access/groups', {}, ({ cluster: { access } }) =>
    [...access.groups].map(([id, settings]) => ({ groupid: id, ...settings, users: membersOf(access, id).join(',') })),
  ),
  route(
    'GET /access/groups/{groupid}',
    { need: ['/access/groups', 'Sys.Audit', 'Group.Allocate'] },
    ({ cluster: { access } }, params) => ({
      ...groupNamed(access, params.text('groupid')),
      members: membersOf(access, params.text('groupid')),
    }),
  ),
  route('POST /access/groups', editingGroups({ comment: text }), ({ cluster: { access } }, params) => {
    const id = params.text('groupid');
    if (access.groups.has(id)) fail(`create group failed: group '${id}' already exists`);
    access.groups.set(id, tidied({ comment: params.optional('comment') }));
  }),
  route('PUT /access/groups/{groupid}', editingGroups({ comment: text }), ({ cluster: { access } }, params) => {
    const group = failingAs('update group failed', () => groupNamed(access, params.text('groupid')));
    access.groups.set(params.text('groupid'), tidied({ ...group, ...params.among({ comment: text }) }));
  }),
  route('DELETE /access/groups/{groupid}', editingGroups({}), ({ cluster: { access } }, params) => {
    const id = params.text('groupid');
    failingAs('delete group failed', () => groupNamed(access, id));
    for (const user of access.users.values()) user.groups = user.groups.filter((each) => each !== id);
    access.groups.delete(id);
    access.forget(`@${id}`);
  }),
];
