import type { Access } from '../access/access.ts';
import { ApiError, fail, failingAs, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { named } from '../schema/formats.ts';
import type { Specs } from '../schema/spec.ts';
import { each, flag, listOf, required, splitList, text, upTo } from '../schema/spec.ts';
import type { RouteOptions } from './route.ts';
import { type Params, type Route, route } from './route.ts';
import { tokenOf } from './users.ts';

const STANDARD_PATHS = ['/', '/access', '/access/groups', '/nodes', '/pool', '/sdn', '/storage', '/vms'];

/** The web interface's hints: which of the user's privileges concern each of its sections. */
const CAPABILITIES: Record<string, RegExp> = {
  access: /^(Group|User|Permissions)\./,
  dc: /^(SDN\.|Sys\.(Audit|Modify))/,
  mapping: /^(Mapping|Permissions)\./,
  nodes: /^(Sys|Permissions)\./,
  sdn: /^(SDN|Permissions)\./,
  storage: /^(Datastore|Permissions)\./,
  vms: /^(VM|Permissions)\./,
};

function privilegesAt(access: Access, id: string, path: string, pattern = /./): Record<string, number> {
  const held = [...access.privileges(id, path)].filter(([name]) => pattern.test(name));
  return Object.fromEntries(held.map(([name, propagates]) => [name, Number(propagates)]));
}

/** A valid ticket serves as the password, which is how tickets are renewed. */
function login({ cluster: { access } }: Job, params: Params): unknown {
  const name = params.text('username');
  const username = name.includes('@') ? name : `${name}@${params.text('realm')}`;
  const password = params.text('password');
  const isProved = access.users.get(username)?.password === password || access.byTicket(password)?.id === username;
  if (!isProved || !access.isActive(username)) {
    throw new ApiError(401, 'authentication failure');
  }
  const sections = Object.entries(CAPABILITIES);
  const cap = Object.fromEntries(sections.map(([key, pattern]) => [key, privilegesAt(access, username, '/', pattern)]));
  return { username, ticket: access.issueTicket(username), CSRFPreventionToken: access.csrfToken(username), cap };
}

function permissions({ cluster: { access }, caller }: Job, params: Params): unknown {
  const id = params.optional('userid') ?? caller.id;
  if (id !== caller.id) caller.need('/access', 'Sys.Audit');
  const asked = params.optional('path');
  if (asked) return { [asked]: privilegesAt(access, id, asked) };
  const members = [...access.pools.values()].flatMap(({ vms, storages }) => [
    ...[...vms].map((vmid) => `/vms/${vmid}`),
    ...[...storages].map((storage) => `/storage/${storage}`),
  ]);
  const paths = [...STANDARD_PATHS, ...access.acl.map(({ path }) => path), ...members];
  const held = paths.filter((path) => access.privileges(id, path).size > 0);
  return Object.fromEntries(held.map((path) => [path, privilegesAt(access, id, path)]));
}

const ACL_PATH =
  /^\/(access(\/(groups|realm)(\/[\w.-]+)?)?|(nodes|storage)(\/[\w.-]+)?|pool(\/[\w.-]+){0,3}|sdn(\/\w+(\/[\w.-]+){0,3})?|vms(\/[1-9]\d{2,})?|mapping(\/[\w.-]+){0,2})?$/;

function updateAcl({ cluster: { access }, caller }: Job, params: Params): void {
  const path = `/${params.text('path').split('/').filter(Boolean).join('/')}`;
  const [roles = [], users = [], groups = [], tokens = []] = ['roles', 'users', 'groups', 'tokens'].map((name) =>
    splitList(params.text(name)),
  );
  const holders = [...users, ...groups.map((group) => `@${group}`), ...tokens];
  caller.need(path, 'Permissions.Modify');
  const complaint = "either 'users', 'groups' or 'tokens' is required.";
  if (holders.length === 0) rejectParams({ groups: complaint, tokens: complaint, users: complaint });
  if (!ACL_PATH.test(path) && !params.flag('delete')) rejectParams({ path: `invalid ACL path '${path}'` });
  failingAs('ACL update failed', () => {
    for (const id of roles) if (!access.roles().has(id)) fail(`role '${id}' does not exist`);
    for (const id of groups) if (!access.groups.has(id)) fail(`group '${id}' does not exist`);
    for (const id of users) if (!access.users.has(id)) fail(`user '${id}' does not exist`);
    for (const id of tokens) tokenOf(access, id);
  });
  for (const entry of holders.flatMap((holder) => roles.map((role) => ({ path, holder, role })))) {
    if (params.flag('delete')) access.revoke(entry);
    else if (entry.holder !== 'root@pam') access.grant({ ...entry, propagate: params.flag('propagate', true) });
  }
}

function privilegesIn(access: Access, params: Params): string[] {
  const privileges = splitList(params.optional('privs'));
  const unknown = privileges.find((name) => !access.roles().get('Administrator')?.includes(name));
  return unknown ? rejectParams({ privs: `invalid format - invalid privilege '${unknown}'\n` }) : privileges;
}

function customRole(access: Access, id: string, verb: 'update' | 'delete'): string[] {
  if (access.roles().has(id) && !access.customRoles.has(id))
    fail(`auto-generated role '${id}' cannot be ${verb === 'update' ? 'modified' : 'deleted'}`);
  return access.customRoles.get(id) ?? fail(`${verb} role failed: role '${id}' does not exist`);
}

const roleid = required(named(/^[\w.-]+$/, (value) => `role name '${value}' contains invalid characters`));
const editingRoles = (params: Specs): RouteOptions => ({
  params: { ...params, roleid },
  need: ['/access', 'Sys.Modify'],
});
const names = listOf(text);

export const accessRoutes: Route[] = [
  route(
    'POST /access/ticket',
    {
      params: { username: required(upTo(64)), password: required(text), realm: upTo(32), 'new-format': flag },
      anonymous: true,
    },
    login,
  ),
  route('GET /access/permissions', { params: each('path userid', text) }, permissions),
  route('GET /access/acl', {}, ({ cluster, caller }) =>
    cluster.access.acl
      .filter(({ path }) => caller.has('/access', 'Sys.Audit') || caller.has(path, 'Permissions.Modify'))
      .map(({ path, holder, role, propagate }) => {
        return {
          path,
          ugid: holder.replace(/^@/, ''),
          type: holder.startsWith('@') ? 'group' : holder.includes('!') ? 'token' : 'user',
          roleid: role,
          propagate: Number(propagate),
        };
      }),
  ),
  route(
    'PUT /access/acl',
    {
      params: {
        path: required(text),
        roles: required(names),
        ...each('users groups tokens', names),
        ...each('delete propagate', flag),
      },
    },
    updateAcl,
  ),
  route('GET /access/roles', {}, ({ cluster: { access } }) =>
    [...access.roles()].map(([roleid, privs]) => ({
      roleid,
      privs: privs.toSorted().join(','),
      special: Number(!access.customRoles.has(roleid)),
    })),
  ),
  route('GET /access/roles/{roleid}', {}, ({ cluster: { access } }, params) => {
    const id = params.text('roleid');
    return Object.fromEntries((access.roles().get(id) ?? fail(`role '${id}' does not exist`)).map((name) => [name, 1]));
  }),
  route('POST /access/roles', editingRoles({ privs: names }), ({ cluster: { access } }, params) => {
    const [id, privileges] = [params.text('roleid'), privilegesIn(access, params)];
    if (/^pve/i.test(id))
      rejectParams({ roleid: "cannot use role ID starting with the (case-insensitive) 'PVE' namespace" });
    if (access.roles().has(id)) fail(`create role failed: role '${id}' already exists`);
    access.setRole(id, privileges);
  }),
  route(
    'PUT /access/roles/{roleid}',
    editingRoles({ privs: names, append: flag }),
    ({ cluster: { access } }, params) => {
      const held = customRole(access, params.text('roleid'), 'update');
      access.setRole(params.text('roleid'), [...(params.flag('append') ? held : []), ...privilegesIn(access, params)]);
    },
  ),
  route('DELETE /access/roles/{roleid}', editingRoles({}), ({ cluster: { access } }, params) => {
    customRole(access, params.text('roleid'), 'delete');
    access.setRole(params.text('roleid'));
  }),
];
