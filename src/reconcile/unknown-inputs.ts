// What inputs that are unknown at plan leave open. The CLI plans again once it knows them, and fails the apply if
// anything that the first plan stated turns out otherwise.

import type { Difference } from '../guests/change.ts';
import { type Configuration, isUncertain } from '../guests/configuration.ts';
import { deviceRulesOf, settingRuleAt } from '../guests/rules.ts';
import { vmFields } from '../guests/vm/fields.ts';
import { FAMILIES, fieldsAt, type Part, type Place, pathOf, VM, valuesAt } from '../guests/vm/spec.ts';
import { overlaps, type Path, type Problem } from '../schema/problem.ts';
import type { KnownVm } from './known-guest.ts';

/** Whether a device can be added live does not depend on these; see `DeviceRules`. */
const HARMLESS_IN_NEW_DEVICE = ['size', 'storage', 'network', 'vlan', 'mac', 'image', 'copy_of', 'attach'];
/** These decide which device a slot holds. */
const DISK_IDENTITY = ['attach', 'device', 'cloud_init'];

function placeAt(path: Path): Place | undefined {
  const part = FAMILIES.find((family) => overlaps(family.split('.'), path));
  const slot = part && path[part.split('.').length];
  return part && slot !== undefined ? { part, slot } : undefined;
}

function unknownWithin({ unknown }: Configuration, place: Place): (string | undefined)[] {
  const at = pathOf(place);
  return unknown.filter((path) => overlaps(path, at)).map((path) => path[at.length]);
}

/** Whether a setting of this device, or of the VM itself, is unknown. */
export function hasUnknownNeighbours({ unknown }: Configuration, place: Place): boolean {
  return unknown.some((path) => {
    if (place !== VM && overlaps(path, pathOf(place))) return true;
    return [...fieldsAt('vm').keys()].some((key) => overlaps(path, pathOf(VM, key)));
  });
}

export function dropsUnknownDevices(configuration: Configuration): boolean {
  return isUncertain(configuration, ['remove']) || isUncertain(configuration, ['inherit_devices']);
}

/** Whether the difference stands, with the same impact, whatever the unknown inputs turn out to be. */
export function isCertain(vm: KnownVm, configuration: Configuration, difference: Difference): boolean {
  if (configuration.unknown.length === 0) return true;
  const open = difference.part === 'vm' ? [] : unknownWithin(configuration, difference);
  if (difference.action === 'set') {
    const floor = fieldsAt(difference.part).get(difference.key)?.ceilingOf;
    const paths = floor ? [difference.path, [floor]] : [difference.path];
    return (
      !paths.some((path) => isUncertain(configuration, path)) && !open.some((key) => DISK_IDENTITY.includes(key ?? ''))
    );
  }
  if (!valuesAt(configuration.declared, difference) && dropsUnknownDevices(configuration)) return false;
  const isVacant = !valuesAt(vm.stored, difference);
  return open.every((key) => isVacant && HARMLESS_IN_NEW_DEVICE.includes(key ?? ''));
}

/** Whether an unknown input could yet call for a restart. */
export function mayDisrupt(vm: KnownVm, configuration: Configuration): boolean {
  return dropsUnknownDevices(configuration) || configuration.unknown.some((path) => mayDisruptAt(vm, path));
}

function mayDisruptAt(vm: KnownVm, path: Path): boolean {
  const isNotLive = (part: Part, slot: string): boolean =>
    [...fieldsAt(part).keys()].some((key) => {
      const impact = settingRuleAt(vm.rules, { part }, key)?.impact;
      return overlaps(path, pathOf({ part, slot }, key)) && impact && impact !== 'live' && impact !== 'fixed';
    });

  const place = placeAt(path);
  const key = place && path[pathOf(place).length];
  if (place && key !== undefined) {
    if (!valuesAt(vm.stored, place)) return !HARMLESS_IN_NEW_DEVICE.includes(key);
    return (place.part === 'disks' && DISK_IDENTITY.includes(key)) || isNotLive(place.part, place.slot);
  }
  const movesSeed = vm.rules.seedSlot && path.length === 1 && (path[0] === 'cloud_init' || path[0] === 'ignition');
  const opensFamily = FAMILIES.some((part) => {
    const rules = overlaps(part.split('.'), path) ? deviceRulesOf(vm.rules, part) : undefined;
    return rules && (rules.add !== 'live' || rules.remove !== 'live' || isNotLive(part, place?.slot ?? ''));
  });
  return Boolean(movesSeed) || opensFamily || isNotLive(VM.part, VM.slot);
}

export function mayDeleteDisks(vm: KnownVm, configuration: Configuration): boolean {
  const slots = Object.keys(vm.volumes);
  const opens = (slot: string): boolean => unknownWithin(configuration, { part: 'disks', slot }).includes(undefined);
  return slots.length > 0 && (dropsUnknownDevices(configuration) || slots.some(opens));
}

/** Leaves out problems that unknown inputs may be the cause of. The plan at apply finds those that remain. */
export function certainProblems(configuration: Configuration, problems: readonly Problem[]): Problem[] {
  const shapesVm = (path: Path): boolean => {
    const place = placeAt(path);
    return place ? path.length <= pathOf(place).length : Object.hasOwn(vmFields, path[0] ?? '');
  };
  const vmIsOpen = dropsUnknownDevices(configuration) || configuration.unknown.some(shapesVm);
  return problems.filter(({ path }) => {
    const place = placeAt(path);
    if (!place) return !vmIsOpen && !isUncertain(configuration, path.slice(0, 1));
    return !isUncertain(configuration, pathOf(place)) && !isUncertain(configuration, ['host']);
  });
}
