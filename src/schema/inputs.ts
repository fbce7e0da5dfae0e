// Inputs as the user wrote them: plain data in which null means unset and a symbol means "known after apply".

import { BadValue, type Children, type Field, type Meaning, type Settings } from './field.ts';
import type { Path, Problem } from './problem.ts';

export type Inputs = Readonly<Record<string, unknown>>;

/** The protocol layer registers the same symbol. */
export const UNKNOWN: unique symbol = Symbol.for('steady.unknown');
export type Maybe<T> = T | typeof UNKNOWN;

export function isUnknown(value: unknown): value is symbol {
  return typeof value === 'symbol';
}

export function isObject(value: unknown): value is Inputs {
  return typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype;
}

export function hasUnknown(value: unknown): boolean {
  return isUnknown(value) || (typeof value === 'object' && value !== null && Object.values(value).some(hasUnknown));
}

/** Null if it or a parent is unset, and unknown if it or a parent is unknown. */
export function inputAt(inputs: unknown, path: Path): unknown {
  let value = inputs;
  for (const name of path) {
    if (isUnknown(value)) break;
    value = typeof value === 'object' && value !== null && Object.hasOwn(value, name) ? (value as Inputs)[name] : null;
  }
  return value ?? null;
}

/** A copy with one input changed. Null removes it, and makes no parents. */
export function withInput(inputs: Inputs, [name, ...rest]: Path, value: unknown): Inputs {
  if (name === undefined || (value === null && !Object.hasOwn(inputs, name))) return inputs;
  if (rest.length === 0) {
    if (value !== null) return { ...inputs, [name]: value };
    const { [name]: _removed, ...others } = inputs;
    return others;
  }
  const old = inputs[name];
  if (isUnknown(old) || (value === null && !old)) return inputs;
  return { ...inputs, [name]: withInput((old ?? {}) as Inputs, rest, value) };
}

export function withoutNulls(inputs: Inputs): Inputs {
  const entries: [string, unknown][] = [];
  for (const name in inputs) {
    const value = inputs[name];
    if (value != null) entries.push([name, isObject(value) ? withoutNulls(value) : value]);
  }
  return Object.fromEntries(entries);
}

/** What reading inputs turned up, beside their meanings. */
export interface Findings {
  readonly problems: Problem[];
  readonly unknown: Path[];
}

/** Runs a codec's check, and files a BadValue under `path`. */
export function attempt<T>(path: Path, findings: Findings, read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (!(error instanceof BadValue)) throw error;
    findings.problems.push({ path, message: error.message });
    return undefined;
  }
}

export function readField(field: Field, written: unknown, path: Path, findings: Findings): Meaning | undefined {
  if (written === null) return undefined;
  if (!hasUnknown(written)) return attempt(path, findings, () => field.parse(written));
  findings.unknown.push(path);
  return undefined;
}

/** The meanings of the fields that are set, known and valid. Maps and write-only twins are left to the caller. */
export function readSettings<C extends Children>(
  children: C,
  written: unknown,
  findings: Findings,
  at: Path = [],
): Partial<Settings<C>> {
  const values: Record<string, unknown> = {};
  if (isUnknown(written)) findings.unknown.push(at);
  else {
    for (const name in children) {
      const input = (written as Inputs | null | undefined)?.[name];
      if (input == null) continue;
      const child = children[name];
      if (!child || child.node === 'keyed') continue;
      if (child.node === 'field') values[name] = readField(child, input, [...at, name], findings);
      else {
        const inner = readSettings(child.children, input, findings, [...at, name]);
        for (const [key, value] of Object.entries(inner)) values[`${name}.${key}`] = value;
      }
    }
  }
  return withoutNulls(values) as Partial<Settings<C>>;
}

/** A successful apply returns the plan's known values as they were. The next refresh brings any news. */
export function fillUnknown(planned: unknown, actual: unknown): unknown {
  if (isUnknown(planned)) return actual ?? null;
  if (!isObject(planned)) return planned;
  const from = isObject(actual) ? actual : {};
  return Object.fromEntries(Object.entries(planned).map(([name, value]) => [name, fillUnknown(value, from[name])]));
}
