// The keys that a value may have: by the provider's schema, or by a variable's type.
import type { Attributes } from '../../plugin/api.ts';
import { type Entry, eachOf, evaluate, lazy, type Scope } from './flow.ts';
import type { Expression } from './syntax.ts';

/** Undefined where any key will do, or none can occur. */
export type Layout = { readonly fields: ReadonlyMap<string, Layout> } | { readonly element: Layout } | undefined;

export function layoutOfSchema(attributes: Attributes): Layout {
  const inputs = Object.entries(attributes).filter(
    ([, attribute]) => attribute.presence !== 'computed' && !attribute.isDecoy,
  );
  const fields = inputs.map(([name, attribute]): [string, Layout] => {
    if ('type' in attribute) return [name, undefined];
    const inner = layoutOfSchema(attribute.attributes);
    return [name, attribute.nesting === 'single' ? inner : { element: inner }];
  });
  return { fields: new Map(fields) };
}

const COLLECTIONS = ['list', 'set', 'map'];

export function layoutOfType(type: Expression | undefined): Layout {
  if (type?.kind !== 'call') return undefined;
  const [inner] = type.args;
  if (type.name === 'optional') return layoutOfType(inner);
  if (COLLECTIONS.includes(type.name)) return { element: layoutOfType(inner) };
  if (type.name !== 'object' || inner?.kind !== 'collection') return undefined;
  return { fields: new Map(inner.members.map(({ key = '', value }) => [key, layoutOfType(value)])) };
}

/** The keys that a type gives its values, defaults of `optional()` included. */
export function entriesOfType(type: Expression | undefined, scope: Scope): readonly Entry[] {
  if (type?.kind !== 'call') return [];
  const [inner, fallback] = type.args;
  if (type.name === 'optional') {
    return [
      ...entriesOfType(inner, scope),
      ...(fallback ? convert(evaluate(fallback, scope), layoutOfType(inner)) : []),
    ];
  }
  if (COLLECTIONS.includes(type.name)) return eachOf(lazy(() => entriesOfType(inner, scope)));
  if (type.name !== 'object' || inner?.kind !== 'collection') return [];
  return inner.members.map(({ key, line, value }) => ({
    key,
    origin: { file: scope.file, line, isInline: false },
    value: lazy(() => entriesOfType(value, scope)),
  }));
}

/** What is left of a value once the CLI has converted it to a type. */
export function convert(entries: readonly Entry[], layout: Layout): readonly Entry[] {
  if (!layout) return entries;
  return entries.flatMap((entry) => {
    if ('fields' in layout && !layout.fields.has(entry.key ?? '')) return [];
    const inner = 'fields' in layout ? layout.fields.get(entry.key ?? '') : layout.element;
    return { ...entry, value: lazy(() => convert(entry.value(), inner)) };
  });
}
