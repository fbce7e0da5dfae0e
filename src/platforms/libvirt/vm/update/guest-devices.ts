// Plugs, unplugs and changes the devices of a running guest.

import { poll, retry } from '../../../shared/waiting.ts';
import {
  child,
  children,
  cloneElement,
  removeChildren,
  serializeXml,
  setAttributes,
  type XmlElement,
} from '../../../shared/xml.ts';
import { Affect, type Daemon, domainRef } from '../../daemon.ts';
import { ConnectionError, ErrorCode, hasCode, LibvirtError } from '../../wire/errors.ts';
import type { DomainRef } from '../../wire/procedures.ts';
import type { Definition } from '../domain/definition.ts';
import { pciPosition, virtioScsi } from '../domain/placement.ts';
import { aliasOf, busOf, type DeviceFamily } from '../domain/slots.ts';
import { type DiskSource, locationOf, setSource } from '../domain/sources.ts';
import { readLive } from '../read.ts';

/** Guests take a few seconds by design: PCIe gives an operator five to change their mind. */
const UNPLUG_TIMEOUT_MS = 30_000;
/** Opens a tray that the guest has locked. */
const FORCE = 4;

/** The guest did not do what it was asked. */
export class GuestRefusal extends Error {}

export class GuestDevices {
  private readonly domain: DomainRef;

  constructor(
    private readonly daemon: Daemon,
    private readonly stored: Definition,
    private readonly signal: AbortSignal,
  ) {
    this.domain = domainRef(stored.uuid);
  }

  /** Without `drive`, the one that the guest has in this slot. */
  async changeMedium(slot: string, source: DiskSource, drive?: XmlElement): Promise<void> {
    const device = drive ?? (await this.live()).slots('disks').get(slot);
    if (!device || locationOf(device) === source.location) return;
    setSource(device, source);
    setAttributes(child(device, 'target') ?? device, { tray: undefined });
    try {
      await this.updateDevice(device, FORCE);
    } catch (error) {
      // libvirt 9.0 does not know that a hot-plugged drive has a tray to open. Such a drive can be plugged in anew.
      if (!(error instanceof LibvirtError && /Tray of device .* is not open/.test(error.message))) throw error;
      await this.unplug('disks', slot);
      await this.plug('disks', slot);
    }
  }

  /** Takes the device from the stored definition, so that it keeps its address, and so its name, after a restart. */
  async plug(family: DeviceFamily, slot: string): Promise<void> {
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
  async unplug(family: DeviceFamily, slot: string): Promise<void> {
    const device = (await this.live()).slots(family).get(slot);
    if (!device) return;
    const alias = aliasOf(device);
    try {
      await this.daemon.client.call('domainDetachDeviceAlias', { domain: this.domain, alias, flags: Affect.live });
    } catch (error) {
      // An earlier request is still open, or has just been granted.
      const isUnderWay = error instanceof Error && error.message.includes('already in the process of unplug');
      if (!isUnderWay && !hasCode(error, ErrorCode.deviceMissing)) throw error;
    }
    await poll(
      async (elapsedMs) => {
        if (!children((await readLive(this.daemon, this.stored))?.devices).some((each) => aliasOf(each) === alias))
          return true;
        if (elapsedMs < UNPLUG_TIMEOUT_MS && !this.signal.aborted) return undefined;
        throw new GuestRefusal('the guest did not release the device');
      },
      { firstMs: 100, longestMs: 250 },
    );
  }

  async live(): Promise<Definition> {
    const live = await readLive(this.daemon, this.stored);
    if (!live) throw new GuestRefusal('the guest has stopped');
    return live;
  }

  /** After a lost reply, the guest's devices tell whether it went through. */
  async attach(device: XmlElement): Promise<void> {
    const count = async (): Promise<number> => children((await this.live()).devices, device.name).length;
    const request = { domain: this.domain, xml: serializeXml(device), flags: Affect.live };
    const before = await count();
    const attach = (attempt: number): Promise<void> =>
      this.daemon.client.call('domainAttachDevice', request).catch(async (error) => {
        const mayBeDone = attempt > 1 || error instanceof ConnectionError;
        if (!mayBeDone || (await count()) <= before) throw error;
      });
    await retry(attach, { when: (error, attempt) => attempt === 1 && error instanceof ConnectionError });
  }

  updateDevice(device: XmlElement, flags = 0): Promise<void> {
    const request = { domain: this.domain, xml: serializeXml(device), flags: Affect.live | flags };
    return this.daemon.client.call('domainUpdateDevice', request);
  }
}

function isPlaceFree(live: Definition, device: XmlElement): boolean {
  const wanted = pciPosition(device);
  if (!wanted) return true;
  const hasBus = live.controllers('pci').some(({ attributes }) => Number(attributes.index) === wanted.bus);
  const positions = children(live.devices).map(pciPosition);
  return hasBus && !positions.some((each) => each?.bus === wanted.bus && each.slot === wanted.slot);
}
