import { type Spec, valuesAt } from '../../../../guests/vm/spec.ts';
import { readFields } from '../../../shared/field-rules.ts';
import { child, children, element, serializeXml, text, type XmlElement, XmlError } from '../../../shared/xml.ts';
import { Definition } from '../domain/definition.ts';
import { parseFragment, strayText } from '../domain/fragment.ts';
import { aliasOf, type DeviceFamily, familyOf, slotInAlias } from '../domain/slots.ts';
import { hasAgent } from './boot.ts';
import { diskFields } from './disks.ts';
import { consoleOf } from './graphics.ts';
import { nicFields } from './nics.ts';

/** Parts of a definition that an attribute sets. A fragment that set them too would fight it on every apply. */
const MODELLED: Readonly<Record<string, string>> = {
  name: 'name',
  description: 'description',
  memory: 'memory',
  currentMemory: 'min_memory',
  maxMemory: 'max_memory',
  vcpus: 'cpus',
  'os/type': 'libvirt.machine',
  'os/boot': 'boot_order',
  'os/firmware': 'secure_boot',
  'cpu/model': 'cpu_model',
};
const FAMILY_OF_ELEMENT: Readonly<Record<string, DeviceFamily>> = {
  disk: 'disks',
  interface: 'nics',
  serial: 'serials',
};

export function checkFragment(source: string, desired: Spec): string | undefined {
  let fragment: XmlElement;
  try {
    fragment = parseFragment(source);
  } catch (error) {
    if (error instanceof XmlError) return `This is not well-formed: ${error.message} Give elements of <domain>.`;
    throw error;
  }
  if (text(fragment).trim() !== '')
    return 'This holds text outside any element. Give elements of <domain>, such as <devices>.';
  const mixed = withStrayText(fragment);
  if (mixed) return strayText(mixed);
  if (child(fragment, 'uuid')) return 'A VM keeps the UUID that it was made with. Remove <uuid>.';
  const loader = child(fragment, 'os', 'loader');
  if (loader && (desired.vm.firmware === 'efi' || loader.attributes.type === 'pflash')) {
    return 'With firmware = "efi", libvirt chooses the files of EFI itself. Set that, and remove <loader>.';
  }
  const attribute = modelledPart(fragment);
  if (attribute) return `This sets what the attribute ${attribute} does. Use that attribute instead.`;
  return children(child(fragment, 'devices'))
    .map((device) => checkDevice(device, desired))
    .find(Boolean);
}

/** Other tools' metadata may mix text with elements. */
function withStrayText(node: XmlElement): XmlElement | undefined {
  if (children(node).length > 0 && text(node).trim() !== '') return node;
  return node.name === 'metadata' ? undefined : children(node).map(withStrayText).find(Boolean);
}

function modelledPart(fragment: XmlElement): string | undefined {
  if (fragment.attributes.type) return 'libvirt.accelerator';
  if (text(child(fragment, 'vcpu'))) return 'cpus';
  if (child(fragment, 'cpu')?.attributes.mode) return 'cpu_model';
  if (child(fragment, 'os')?.attributes.firmware) return 'firmware';
  if (children(child(fragment, 'devices'), 'graphics').some(({ attributes }) => attributes.passwd !== undefined)) {
    return 'libvirt.graphics.password';
  }
  return Object.entries(MODELLED).find(([path]) => child(fragment, ...path.split('/')))?.[1];
}

/** A fragment may adjust a device that has a slot, but not add one: the next plan would remove it. */
function checkDevice(device: XmlElement, desired: Spec): string | undefined {
  const isWhole = device.name === 'disk' && child(device, 'target')?.attributes.bus !== undefined;
  const family = familyOf(device) ?? (isWhole ? undefined : FAMILY_OF_ELEMENT[device.name]);
  if (!family) return undefined;
  const slot = slotInAlias(family, device);
  if (slot && valuesAt(desired, { part: family, slot })) return undefined;
  if (slot)
    return `The alias ${aliasOf(device)} names ${family}.${slot}, which the VM does not have. Declare it, or remove this.`;
  return `Declare this <${device.name}> in ${family}. To adjust it here, name its slot in an alias, such as <alias name="ua-net0"/>.`;
}

/** The settings that are restored when they drift, and that part of a device is enough to read. */
const CONTESTED = /^(cache|aio|discard|read_only|serial|wwn|limits\..*|vlan|model|mtu|connected|firewall|rate_limit)$/;

/** The attribute that a well-formed fragment gives another value. Each apply would undo one for the other, with a restart. */
export function contradictedAttribute(desired: Spec): string | undefined {
  const { vm } = desired;
  const domain = new Definition(serializeXml(parseFragment(vm['libvirt.xml'])));
  if (child(domain.devices, 'tpm') && !vm.tpm) return 'tpm';
  if (hasAgent(domain) && !vm.agent) return 'agent';
  const graphics = consoleOf(domain);
  if (graphics && graphics.attributes.type !== vm['libvirt.graphics.type']) return 'libvirt.graphics.type';

  for (const device of children(domain.devices)) {
    const family = FAMILY_OF_ELEMENT[device.name];
    const slot = family && slotInAlias(family, device);
    const wanted = slot && valuesAt(desired, { part: family, slot });
    if (!wanted || family === 'serials') continue;
    const backing = { kind: 'device', path: '', storage: undefined, size: undefined } as const;
    const read = (from: XmlElement): Readonly<Record<string, unknown>> =>
      family === 'nics'
        ? readFields('nics', nicFields, { domain, slot, device: from })
        : readFields('disks', diskFields, { domain, slot, device: from, backing });
    const [given, unsaid] = [read(device), read(element(device.name))];
    const key = Object.keys(given).find(
      (each) => CONTESTED.test(each) && given[each] !== unsaid[each] && given[each] !== wanted[each],
    );
    if (key) return `${family}.${slot}.${key}`;
  }
  return undefined;
}
