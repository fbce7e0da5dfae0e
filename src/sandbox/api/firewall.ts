// The options and the rules of the cluster's firewall, a node's, a guest's and a security group's.

import { fail, rejectParams } from '../errors.ts';
import type { Firewall, Named, Scope } from '../firewall/firewalls.ts';
import { judge, logLevel, MACROS, RULE } from '../firewall/rules.ts';
import type { Job } from '../job.ts';
import { configIds } from '../schema/formats.ts';
import type { Specs } from '../schema/spec.ts';
import { each, flag, integer, matching, oneOf, required, shaped, splitList, upTo } from '../schema/spec.ts';
import type { Settings } from '../settings.ts';
import { checkDigest, digestOf, edited, picked, tidied } from '../settings.ts';
import type { Params, Route } from './route.ts';
import { route } from './route.ts';

/** Where a firewall's file is in the API. */
export interface FirewallSite {
  path: string;
  scope: Scope;
  /** The ACL path, and the privileges to read and to write. */
  access: [string, string, string];
  file(job: Job, params: Params): Firewall;
}

const policies = each('policy_in policy_out', oneOf('ACCEPT REJECT DROP'));
const levels = each('log_level_in log_level_out', logLevel);
const GUEST_OPTIONS = { ...policies, ...levels, ...each('dhcp enable ipfilter macfilter ndp radv', flag) };
const NODE_OPTIONS = {
  ...levels,
  ...each('enable ndp nftables nosmurfs tcpflags', flag),
  nf_conntrack_max: integer(32_768),
};
const CLUSTER_OPTIONS = {
  ...policies,
  policy_forward: oneOf('ACCEPT DROP'),
  enable: integer(0),
  ebtables: flag,
  log_ratelimit: shaped(
    { burst: integer(0), enable: required(flag), rate: matching(/[1-9]\d*\/(second|minute|hour|day)/) },
    'enable',
  ),
};
const digest = upTo(64);

export const CLUSTER_SITE: FirewallSite = {
  path: '/cluster/firewall',
  scope: 'cluster',
  access: ['/', 'Sys.Audit', 'Sys.Modify'],
  file: ({ cluster }) => cluster.firewalls.cluster,
};
const NODE_SITE: FirewallSite = {
  path: '/nodes/{node}/firewall',
  scope: 'host',
  access: ['/nodes/{node}', 'Sys.Audit', 'Sys.Modify'],
  file: ({ cluster, node }) => cluster.firewalls.ofNode(node),
};
export const GUEST_SITES = ['qemu', 'lxc'].map(
  (kind): FirewallSite => ({
    path: `/nodes/{node}/${kind}/{vmid}/firewall`,
    scope: 'vm',
    access: ['/vms/{vmid}', 'VM.Audit', 'VM.Config.Network'],
    file: ({ cluster }, params) => cluster.firewalls.ofGuest(params.vmid),
  }),
);

/** `files` are the site's own, and then the cluster's. */
export function firewallRoute(
  site: FirewallSite,
  name: string,
  params: Specs,
  handle: (files: [Firewall, Firewall], params: Params, job: Job) => unknown,
): Route {
  const [[method, below], [on, toRead, toWrite]] = [name.split(' '), site.access];
  return route(
    `${method} ${site.path}${below}`,
    { params, need: [on, method === 'GET' ? toRead : toWrite] },
    (job, given) => handle([site.file(job, given), job.cluster.firewalls.cluster], given, job),
  );
}

function optionRoutes(site: FirewallSite, specs: Specs): Route[] {
  return [
    firewallRoute(site, 'GET /options', {}, ([{ options }]) => ({ ...options, digest: digestOf(options) })),
    firewallRoute(site, 'PUT /options', { ...specs, delete: configIds, digest }, ([file], params) => {
      checkDigest(file.options, params.optional('digest'));
      for (const name of splitList(params.optional('delete')))
        if (!specs[name]) rejectParams({ delete: `no such option '${name}'` });
      file.options = edited(file.options, params.typed(specs), params.optional('delete'), specs);
    }),
  ];
}

