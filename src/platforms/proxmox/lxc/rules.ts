import type { Difference } from '../../../guests/change.ts';
import { containerKind } from '../../../guests/container/kind.ts';
import type { ContainerSpec } from '../../../guests/container/spec.ts';
import type { Rules } from '../../../guests/rules.ts';
import type { Problem } from '../../../schema/problem.ts';
import { succeedsVolume } from '../guest/succession.ts';
import { namesVolume } from '../volumes/names.ts';
import { families } from './fields/native.ts';
import { settingRules } from './fields/settings.ts';
import type { ContainerFacts } from './fields/types.ts';

export const containerRules: Rules<ContainerFacts, ContainerSpec> = {
  platform: 'proxmox',
  kind: containerKind,
  vm: settingRules,
  devices: families,
  copiesStoppedOnly: ['clone'],
  namesVolume,
  succeedsVolume,
  renamesVolumes: (difference) => difference.action === 'set' && difference.key === 'template',
  check: ({ differences, desired, stored, facts }) =>
    stored?.vm.template ? differences.flatMap(checkTemplateChange) : checkConversion(desired, facts),
};

/** Proxmox renames every volume of a new template and makes it read-only, whoever owns it. */
function checkConversion({ vm, mounts }: ContainerSpec, facts: ContainerFacts | undefined): Problem[] {
  return Object.entries(vm.template ? mounts : {})
    .filter(([slot, { attach, kind }]) => attach || kind === 'device' || facts?.borrowed?.includes(slot))
    .map(([slot]) => ({
      path: ['template'],
      message: `A template can have only volumes of its own. Remove mounts.${slot} first.`,
    }));
}

function checkTemplateChange(difference: Difference): Problem[] {
  const { path, part } = difference;
  const key = difference.action === 'set' ? difference.key : '';
  if (key === 'template')
    return [
      { path, message: 'Proxmox VE cannot turn a template back into a container. Keep template = true, and clone it.' },
    ];
  const message =
    "A template's volumes are read-only. Change this in its clones, or make a new template with -replace.";
  return part === 'mounts' && (key === 'size' || difference.action === 'add') ? [{ path, message }] : [];
}
