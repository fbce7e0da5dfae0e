// Why a configuration cannot be applied to a VM.

import type { Difference } from '../guests/change.ts';
import { type Configuration, isUncertain } from '../guests/configuration.ts';
import { deviceRulesOf, ruleAt, type SettingRule, settingRuleAt } from '../guests/rules.ts';
import { isStandIn, twinPath } from '../guests/secrets.ts';
import { fieldsAt, isNativeKey, type Place, pathOf, placesIn, type Spec, VM, valuesAt } from '../guests/vm/spec.ts';
import { equal, type Meaning } from '../schema/field.ts';
import { listInWords, type Problem } from '../schema/problem.ts';
import { formatSize } from '../schema/units.ts';
import type { Comparison } from './compare.ts';
import type { KnownVm } from './known-guest.ts';
import { hasUnknownNeighbours } from './unknown-inputs.ts';

/** Values and slots that the platform cannot take, whatever else the VM has. */
export function unsupportedInputs(vm: KnownVm, configuration: Configuration, comparison: Comparison): Problem[] {
  const { declared, desired, differences } = comparison;
  return placesIn(declared).flatMap((place): Problem[] => {
    const family = place.part === 'vm' ? undefined : vm.rules.devices[place.part];
    if (family && 'unsupported' in family) return [{ path: pathOf(place), message: family.unsupported }];
    const own = differences.filter((each) => each.part === place.part && each.slot === place.slot);
    const isNew = own.some((each) => each.action === 'add');
    const badSlot = (isNew || isNativeKey(place)) && family?.checkSlot?.(place.slot, desired);
    if (badSlot) return [{ path: pathOf(place), message: badSlot }];

    return Object.entries(valuesAt(declared, place) ?? {}).flatMap(([key, said]) => {
      const rule = ruleAt(vm.rules, place, key);
      const secret = place === VM ? configuration.secrets[key] : undefined;
      const [path, value] = [isStandIn(said) ? twinPath(key) : pathOf(place, key), secret ?? said];
      if (typeof rule !== 'object' || value === undefined || isUncertain(configuration, path)) return [];
      if ('unsupported' in rule) {
        return equal(value, fieldsAt(place.part).get(key)?.initial) ? [] : [{ path, message: rule.unsupported }];
      }
      // A secret's stand-in hides whether it changes.
      const changes =
        isNew || fieldsAt(place.part).get(key)?.secret || own.some((each) => 'key' in each && each.key === key);
      if (isStandIn(value) || !(changes || differences.length > 0)) return [];
      const { message, readsOthers } = runCheck(rule, value, place, desired);
      if (!message || (readsOthers && hasUnknownNeighbours(configuration, place))) return [];
      // What the VM has already is not worth refusing, unless a change beside it makes it wrong.
      return changes || !runCheck(rule, value, place, vm.stored).message ? [{ path, message }] : [];
    });
  });
}

function runCheck(
  rule: SettingRule,
  value: Meaning,
  { slot }: Place,
  spec: Spec,
): { message: string | undefined; readsOthers: boolean } {
  let readsOthers = false;
  const message = rule.check?.(value, {
    slot,
    get desired() {
      readsOthers = true;
      return spec;
    },
  });
  return { message, readsOthers };
}

/** Conflicts between settings, or with the VM as it is. With `isNew` the VM is only a forecast of one to be made. */
export function conflicts(
  vm: KnownVm,
  configuration: Configuration,
  comparison: Comparison,
  isNew: boolean,
): Problem[] {
  const { desired, differences } = comparison;
  const existing = isNew ? { stored: undefined, facts: undefined } : vm;
  return [
    ...[...comparison.fates].flatMap(([place, fate]) => slotConflict(vm, place, fate)),
    ...differences.flatMap((difference) => impossibleChange(vm, comparison, difference, isNew)),
    ...inconsistentSettings(comparison),
    ...missingSlots(vm, configuration, comparison),
    ...(vm.rules.check?.({ differences, desired, stored: existing.stored, facts: existing.facts }) ?? []),
  ];
}

function slotConflict(vm: KnownVm, place: Place, fate: string): Problem[] {
  const [path, disk] = [pathOf(place), vm.stored.disks[place.slot]];
  if (fate === 'occupied') {
    const adopt = disk?.volume ? `, or declare it as it is with attach = ${JSON.stringify(disk.volume)}` : '';
    return [{ path, message: `This slot holds a disk that was attached from outside. Use another slot${adopt}.` }];
  }
  if (fate !== 'other kind') return [];
  const holds = { cdrom: 'a CD drive', seed: 'the seed', device: 'a host device', volume: 'an attached volume' };
  const what = vm.volumes[place.slot] ? 'a disk that the VM owns' : holds[disk?.kind ?? 'volume'];
  return [
    {
      path,
      message: `This slot holds ${what}, and cannot change its kind. Use another slot, or free this one first in an apply of its own.`,
    },
  ];
}

