import { rejectParams } from '../errors.ts';

/** Returns what is wrong with a value, if anything. */
export type Format = (value: string) => string | undefined;

/** What one parameter, or one option of a property string, may hold. */
export interface Spec {
  type: 'string' | 'integer' | 'number' | 'boolean' | 'array';
  required?: boolean;
  choices?: string[];
  minimum?: number;
  maximum?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: RegExp;
  format?: Format;
  /** A list may also arrive as an array, or as a repeated parameter. */
  list?: boolean;
  /** Another parameter that must come with this one. */
  requires?: string;
  /** Makes the value a property string, such as `virtio,bridge=vmbr0`. */
  shape?: Shape;
}

export type Specs = Record<string, Spec>;

export interface Shape {
  options: Specs;
  /** The option whose name may be left out. */
  defaultKey?: string;
  aliases?: Record<string, string>;
  /** `choice=value` sets the default option to the choice and this option to the value, as in `virtio=MAC`. */
  pairedKey?: string;
}

export type Properties = Record<string, string>;

export const text: Spec = { type: 'string' };
export const flag: Spec = { type: 'boolean' };
export const integer = (minimum?: number, maximum?: number): Spec => ({ type: 'integer', minimum, maximum });
export const decimal = (minimum?: number, maximum?: number): Spec => ({ type: 'number', minimum, maximum });
export const oneOf = (choices: string): Spec => ({ type: 'string', choices: choices.split(' ') });
export const upTo = (maxLength: number, spec: Spec = text): Spec => ({ ...spec, maxLength });
export const required = (spec: Spec): Spec => ({ ...spec, required: true });
export const formatted = (format: Format): Spec => ({ type: 'string', format });
export const matching = (pattern: RegExp): Spec => ({ type: 'string', pattern: new RegExp(`^(?:${pattern.source})$`) });
export const shaped = (options: Specs, defaultKey?: string, more?: Partial<Shape>): Spec => ({
  type: 'string',
  shape: { options, defaultKey, ...more },
});
export const each = (names: string, spec: Spec): Specs =>
  Object.fromEntries(names.split(' ').map((name) => [name, spec]));

export function listOf(item: Spec): Spec {
  const format: Format = (value) => splitList(value).flatMap((entry) => item.format?.(entry) ?? [])[0];
  return { type: 'string', list: true, format };
}

export function splitList(value: string | undefined): string[] {
  return value?.split(/[\s,;\0]+/).filter(Boolean) ?? [];
}

export function specFor(specs: Specs, name: string): Spec | undefined {
  return Object.hasOwn(specs, name) ? specs[name] : undefined;
}

const TYPE_PATTERNS = {
  boolean: /^[01]$/,
  integer: /^[+-]?\d+$/,
  number: /^[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)(e[+-]?\d+)?$/i,
};

function typeProblem(spec: Spec, value: unknown): string | undefined {
  const mismatch = (got: string): string => `type check ('${spec.type}') failed - got ${got}`;
  if (Array.isArray(value)) return spec.type === 'array' || spec.list ? undefined : mismatch('ARRAY');
  if (typeof value === 'object') return mismatch('HASH');
  if (typeof value === 'boolean') return spec.type === 'boolean' ? undefined : mismatch('JSON::PP::Boolean');
  if (spec.type === 'string' || spec.type === 'array') return undefined;
  return TYPE_PATTERNS[spec.type].test(String(value)) ? undefined : mismatch(`'${value}'`);
}

/** The value as Perl would hold it. */
export function asText(value: unknown): string {
  return typeof value === 'boolean' ? String(Number(value)) : String(value);
}

function valueProblem(name: string, spec: Spec, value: string): string | undefined {
  const badFormat = spec.shape ? shapeProblem(name, spec.shape, value) : undefined;
  const problem = badFormat ?? spec.format?.(value);
  if (problem) return `invalid format - ${problem}\n`;
  if (spec.pattern && !spec.pattern.test(value)) return 'value does not match the regex pattern';
  if (value.length < (spec.minLength ?? 0)) return `value must be at least ${spec.minLength} characters long`;
  if (value.length > (spec.maxLength ?? Infinity)) return `value may only be ${spec.maxLength} characters long`;
  if (Number(value) > (spec.maximum ?? Infinity)) return `value must have a maximum value of ${spec.maximum}`;
  if (Number(value) < (spec.minimum ?? -Infinity)) return `value must have a minimum value of ${spec.minimum}`;
  if (spec.choices && !spec.choices.includes(value)) {
    return `value '${value}' does not have a value in the enumeration '${spec.choices.join(', ')}'`;
  }
  return undefined;
}

