// Why a configuration cannot be applied to a guest.

import type { Difference } from '../guests/change.ts';
import { type Configuration, isUncertain } from '../guests/configuration.ts';
import { deviceRulesOf, ruleAt, type SettingRule, settingRuleAt } from '../guests/rules.ts';
import { isStandIn } from '../guests/secrets.ts';
import { type Drive, nicsIn, type Place, SELF, type Spec, valuesAt } from '../guests/spec.ts';
import { equal, type Meaning } from '../schema/field.ts';
import { neverShrinks, noSuchSlots, type Problem } from '../schema/problem.ts';
import { formatSize } from '../schema/units.ts';
import type { Comparison } from './compare.ts';
import type { DeviceAction } from './device-actions.ts';
import { namesVolume } from './equivalence.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';
import { checkHa } from './opt-ins.ts';
import { hasUnknownNeighbours } from './unknown-inputs.ts';
import { isMove } from './volume-plan.ts';

/** Values and slots that the platform cannot take, whatever else the guest has. */
export function unsupportedInputs(guest: KnownGuest, configuration: Configuration, comparison: Comparison): Problem[] {
  const layout = layoutOf(guest);
  const { declared, desired, differences } = comparison;
  const mayInherit = guest.inherits && guest.inherited.length === 0;
  return layout.placesIn(declared).flatMap((place): Problem[] => {
    const family = place === SELF ? undefined : guest.rules.devices[place.part];
    if (family && 'unsupported' in family) return [{ path: layout.pathOf(place), message: family.unsupported }];
    const own = differences.filter((each) => each.part === place.part && each.slot === place.slot);
    const isNew = own.some((each) => each.action === 'add');
    const badSlot = (isNew || layout.isNativeKey(place)) && family?.checkSlot?.(place.slot, desired, mayInherit);
    if (badSlot) return [{ path: layout.pathOf(place), message: badSlot }];

    return Object.entries(valuesAt(declared, place) ?? {}).flatMap(([key, given]) => {
      const rule = ruleAt(guest.rules, place, key);
      const secret = place === SELF ? configuration.secrets[key] : undefined;
      const [path, value] = [isStandIn(given) ? layout.twinPath(key) : layout.pathOf(place, key), secret ?? given];
      if (typeof rule !== 'object' || value === undefined || isUncertain(configuration, path)) return [];
      if ('unsupported' in rule) {
        return equal(value, layout.fieldsAt(place.part).get(key)?.initial) ? [] : [{ path, message: rule.unsupported }];
      }
      const field = layout.fieldsAt(place.part).get(key);
      const isSet = isNew || own.some((each) => 'key' in each && each.key === key);
      const flaw = isSet && !isStandIn(value) && field?.flaw?.(value);
      if (flaw) return [{ path, message: flaw }];
      // A secret's stand-in hides whether it changes.
      const changes = isSet || field?.secret;
      if (isStandIn(value) || !(changes || differences.length > 0)) return [];
      const { message, readsOthers } = runCheck(rule, value, place, desired);
      if (!message || (readsOthers && hasUnknownNeighbours(layout, configuration, place))) return [];
      // What the guest has already is not worth refusing, unless a change beside it makes it wrong.
      return changes || !runCheck(rule, value, place, guest.stored).message ? [{ path, message }] : [];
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

/** Conflicts between settings, or with the guest as it is. With `isNew` the guest is only a forecast of one to be made. */
export function conflicts(
  guest: KnownGuest,
  configuration: Configuration,
  comparison: Comparison,
  isNew: boolean,
): Problem[] {
  const { desired, differences } = comparison;
  const existing = isNew ? { stored: undefined, facts: undefined } : guest;
  return [
    ...[...comparison.actions].flatMap(([place, action]) => slotConflict(guest, place, action)),
    ...differences.flatMap((difference) => impossibleChange(guest, comparison, difference, isNew)),
    ...guest.rules.kind.check(comparison),
    ...checkHa(comparison),
    ...attachedTwice(guest, comparison),
    ...missingSlots(guest, configuration, comparison),
    ...(guest.rules.check?.({ differences, desired, stored: existing.stored, facts: existing.facts }) ?? []),
  ];
}

function slotConflict(guest: KnownGuest, place: Place, action: DeviceAction): Problem[] {
  const layout = layoutOf(guest);
  const [path, disk] = [layout.pathOf(place), layout.drivesIn(guest.stored)[place.slot]];
  if (action === 'occupied') {
    const adopt = disk?.volume ? `, or declare it as it is with attach = ${JSON.stringify(disk.volume)}` : '';
    return [{ path, message: `This slot holds a disk that was attached from outside. Use another slot${adopt}.` }];
  }
  if (action !== 'other kind') return [];
  const holds = { cdrom: 'a CD drive', seed: 'the seed', device: 'a host device', volume: 'an attached volume' };
  const what = guest.volumes[place.slot]
    ? `a disk that the ${guest.rules.kind.noun} owns`
    : holds[disk?.kind ?? 'volume'];
  return [
    {
      path,
      message: `This slot holds ${what}, and cannot change its kind. Use another slot, or free this one first in an apply of its own.`,
    },
  ];
}

function impossibleChange(
  guest: KnownGuest,
  { desired }: Comparison,
  difference: Difference,
  isNew: boolean,
): Problem[] {
  const { noun, layout, driveInputs } = guest.rules.kind;
  const refuse = (message: string): Problem[] => [{ path: difference.path, message }];
  const isDrive = difference.part === layout.drives;
  if (difference.action === 'set') {
    const { key, from, to } = difference;
    if (isDrive && key === 'size' && Number(to) < Number(from)) {
      return [neverShrinks(difference.path, `The ${isNew ? "template's " : ''}disk`, formatSize(Number(from)))];
    }
    if (isDrive && isMove(difference) && guest.released.includes(difference.slot)) {
      return refuse(`The ${noun} no longer owns this disk, so it does not move it. Declare it with attach instead.`);
    }
    const field = layout.fieldsAt(difference.part).get(key);
    const givenAtCreation = isNew && (!guest.inherits || (difference.part === SELF.part && field?.role === 'sticky'));
    if (settingRuleAt(guest.rules, difference, key)?.impact !== 'fixed' || givenAtCreation) return [];
    const was = field?.secret ? 'what it was' : JSON.stringify(field?.format(from));
    return refuse(`This cannot change once it is set. Set it back to ${was}, or make a new ${noun} with -replace.`);
  }
  if (!isNew && deviceRulesOf(guest.rules, difference.part)?.[difference.action] === 'fixed') {
    return refuse(
      `This platform cannot ${difference.action} such a device later. Undo that, or make a new ${noun} with -replace.`,
    );
  }
  const values = difference.action === 'add' ? valuesAt(desired, difference) : undefined;
  if (!values) return [];
  const fills = ['size', 'attach', ...driveInputs.content];
  if (
    values.kind === 'volume' &&
    !Object.keys(values).some((key) => values[key] && fills.includes(key.split('.')[0] ?? ''))
  ) {
    return refuse('A blank disk needs a size. Write one such as size = "20GiB".');
  }
  if (difference.part === 'nics' && !values.network) return refuse('A new NIC needs a network. Add network = "NAME".');
  return [];
}

function missingSlots(guest: KnownGuest, { policy }: Configuration, { desired }: Comparison): Problem[] {
  const { noun, layout } = guest.rules.kind;
  const removedBefore = Array.isArray(guest.applied.remove) ? guest.applied.remove : [];
  const newlyRemoved = policy.remove.filter((slot) => !removedBefore.includes(slot));
  const awaited = policy['wait_for.nic'] ? [policy['wait_for.nic']] : [];
  return [
    ...noSuchSlots(noun, ['wait_for', 'nic'], awaited, Object.keys(nicsIn(desired))),
    ...noSuchSlots(noun, ['remove'], newlyRemoved, layout.slotsIn(guest.stored, guest.baseline)),
  ];
}

function attachedTwice(guest: KnownGuest, { declared }: Comparison): Problem[] {
  const layout = layoutOf(guest);
  const drives = Object.entries(layout.drivesIn(declared));
  return drives.flatMap(([slot, { attach }]) => {
    const holds = ([other, drive]: [string, Drive]): boolean =>
      drive.attach === undefined
        ? drive.kind === 'volume' && namesVolume(guest, attach, layout.drivesIn(guest.stored)[other]?.volume)
        : other < slot && drive.attach === attach;
    const [twin] = (attach && drives.find(holds)) || [];
    return twin
      ? { path: [layout.drives, slot, 'attach'], message: `This volume is in ${twin} too. Keep one of the two.` }
      : [];
  });
}
