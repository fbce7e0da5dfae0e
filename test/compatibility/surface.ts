// All that configurations and states rely on, as one fact a line. A later release may add lines, and drop none.

import { deviceRulesOf, type Rules, settingRuleAt } from '../../src/guests/rules.ts';
import { vmLayout } from '../../src/guests/vm/spec.ts';
import { loadPlatform } from '../../src/platforms/registry.ts';
import { createProvider } from '../../src/resources/provider.ts';
import { PLATFORM_NAMES } from '../../src/schema/provider-fields.ts';
import type { Json } from '../support/cli-output.ts';

function typeLines(path: string, type: Json): string[] {
  if (typeof type === 'string') return [`${path} is ${type}`];
  const inner = type[0] === 'object' ? Object.entries(type[1]) : [['*', type[1]]];
  return [`${path} is ${type[0]}`, ...inner.flatMap(([name, each]) => typeLines(`${path}.${name}`, each))];
}

function blockLines(at: string, { attributes, blocks = {} }: Json): string[] {
  const own = Object.entries<Json>(attributes).flatMap(([name, attribute]) => {
    const { presence, sensitive, writeOnly, nesting, type, description = '' } = attribute;
    const path = `${at}.${name}`;
    const choices = /Choices: (`\S+`(, )?)+/.exec(description)?.[0].match(/`\S+`/g) ?? [];
    return [
      `${path} is ${[presence, sensitive && 'sensitive', writeOnly && 'write-only'].filter(Boolean).join(' ')}`,
      ...(nesting ? [`${path} nests as ${nesting}`, ...blockLines(path, attribute)] : typeLines(path, type)),
      ...choices.map((choice) => `${path} takes ${choice}`),
    ];
  });
  return [
    `${at} exists`,
    ...own,
    ...Object.entries(blocks).flatMap(([name, each]) => blockLines(`${at}.${name}`, each)),
  ];
}

/** Private state leaves out empty values, so what is held, and what empty means, are part of its format. */
export function heldLines(rules: Rules): string[] {
  const families = vmLayout.familyNames.filter((family) => deviceRulesOf(rules, family));
  const fields = (['vm', ...families] as const).flatMap((part) =>
    [...vmLayout.fieldsAt(part)]
      .filter(([key]) => settingRuleAt(rules, { part }, key))
      .map(([key, { role, none }]) => `holds ${part}.${key} as ${role}, empty as ${JSON.stringify(none)}`),
  );
  const later = (rules.laterFields ?? []).map((name, at) => `added ${name} as number ${at + 1}`);
  return [...families.map((family) => `holds ${family}`), ...fields, ...later].map(
    (line) => `${rules.platform} ${line}`,
  );
}

export async function surface(): Promise<string[]> {
  const { schema, resources, dataSources, actions } = createProvider({});
  const platforms = await Promise.all(PLATFORM_NAMES.map(loadPlatform));
  const each = (kind: string, all: Json) =>
    Object.entries<Json>(all).flatMap(([name, { schema, listing, identity }]) => [
      ...blockLines(`${kind}.${name}`, schema),
      ...(listing ? blockLines(`list.${name}`, listing.schema) : []),
      ...Object.entries<Json>(identity?.attributes ?? {}).map(
        ([key, { required }]) => `identity.${name}.${key} is ${required ? 'required' : 'optional'}`,
      ),
    ]);
  return [
    ...blockLines('provider', schema),
    ...each('resource', resources),
    ...each('data', dataSources),
    ...each('action', actions),
    ...platforms.flatMap(({ rules }) => heldLines(rules)),
  ];
}

/** Each has its upgrade step in the changelog. */
const BROKEN_ON_PURPOSE = ['resource.steady_image.url is optional'];

export function breaches(released: string[], now: string[]): string[] {
  const [had, has] = [new Set(released), new Set(now)];
  const lost = released.filter((line) => !has.has(line) && !has.has(line.replace(' is required', ' is optional')));
  const added = now.filter((line) => !had.has(line));
  const demanded = added.filter((line) => had.has(line.replace(/\.\w+ is required.*/, ' exists')));
  const unlisted = added.filter((line) => {
    const [, platform, name] = /^(\w+) holds (\S+)/.exec(line) ?? [];
    const listed = added.flatMap((each) => new RegExp(`^${platform} added (\\S+)`).exec(each)?.[1] ?? []);
    return name && !listed.some((each) => `${name}.`.startsWith(`${each}.`));
  });
  return [
    ...lost.filter((line) => !BROKEN_ON_PURPOSE.includes(line)).map((line) => `No longer true: ${line}`),
    ...demanded.map((line) => `Existing configurations lack this: ${line}`),
    ...unlisted.map((line) => `Existing VMs would drift. Append this to laterFields in the platform's rules: ${line}`),
  ];
}