/** What is wrong with each value, by name. */
export function problemsOf(specs: Specs, values: Record<string, unknown>): Map<string, string> {
  const problems = new Map<string, string>();
  for (const name in specs) {
    if (specs[name]?.required && values[name] == null) problems.set(name, 'property is missing and it is not optional');
  }
  for (const [name, value] of Object.entries(values)) {
    const spec = specFor(specs, name);
    let problem: string | undefined;
    if (!spec) problem = 'property is not defined in schema and the schema does not allow additional properties';
    else if (value == null) continue;
    else if (spec.requires && values[spec.requires] == null) {
      problems.set(spec.requires, `missing property - '${name}' requires this property`);
    } else problem = typeProblem(spec, value) ?? valueProblem(name, spec, asText(value));
    if (problem) problems.set(name, problem);
  }
  return problems;
}

export function verify(specs: Specs, values: Record<string, unknown>): void {
  const problems = problemsOf(specs, values);
  if (problems.size > 0) rejectParams(Object.fromEntries(problems));
}

function shapeProblem(name: string, shape: Shape, value: string): string | undefined {
  const parsed = split(shape, value);
  if (typeof parsed === 'string') return parsed;
  const lines = [...problemsOf(shape.options, parsed)].map(([option, problem]) => `${name}.${option}: ${problem}`);
  return lines.length > 0 ? `format error\n${lines.join('\n')}` : undefined;
}

/** The options of a property string, or what is wrong with its syntax. */
function split(shape: Shape, value: string): Properties | string {
  const found = new Map<string, string>();
  const pairedChoices = shape.pairedKey ? (shape.options[shape.defaultKey ?? '']?.choices ?? []) : [];
  for (const part of value.split(',')) {
    if (part.trim() === '') continue;
    const [, name, given] = /^([^=]+)=(.+)$/s.exec(part) ?? [];
    let entries: [string | undefined, string][];
    if (name === undefined || given === undefined) {
      if (part.includes('=')) return 'missing key in comma-separated list property';
      entries = [[shape.defaultKey, part]];
    } else if (pairedChoices.includes(name)) {
      entries = [
        [shape.defaultKey, name],
        [shape.pairedKey, given],
      ];
    } else entries = [[shape.aliases && Object.hasOwn(shape.aliases, name) ? shape.aliases[name] : name, given]];
    for (const [key, option] of entries) {
      if (key === undefined) return 'value without key, but schema does not define a default key';
      if (found.has(key)) return `duplicate key in comma-separated list property: ${key}`;
      found.set(key, specFor(shape.options, key)?.type === 'boolean' ? asFlag(option) : option);
    }
  }
  return Object.fromEntries(found);
}

function asFlag(value: string): string {
  if (/^(on|yes|true)$/i.test(value)) return '1';
  return /^(off|no|false)$/i.test(value) ? '0' : value;
}

/** Reads a property string that has already passed validation. */
export function parseProperties(spec: Spec | undefined, value: string | undefined): Properties {
  const parsed = spec?.shape && value ? split(spec.shape, value) : {};
  return typeof parsed === 'string' ? {} : parsed;
}

/** Proxmox's spelling: the default option first, and the others sorted. */
export function printProperties(spec: Spec | undefined, properties: Properties): string {
  const { defaultKey = '', pairedKey = '' } = spec?.shape ?? {};
  const lead = [properties[defaultKey], properties[pairedKey]].filter(Boolean).join('=');
  const rest = Object.keys(properties).filter((key) => key !== defaultKey && key !== pairedKey);
  return [lead, ...rest.sort().map((key) => `${key}=${properties[key]}`)].filter(Boolean).join(',');
}
