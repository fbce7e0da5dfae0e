// The resources beside VMs are small enough to be read and compared as whole trees, in the shape of their inputs.

import { type Children, equal, type Field, type Group, type Keyed, type Meaning } from './field.ts';
import { attempt, type Findings, type Inputs, inputAt, isObject, isUnknown, readField } from './inputs.ts';
import { MOST_RECORDS } from './limits.ts';
import type { Path } from './problem.ts';

type Node = Children[string];

/** The meaning of every input of a declaration. */
export type Tree<C> = {
  readonly [K in keyof C]: C[K] extends Field<infer T>
    ? T
    : C[K] extends Group<infer Inner>
      ? Tree<Inner>
      : C[K] extends Keyed<infer Entry>
        ? Readonly<Record<string, Entry extends { value: Field } ? string : Tree<Entry>>>
        : never;
};

/** What is unset, unknown or invalid reads as its field's default. */
export function readTree<C extends Children>(children: C, written: unknown, findings: Findings): Tree<C> {
  return readNode({ node: 'group', doc: '', children }, written, [], findings) as Tree<C>;
}

function readNode(node: Node, written: unknown, path: Path, findings: Findings): unknown {
  if (node.node === 'field') return readField(node, written, path, findings) ?? node.initial;
  if (isUnknown(written)) findings.unknown.push(path);
  if (node.node === 'group') {
    return mapValues(node.children, (child, name) =>
      readNode(child, inputAt(written, [name]), [...path, name], findings),
    );
  }
  const entries = isObject(written) ? written : {};
  const { length } = Object.keys(entries);
  if (length > MOST_RECORDS) {
    findings.problems.push({ path, message: `This has ${length} entries. Keep to ${MOST_RECORDS}.` });
    return {};
  }
  return mapValues(entries, (entry, key) => {
    attempt([...path, key], findings, () => node.checkKey(key));
    if (entry === null) findings.problems.push({ path: [...path, key], message: 'This is null. Leave it out.' });
    return readNode(entryOf(node), entry, [...path, key], findings);
  });
}

/**
 * `written`, changed only where `observed` differs in meaning. A sticky field counts only while it is declared and has
 * moved since it was `lastObserved`, which allows for the platform's rounding and for an id written in place of a name.
 */
export function mergeObservedTree(
  children: Children,
  written: Inputs,
  observed: unknown,
  lastObserved: unknown,
): Inputs {
  return mapValues(children, (child, name) =>
    mergeNode(child, inputAt(written, [name]), inputAt(observed, [name]), inputAt(lastObserved, [name])),
  );
}

/** Inputs that declare all that was `observed`, without what equals a default. */
export function describeTree(children: Children, observed: unknown): Inputs {
  return mapValues(children, (child, name) => mergeNode(child, null, inputAt(observed, [name]), null, true));
}

function mergeNode(node: Node, written: unknown, observed: unknown, lastObserved: unknown, whole = false): unknown {
  if (observed === null) return written;
  if (node.node === 'field') {
    const value = observed as Meaning;
    const stands = node.role === 'sticky' && !whole && (written === null || equal(value, lastObserved as Meaning));
    if (stands || equal(value, written === null ? node.initial : node.parse(written))) return written;
    return equal(value, node.initial) && !node.required ? null : node.format(value);
  }
  const entries = mapValues(node.node === 'group' ? node.children : (observed as Inputs), (_, name) => {
    const child = node.node === 'group' ? (node.children[name] as Node) : entryOf(node);
    return mergeNode(child, inputAt(written, [name]), inputAt(observed, [name]), inputAt(lastObserved, [name]), whole);
  });
  return written === null && Object.values(entries).every((value) => value === null) ? null : entries;
}

function entryOf({ bare, children, doc }: Keyed): Node {
  return (bare && children.value) || { node: 'group', doc, children };
}

export function mapValues<T, U>(
  values: Readonly<Record<string, T>>,
  change: (value: T, key: string) => U,
): Record<string, U> {
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, change(value, key)]));
}