function impossibleChange(vm: KnownVm, { desired }: Comparison, difference: Difference, isNew: boolean): Problem[] {
  const refuse = (message: string, ...key: string[]): Problem[] => [{ path: [...difference.path, ...key], message }];
  if (difference.action === 'set') {
    const { key, from, to } = difference;
    if (difference.part === 'disks' && key === 'size' && Number(to) < Number(from)) {
      const size = formatSize(Number(from));
      return refuse(
        `The ${isNew ? "template's " : ''}disk is ${size}, and disks never shrink. Write "${size}" or more.`,
      );
    }
    const field = fieldsAt(difference.part).get(key);
    const givenAtCreation = isNew && (!vm.inherits || (difference.part === 'vm' && field?.role === 'sticky'));
    if (settingRuleAt(vm.rules, difference, key)?.impact !== 'fixed' || givenAtCreation) return [];
    const was = field?.secret ? 'what it was' : JSON.stringify(field?.format(from));
    return refuse(`This cannot change once it is set. Set it back to ${was}, or make a new VM with -replace.`);
  }
  if (!isNew && deviceRulesOf(vm.rules, difference.part)?.[difference.action] === 'fixed') {
    return refuse(
      `This platform cannot ${difference.action} such a device later. Undo that, or make a new VM with -replace.`,
    );
  }
  const values = difference.action === 'add' ? valuesAt(desired, difference) : undefined;
  if (!values) return [];
  if (values.kind === 'volume' && !['size', 'image', 'copy_of.vm', 'attach'].some((key) => values[key])) {
    return refuse('A blank disk needs a size. Write one such as size = "20GiB".');
  }
  if (difference.part === 'nics' && !values.network) return refuse('A new NIC needs a network. Add network = "NAME".');
  if (difference.part === 'pci' && !values.address && !values.mapping) return refuse('Give an address or a mapping.');
  if (difference.part === 'usb' && !values.device && !values.mapping) return refuse('Give a device or a mapping.');
  return [];
}

function inconsistentSettings({ declared: { vm: said }, desired: { vm }, differences }: Comparison): Problem[] {
  const cpuCount = Math.max(vm.cpus, vm.max_cpus);
  const changes = (...keys: string[]): boolean => differences.some((each) => keys.includes(each.path.join('.')));
  const checks: [key: string, failed: unknown, message: string][] = [
    ['max_cpus', said.max_cpus && vm.max_cpus < vm.cpus, `This is below cpus. Write ${vm.cpus} or more.`],
    [
      'max_memory',
      said.max_memory && vm.max_memory < vm.memory,
      `This is below memory. Write "${formatSize(vm.memory)}" or more.`,
    ],
    [
      'min_memory',
      changes('memory', 'min_memory') && vm.min_memory > vm.memory,
      `${formatSize(vm.min_memory)} is above memory. Write "${formatSize(vm.memory)}" or less.`,
    ],
    [
      'cpu_sockets',
      changes('cpus', 'max_cpus', 'cpu_sockets') && vm.cpu_sockets > 0 && cpuCount % vm.cpu_sockets !== 0,
      `${cpuCount} CPUs cannot be spread evenly over ${vm.cpu_sockets} sockets. Set cpu_sockets to a divisor, such as 1.`,
    ],
    [
      'secure_boot',
      changes('firmware', 'secure_boot') && vm.secure_boot && vm.firmware !== 'efi',
      'Secure boot needs EFI. Set firmware = "efi", or secure_boot = false.',
    ],
  ];
  return checks.filter(([, failed]) => failed).map(([key, , message]) => ({ path: [key], message }));
}

function missingSlots(vm: KnownVm, { policy }: Configuration, { declared, desired }: Comparison): Problem[] {
  const slotsOf = (...specs: KnownVm['stored'][]): string[] =>
    placesIn(...specs).flatMap((place) => (place === VM || isNativeKey(place) ? [] : place.slot));
  const check = (path: string[], named: readonly string[], valid: readonly string[]): Problem[] =>
    named
      .filter((slot) => !valid.includes(slot))
      .map((slot) => {
        const fix = valid.length > 0 ? `Choose from ${listInWords(valid)}.` : 'Declare it first.';
        return { path, message: `The VM has no ${slot}. ${fix}` };
      });
  const removedBefore = Array.isArray(vm.applied.remove) ? vm.applied.remove : [];
  const newlyRemoved = policy.remove.filter((slot) => !removedBefore.includes(slot));
  return [
    ...check(['boot_order'], declared.vm.boot_order ?? [], slotsOf(desired)),
    ...check(['wait_for', 'nic'], policy['wait_for.nic'] ? [policy['wait_for.nic']] : [], Object.keys(desired.nics)),
    ...check(['remove'], newlyRemoved, slotsOf(vm.stored, vm.baseline)),
  ];
}
