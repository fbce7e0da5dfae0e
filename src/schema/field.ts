// How a field is declared. Schemas, TypeScript types, validation and reference pages all derive from declarations.

/** What a value means, in one canonical form: sizes in bytes, MACs in lower case, tags sorted. */
export type Meaning = string | number | boolean | readonly string[];

export type WireType =
  'string' | 'number' | 'bool' | readonly ['list' | 'set', 'string'] | readonly ['map', 'number' | 'string'];

/** Thrown by a codec. The message says what is wrong and how to fix it. */
export class BadValue extends Error {}

export interface Codec<T extends Meaning> {
  readonly type: WireType;
  /** The meaning of "not there". Private state leaves it out, so it can never change. */
  readonly none: T;
  readonly choices?: readonly string[];
  /** Makes it an ordered list of objects with these fields. */
  readonly entries?: Children;
  parse(written: unknown): T;
  format(value: T): unknown;
}

/**
 * - `setting`: the platform holds it, and removing the line restores the baseline.
 * - `sticky`: the platform holds it, but it is managed only while declared (a MAC, a disk's size).
 * - `creation`: counts when the VM or device is made, and is never compared afterwards.
 * - `option`: tells Steady how to act; the platform does not hold it.
 * - `derived`: no input. It follows from other inputs or from the platform.
 */
export type Role = 'setting' | 'sticky' | 'creation' | 'option' | 'derived';

export interface Traits<T> {
  /** The creation default, unless the driver's rule names another. */
  readonly initial?: T;
  readonly required?: boolean;
  /** A device cannot do without it, so an empty baseline is never restored. */
  readonly needed?: boolean;
  /** Sensitive, with a write-only twin named `<name>_wo`. */
  readonly secret?: boolean;
  /** Sensitive, without a twin. */
  readonly sensitive?: boolean;
  /** The CLI passes it on, and keeps it in neither plan nor state. */
  readonly writeOnly?: boolean;
  /** Why a value is of no use, with the fix. Asked only of one that is to be written, so a guest may keep what it has. */
  flaw?(value: T): string | undefined;
  /** A clone starts from `initial`, not from its template, and an outside change is drift. */
  readonly neverInherited?: boolean;
  /** Read and managed only while it is declared, so that another tool may manage it. */
  readonly optIn?: boolean;
  /** A ceiling for the named sibling. At or below that sibling it means "no room to grow". */
  readonly ceilingOf?: string;
}

export interface Field<T extends Meaning = Meaning, R extends Role = Role> extends Codec<T>, Traits<T> {
  readonly node: 'field';
  readonly role: R;
  readonly doc: string;
  readonly initial: T;
}

export interface Group<C extends Children = Children> {
  readonly node: 'group';
  readonly doc: string;
  readonly children: C;
}

/** A map of like things. In a `bare` one each entry is a plain value, known inside Steady as `value`. */
export interface Keyed<C extends Children = Children> {
  readonly node: 'keyed';
  readonly doc: string;
  readonly children: C;
  readonly bare: boolean;
  /** Throws BadValue. */
  checkKey(key: string): void;
}

export interface Children {
  readonly [name: string]: Field | Group | Keyed;
}

type Declare<R extends Role> = <T extends Meaning>(
  codec: Codec<T>,
  doc: string,
  traits?: Traits<NoInfer<T>>,
) => Field<T, R>;

function declarer<R extends Role>(role: R): Declare<R> {
  return (codec, doc, traits) => ({
    node: 'field',
    role,
    doc,
    ...codec,
    ...traits,
    initial: traits?.initial ?? codec.none,
  });
}

export const setting = declarer('setting');
export const sticky = declarer('sticky');
export const creation = declarer('creation');
export const option = declarer('option');
export const derived = declarer('derived');

export function group<C extends Children>(doc: string, children: C): Group<C> {
  return { node: 'group', doc, children };
}

export function keyed<C extends Children>(doc: string, checkKey: (key: string) => void, children: C): Keyed<C> {
  return { node: 'keyed', doc, children, checkKey, bare: false };
}

export function keyedValues(
  doc: string,
  checkKey: (key: string) => void,
  codec: Codec<string>,
): Keyed<{ value: Field<string, 'setting'> }> {
  return { node: 'keyed', doc, children: { value: setting(codec, doc) }, checkKey, bare: true };
}

type Leaf<C, Prefix extends string = ''> = {
  [K in keyof C & string]: C[K] extends Field<infer T, infer R>
    ? { key: `${Prefix}${K}`; value: T; role: R }
    : C[K] extends Group<infer Inner>
      ? Leaf<Inner, `${Prefix}${K}.`>
      : never;
}[keyof C & string];

type Flatten<L, R> = {
  readonly [Each in L as Each extends { key: infer K extends string; role: R } ? K : never]: Each extends {
    value: infer T;
  }
    ? T
    : never;
};

/** The meanings of a declaration's fields, flat, under dotted keys such as `limits.read_iops`. Maps are left out. */
export type Settings<C, R extends Role = Role> = Flatten<Leaf<C>, R>;

/** Settings as the machinery sees them, whatever declared them. */
export type Values = Readonly<Record<string, Meaning | undefined>>;

const fieldTables = new WeakMap<Children, ReadonlyMap<string, Field>>();

/** The fields of a declaration under the keys of its `Settings`. */
export function fieldsOf(children: Children): ReadonlyMap<string, Field> {
  const known = fieldTables.get(children);
  if (known) return known;
  const table = new Map<string, Field>();
  for (const [name, child] of Object.entries(children)) {
    if (child.node === 'field') table.set(name, child);
    if (child.node === 'group') for (const [key, field] of fieldsOf(child.children)) table.set(`${name}.${key}`, field);
  }
  fieldTables.set(children, table);
  return table;
}

const blanks = new WeakMap<Children, string>();

/** A new object with every field at its `none`. Parsed, since a copy leaves fifteen times as much garbage. */
export function blankOf(children: Children): Record<string, Meaning | undefined> {
  let text = blanks.get(children);
  if (!text) {
    text = JSON.stringify(Object.fromEntries([...fieldsOf(children)].map(([key, field]) => [key, field.none])));
    blanks.set(children, text);
  }
  return JSON.parse(text);
}

/** A value for every field of a declaration. */
export function mapFields<C extends Children>(
  children: C,
  valueFor: (field: Field, key: string) => Meaning,
): Settings<C> {
  const values = blankOf(children);
  fieldsOf(children).forEach((field, key) => {
    const value = valueFor(field, key);
    if (value !== field.none) values[key] = value;
  });
  return values as Settings<C>;
}

export function withInitials<C extends Children>(children: C, given: Partial<Settings<C>>): Settings<C> {
  return mapFields(children, (field, key) => (given as Values)[key] ?? field.initial);
}

export function equal(a: Meaning | undefined, b: Meaning | undefined): boolean {
  return typeof a === 'object' && typeof b === 'object' ? equalLists(a, b) : a === b;
}

function equalLists(a: readonly unknown[], b: readonly unknown[]): boolean {
  return a.length === b.length && a.every((item, index) => item === b[index]);
}
