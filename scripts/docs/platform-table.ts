// What each platform does with each field, from the rules that a plan runs.
import { deviceRulesOf, type ImpactRule, type Rule, type Rules, ruleAt } from '../../src/guests/rules.ts';
import { vmLayout } from '../../src/guests/vm/spec.ts';
import { generatedPage, table } from './reference.ts';

const TITLES = { proxmox: 'Proxmox VE', libvirt: 'libvirt', vsphere: 'vSphere' };

const LEGEND = table(
  ['Entry', 'Changing the field on a running guest'],
  [
    ['live', 'Takes effect at once. First-boot data is rewritten at once, and the guest reads it at its next boot.'],
    ['restart', 'Needs a restart, or can wait for one under `restart = "defer"`.'],
    ['offline', 'Needs a restart, and cannot be deferred.'],
    ['fixed', 'Is a plan error: the value is set once.'],
    ['at creation', 'Changes nothing: the value counts only when the VM or disk is made.'],
    ['ignored', 'Changes nothing: it is a tuning hint that the platform has no use for.'],
    ['no', 'The platform cannot honour the field. Setting it is a plan error that says what to use instead.'],
  ],
);

function impactCell(impact: ImpactRule<never>): string {
  if (typeof impact === 'string') return impact;
  return `live ${impact.when}; else ${impact.otherwise ?? (impact.offline ? 'restart or offline' : 'restart')}`;
}

function ruleCell(rule: Rule | undefined): string {
  if (typeof rule !== 'object') return rule ?? '';
  if ('unsupported' in rule) return 'no';
  return impactCell(rule.impact);
}

function rowsOf(part: string, platforms: readonly [Rules, ...Rules[]]): string[][] {
  const lacks = (rules: Rules): boolean =>
    part !== 'vm' && rules.devices[part] !== undefined && !deviceRulesOf(rules, part);
  const actions = (['add', 'remove'] as const).map((action) => [
    `${action} an entry`,
    ...platforms.map((rules) => {
      const family = deviceRulesOf(rules, part);
      return family ? impactCell(family[action]) : lacks(rules) ? 'no' : '';
    }),
  ]);
  // Power, and a template's lack of it, are asked for in so many words.
  const listed = [...platforms[0].kind.layout.fieldsAt(part)].filter(
    ([key, { role }]) => role !== 'derived' && !['power', 'template'].includes(key),
  );
  const fields = listed.map(([key]) => [
    `\`${key}\``,
    ...platforms.map((rules) => (lacks(rules) ? 'no' : ruleCell(ruleAt(rules, { part }, key)))),
  ]);
  return [...actions, ...fields].filter(([, ...cells]) => cells.some(Boolean));
}

function defaultsOf(platforms: readonly Rules[]): string[][] {
  return (['vm', ...vmLayout.familyNames] as const).flatMap((part) =>
    [...vmLayout.fieldsAt(part)].flatMap(([key, field]) => {
      const initials = platforms.map((rules) => {
        const rule = ruleAt(rules, { part }, key);
        return typeof rule === 'object' && 'impact' in rule ? rule.initial : undefined;
      });
      if (initials.every((initial) => initial === undefined)) return [];
      const cells = initials.map((each) =>
        each === undefined ? '' : each === field.none ? "the platform's" : `\`${field.format(each)}\``,
      );
      return [[`\`${part === 'vm' ? '' : `${part}[…].`}${key}\``, ...cells]];
    }),
  );
}

export function platformPage(platforms: readonly [Rules, ...Rules[]], containers: Rules): string {
  const header = ['Field', ...platforms.map((rules) => TITLES[rules.platform])];
  const family = (name: string): string[] => [`## \`${name}\``, table(header, rowsOf(name, platforms))];
  return generatedPage('What is live on which platform', [
    'These tables come from the rules that a plan runs. [Restarts](restarts.md) explains how to control restarts.',
    LEGEND,
    '## The VM',
    table(header, rowsOf('vm', platforms)),
    ...vmLayout.familyNames.flatMap(family),
    '## Containers',
    table(
      ['Field', TITLES.proxmox],
      ['vm', ...containers.kind.layout.familyNames].flatMap((part) =>
        rowsOf(part, [containers]).map(([field = '', cell = '']) => [
          part === 'vm' ? field : `\`${part}\`: ${field}`,
          cell,
        ]),
      ),
    ),
    '## Creation defaults',
    'Where a platform departs from the default on the [reference page](../resources/vm.md).',
    table(header, defaultsOf(platforms)),
  ]);
}
