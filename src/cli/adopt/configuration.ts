// The text that `steady adopt` writes.

import type { Observation } from '../../guests/observation.ts';
import type { Rules } from '../../guests/rules.ts';
import { importedGuest } from '../../reconcile/baseline.ts';
import { type Inputs, inputAt, withInput } from '../../schema/inputs.ts';
import type { Target } from '../connection.ts';
import { PROVIDER_SOURCE } from '../package.ts';
import type { Folder } from './folder.ts';
import { block, Reference } from './hcl.ts';

export interface Adoptee {
  readonly rules: Rules;
  readonly observed: Observation;
  /** What its resource is named after. */
  readonly label: string;
  /** Its address under another provider, if it is to be moved and not imported. */
  readonly from?: string;
}

/** A vSphere volume is `[datastore] path`, and the old state has the path alone. */
function isSeparate(volume: string, separate: ReadonlySet<string>): boolean {
  return separate.has(volume) || separate.has(volume.replace(/^\[.*?\] /, ''));
}

/** What an import would put in state, except that separate volumes are attached and not owned. */
export function inputsOf(rules: Rules, observed: Observation, separate: ReadonlySet<string>): Inputs {
  let inputs = importedGuest(rules, false, observed).applied;
  for (const [slot, { volume }] of Object.entries(rules.kind.layout.drivesIn(observed.stored))) {
    if (!volume || !isSeparate(volume, separate) || !inputAt(inputs, ['disks', slot])) continue;
    for (const key of ['size', 'storage', 'format']) inputs = withInput(inputs, ['disks', slot, key], null);
    inputs = withInput(inputs, ['disks', slot, 'attach'], volume);
  }
  return inputs;
}

/** Adds its result to `taken`. */
function freeName(label: string, taken: Set<string>): string {
  const words =
    label
      .normalize('NFKD')
      .replace(/\p{M}/gu, '')
      .toLowerCase()
      .match(/[a-z0-9]+/g) ?? [];
  const stem = [...(/^[a-z]/.test(words[0] ?? '') ? [] : ['vm']), ...words].join('_');
  let name = stem;
  for (let count = 2; taken.has(name); count++) name = `${stem}_${count}`;
  taken.add(name);
  return name;
}

function preamble({ platform, settings }: Target, folder: Folder): string[] {
  const requirement = block(['required_providers'], { steady: { source: PROVIDER_SOURCE } });
  return [
    ...(folder.requirements === 'none' ? [block(['terraform'], {}, requirement)] : []),
    ...(folder.hasProvider ? [] : [block(['provider', 'steady'], {}, block([platform], settings))]),
  ];
}

export function configurationOf(
  adoptees: readonly (Adoptee & { readonly inputs: Inputs })[],
  target: Target,
  folder: Folder,
): string {
  const taken = new Set(folder.resourceNames);
  const blocks = adoptees.flatMap(({ rules, observed, label, from, inputs }) => {
    const name = freeName(label, taken);
    const type = `steady_${rules.kind.type}`;
    const to = new Reference(`${type}.${name}`);
    const link = from
      ? block(['moved'], { from: new Reference(from), to })
      : block(['import'], { to, id: observed.id });
    return [link, block(['resource', type, name], inputs)];
  });
  return `${[...preamble(target, folder), ...blocks].join('\n\n')}\n`;
}
