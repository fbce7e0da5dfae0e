// Proxmox's firewall rules, which guests, security groups, nodes and the cluster all have.
// Parsing takes whatever Proxmox may hold. What is not fit to be written is a flaw.

import { addressOrNetwork, familyOf, isNetwork, networkOf } from './addresses.ts';
import { anyCase, flag, line, remark, textOf } from './codecs.ts';
import type { Field, Traits } from './field.ts';
import { setting } from './field.ts';
import { attempt } from './inputs.ts';
import type { Mention, Path } from './problem.ts';
import { recordsOf } from './records.ts';
import type { Tree } from './tree.ts';

const NAME = /^[a-z][\w-]+$/i;
const WITH_PORTS = /^(tcp|udp|udplite|dccp|sctp|6|17|33|132|136)$/;
const MOST_PORTS = 15;

const lowerCase = textOf((text) => line.parse(text.trim()).toLowerCase());
const ports = textOf((text) =>
  lowerCase
    .parse(text)
    .replaceAll(' ', '')
    .replace(/(?<=^|,)(\d+)-(\d+)(?=,|$)/g, '$1:$2'),
);
const endpoint = textOf((text) => lowerCase.parse(text).replaceAll(' ', ''), 512);

export const logLevel = anyCase('nolog', 'emerg', 'alert', 'crit', 'err', 'warning', 'notice', 'info', 'debug');

const ruleFields = {
  direction: setting(anyCase('in', 'out', 'forward'), 'The traffic that it applies to. A guest has no `forward`.'),
  action: setting(
    textOf((text) => lowerCase.parse(text).toUpperCase()),
    '`ACCEPT`, `DROP` or `REJECT`, in any case.',
  ),
  group: setting(
    lowerCase,
    'A security group, whose rules stand here. It takes the place of `action` and of what a rule matches.',
  ),
  protocol: setting(lowerCase, 'Such as `tcp`, `udp` or `icmp`.'),
  port: setting(ports, 'Destination ports, such as `22`, `"8000:8100"` or `"80,443"`.'),
  source_port: setting(ports, 'Source ports.'),
  source: setting(endpoint, 'Addresses or networks with commas between them, a range, an alias, or `+` and an IP set.'),
  destination: setting(endpoint, 'As `source`.'),
  macro: setting(lowerCase, "One of Proxmox's sets of protocols and ports, such as `SSH`."),
  icmp_type: setting(line, 'Such as `echo-request`.'),
  interface: setting(line, "Only on this interface: a guest's NIC, such as `net0`, or one of a node's."),
  log: setting(logLevel, 'The level at which to log a match.'),
  description: setting(remark(), 'Notes.'),
  enabled: setting(flag, 'Whether it counts.', { initial: true }),
};

export type FirewallRule = Tree<typeof ruleFields>;
export const firewallRules = recordsOf('Rule', ruleFields);

/** What holds a list of rules. */
type Holder = 'guest' | 'security group' | 'firewall';

function flawOfPorts(list: string, protocol: string): string | undefined {
  if (!list) return undefined;
  if (!WITH_PORTS.test(protocol)) return 'A port needs a protocol that has ports. Add protocol = "tcp" or "udp".';
  const isValid = (entry: string): boolean => {
    const [first = 0, last = first] = entry.split(':').map(Number);
    return NAME.test(entry) || (/^\d+(:\d+)?$/.test(entry) && first <= last && last < 65_536);
  };
  const bad = list.split(',').find((entry) => !isValid(entry));
  if (bad !== undefined) return `${JSON.stringify(bad)} is no port. Write one such as 22, "8000:8100" or "80,443".`;
  return list.split(/[,:]/).filter((port) => !NAME.test(port)).length > MOST_PORTS
    ? `A rule takes up to ${MOST_PORTS} port numbers. Split it in two.`
    : undefined;
}

/** The IP set or alias of the cluster's that a source or destination names. A guest's own and SDN's are not Steady's. */
export function namedIn(endpoint: string): Omit<Mention, 'path'> | undefined {
  const [, plus, name = ''] = /^(\+)?(?:dc\/)?(.*)$/.exec(endpoint) ?? [];
  return NAME.test(name) ? { kind: plus ? 'IP set' : 'alias', name } : undefined;
}

