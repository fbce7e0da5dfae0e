import { count, flag, line, matching, name } from '../../schema/codecs.ts';
import { keyed, setting } from '../../schema/field.ts';
import { slotOn } from '../../schema/slots.ts';
import { linkFields } from '../common-fields.ts';

export const nics = keyed('Network interfaces by slot: `net0`, `net1` and so on.', slotOn('net'), {
  ...linkFields,
  model: setting(name, 'The emulated card, such as `virtio`, `e1000e` or `vmxnet3`.', { initial: 'virtio' }),
  queues: setting(count(0, 256), "Packet queues; 0 means the platform's default."),
});

export const serials = keyed(
  'Serial ports by slot. `serial0 = {}` is a console, which a Linux VM made from an image has anyway.',
  slotOn('serial'),
  {
    device: setting(
      matching(/^\/dev\/[\w./:-]+$/, 'a path such as "/dev/ttyS0"'),
      "A host's port to pass through instead.",
    ),
  },
);

const pciAddress = matching(
  /^([0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?$/i,
  'one such as "0000:01:00.0"',
  (text) => text.toLowerCase().replace(/^(?=..:)/, '0000:'),
);

export const pci = keyed('Host PCI devices by slot: `pci0` and so on. Give `address` or `mapping`.', slotOn('pci'), {
  address: setting(pciAddress, "The device's address on the host, such as `0000:01:00.0`."),
  mapping: setting(line, 'The name of a cluster resource mapping.'),
  pcie: setting(flag, 'Show the device as PCI Express.'),
  rom_bar: setting(flag, "Show the device's ROM to the guest.", { initial: true }),
  primary_gpu: setting(flag, "Make the device the guest's primary display."),
});

const usbDevice = matching(
  /^([0-9a-f]{4}:[0-9a-f]{4}|\d+-\d+(\.\d+)*)$/i,
  'vendor and product, such as "046d:c52b", or a port, such as "1-2.3"',
  (text) => text.toLowerCase(),
);

export const usb = keyed('Host USB devices by slot: `usb0` and so on. Give `device` or `mapping`.', slotOn('usb'), {
  device: setting(usbDevice, 'Vendor and product (`046d:c52b`), or a host port (`1-2.3`).'),
  mapping: setting(line, 'The name of a cluster resource mapping.'),
  usb3: setting(flag, 'Plug the device into a USB 3 controller.'),
});
