// Brings a running guest up to the definition that has just been stored.

import type { Change } from '../../../../guests/change.ts';
import { pathText } from '../../../../schema/problem.ts';
import { KiB } from '../../../../schema/units.ts';
import { child, setAttributes, setChild, text } from '../../../shared/xml.ts';
import { Affect, type Daemon, domainRef } from '../../daemon.ts';
import { type DomainRef, ParameterType } from '../../wire/procedures.ts';
import type { Definition } from '../domain/definition.ts';
import { targetOf } from '../domain/slots.ts';
import { balloonTarget, hasBalloon, memoryModule, memoryOf } from '../fields/compute.ts';
import { LIMITS } from '../fields/disks.ts';
import { consoleOf } from '../fields/graphics.ts';
import { ADDRESS_KEYS } from '../fields/nics.ts';
import { Metadata } from '../read.ts';
import { type Edit, familyOfChange, type Prerequisites, sets, writeDeviceFields } from './draft.ts';
import type { GuestDevices } from './guest-devices.ts';

/** Changes that the guest takes or refuses together. */
export interface LiveStep {
  readonly changes: readonly Change[];
  run(): Promise<void>;
}

export class LiveUpdate {
  private readonly domain: DomainRef;

  constructor(
    private readonly daemon: Daemon,
    private readonly stored: Definition,
    private readonly edit: Edit,
    private readonly prerequisites: Prerequisites,
    private readonly devices: GuestDevices,
  ) {
    this.domain = domainRef(stored.uuid);
  }

  /** One step for each device and for each of the VM's own settings, in the order of the changes. */
  steps(): LiveStep[] {
    const groups = new Map<string, Change[]>();
    for (const change of this.edit.changes.filter(({ impact }) => impact === 'live')) {
      const key = change.part === 'vm' ? pathText(change.path) : change.slot;
      groups.set(key, [...(groups.get(key) ?? []), change]);
    }
    return [...groups.values()].map((changes) => ({ changes, run: () => this.apply(changes) }));
  }

  private async apply(changes: readonly Change[]): Promise<void> {
    const [first] = changes;
    const family = first && familyOfChange(first);
    if (!first || !family) return this.applyToVm(changes);
    const { slot } = first;
    if (changes.some(({ action }) => action === 'remove')) await this.devices.unplug(family, slot);
    if (changes.some(({ action }) => action === 'add')) await this.devices.plug(family, slot);
    const keys = changes.flatMap((change) => (change.action === 'set' ? change.key : []));
    if (family === 'nics' && keys.some((key) => key !== 'lease' && !ADDRESS_KEYS.some((each) => each === key)))
      await this.updateNic(slot, changes);
    if (keys.some((key) => key in LIMITS)) await this.setLimits(slot);
    const medium = keys.includes('iso') ? this.prerequisites.sources.get(slot) : undefined;
    if (medium) await this.devices.changeMedium(slot, medium);
  }

  private async applyToVm(changes: readonly Change[]): Promise<void> {
    const { client } = this.daemon;
    const { vm } = this.edit.desired;
    const request = { domain: this.domain, flags: Affect.live };
    if (sets(changes, 'vm', 'description')) {
      await client.call('domainSetMetadata', {
        ...request,
        type: Metadata.description,
        metadata: vm.description || undefined,
      });
    }
    if (sets(changes, 'vm', 'cpus')) await client.call('domainSetVcpus', { ...request, count: vm.cpus });
    if (sets(changes, 'vm', 'memory'))
      await this.devices.attach(memoryModule(vm.memory - memoryOf(await this.devices.live())));
    if (sets(changes, 'vm', 'memory', 'min_memory')) {
      const live = await this.devices.live();
      const target = balloonTarget({ memory: memoryOf(live), min_memory: vm.min_memory });
      if (hasBalloon(live)) await client.call('domainSetMemory', { ...request, kibibytes: Math.ceil(target / KiB) });
    }
    const graphics = sets(changes, 'vm', 'libvirt.graphics.password')
      ? consoleOf(await this.devices.live())
      : undefined;
    if (graphics) {
      setAttributes(graphics, { passwd: vm['libvirt.graphics.password'] });
      await this.devices.updateDevice(graphics);
    }
  }

  private async updateNic(slot: string, changes: readonly Change[]): Promise<void> {
    const live = await this.devices.live();
    const [device, next] = [live.slots('nics').get(slot), this.stored.slots('nics').get(slot)];
    if (!device) return;
    // The live view shows what the network resolved to. libvirt wants to be asked for the network again.
    const source = child(device, 'source');
    if (source?.attributes.network) {
      setAttributes(device, { type: 'network' });
      setAttributes(source, { bridge: undefined, portid: undefined, dev: undefined, mode: undefined });
    }
    writeDeviceFields(
      'nics',
      { domain: live, slot, device, bridges: this.prerequisites.bridges },
      { ...this.edit, changes },
    );
    if (sets(changes, 'nics', 'network'))
      for (const name of ['vlan', 'bandwidth']) setChild(device, name, child(next, name));
    await this.devices.updateDevice(device);
  }

  private async setLimits(slot: string): Promise<void> {
    const disk = (await this.devices.live()).slots('disks').get(slot);
    if (!disk) return;
    const iotune = child(this.stored.slots('disks').get(slot), 'iotune');
    // libvirt clears a total that is not sent along with its read and write limits.
    const fields = new Set(Object.values(LIMITS).flatMap(([name]) => [name, name.replace(/^(read|write)/, 'total')]));
    const parameters = [...fields].map((field) => ({
      field,
      type: ParameterType.uhyper,
      value: Number(text(child(iotune, field)) ?? 0),
    }));
    await this.daemon.client.call('domainSetBlockIoTune', {
      domain: this.domain,
      disk: targetOf(disk),
      parameters,
      flags: Affect.live,
    });
  }
}
