// From a guest's inputs to what they mean.

import { type Meaning, type Values, withInitials } from '../schema/field.ts';
import {
  attempt,
  type Findings,
  hasUnknown,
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
import type { GuestKind, Intent } from './kind.ts';
import type { Policy } from './policy-fields.ts';
import { SEALED, writeOnlyStandIn } from './secrets.ts';
import { type Drive, SELF } from './spec.ts';

/** In `declared`, write-only secrets appear as stand-ins. */
export interface Configuration extends Intent {
  /** Fit to be saved: without nulls, unknown values or write-only secrets. */
  readonly inputs: Inputs;
  /** The write-only secrets themselves, by the key of their twin. */
  readonly secrets: Values;
  readonly unknown: readonly Path[];
  readonly problems: readonly Problem[];
}

const appliedMeanings = new WeakMap<Inputs, Configuration>();

/** `values` may be a whole resource: outputs are left out. An unknown input reads as it does in `previous`. */
export function readConfiguration(kind: GuestKind, values: Inputs, previous: Inputs = {}): Configuration {
  const written = writtenIn(kind, values);
  const first = interpret(kind, written);
  const problems = [...nullEntries(kind, values), ...first.problems, ...kind.contradictions(written, first)];
  if (first.unknown.length === 0) return { ...first, problems };
  const settle = (inputs: Inputs, path: Path): Inputs =>
    hasUnknown(inputAt(inputs, path)) || Array.isArray(inputAt(inputs, path))
      ? withInput(inputs, path, inputAt(previous, path))
      : inputs;
  // HA moves a guest to the hosts that it prefers.
  const mayMove = first.unknown.some((path) => overlaps(path, ['ha', 'hosts'])) && !written.host;
  return {
    ...interpret(kind, first.unknown.reduce(settle, first.inputs)),
    unknown: mayMove ? [...first.unknown, ['host']] : first.unknown,
    problems,
  };
}

/** For inputs that were applied, and so need no checking. One plan asks for the same ones several times. */
export function readApplied(kind: GuestKind, applied: Inputs): Configuration {
  const configuration = appliedMeanings.get(applied) ?? interpret(kind, writtenIn(kind, applied));
  appliedMeanings.set(applied, configuration);
  return configuration;
}

export function isUncertain(configuration: Configuration, path: Path): boolean {
  return configuration.unknown.some((unknown) => overlaps(unknown, path));
}

function writtenIn({ layout, policyFields }: GuestKind, values: Inputs): Inputs {
  const isInput = (name: string): boolean => name in layout.fields || name in policyFields || name.endsWith('_wo');
  const written = Object.keys(values).filter((name) => values[name] != null && isInput(name));
  return withoutNulls(Object.fromEntries(written.map((name) => [name, values[name]])));
}

function interpret(kind: GuestKind, written: Inputs): Configuration {
  const { layout, policyFields } = kind;
  const findings: Findings = { problems: [], unknown: [] };
  const options: Values = withInitials(policyFields, readSettings(policyFields, written, findings));
  const policy = { ...options, source: options[kind.sourceKey] } as Policy;
  const vm: Record<string, Meaning | undefined> = { ...readSettings(layout.fields, written, findings) };
  const secrets: Record<string, Meaning | undefined> = {};
  let inputs = written;
  for (const [key, path] of layout.secrets) {
    const [twin, field] = [inputAt(written, path), layout.fieldsAt(SELF.part).get(key)];
    if (twin === null || !field || isUnknown(inputAt(written, path.slice(0, -1)))) continue;
    if (typeof twin === 'string') secrets[key] = readField(field, twin, path, findings);
    // Only the version says when a write-only secret is due, so one that is itself unknown leaves nothing open.
    if (isUnknown(written.secrets_version)) findings.unknown.push(key.split('.'));
    vm[key] = writeOnlyStandIn(policy.secrets_version);
    inputs = withInput(inputs, path, SEALED);
  }
  const devices = layout.familyNames.map((family) => [family, readFamily(kind, family, written, findings)]);
  return { inputs, declared: { vm, ...Object.fromEntries(devices) }, policy, secrets, ...findings };
}

function readFamily(kind: GuestKind, family: string, written: Inputs, findings: Findings): Record<string, Values> {
  const { layout } = kind;
  const at = family.split('.');
  const map = inputAt(written, at);
  if (isUnknown(map)) findings.unknown.push(at);
  const entries = Object.entries(isUnknown(map) ? {} : (map ?? {}));
  if (entries.length > MOST_DEVICES) {
    findings.problems.push({ path: at, message: `This has ${entries.length} entries. Keep to ${MOST_DEVICES}.` });
    return {};
  }
  const value = layout.families[family]?.bare && layout.fieldsAt(family).get('value');
  return Object.fromEntries(
    entries.map(([slot, entry]) => {
      const path = [...at, slot];
      attempt(path, findings, () => layout.families[family]?.checkKey(slot));
      if (value) return [slot, { value: readField(value, entry, path, findings) }];
      const values: Values = readSettings(layout.declarationOf(family), entry, findings, path);
      return [slot, family === layout.drives ? { ...values, kind: kindOfDrive(kind, values) } : values];
    }),
  );
}

function kindOfDrive({ driveInputs: { cdrom = '', device, seed = '' } }: GuestKind, drive: Values): Drive['kind'] {
  if (drive[cdrom] !== undefined) return 'cdrom';
  if (drive[device] !== undefined) return 'device';
  return drive[seed] ? 'seed' : 'volume';
}

// A null element of a nested map can crash the CLI. A null native key is harmless, and means unset.
function nullEntries({ layout }: GuestKind, values: Inputs): Problem[] {
  return layout.familyNames
    .filter((family) => !layout.families[family]?.bare)
    .flatMap((family) =>
      Object.entries(values[family] ?? {})
        .filter(([, entry]) => entry === null)
        .map(([slot]) => ({
          path: [family],
          message: `The entry ${slot} is null. Leave it out; to drop a device that a clone inherits, write remove = ["${slot}"].`,
        })),
    );
}
