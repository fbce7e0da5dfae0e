// Brings a running guest up to the definition that has just been stored.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Change } from '../../../../guests/change.ts';
import { pathText } from '../../../../schema/problem.ts';
import { KiB } from '../../../../schema/units.ts';
import {
  child,
  children,
  cloneElement,
  removeChildren,
  serializeXml,
  setAttributes,
  setChild,
  text,
  type XmlElement,
} from '../../../shared/xml.ts';
import { Affect, domainRef, type Host } from '../../host.ts';
import { ConnectionError, ErrorCode, hasCode, LibvirtError } from '../../wire/errors.ts';
import { type DomainRef, ParameterType } from '../../wire/procedures.ts';
import type { Definition } from '../domain/definition.ts';
import { NOTES_NAMESPACE, NOTES_PREFIX } from '../domain/notes.ts';
import { pciPosition, virtioScsi } from '../domain/placement.ts';
import { aliasOf, busOf, type DeviceFamily, targetOf } from '../domain/slots.ts';
import { type DiskSource, locationOf, setSource } from '../domain/sources.ts';
import { balloonTarget, hasBalloon, memoryModule, memoryOf } from '../fields/compute.ts';
import { LIMITS } from '../fields/disks.ts';
import { consoleOf } from '../fields/graphics.ts';
import { ADDRESS_KEYS } from '../fields/nics.ts';
import { readLive } from '../observe.ts';
import { type Edit, familyOfChange, type Supplies, sets, writeDeviceFields } from './draft.ts';

/** Guests take a few seconds by design: PCIe gives an operator five to change their mind. */
const UNPLUG_TIMEOUT_MS = 30_000;
const UNPLUG_POLL_MS = 200;
/** Opens a tray that the guest has locked. */
const FORCE = 4;
const Metadata = { description: 0, element: 2 } as const;

/** The guest did not do what it was asked. */
export class GuestRefusal extends Error {}

/** Changes that the guest takes or refuses together. */
export interface LiveStep {
  readonly changes: readonly Change[];
  run(): Promise<void>;
}

export class LiveUpdate {
  private readonly domain: DomainRef;

  constructor(
    private readonly host: Host,
    private readonly stored: Definition,
    private readonly edit: Edit,
    private readonly supplies: Supplies,
    private readonly signal: AbortSignal,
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

  /** Keeps the live copy of the notes in step, since tools that dump and redefine a running domain carry it over. */
  async copyNotes(from: Definition): Promise<void> {
    const notes = from.notes.toElement();
    const request = {
      type: Metadata.element,
      metadata: notes && serializeXml(notes),
      key: NOTES_PREFIX,
      uri: NOTES_NAMESPACE,
    };
    await this.host.client.call('domainSetMetadata', { domain: this.domain, ...request, flags: Affect.live });
  }

  async changeMedium(slot: string, source: DiskSource): Promise<void> {
    const drive = (await this.live()).slots('disks').get(slot);
    if (!drive || locationOf(drive) === source.location) return;
    setSource(drive, source);
    setAttributes(child(drive, 'target') ?? drive, { tray: undefined });
    try {
      await this.updateDevice(drive, FORCE);
    } catch (error) {
      // libvirt 9.0 does not know that a hot-plugged drive has a tray to open. Such a drive can be plugged in anew.
      if (!(error instanceof LibvirtError && /Tray of device .* is not open/.test(error.message))) throw error;
      await this.unplug('disks', slot);
      await this.plug('disks', slot);
    }
  }

  private async apply(changes: readonly Change[]): Promise<void> {
    const [first] = changes;
    const family = first && familyOfChange(first);
    if (!first || !family) return this.applyToVm(changes);
    const { slot } = first;
    if (changes.some(({ action }) => action === 'remove')) await this.unplug(family, slot);
    if (changes.some(({ action }) => action === 'add')) await this.plug(family, slot);
    const keys = changes.flatMap((change) => (change.action === 'set' ? change.key : []));
    if (family === 'nics' && keys.some((key) => !ADDRESS_KEYS.some((each) => each === key)))
      await this.updateNic(slot, changes);
    if (keys.some((key) => key in LIMITS)) await this.setLimits(slot);
    const medium = keys.includes('iso') ? this.supplies.sources.get(slot) : undefined;
    if (medium) await this.changeMedium(slot, medium);
  }

  private async applyToVm(changes: readonly Change[]): Promise<void> {
    const { client } = this.host;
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
    if (sets(changes, 'vm', 'memory')) await this.attach(memoryModule(vm.memory - memoryOf(await this.live())));
    if (sets(changes, 'vm', 'memory', 'min_memory')) {
      const live = await this.live();
      const target = balloonTarget({ memory: memoryOf(live), min_memory: vm.min_memory });
      if (hasBalloon(live)) await client.call('domainSetMemory', { ...request, kibibytes: Math.ceil(target / KiB) });
    }
    const graphics = sets(changes, 'vm', 'libvirt.graphics.password') ? consoleOf(await this.live()) : undefined;
    if (graphics) {
      setAttributes(graphics, { passwd: vm['libvirt.graphics.password'] });
      await this.updateDevice(graphics);
    }
  }

  /** Takes the device from the stored definition, so that it keeps its address, and so its name, after a restart. */
  private async plug(family: DeviceFamily, slot: string): Promise<void> {
    const device = this.stored.slots(family).get(slot);
    if (!device) throw new Error(`libvirt did not store ${slot}.`);
    const needsController =
      family === 'disks' && busOf(device) === 'scsi' && (await this.live()).controllers('scsi').length === 0;
    const controller = needsController ? virtioScsi(this.stored) : undefined;
    for (const each of controller ? [controller, device] : [device]) {
      const copy = cloneElement(each);
      removeChildren(copy, 'boot');
      if (!isPlaceFree(await this.live(), copy)) removeChildren(copy, 'address');
      await this.attach(copy);
    }
  }

  /** libvirt reports success once it has asked. Only the live definition shows whether the guest let go. */
  private async unplug(family: DeviceFamily, slot: string): Promise<void> {
    const device = (await this.live()).slots(family).get(slot);
    if (!device) return;
    const alias = aliasOf(device);
    try {
      await this.host.client.call('domainDetachDeviceAlias', { domain: this.domain, alias, flags: Affect.live });
    } catch (error) {
      // An earlier request is still open, or has just been granted.
      const isUnderWay = error instanceof Error && error.message.includes('already in the process of unplug');
      if (!isUnderWay && !hasCode(error, ErrorCode.deviceMissing)) throw error;
    }
    const deadline = Date.now() + UNPLUG_TIMEOUT_MS;
    while (children((await readLive(this.host, this.stored))?.devices).some((each) => aliasOf(each) === alias)) {
      if (Date.now() > deadline || this.signal.aborted) throw new GuestRefusal('the guest did not release the device');
      await sleep(UNPLUG_POLL_MS);
    }
  }

  private async updateNic(slot: string, changes: readonly Change[]): Promise<void> {
    const live = await this.live();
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
      { domain: live, slot, device, bridges: this.supplies.bridges },
      { ...this.edit, changes },
    );
    if (sets(changes, 'nics', 'network'))
      for (const name of ['vlan', 'bandwidth']) setChild(device, name, child(next, name));
    await this.updateDevice(device);
  }

