// vim25 values as plain data. No schema is needed to read them: scalars stay text until an accessor asks for more,
// and a field that we do not know is carried along, so an edited device goes back with all that it came with.

import { children, element, localName, text, type XmlElement } from '../../shared/xml.ts';

/** A managed object reference. */
export class Ref {
  constructor(
    readonly type: string,
    readonly id: string,
  ) {}
}

export type Value = string | number | boolean | Ref | Data | readonly Value[] | undefined;

/** Fields are sent in the order in which they stand here, and the server insists on the schema's. */
export interface Data {
  /** The `xsi:type`, needed wherever a field's declared type has subtypes. */
  readonly $type?: string;
  readonly [field: string]: Value;
}

/** Text for a field of type `anyType`. */
export function anyText(value: string): Data {
  return { $type: 'xsd:string', $text: value };
}

export function encode(name: string, value: Value): XmlElement[] {
  if (value === undefined) return [];
  if (typeof value !== 'object') return [element(name, {}, value)];
  if (value instanceof Ref) return [element(name, { type: value.type }, value.id)];
  if (isList(value)) return value.flatMap((item) => encode(name, item));
  const { $type, $text, ...fields } = value;
  const content = Object.entries(fields).map(([field, each]) => encode(field, each));
  return [element(name, { 'xsi:type': $type }, textAt($text), content)];
}

/** The schema-instance prefix differs between servers, and no other prefixed attribute is called `type`. */
function declaredType(source: XmlElement): string | undefined {
  for (const name in source.attributes) if (name.endsWith(':type')) return source.attributes[name];
  return undefined;
}

export function decode(source: XmlElement): Value {
  const type = declaredType(source);
  const parts = children(source);
  if (type?.startsWith('ArrayOf')) return parts.map(decode);
  if (parts.length === 0) {
    const content = text(source);
    if (source.attributes.type !== undefined) return new Ref(source.attributes.type, content);
    return type === undefined || type.includes(':') || content.trim() !== '' ? content : { $type: type };
  }
  const data: Record<string, Value> = type === undefined ? {} : { $type: localName(type) };
  for (const part of parts) {
    const name = localName(part.name);
    if (name === '__proto__') continue;
    const value = decode(part);
    const earlier = Object.hasOwn(data, name) ? data[name] : undefined;
    if (earlier === undefined) data[name] = value;
    else if (Array.isArray(earlier)) earlier.push(value);
    else data[name] = [earlier, value];
  }
  return data;
}

function isList(value: Value): value is readonly Value[] {
  return Array.isArray(value);
}

function isData(value: Value): value is Data {
  return typeof value === 'object' && value !== null && !isList(value) && !(value instanceof Ref);
}

function at(value: Value, path: readonly string[]): Value {
  let current = value;
  for (const name of path) current = isData(current) && Object.hasOwn(current, name) ? current[name] : undefined;
  return current;
}

export function textAt(value: Value, ...path: string[]): string | undefined {
  const found = at(value, path);
  return found === undefined || typeof found === 'object' ? undefined : String(found);
}

export function numberAt(value: Value, ...path: string[]): number | undefined {
  const found = Number(textAt(value, ...path)?.trim() || Number.NaN);
  return Number.isFinite(found) ? found : undefined;
}

export function flagAt(value: Value, ...path: string[]): boolean {
  return /^\s*(true|1)\s*$/.test(textAt(value, ...path) ?? '');
}

export function refAt(value: Value, ...path: string[]): Ref | undefined {
  const found = at(value, path);
  return found instanceof Ref ? found : undefined;
}

export function dataAt(value: Value, ...path: string[]): Data | undefined {
  const found = at(value, path);
  return isData(found) ? found : undefined;
}

/** A repeated field, which on the wire is absent, single or many. */
export function listAt(value: Value, ...path: string[]): readonly Value[] {
  const found = at(value, path);
  if (found === undefined) return [];
  return isList(found) ? found : [found];
}

export function itemsAt(value: Value, ...path: string[]): Data[] {
  return listAt(value, ...path).filter(isData);
}

export function refsAt(value: Value, ...path: string[]): Ref[] {
  return listAt(value, ...path).filter((item) => item instanceof Ref);
}

/** Puts the fields in `order`. One that it does not list stays behind the field that came before it. */
export function inOrder(order: readonly string[], data: Data): Data {
  let rank = -1;
  const ranked = Object.entries(data).map((entry) => {
    if (order.includes(entry[0])) rank = order.indexOf(entry[0]);
    return { entry, rank };
  });
  return Object.fromEntries(ranked.sort((a, b) => a.rank - b.rank).map(({ entry }) => entry));
}

export function isUuid(text: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(text);
}

/** Inventory names travel with `%`, `/` and `\` escaped. */
export function escapeName(name: string): string {
  return name.replace(/[%/\\]/g, (character) => `%${character.charCodeAt(0).toString(16)}`);
}

export function unescapeName(name: string): string {
  return name.replace(/%(25|2f|5c)/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}