function addressesIn(endpoint: string): string[] {
  return !endpoint || namedIn(endpoint.replace(/^(\+?)(guest|sdn)\//, '$1')) ? [] : endpoint.split(/[,-]/);
}

function flawOfAddresses({ source, destination, protocol }: FirewallRule): string | undefined {
  const all = [source, destination].flatMap(addressesIn);
  for (const each of all) {
    const parsed = attempt([], { problems: [], unknown: [] }, () => addressOrNetwork.parse(each));
    if (!parsed)
      return `${JSON.stringify(each)} is no address, network, alias or IP set. Write one such as "10.0.0.0/24" or "+admins".`;
    if (parsed.includes('/') && !isNetwork(parsed))
      return `${each} is no network. Write ${networkOf(parsed)}, or the address alone.`;
  }
  if ([source, destination].some((each) => each.includes(',') && each.includes('-')))
    return 'A range cannot be in a list. Give it a rule of its own.';
  const families = [
    ...all.map((each) => familyOf(each.split('/')[0] ?? '')),
    ...(protocol.includes('icmp') ? [protocol === 'icmp' ? 'ipv4' : 'ipv6'] : []),
  ];
  return new Set(families).size > 1 ? 'It mixes IPv4 and IPv6. Write a rule for each.' : undefined;
}

function flawOf(rule: FirewallRule, holder: Holder): string | undefined {
  const { group, action, direction, protocol, description, enabled, log } = rule;
  if (rule.interface && holder === 'security group')
    return "A security group's rule has no interface. Give it where the group is used.";
  if (rule.interface && !(holder === 'guest' ? /^net\d+$/ : /^[a-z][\w.:-]{1,19}$/i).test(rule.interface))
    return `${JSON.stringify(rule.interface)} is no interface. Write one such as "${holder === 'guest' ? 'net0' : 'vmbr0'}".`;
  if (group) {
    if (holder === 'security group') return 'A security group cannot hold another. Repeat its rules.';
    const isBare =
      firewallRules.encode(rule) ===
      firewallRules.encode({ group, description, enabled, log: 'nolog', interface: rule.interface });
    if (!isBare || log !== 'nolog') return 'Beside group, a rule takes only interface, description and enabled.';
    return NAME.test(group) ? undefined : `${JSON.stringify(group)} is no name of a security group.`;
  }
  if (!/^(ACCEPT|DROP|REJECT)$/.test(action)) return 'Give it action = "ACCEPT", "DROP" or "REJECT", or a group.';
  if (direction === 'forward' && holder === 'guest')
    return 'A guest forwards nothing through its firewall. Write direction = "in" or "out".';
  if (direction === 'forward' && action === 'REJECT')
    return 'Forwarded traffic cannot be rejected. Write action = "DROP".';
  if (!/^[a-z0-9.+-]*$/.test(protocol)) return `${JSON.stringify(protocol)} is no protocol. Write one such as "tcp".`;
  if (!/^\w*$/.test(rule.macro)) return `${JSON.stringify(rule.macro)} is no macro. Write one such as "SSH".`;
  if (rule.macro && (protocol || rule.port || rule.source_port))
    return 'A macro has its own protocols and ports. Keep the macro, or those.';
  if (rule.icmp_type && !(protocol.includes('icmp') && /^[\w-]+$/.test(rule.icmp_type)))
    return 'icmp_type takes a name such as "echo-request", with protocol = "icmp" or "ipv6-icmp".';
  return flawOfPorts(rule.port, protocol) ?? flawOfPorts(rule.source_port, protocol) ?? flawOfAddresses(rule);
}

export function rulesField(
  holder: Holder,
  doc: string,
  traits: Traits<readonly string[]> = {},
): Field<readonly string[], 'setting'> {
  const flaw = (rules: readonly string[]): string | undefined =>
    rules.flatMap((text, at) => {
      const found = flawOf(firewallRules.decode(text), holder);
      return found ? `Rule ${at + 1}: ${found}` : [];
    })[0];
  return setting(firewallRules, doc, { ...traits, flaw });
}

export function mentionsInRules(rules: readonly string[], path: Path): Mention[] {
  return rules.map(firewallRules.decode).flatMap(({ group, macro, source, destination }) => {
    const named = [
      { kind: 'security group', name: group },
      { kind: 'macro', name: macro },
      namedIn(source),
      namedIn(destination),
    ] as const;
    return named.flatMap((each) => (each?.name ? { ...each, path } : []));
  });
}
