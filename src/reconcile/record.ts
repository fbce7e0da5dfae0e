// What state says of a VM's inputs: what was applied, and where the VM has since come to differ.

import { type Configuration, readApplied } from '../guests/configuration.ts';
import { SECRET_KEYS, twinPath } from '../guests/secrets.ts';
import { type Inputs, isObject, withInput } from '../schema/inputs.ts';
import { compare } from './compare.ts';
import { withStored, withStoredSetting } from './describe.ts';
import { namesVolume } from './equivalence.ts';
import { type KnownVm, labelOf } from './known-guest.ts';
import { labelsOf, type Plan } from './plan.ts';

/** The user's own spelling wherever it still holds. */
export function inputsInState(vm: KnownVm): Inputs {
  const applied = readApplied(vm.applied);
  const unsealed = SECRET_KEYS.reduce((inputs, key) => withInput(inputs, twinPath(key), null), vm.applied);
  return compare(vm, applied, applied).differences.reduce((inputs, difference, _, all) => {
    if (difference.action === 'set') return withStoredSetting(inputs, vm, difference, difference.key);
    if (difference.action === 'remove') return withStored(inputs, vm, difference);
    const isReplaced = all.some((each) => each.action === 'remove' && labelOf(each) === labelOf(difference));
    return isReplaced ? inputs : withInput(inputs, difference.path, null);
  }, unsealed);
}

/**
 * The VM while a plan is under way. Until it is through, both the old and the new inputs count as applied, so that
 * after a failure the next plan finishes the work, or undoes it, whichever the configuration then says.
 */
export function whileApplying(vm: KnownVm, configuration: Configuration, plan: Plan): KnownVm {
  const claims = plan.changes.flatMap((change) => {
    const disk = change.part === 'disks' ? plan.desired.disks[change.slot] : undefined;
    const makes = change.action === 'add' && disk?.kind === 'volume' && !disk.attach;
    const moves = change.action === 'set' && ['storage', 'format'].includes(change.key);
    const migrates = change.part === 'vm' && change.path[0] === 'host';
    return migrates ? Object.keys(vm.volumes) : makes || (moves && vm.volumes[change.slot]) ? change.slot : [];
  });
  const replaced = [...plan.fates].flatMap(([place, fate]) => (fate === 'replace' ? labelOf(place) : []));
  return {
    ...vm,
    applied: mergeInputs(vm.applied, configuration.inputs, vm),
    baseline: plan.baseline,
    inherited: vm.inherited.filter((label) => !replaced.includes(label)),
    volumes: keptVolumes(vm, plan),
    claims,
    attempted: labelsOf(plan.changes.filter(({ impact }) => impact === 'live')),
    deferred: [...new Set([...vm.deferred, ...plan.deferred])],
  };
}

/** Declaring an owned volume with `attach` gives it up, so that it outlives the VM. */
export function keptVolumes(vm: KnownVm, { declared }: Plan): KnownVm['volumes'] {
  const kept = Object.entries(vm.volumes).filter(
    ([slot, volume]) => !namesVolume(vm.rules, declared.disks?.[slot]?.attach, volume),
  );
  return Object.fromEntries(kept);
}

function mergeInputs(old: Inputs, next: Inputs, vm: KnownVm): Inputs {
  const merge = (a: Inputs, b: Inputs): Inputs => ({
    ...a,
    ...Object.fromEntries(
      Object.entries(b).map(([name, value]) => {
        const earlier = a[name];
        return [name, isObject(value) && isObject(earlier) ? merge(earlier, value) : value];
      }),
    ),
  });
  // What is still attached must stay on record as Steady's, or the next plan would take it for a stranger's.
  const attached = Object.entries(readApplied(old).declared.disks ?? {}).filter(([slot, disk]) =>
    namesVolume(vm.rules, disk.attach, vm.stored.disks[slot]?.volume),
  );
  return attached.reduce(
    (inputs, [slot, { attach }]) => withInput(inputs, ['disks', slot, 'attach'], attach),
    merge(old, next),
  );
}
