// From a VM's inputs to what they mean.

import { type Meaning, type Values, withInitials } from '../schema/field.ts';
import {
  attempt,
  type Findings,
  type Inputs,
  inputAt,
  isUnknown,
  readField,
  readSettings,
  withInput,
  withoutNulls,
} from '../schema/inputs.ts';
import { MOST_DEVICES } from '../schema/limits.ts';
import { overlaps, type Path, type Problem } from '../schema/problem.ts';
import { allPolicyFields, type Policy } from './policy-fields.ts';
import { SEALED, SECRET_KEYS, twinPath, writeOnlyStandIn } from './secrets.ts';
import { findContradictions } from './vm/contradictions.ts';
import { vmFields } from './vm/fields.ts';
import { type Disk, FAMILIES, type Family, families, fieldsAt, type PartialSpec } from './vm/spec.ts';

export interface Configuration {
  /** Fit to be saved: without nulls, unknown values or write-only secrets. */
  readonly inputs: Inputs;
  /** Write-only secrets appear as stand-ins. */
  readonly declared: PartialSpec;
  readonly policy: Policy;
  /** The write-only secrets themselves, by the key of their twin. */
  readonly secrets: Values;
  readonly unknown: readonly Path[];
  readonly problems: readonly Problem[];
}

const INPUT_NAMES = [...Object.keys({ ...vmFields, ...allPolicyFields }), ...SECRET_KEYS.map((key) => `${key}_wo`)];
const appliedMeanings = new WeakMap<Inputs, Configuration>();

/** `values` may be a whole resource: outputs are left out. An unknown input reads as it does in `previous`. */
export function readConfiguration(values: Inputs, previous: Inputs = {}): Configuration {
  const written = writtenIn(values);
  const first = interpret(written);
  const problems = [...nullEntries(values), ...first.problems, ...findContradictions(written, first)];
  if (first.unknown.length === 0) return { ...first, problems };
  const settle = (inputs: Inputs, path: Path): Inputs =>
    isUnknown(inputAt(inputs, path)) || Array.isArray(inputAt(inputs, path))
      ? withInput(inputs, path, inputAt(previous, path))
      : inputs;
  return { ...interpret(first.unknown.reduce(settle, first.inputs)), unknown: first.unknown, problems };
}

/** For inputs that were applied, and so need no checking. One plan asks for the same ones several times. */
export function readApplied(applied: Inputs): Configuration {
  const configuration = appliedMeanings.get(applied) ?? interpret(writtenIn(applied));
  appliedMeanings.set(applied, configuration);
  return configuration;
}

export function isUncertain(configuration: Configuration, path: Path): boolean {
  return configuration.unknown.some((unknown) => overlaps(unknown, path));
}

function writtenIn(values: Inputs): Inputs {
  const names = INPUT_NAMES.filter((name) => values[name] != null);
  return withoutNulls(Object.fromEntries(names.map((name) => [name, values[name]])));
}

function interpret(written: Inputs): Configuration {
  const findings: Findings = { problems: [], unknown: [] };
  const policy = withInitials(allPolicyFields, readSettings(allPolicyFields, written, findings));
  const vm: Record<string, Meaning | undefined> = { ...readSettings(vmFields, written, findings) };
  const secrets: Record<string, Meaning | undefined> = {};
  let inputs = written;
  for (const key of SECRET_KEYS) {
    const twin = inputAt(written, twinPath(key));
    const field = fieldsAt('vm').get(key);
    if (twin === null || !field || isUnknown(inputAt(written, twinPath(key).slice(0, -1)))) continue;
    if (typeof twin === 'string') secrets[key] = readField(field, twin, twinPath(key), findings);
    // Only the version says when a write-only secret is due, so one that is itself unknown leaves nothing open.
    if (isUnknown(written.secrets_version)) findings.unknown.push(key.split('.'));
    vm[key] = writeOnlyStandIn(policy.secrets_version);
    inputs = withInput(inputs, twinPath(key), SEALED);
  }
  const devices = FAMILIES.map((family) => [family, readFamily(family, written, findings)]);
  return { inputs, declared: { vm, ...Object.fromEntries(devices) }, policy, secrets, ...findings };
}

function readFamily(family: Family, written: Inputs, findings: Findings): Record<string, Values> {
  const { children, bare, checkKey } = families[family];
  const at = family.split('.');
  const map = inputAt(written, at);
  if (isUnknown(map)) findings.unknown.push(at);
  const entries = Object.entries(isUnknown(map) ? {} : (map ?? {}));
  if (entries.length > MOST_DEVICES) {
    findings.problems.push({ path: at, message: `This has ${entries.length} entries. Keep to ${MOST_DEVICES}.` });
    return {};
  }
  const value = fieldsAt(family).get('value');
  return Object.fromEntries(
    entries.map(([slot, entry]) => {
      const path = [...at, slot];
      attempt(path, findings, () => checkKey(slot));
      if (bare && value) return [slot, { value: readField(value, entry, path, findings) }];
      const values: Values = readSettings(children, entry, findings, path);
      return [slot, family === 'disks' ? { ...values, kind: kindOf(values) } : values];
    }),
  );
}

function kindOf(disk: Values): Disk['kind'] {
  if (disk.iso !== undefined) return 'cdrom';
  if (disk.device !== undefined) return 'device';
  return disk.cloud_init ? 'seed' : 'volume';
}

// A null element of a nested map can crash the CLI. A null native key is harmless, and means unset.
function nullEntries(values: Inputs): Problem[] {
  return FAMILIES.filter((family) => !families[family].bare).flatMap((family) =>
    Object.entries(values[family] ?? {})
      .filter(([, entry]) => entry === null)
      .map(([slot]) => ({
        path: [family],
        message: `The entry ${slot} is null. Leave it out; to drop a device that a clone inherits, write remove = ["${slot}"].`,
      })),
  );
}
