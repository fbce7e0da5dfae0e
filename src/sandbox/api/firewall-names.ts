// What firewall rules refer to by name: aliases, IP sets and security groups.

import { isIP } from 'node:net';
import { fail, rejectParams } from '../errors.ts';
import type { Firewall, Named } from '../firewall/firewalls.ts';
import { aliasIn, networkOf, versionOf } from '../firewall/rules.ts';
import type { Spec } from '../schema/spec.ts';
import { flag, formatted, matching, required, text, upTo } from '../schema/spec.ts';
import type { Settings } from '../settings.ts';
import { checkDigest, digestOf, tidied } from '../settings.ts';
import type { FirewallSite } from './firewall.ts';
import { CLUSTER_SITE, firewallRoute, GUEST_SITES, securityGroupOf } from './firewall.ts';
import type { Params, Route } from './route.ts';

const nameOf = (longest: number): Spec => ({ ...upTo(longest, matching(/[A-Za-z][\w-]+/)), minLength: 2 });
const [name, digest] = [nameOf(64), upTo(64)];
const cidr = required(
  formatted((value) =>
    isIP(value.split('/')[0] ?? '') ? undefined : 'value does not look like a valid IP address or CIDR network',
  ),
);

function aliasRoutes(site: FirewallSite): Route[] {
  const keyOf = (params: Params): string => params.text('name').toLowerCase();
  const aliasOf = ({ aliases }: Firewall, params: Params): Settings =>
    aliases.get(keyOf(params)) ?? rejectParams({ name: 'no such alias' });
  const store = ({ aliases }: Firewall, label: string, params: Params, former?: string): void => {
    const key = label.toLowerCase();
    if (key !== former && aliases.has(key)) rejectParams({ name: `alias '${label}' already exists` });
    const ipversion = versionOf(params.text('cidr'));
    if (former && key !== former) aliases.delete(former);
    aliases.set(
      key,
      tidied({
        name: label,
        cidr: params.text('cidr').replace(ipversion === 4 ? /\/32$/ : /\/128$/, ''),
        comment: params.optional('comment'),
        ipversion,
      }),
    );
  };
  return [
    firewallRoute(site, 'GET /aliases', {}, ([{ aliases }]) =>
      [...aliases.values()].map((alias) => ({ ...alias, digest: digestOf(aliases) })),
    ),
    firewallRoute(site, 'GET /aliases/{name}', {}, ([file], params) => aliasOf(file, params)),
    firewallRoute(site, 'POST /aliases', { name: required(name), cidr, comment: text }, ([file], params) =>
      store(file, params.text('name'), params),
    ),
    firewallRoute(site, 'PUT /aliases/{name}', { cidr, comment: text, rename: name, digest }, ([file], params) => {
      checkDigest(file.aliases, params.optional('digest'));
      const alias = aliasOf(file, params);
      store(file, params.optional('rename') ?? String(alias.name), params, keyOf(params));
    }),
    firewallRoute(
      site,
      'DELETE /aliases/{name}',
      { digest },
      ([{ aliases }], params) => void aliases.delete(keyOf(params)),
    ),
  ];
}

function headsOf(all: Map<string, Named>, key: string): Settings[] {
  return [...all].map(([id, { comment }]) => ({ [key]: id, comment }));
}

function listed(all: Map<string, Named>, key: string): unknown[] {
  const heads = headsOf(all, key);
  return heads.map((head) => ({ ...head, digest: digestOf(heads) }));
}

/** One request makes, renames and describes. A name with capitals is never found taken, and empties its namesake. */
function define(all: Map<string, Named>, key: string, noun: string, params: Params): void {
  const [id, former] = [params.text(key), params.optional('rename')];
  if (former) checkDigest(headsOf(all, key), params.optional('digest'));
  const old = former ? (all.get(former) ?? rejectParams({ [key]: `${noun} '${former}' does not exist` })) : undefined;
  if (id !== former && all.has(id)) rejectParams({ [key]: `${noun} '${id}' already exists` });
  const comment = (params.optional('comment') ?? (old ?? all.get(id.toLowerCase()))?.comment)?.trim() || undefined;
  if (former && former !== id) all.delete(former);
  all.set(id.toLowerCase(), { comment, entries: old?.entries ?? all.get(id.toLowerCase())?.entries ?? [] });
}

