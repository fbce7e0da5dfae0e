// An output is unknown in a plan only if the change can alter it.

import { isDeepStrictEqual } from 'node:util';
import { type Configuration, isUncertain } from '../guests/configuration.ts';
import type { Interface, Outputs, Planned, PlannedFields } from '../guests/outputs.ts';
import type { BySlot, Nic } from '../guests/vm/spec.ts';
import type { IpFamily } from '../schema/addresses.ts';
import { inputAt, isUnknown, type Maybe, UNKNOWN } from '../schema/inputs.ts';
import { overlaps, type Path } from '../schema/problem.ts';
import { firstAddress, fixedAddresses } from './interfaces.ts';
import type { KnownVm } from './known-guest.ts';
import { labelsOf, type Plan } from './plan.ts';
import { keptVolumes } from './record.ts';
import { dropsUnknownDevices } from './unknown-inputs.ts';

/** Settings of a NIC after whose change the guest may lease another address. */
const READDRESSING = ['network', 'vlan', 'mac', 'connected'];

interface Forecast {
  readonly vm: KnownVm;
  readonly configuration: Configuration;
  readonly plan: Plan;
  /** Undefined for a new VM. */
  readonly prior: Outputs | undefined;
}

/** For a new VM, `vm` is a blank one: a plan never takes values from a look-up of the template. */
export function plannedOutputs(forecast: Forecast): PlannedFields<Outputs> {
  const { vm, plan, prior } = forecast;
  const interfaces = plannedInterfaces(forecast);
  const powerIsKept = prior && plan.endsRunning === (vm.running !== undefined);
  const addressOf = (family: IpFamily): Maybe<string | null> => {
    // No inherited NIC can come before net0.
    const first = plan.desired.nics.net0;
    const isFixed = !prior && first && !isUncertain(forecast.configuration, ['nics', 'net0', family]);
    return (isFixed && fixedAddresses(first, family)?.[0]) || firstAddress(interfaces, family);
  };
  return {
    id: prior?.id ?? UNKNOWN,
    uuid: prior?.uuid ?? UNKNOWN,
    current_host: prior && !mayChange(forecast, ['host']) ? prior.current_host : UNKNOWN,
    power_state:
      powerIsKept && (prior.power_state !== 'paused' || plan.lastChange.restarts === false)
        ? prior.power_state
        : powerAfter(forecast),
    volumes: plannedVolumes(forecast),
    interfaces,
    ipv4_address: addressOf('ipv4'),
    ipv6_address: addressOf('ipv6'),
    pending_restart: plannedPending(forecast),
    last_change: prior ? plan.lastChange : { restarts: false, reasons: [], deletes_disks: [] },
  };
}

function powerAfter({ plan, prior }: Forecast): Maybe<string> {
  if (isUnknown(plan.endsRunning) || (prior?.power_state === 'paused' && isUnknown(plan.lastChange.restarts)))
    return UNKNOWN;
  return plan.endsRunning ? 'on' : 'off';
}

function mayChange({ configuration, plan }: Forecast, path: Path): boolean {
  return isUncertain(configuration, path) || plan.differences.some((difference) => overlaps(difference.path, path));
}

/** Whether it is open which slots of a family the VM will have. */
function slotsAreOpen({ vm, configuration, prior }: Forecast, family: string): boolean {
  const inheritsUnseen = !prior && vm.inherits && configuration.policy.inherit_devices;
  const isOpen = configuration.unknown.some((path) => path[0] === family && path.length <= 2);
  return inheritsUnseen || isOpen || dropsUnknownDevices(configuration);
}

function plannedVolumes(forecast: Forecast): Planned<BySlot<string>> {
  const { vm, configuration, plan, prior } = forecast;
  if (slotsAreOpen(forecast, 'disks') || (!prior && vm.inherits)) return UNKNOWN;
  const kept = keptVolumes(vm, plan);
  const volumes: Record<string, Maybe<string>> = {};
  for (const [slot, disk] of Object.entries(plan.desired.disks)) {
    const isAdded = plan.differences.some((each) => each.action === 'add' && overlaps(each.path, ['disks', slot]));
    const ownerIsOpen = ['attach', 'device', 'iso', 'cloud_init'].some((key) =>
      isUncertain(configuration, ['disks', slot, key]),
    );
    if (ownerIsOpen && (isAdded || vm.volumes[slot])) return UNKNOWN;
    const moves = [['host'], ['disks', slot, 'storage'], ['disks', slot, 'format']].some((path) =>
      mayChange(forecast, path),
    );
    if (isAdded && disk.kind === 'volume' && !disk.attach) volumes[slot] = UNKNOWN;
    else if (kept[slot]) volumes[slot] = moves ? UNKNOWN : kept[slot];
  }
  return volumes;
}

function plannedInterfaces(forecast: Forecast): Planned<BySlot<Interface>> {
  if (slotsAreOpen(forecast, 'nics')) return UNKNOWN;
  const entries = Object.entries(forecast.plan.desired.nics).map(([slot, nic]) => [
    slot,
    {
      mac: nic.mac === '' || isUncertain(forecast.configuration, ['nics', slot, 'mac']) ? UNKNOWN : nic.mac,
      ipv4: plannedAddresses(forecast, slot, nic, 'ipv4'),
      ipv6: plannedAddresses(forecast, slot, nic, 'ipv6'),
    },
  ]);
  return Object.fromEntries(entries);
}

function plannedAddresses(forecast: Forecast, slot: string, nic: Nic, family: IpFamily): Maybe<readonly string[]> {
  const { vm, configuration, plan, prior } = forecast;
  if (isUncertain(configuration, ['nics', slot, family, 'address'])) return UNKNOWN;
  const fixed = fixedAddresses(nic, family);
  if (fixed) return fixed;
  if (!prior || isUnknown(plan.endsRunning)) return UNKNOWN;
  if (!plan.endsRunning) return [];

  const paths = [...READDRESSING.map((key) => [key]), [family, 'address']].map((key) => ['nics', slot, ...key]);
  if (paths.some((path) => mayChange(forecast, path))) return UNKNOWN;
  const before = prior.interfaces[slot]?.[family] ?? [];
  const awaited = inputAt(configuration.inputs, ['wait_for']);
  const waitsAnew =
    isUncertain(configuration, ['wait_for']) ||
    (awaited && !isDeepStrictEqual(awaited, inputAt(vm.applied, ['wait_for'])));
  return before.length === 0 && (!vm.running || waitsAnew) ? UNKNOWN : before;
}

function plannedPending({ vm, configuration, plan, prior }: Forecast): Maybe<readonly string[]> {
  if (!prior || !vm.running || plan.endsRunning === false || plan.lastChange.restarts === true) return [];
  const pending = prior.pending_restart;
  const changed = labelsOf(plan.differences);
  const touchesPending = pending.some((label) => changed.some((each) => overlaps(each.split('.'), label.split('.'))));
  const mayDefer = configuration.policy.restart === 'defer' || isUncertain(configuration, ['restart']);
  const isOpen = configuration.unknown.length > 0 && (mayDefer || pending.length > 0);
  return plan.deferred.length > 0 || touchesPending || isOpen ? UNKNOWN : pending;
}
