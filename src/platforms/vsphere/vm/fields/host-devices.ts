// Serial ports, and PCI and USB devices of the host.

import type { VmDeviceRules } from '../../../../guests/vm/rules.ts';
import { type Data, dataAt, textAt } from '../../wire/data.ts';
import type { VsphereFacts } from '../facts.ts';
import type { DeviceTable } from './table.ts';

const HOST_SERIAL = 'VirtualSerialPortDeviceBackingInfo';

/** vSphere has no serial console. An unconnected port is enough for cloud images, which hang without one. */
function wiringOf(slot: string, deviceName: string): Data {
  return {
    backing: deviceName
      ? { $type: HOST_SERIAL, deviceName }
      : { $type: 'VirtualSerialPortPipeBackingInfo', pipeName: slot, endpoint: 'server' },
    connectable: { startConnected: deviceName !== '', allowGuestControl: false, connected: false },
  };
}

/** For a VM that is being made, whose controller the server chooses. */
export function unconnectedPort(): Data {
  return { $type: 'VirtualSerialPort', key: -1, ...wiringOf('serial0', ''), yieldOnPoll: true };
}

export const serialFields: DeviceTable<'serials'> = {
  device: {
    impact: 'offline',
    read: ({ device }) =>
      dataAt(device, 'backing')?.$type === HOST_SERIAL ? textAt(device, 'backing', 'deviceName') : '',
    write: (port, deviceName, { slot }) => void Object.assign(port, wiringOf(slot, deviceName)),
  },
};

export const pciFields: DeviceTable<'pci'> = {
  address: {
    impact: 'offline',
    read: ({ device }) => textAt(device, 'backing', 'id')?.toLowerCase() ?? '',
    write: null,
  },
  mapping: { impact: 'offline', read: ({ device }) => textAt(device, 'backing', 'customLabel') ?? '', write: null },
  pcie: 'ignored',
  rom_bar: 'ignored',
  mdev: { unsupported: 'Steady cannot give a vSphere VM a share of a GPU. Remove this.' },
  primary_gpu: { unsupported: 'vSphere keeps its own display as the primary one. Remove this.' },
};

/** From an autoconnect pattern, such as `vid:046d pid:c52b` or `path:1/2/3`. */
function usbDeviceIn(pattern: string): string {
  const [vendor, product] = ['vid', 'pid'].map((name) =>
    new RegExp(`\\b${name}:(?:0x)?([0-9a-f]{1,4})\\b`, 'i').exec(pattern)?.[1]?.toLowerCase().padStart(4, '0'),
  );
  if (vendor && product) return `${vendor}:${product}`;
  return /\bpath:(\d+(\/\d+)+)/.exec(pattern)?.[1]?.replace('/', '-').replaceAll('/', '.') ?? '';
}

export const usbFields: DeviceTable<'usb'> = {
  device: {
    impact: 'live',
    read: ({ device }) => usbDeviceIn(textAt(device, 'backing', 'deviceName') ?? ''),
    write: (usb, device) => {
      const [vendor, product] = device.split(':');
      const deviceName = product ? `vid:${vendor} pid:${product}` : `path:${device.replace(/[-.]/g, '/')}`;
      usb.backing = { $type: 'VirtualUSBUSBBackingInfo', deviceName };
    },
  },
  mapping: { unsupported: 'vSphere has no mappings for USB devices. Give device instead.' },
  usb3: 'ignored',
};

export const hostDeviceRules = {
  serials: { add: 'offline', remove: 'offline', fields: serialFields },
  pci: { add: 'offline', remove: 'offline', fields: pciFields },
  usb: { add: 'live', remove: 'live', fields: usbFields },
} satisfies Record<string, VmDeviceRules<VsphereFacts>>;