function ruleRoutes(
  site: FirewallSite,
  below: string,
  rulesIn = (file: Firewall, _params: Params): Settings[] => file.rules,
): Route[] {
  const [one, position] = [`${below}/{pos}`, { pos: integer(0) }];
  const describe = (files: Firewall[], rules: Settings[]): Record<string, unknown>[] => {
    const common = digestOf(rules);
    return rules.map((rule, pos) => {
      const { errors, ipversion } = judge(rule, site.scope, files);
      return { ...rule, pos, ipversion, digest: common, errors: Object.keys(errors).length > 0 ? errors : undefined };
    });
  };
  const ruleAt = (rules: Settings[], params: Params): Settings => {
    checkDigest(rules, params.optional('digest'));
    return rules[params.number('pos') ?? 0] ?? fail(`no rule at position ${params.text('pos')}`);
  };
  const verified = (given: Settings, files: Firewall[]): Settings => {
    const macro = MACROS.find((name) => name.toLowerCase() === String(given.macro).toLowerCase()) ?? given.macro;
    const rule = tidied({
      ...given,
      macro,
      enable: given.enable ? 1 : 0,
      comment: given.comment?.toString().split('\n')[0],
    });
    const [first] = Object.entries(judge(rule, site.scope, files).errors);
    return first ? rejectParams({ [first[0]]: first[1] }) : rule;
  };
  return [
    firewallRoute(site, `GET ${below}`, {}, (files, params) => describe(files, rulesIn(files[0], params))),
    firewallRoute(site, `GET ${one}`, position, (files, params) => {
      const rules = rulesIn(files[0], params);
      return ruleAt(rules, params) && { ...describe(files, rules)[params.number('pos') ?? 0], pos: params.text('pos') };
    }),
    // A new rule goes to the top whatever `pos` says, and the digest is not checked.
    firewallRoute(
      site,
      `POST ${below}`,
      { ...RULE, ...picked(RULE, 'type! action!'), ...position, digest },
      (files, params) => void rulesIn(files[0], params).unshift(verified(params.typed(RULE), files)),
    ),
    firewallRoute(
      site,
      `PUT ${one}`,
      { ...RULE, ...position, moveto: integer(0), delete: configIds, digest },
      (files, params) => {
        const rules = rulesIn(files[0], params);
        const [rule, from = 0, to = from] = [ruleAt(rules, params), params.number('pos'), params.number('moveto')];
        for (const name of splitList(params.optional('delete'))) {
          if (!RULE[name]) rejectParams({ delete: `no such property ('${name}')` });
          if (name === 'type' || name === 'action')
            rejectParams({ delete: `unable to delete required property '${name}'` });
        }
        const next =
          to === from ? verified(edited(rule, params.typed(RULE), params.optional('delete'), RULE), files) : rule;
        rules.splice(from, 1);
        rules.splice(to > from ? to - 1 : to, 0, next);
      },
    ),
    firewallRoute(site, `DELETE ${one}`, { ...position, digest }, ([file], params) => {
      const rules = rulesIn(file, params);
      rules.splice(rules.indexOf(ruleAt(rules, params)), 1);
    }),
  ];
}

export function securityGroupOf({ groups }: Firewall, params: Params): Named {
  return groups.get(params.text('group')) ?? fail(`no such security group '${params.text('group')}'`);
}

export const firewallRoutes: Route[] = [
  ...optionRoutes(CLUSTER_SITE, CLUSTER_OPTIONS),
  ...optionRoutes(NODE_SITE, NODE_OPTIONS),
  ...GUEST_SITES.flatMap((site) => optionRoutes(site, GUEST_OPTIONS)),
  ...[CLUSTER_SITE, NODE_SITE, ...GUEST_SITES].flatMap((site) => ruleRoutes(site, '/rules')),
  ...ruleRoutes(
    { ...CLUSTER_SITE, scope: 'group' },
    '/groups/{group}',
    (file, params) => securityGroupOf(file, params).entries,
  ),
  route('GET /cluster/firewall/macros', {}, () => MACROS.map((macro) => ({ macro, descr: macro }))),
];