  private async setLimits(slot: string): Promise<void> {
    const disk = (await this.live()).slots('disks').get(slot);
    if (!disk) return;
    const iotune = child(this.stored.slots('disks').get(slot), 'iotune');
    // libvirt clears a total that is not sent along with its read and write limits.
    const fields = new Set(Object.values(LIMITS).flatMap(([name]) => [name, name.replace(/^(read|write)/, 'total')]));
    const parameters = [...fields].map((field) => ({
      field,
      type: ParameterType.uhyper,
      value: Number(text(child(iotune, field)) ?? 0),
    }));
    await this.host.client.call('domainSetBlockIoTune', {
      domain: this.domain,
      disk: targetOf(disk),
      parameters,
      flags: Affect.live,
    });
  }

  private async live(): Promise<Definition> {
    const live = await readLive(this.host, this.stored);
    if (!live) throw new GuestRefusal('the guest has stopped');
    return live;
  }

  /** After a lost reply, the guest's devices tell whether it went through. */
  private async attach(device: XmlElement): Promise<void> {
    const count = async (): Promise<number> => children((await this.live()).devices, device.name).length;
    const request = { domain: this.domain, xml: serializeXml(device), flags: Affect.live };
    const before = await count();
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.host.client.call('domainAttachDevice', request);
      } catch (error) {
        if (attempt === 1 && !(error instanceof ConnectionError)) throw error;
        if ((await count()) > before) return;
        if (attempt > 1) throw error;
      }
    }
  }

  private updateDevice(device: XmlElement, flags = 0): Promise<void> {
    const request = { domain: this.domain, xml: serializeXml(device), flags: Affect.live | flags };
    return this.host.client.call('domainUpdateDevice', request);
  }
}

function isPlaceFree(live: Definition, device: XmlElement): boolean {
  const wanted = pciPosition(device);
  if (!wanted) return true;
  const hasBus = live.controllers('pci').some(({ attributes }) => Number(attributes.index) === wanted.bus);
  const positions = children(live.devices).map(pciPosition);
  return hasBus && !positions.some((each) => each?.bus === wanted.bus && each.slot === wanted.slot);
}
