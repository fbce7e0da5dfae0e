// Between an object's inputs and Proxmox's parameters. Pure.

import { isDeepStrictEqual } from 'node:util';
import type { Params } from '../../platforms/remote.ts';
import { flagOf, listOf, numberOf, type Row, rowOf, textOf } from '../../platforms/shared/rows.ts';
import { textOf as textCodec } from '../../schema/codecs.ts';
import type { Children, Codec } from '../../schema/field.ts';
import { BadValue } from '../../schema/field.ts';
import type { Tree } from '../../schema/tree.ts';

export interface Column<T> {
  readonly key: string;
  /** What Proxmox means by leaving it out, where that is not the field's "not there". */
  readonly absent?: T;
  /** Only a create takes it. */
  readonly isFixed?: boolean;
  /** Every update has to repeat it. */
  readonly isAlwaysSent?: boolean;
  encode?(value: T): Params[string];
  decode?(raw: unknown): T;
}

/** A plain string is a column's key. */
export type Columns<C> = { readonly [K in keyof C]?: string | Column<Tree<C>[K]> };

interface Declaration<C> {
  readonly fields: C;
  readonly columns: Columns<C>;
  readonly clears: 'delete' | 'empty';
}

type Values = Readonly<Record<string, unknown>>;

export function columnsOf<C extends Children>({
  fields,
  columns,
}: Declaration<C>): (Column<unknown> & { name: string; node: Children[string] })[] {
  return Object.entries(columns as Record<string, string | Column<unknown>>).map(([name, column]) => {
    const node = fields[name] as Children[string];
    return {
      name,
      node,
      absent: node.node === 'field' ? node.none : undefined,
      ...(typeof column === 'string' ? { key: column } : column),
    };
  });
}

export function encoded(column: Column<unknown>, value: unknown): Params[string] {
  return column.encode ? column.encode(value) : Array.isArray(value) ? value.join(',') : (value as Params[string]);
}

function decoded(column: Column<unknown>, node: Children[string], raw: unknown): unknown {
  if (raw == null || raw === '') return column.absent ?? column.decode?.(raw);
  if (column.decode) return column.decode(raw);
  const type = node.node === 'field' ? node.type : 'string';
  if (type === 'string') return textOf(raw).trim();
  if (type === 'bool') return flagOf(raw);
  return type === 'number' ? numberOf(raw) : [...new Set(listOf(Array.isArray(raw) ? raw.join() : raw))].sort();
}

/** Proxmox gives some property strings back taken apart. */
function propertiesIn(raw: unknown): string[] {
  return (
    typeof raw === 'object' && raw && !Array.isArray(raw)
      ? Object.entries(raw).map((pair) => pair.join('='))
      : [raw].flat().map(textOf).join().split(',')
  ).sort();
}

/** Secrets never come back, and of the native keys only the `declared` ones count. */
export function settingsIn<C extends Children>(declaration: Declaration<C>, row: Row, declared: Values): Values {
  const columns = columnsOf(declaration).filter(({ node }) => !(node.node === 'field' && node.secret));
  const native = Object.entries(rowOf(declared.config)).flatMap(([key, value]) => {
    const found = propertiesIn(row[key]).join();
    return row[key] == null ? [] : [[key, found === propertiesIn(value).join() ? value : textOf(row[key]) || found]];
  });
  return {
    ...Object.fromEntries(columns.map((column) => [column.name, decoded(column, column.node, row[column.key])])),
    ...('config' in declaration.fields && { config: Object.fromEntries(native) }),
  };
}

/** For a new object, all that is not Proxmox's default. For a `present` one, what has `changed`. */
export function paramsFor<C extends Children>(
  declaration: Declaration<C>,
  wanted: Values,
  present: Values | undefined,
  changed: ReadonlySet<unknown>,
): Params {
  const params: Record<string, Params[string]> = {};
  const cleared: string[] = [];
  for (const column of columnsOf(declaration)) {
    const value = wanted[column.name];
    const isDefault = isDeepStrictEqual(value, column.absent) || encoded(column, value) === '';
    if ((!changed.has(column.name) && !column.isAlwaysSent) || (isDefault && !present)) continue;
    if (isDefault && declaration.clears === 'delete' && typeof value !== 'boolean') cleared.push(column.key);
    else params[column.key] = encoded(column, value);
  }
  const [native, before] = [rowOf(wanted.config), rowOf(present?.config)];
  for (const key in native) if (native[key] !== before[key]) params[key] = textOf(native[key]);
  cleared.push(...Object.keys(before).filter((key) => !(key in native)));
  return cleared.length > 0 ? { ...params, delete: cleared.join(',') } : params;
}

/** Seconds since 1970 on Proxmox, where 0 means never. */
export function expiry(key: string): Column<string> {
  return {
    key,
    encode: (time) => (time ? Date.parse(time) / 1000 : 0),
    decode: (raw) => (numberOf(raw) > 0 ? utcText(numberOf(raw) * 1000) : ''),
  };
}

function utcText(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, 'Z');
}

export const moment: Codec<string> = textCodec((text) => {
  const ms = /^\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/.test(text) ? Date.parse(text) : Number.NaN;
  if (text && !(ms >= 1000))
    throw new BadValue(`${JSON.stringify(text)} is no time. Write one such as "2030-01-31" or "2030-01-31T12:00:00Z".`);
  return text && utcText(ms);
});