function ipsetRoutes(site: FirewallSite): Route[] {
  const ENTRY = { comment: text, nomatch: flag };
  const setOf = ({ ipsets }: Firewall, params: Params): Named =>
    ipsets.get(params.text('name')) ?? fail(`no such IPSet '${params.text('name')}'`);
  const entryOf = (file: Firewall, params: Params): Settings =>
    setOf(file, params).entries.find((entry) => entry.cidr === params.text('cidr')) ??
    rejectParams({ cidr: 'no such IP/Network' });
  const flawOf = (files: Firewall[], entry: string): string | undefined =>
    versionOf(entry) || aliasIn(files, entry) ? undefined : `no such alias '${entry.split('/').at(-1)}'`;
  return [
    firewallRoute(site, 'GET /ipset', {}, ([{ ipsets }]) => listed(ipsets, 'name')),
    firewallRoute(
      site,
      'POST /ipset',
      { name: required(name), rename: name, comment: text, digest },
      ([{ ipsets }], params) => define(ipsets, 'name', 'IPSet', params),
    ),
    firewallRoute(site, 'GET /ipset/{name}', {}, (files, params) => {
      const { entries } = setOf(files[0], params);
      return entries.map((entry) => {
        const flaw = flawOf(files, String(entry.cidr));
        return { ...entry, digest: digestOf(entries), errors: flaw && { cidr: flaw } };
      });
    }),
    firewallRoute(site, 'POST /ipset/{name}', { ...ENTRY, cidr: required(text) }, (files, params) => {
      const [{ entries }, entry] = [setOf(files[0], params), networkOf(params.text('cidr'))];
      const flaw = flawOf(files, entry);
      if (flaw) fail(flaw);
      if (entries.some((each) => each.cidr === entry)) rejectParams({ cidr: `address '${entry}' already exists` });
      if (entry.endsWith('/0')) rejectParams({ cidr: 'a zero prefix is not allowed in ipset entries' });
      entries.push(
        tidied({ cidr: entry, comment: params.optional('comment'), nomatch: params.number('nomatch') || undefined }),
      );
    }),
    firewallRoute(site, 'DELETE /ipset/{name}', { force: flag }, ([file], params) => {
      if (setOf(file, params).entries.length > 0 && !params.flag('force'))
        fail(`IPSet '${params.text('name')}' is not empty`);
      file.ipsets.delete(params.text('name'));
    }),
    firewallRoute(site, 'GET /ipset/{name}/{cidr}', {}, ([file], params) => ({
      ...entryOf(file, params),
      digest: digestOf(setOf(file, params).entries),
    })),
    firewallRoute(site, 'PUT /ipset/{name}/{cidr}', { ...ENTRY, digest }, ([file], params) => {
      checkDigest(setOf(file, params).entries, params.optional('digest'));
      Object.assign(entryOf(file, params), {
        comment: params.optional('comment'),
        nomatch: params.number('nomatch') || undefined,
      });
    }),
    firewallRoute(site, 'DELETE /ipset/{name}/{cidr}', { digest }, ([file], params) => {
      const set = setOf(file, params);
      checkDigest(set.entries, params.optional('digest'));
      set.entries = set.entries.filter((entry) => entry.cidr !== params.text('cidr'));
    }),
    firewallRoute(site, 'GET /refs', {}, (files) =>
      [...new Set(files)].flatMap((file) => {
        const scope = file === files[1] ? 'dc' : 'guest';
        return [
          ...[...file.ipsets].map(([id, { comment }]) => ({ type: 'ipset', name: id, ref: `+${id}`, scope, comment })),
          ...[...file.aliases].map(([id, { comment }]) => ({ type: 'alias', name: id, ref: id, scope, comment })),
        ];
      }),
    ),
  ];
}

export const firewallNameRoutes: Route[] = [
  ...[CLUSTER_SITE, ...GUEST_SITES].flatMap((site) => [...aliasRoutes(site), ...ipsetRoutes(site)]),
  firewallRoute(CLUSTER_SITE, 'GET /groups', {}, ([{ groups }]) => listed(groups, 'group')),
  firewallRoute(
    CLUSTER_SITE,
    'POST /groups',
    { group: required(nameOf(18)), rename: nameOf(18), comment: text, digest },
    ([file], params) => {
      define(file.groups, 'group', 'Security group', params);
      for (const rule of file.rules)
        if (rule.type === 'group' && rule.action === params.optional('rename')) rule.action = params.text('group');
    },
  ),
  firewallRoute(CLUSTER_SITE, 'DELETE /groups/{group}', {}, ([file], params) => {
    if (securityGroupOf(file, params).entries.length > 0) fail(`Security group '${params.text('group')}' is not empty`);
    file.groups.delete(params.text('group'));
  }),
];
