// Holds requests against Proxmox's published API schema, independently of the sandbox's own checks.
import type { LoggedRequest } from '../../src/sandbox/types.ts';
import { readApiSchema, referenceMissing } from '../unit/sandbox/reference.ts';

const schema = referenceMissing ? {} : readApiSchema();

/** Those with fewer placeholders come first, so that a literal segment wins. */
const endpoints = Object.keys(schema)
  .filter((key) => !key.startsWith('_'))
  .sort((a, b) => a.split('{').length - b.split('{').length)
  .map((key) => ({
    names: [...key.matchAll(/\{(.+?)\}/g)].map(([, name]) => name),
    // A volume's id and a network hold slashes.
    pattern: new RegExp(`^${key.replace(/\{(volume|cidr)\}/, '(.+)').replace(/\{.+?\}/g, '([^/]+)')}$`),
    properties: schema[key].parameters?.properties ?? {},
  }));

const FORMATS = {
  'pve-vmid': /^[1-9]\d{2,8}$/,
  'pve-node': /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/i,
  'pve-storage-id': /^[a-z][a-z0-9_.-]*[a-z0-9]$/i,
  'pve-configid': /^[a-z][\w-]+$/i,
  'mac-addr': /^[0-9a-f][02468ace](:[0-9a-f]{2}){5}$/i,
  urlencoded: /^[-%\w.!~*'()]*$/,
  'disk-size': /^\d+(\.\d+)?[KMGT]?$/,
};

function perlPattern(source: string) {
  return new RegExp(
    `^(?:${source.replace(/\(\?\^\w*:/g, '(?:').replaceAll('{,', '{0,')})$`,
    /\(\?\^i/.test(source) ? 'i' : '',
  );
}

function checkValue(name: string, value: string, rule): string[] {
  const format = schema._formats[rule.format] ?? rule.format;
  const isNumber = ['integer', 'number'].includes(rule.type);
  const failed = Object.entries({
    type: { boolean: /^[01]$/, integer: /^-?\d+$/, number: /^-?\d+(\.\d+)?$/ }[rule.type]?.test(value) === false,
    enum: rule.enum && !rule.enum.includes(value),
    minimum: isNumber && Number(value) < rule.minimum,
    maximum: isNumber && Number(value) > rule.maximum,
    maxLength: value.length > rule.maxLength,
    pattern: rule.pattern && !perlPattern(rule.pattern).test(value),
    format: typeof format === 'string' && FORMATS[format]?.test(value) === false,
  }).flatMap(([check, fails]) => (fails ? `${name} fails its ${check}` : []));
  if (typeof format !== 'object') return failed;

  const bareKey = Object.keys(format).find((key) => format[key].default_key);
  const pairs = value.split(',').flatMap((part) => {
    const [, key = bareKey, text] = /^(?:([^=]+)=)?(.*)$/s.exec(part);
    const { alias = key, keyAlias } = format[key] ?? {};
    return [[alias, text], ...(keyAlias ? [[keyAlias, key]] : [])];
  });
  return [...failed, ...checkAll(Object.fromEntries(pairs), format).map((problem) => `${name}.${problem}`)];
}

function checkAll(values: Record<string, string>, properties): string[] {
  const missing = Object.keys(properties).filter(
    (name) => !properties[name].optional && !properties[name].alias && !(name in values),
  );
  return [
    ...missing.map((name) => `${name} is missing`),
    ...Object.entries(values).flatMap(([name, value]) => {
      const rule = properties[name] ?? properties[name.replace(/\d+$/, '[n]')];
      if (!rule) return `${name} is unknown`;
      return rule.requires && !(rule.requires in values)
        ? `${name} needs ${rule.requires}`
        : checkValue(name, String(value), rule);
    }),
  ];
}

export function violationsOf({ method, path, params }: LoggedRequest): string[] {
  if (referenceMissing) return [];
  const line = `${method} ${path}`;
  const endpoint = endpoints.find(({ pattern }) => pattern.test(line));
  if (!endpoint) return [`${line}: no such endpoint`];
  const fromPath = endpoint.pattern
    .exec(line)
    .slice(1)
    .map((value, at) => [endpoint.names[at], value]);
  return checkAll({ ...params, ...Object.fromEntries(fromPath) }, endpoint.properties).map(
    (problem) => `${line}: ${problem}`,
  );
}
